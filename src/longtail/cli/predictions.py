"""Writing predictions in full precision, beside any columns that are kept."""

import contextlib
import functools
import json
import lzma
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np
import pyarrow as pa
import pyarrow.csv as pcsv

from longtail._arrow import to_arrow
from longtail._files import replacing
from longtail.data.inputs import suffixes_of
from longtail.data.keys import as_text, whole
from longtail.data.pipeline import parallel_map
from longtail.errors import LongtailError
from longtail.training.reporter import Reporter
from longtail.training.scoring import Predicted

PREDICTION = "prediction"
_FORMATS = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".tsv": "tsv",
}
_FORMULA = r"^([\t\r]|\s*[-=+@\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}])"  # Also the full-width signs.
_NUMBER = r"^ *[-+]([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)? *$"


def write_predictions(
    predictions: Iterable[Predicted],
    out: Path | None,
    form: str | None,
    protected: Sequence[Path],
    reporter: Reporter,
) -> None:
    form = form or _FORMATS.get(suffixes_of(out)[0] if out else "", "csv")
    with _output(out, protected) as file:
        if form == "parquet":
            _write_parquet(map(_as_table, predictions), file)
        elif form == "jsonl":
            for lines in map(_as_json_lines, predictions):
                file.write(lines)
        else:
            escaped, spell = 0, functools.partial(_as_delimited, "\t" if form == "tsv" else ",")
            for text, count in parallel_map(spell, enumerate(predictions)):
                file.write(text)
                escaped += count
            if escaped:
                reporter.note(
                    f"A spreadsheet would run {escaped:,} of the values as formulas, so each has a ' "
                    "before it. Parquet and JSON Lines output keeps them as they are."
                )
        file.flush()


def _as_delimited(delimiter: str, numbered: tuple[int, Predicted]) -> tuple[pa.Buffer, int]:
    """Alone, predictions have no header. Also return how many cells were escaped."""
    (number, (values, kept)), text, escaped = numbered, pa.BufferOutputStream(), 0
    rows = [[*map(_cells, kept.columns), to_arrow(values)]]
    if kept.num_columns and not number:
        rows.insert(0, [pa.array([name]) for name in (*kept.column_names, PREDICTION)])
    for columns in rows:
        needs_quotes = False
        for i, cells in enumerate(columns[:-1]):
            import pyarrow.compute as pc  # Slow to load.

            is_formula = pc.and_not(*(pc.match_substring_regex(cells, form) for form in (_FORMULA, _NUMBER)))
            columns[i] = pc.if_else(is_formula, pc.binary_join_element_wise("'", cells, ""), cells)
            escaped += is_formula.true_count
            # Any of these may be the delimiter of the spreadsheet that opens it.
            needs_quotes |= bool(pc.match_substring_regex(cells, '[",;\t\r\n]').true_count)
        style = "needed" if needs_quotes else "none"
        options = pcsv.WriteOptions(include_header=False, delimiter=delimiter, quoting_style=style)
        pcsv.write_csv(pa.table(columns, names=list(map(str, range(len(columns))))), text, options)
    return text.getvalue(), escaped


def _cells(column: pa.ChunkedArray) -> pa.Array:
    if pa.types.is_nested(column.type) or isinstance(column.type, pa.JsonType):
        texts = (each if each is None or isinstance(each, str) else _json(each) for each in _values(column))
        return pa.array([each and each.encode(errors="replace") for each in texts], pa.string())
    return _strings(as_text(column))


def _strings(texts: pa.Array) -> pa.Array:
    try:
        return texts.cast(pa.string())
    except pa.ArrowInvalid:
        raise LongtailError(
            "--keep names a column of bytes that are not text. Write Parquet to keep it."
        ) from None


def _as_table(predicted: Predicted) -> pa.Table:
    """Text files give bytes, which are kept as text."""
    columns = list(map(whole, predicted.kept.columns))
    for i, column in enumerate(columns):
        if column.type in (pa.binary(), pa.null()):
            with contextlib.suppress(pa.ArrowInvalid):
                columns[i] = column.cast(pa.string())
    values = pa.array(predicted.values, mask=np.isnan(predicted.values))
    return pa.table([*columns, values], names=[*predicted.kept.column_names, PREDICTION])


def _write_parquet(tables: Iterator[pa.Table], file: BinaryIO) -> None:
    import pyarrow.parquet as pq

    first = next(tables)
    with pq.ParquetWriter(file, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            for field, own in zip(first.schema, table.columns, strict=True):
                if (
                    own.type in (pa.string(), pa.json_())
                    and own.type != field.type
                    and own.null_count < len(own)
                ):
                    raise LongtailError(
                        f"--keep {field.name} holds {field.type} and then {own.type}, and a column of "
                        "Parquet has one type. Write CSV or JSON Lines."
                    )
            try:
                writer.write_table(table.cast(first.schema))
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                raise LongtailError(
                    f"A column of --keep changes its type ({error}). Write JSON Lines."
                ) from None


def _as_json_lines(predicted: Predicted) -> bytes:
    table = _as_table(predicted)
    rows = zip(*map(_values, table.columns), strict=True)
    return "".join(_json(dict(zip(table.column_names, row, strict=True))) + "\n" for row in rows).encode(
        errors="backslashreplace"
    )


def _values(column: pa.ChunkedArray) -> list[Any]:
    if isinstance(column.type, pa.JsonType):
        return [each and json.loads(each) for each in column.to_pylist()]
    if pa.types.is_floating(column.type):  # JSON has no NaN.
        return [each if each == each else None for each in column.to_pylist()]
    return _strings(as_text(column)).to_pylist() if pa.types.is_temporal(column.type) else column.to_pylist()


_json = json.JSONEncoder(
    ensure_ascii=False,
    default=lambda value: value.decode(errors="replace") if isinstance(value, bytes) else str(value),
).encode


@contextlib.contextmanager
def _output(out: Path | None, protected: Sequence[Path]) -> Iterator[BinaryIO]:
    if out is None or str(out) == "-":
        yield sys.stdout.buffer
    else:
        check_not_an_input("--out", out, protected)
        with replacing(out) as file:
            if (codec := suffixes_of(out)[1]) is None:
                yield file
            else:
                with (
                    lzma.open(file, "wb")
                    if codec == "xz"
                    else pa.CompressedOutputStream(file, codec) as packed
                ):
                    yield cast(BinaryIO, packed)


def check_not_an_input(option: str, out: Path, protected: Sequence[Path]) -> None:
    if out.is_file() and any(path.exists() and out.samefile(path) for path in protected):
        raise LongtailError(f"{option} {out} is one of the inputs, which it would replace.")
