"""The file formats, and which of them a file has."""

import re

from longtail.data.inputs import Input
from longtail.data.records import Fields
from longtail.data.source import Expected, Source
from longtail.data.text import head_of
from longtail.errors import DataError

_SUFFIXES = {
    "csv": ".csv .tsv",
    "parquet": ".parquet .pq .parq",
    "arrow": ".arrow .arrows .feather .ipc",
    "jsonl": ".jsonl .ndjson .json",
    "libsvm": ".libsvm .svm .svmlight .libfm",
    "libffm": ".libffm .ffm",
    "vw": ".vw",
    "tfrecord": ".tfrecord .tfrecords .tfr",
}
_SIGNATURES = {b"PAR1\x15": "parquet", b"ARROW1\0": "arrow", b"\xff\xff\xff\xff": "arrow"}
_LABEL, _NUMBER = r"(?:[-+]?[\d.]+\s+)?", r"[-+.\deE]+"
# First lines that delimited text would hardly have.
_FIRST_LINES = {
    "jsonl": r'\{\s*".*',
    "libsvm": rf"{_LABEL}(?:\w+:{_NUMBER}(?: +|$))+(?:#.*)?",
    "libffm": rf"{_LABEL}(?:\d+:\d+:{_NUMBER}(?:\s+|$))+",
    "vw": r"[-+]?[\d.]+ [^|,;\t]*\|(?:[^\s|,;]+ [^\s|].*| [^|]*)",
}


def format_of(source: Input, given: str | None) -> str:
    """By the user's word, the file's name, or its start. Anything else is delimited text."""
    suffix = re.sub(r"-\d+-of-\d+$", "", source.suffix)
    if found := given or next((name for name, own in _SUFFIXES.items() if suffix in own.split()), None):
        return found
    start = source.start(8)
    if found := next((name for signature, name in _SIGNATURES.items() if start.startswith(signature)), None):
        return found
    if start.startswith(b"PK\x03\x04"):
        raise DataError(f"{source.name} is a zip archive or a workbook. Unpack it, or save it as CSV.")
    line = re.search(r"(?m)^[^#\s][^\r\n]*|$", head_of(source).decode(errors="replace"))
    first = line[0].strip() if line else ""
    return next((name for name, form in _FIRST_LINES.items() if re.fullmatch(form, first)), "csv")


def open_source(source: Input, form: str, expected: Expected, fields: Fields) -> Source:
    """Each reader is loaded only if it is needed."""
    if form == "csv":
        from longtail.data.formats.delimited import Delimited

        return Delimited(source, expected)
    if form in ("parquet", "arrow"):
        from longtail.data.formats.columnar import Arrow, Parquet

        return (Parquet if form == "parquet" else Arrow)(source, expected)
    if form == "jsonl":
        from longtail.data.formats.jsonl import JsonLines

        return JsonLines(source, expected, fields)
    if form == "tfrecord":
        from longtail.data.formats.tfrecord import TFRecord

        return TFRecord(source, expected, fields)
    from longtail.data.formats.sparse_text import SparseText

    return SparseText(source, form, expected)
