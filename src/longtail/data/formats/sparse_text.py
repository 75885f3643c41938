"""libsvm and libfm, libffm, and Vowpal Wabbit's text. Each field or namespace is a sparse column."""

import functools
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from longtail._arrow import bytes_to_arrow, to_arrow
from longtail.data.inputs import Input
from longtail.data.keys import BadValue, column_keys
from longtail.data.names import Names, folded
from longtail.data.source import CATCH_ALL, SPARSE, Chunk, Expected, Job, Source
from longtail.data.text import Lines, head_of, jobs_for
from longtail.kernels import tokens
from longtail.table.allocation import scratch

_MOST_SPACES = 256  # With a column of their own.
_SPACE_IN_TEXT = {"vw": rb"\|([^\s:|]{1,64})(?![^\s:|])", "libffm": rb"(?<!\S)(\d{1,9}):[^\s:]+:"}
_FIELD = "field_"
_FORMS = {
    "libsvm": (tokens.LIBSVM, "qid", "label index:value ..."),
    "libffm": (tokens.LIBFFM, None, "label field:index:value ..."),
    "vw": (tokens.VW, "tag", "label [weight] ['tag] |namespace name[:value] ..."),
}
_FIXED = ("label", "weight", "tag", "qid", CATCH_ALL)


class SparseText(Source):
    first_line = 1

    def __init__(self, source: Input, form: str, expected: Expected) -> None:
        self._input, self.name, self._form = source, source.name, form
        self._syntax, self.tag, self._pattern = _FORMS[form]
        self.weight, head = "weight" if form == "vw" else None, head_of(source)
        if form == "libsvm" and b"qid:" not in head:
            self.tag = None
        found = dict.fromkeys(re.findall(_SPACE_IN_TEXT[form], head) if form != "libsvm" else ())
        seen = [self._column_for(space.decode(errors="replace")) for space in found][:_MOST_SPACES]
        # A row may leave out any of them, so those of the model or of the first file are all there.
        written = {name: self._space_for(name) for name in expected.columns or seen}
        spaces = {name: space for name, space in written.items() if space and self._may_be(name, expected)}
        unknown = {folded(name): name for name in seen if name not in written}
        for name in (name for name in list(spaces) if name not in seen and folded(name) in unknown):
            spaces[name] = unknown.pop(folded(name))
        if unknown and not expected.is_new:
            source.notes[f"the model has no column for {', '.join(list(unknown.values())[:10])}"] = None
        fixed = {
            "label": tokens.LABEL,
            self.weight: tokens.LABEL,
            self.tag: tokens.TAG,
            CATCH_ALL: tokens.REST,
        }
        self._columns = {name: column for name, column in fixed.items() if name}
        self._columns |= {name: tokens.REST + 1 + i for i, name in enumerate(spaces)}
        words = np.array([space.encode() for space in spaces.values()], "S64")
        self._spaces = column_keys(bytes_to_arrow(words))[0][0] if spaces else np.empty(0, np.int64)
        self.names = Names(list(self._columns), self.name)
        self.nested = dict.fromkeys([CATCH_ALL, *spaces], SPARSE)

    def _column_for(self, space: str) -> str:
        return _FIELD + space if self._form == "libffm" else "|" * (space.casefold() in _FIXED) + space

    def _space_for(self, name: str) -> str | None:
        space = name.removeprefix(_FIELD if self._form == "libffm" else "|")
        return space if self._form != "libsvm" and self._column_for(space) == name else None

    @staticmethod
    def _may_be(name: str, expected: Expected) -> bool:
        return expected.kind_of(name) in ("", SPARSE) and name != expected.label

    def chunks(self, columns: dict[str, int]) -> Iterator[Job]:
        stored = {name: self.names.all[position] for name, position in columns.items()}
        return jobs_for(self._input, functools.partial(self._chunk, stored))

    def _chunk(self, stored: dict[str, str], lines: Lines) -> Chunk:
        text, count = lines.text, tokens.REST + 1 + len(self._spaces)
        if text[-1] == ord("\r"):  # As old Macs end lines.
            text[text == ord("\r")] = ord("\n")
        (found,) = scratch.arrays((np.uint32, tokens.WIDTH * (len(text) + 2 * lines.number + 4)))
        found, rows = found.view(np.int32).reshape(-1, tokens.WIDTH), np.empty((lines.number, 2), np.int32)
        sizes = np.zeros((count, 2), np.int64)
        length, row_count = tokens.split(text, self._syntax, self._spaces, found, rows, sizes)
        rows, sizes[:, 0], sizes[:, 1] = rows[:row_count], sizes[:, 0] + 1, sizes[:, 1] + tokens.SLACK
        starts = np.cumsum(sizes, axis=0) - sizes
        ends, values = np.empty(sizes[:, 0].sum(), np.int32), np.empty(sizes[:, 0].sum(), np.float32)
        letters, offsets = np.empty(sizes[:, 1].sum(), np.uint8), np.empty((count, row_count + 1), np.int32)
        tokens.deal(text, found[:length], starts.copy(), (ends, values, letters, offsets))

        def array_of(name: str) -> pa.Array:
            column = self._columns[name]
            own = slice(starts[column, 0], starts[column, 0] + sizes[column, 0])
            buffers = [None, pa.py_buffer(ends[own]), pa.py_buffer(letters)]
            keys, numbers = pa.Array.from_buffers(pa.binary(), sizes[column, 0] - 1, buffers), values[own][1:]
            if column < tokens.REST:
                return to_arrow(numbers) if name == self.weight else keys
            return pa.MapArray.from_arrays(to_arrow(offsets[column]), keys, to_arrow(numbers))

        table = pa.table(list(map(array_of, stored.values())), names=list(stored))
        faults = [self._fault(text, rows[:, tokens.FAULT])] if rows[:, tokens.FAULT].any() else []
        return Chunk(table, lines.share, lines.number, lambda: rows[:, tokens.LINE].tolist(), faults)

    def _fault(self, text: np.ndarray, places: np.ndarray) -> BadValue:
        rows = np.flatnonzero(places)
        start = places[rows[0]] - 1
        word = [*text[start : start + 60].tobytes().decode(errors="replace").split(), ""][0]
        return BadValue(None, rows, f"{word!r} does not fit --format {self._form}: {self._pattern}")
