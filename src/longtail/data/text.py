"""Text in any encoding, as UTF-8, and cut into chunks of whole rows so that all cores can parse it."""

import codecs
import functools
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from longtail._arrow import to_arrow
from longtail.data.inputs import Input
from longtail.data.keys import BadValue
from longtail.data.source import Chunk, Job
from longtail.errors import DataError
from longtail.kernels.lines import PADDING, whole_rows

LONGEST_ROW = 16 << 20  # Bytes.
HEAD_BYTES = 1 << 20
_CHUNK_BYTES = 4 << 20
# What Windows saves. Among all encodings, a few names and places too often pass for a rare one.
_ENCODINGS = "utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 cp1252 cp1250 cp1251 cp932 gb18030 cp949"


class Lines(NamedTuple):
    text: np.ndarray  # It ends a line, and `PADDING` more bytes can be read after it.
    number: int
    has_quotes: bool
    share: float

    def __reduce__(self) -> tuple[Any, ...]:
        padded = np.lib.stride_tricks.as_strided(self.text, (len(self.text) + PADDING,))
        return _unpadded, (padded, *self[1:])


def _unpadded(text: np.ndarray, *others: Any) -> Lines:
    return Lines(text[:-PADDING], *others)


def head_of(source: Input) -> bytes:
    out = np.empty(HEAD_BYTES, np.uint8)
    with source.open() as (stream, _):
        head = out[: _Utf8(source, stream).readinto(out)].tobytes()
    if b"\0" in head[:1024]:
        raise _not_text(source)
    return head


def is_cut(head: bytes) -> bool:
    return len(head) == HEAD_BYTES


def jobs_for(
    source: Input,
    parse: Callable[[Lines], Chunk],
    skipped_bytes: int = 0,
    quoting: tuple[int, int, bool] = (0, 0, False),
    *,
    to_the_end: bool = True,
) -> Iterator[Job]:
    """``quoting`` is the delimiter, the number of fields, and whether quotes may hold a line break."""
    with source.open(to_the_end=to_the_end) as (stream, share):
        reader, rest = _Utf8(source, stream), np.empty(0, np.uint8)
        reader.readinto(np.empty(skipped_bytes, np.uint8))
        while True:
            text = np.empty(len(rest) + _CHUNK_BYTES + PADDING, np.uint8)
            text[: len(rest)] = rest
            count = reader.readinto(text[len(rest) : -PADDING])
            if not count and not len(rest):
                return
            if not count:
                text[len(rest)] = ord("\n")  # The last row may lack one.
            text = text[: len(rest) + max(count, 1)]
            end, lines, quoted, swallows = whole_rows(text, *quoting)
            rest = text[end:]
            if end:
                yield functools.partial(
                    _parse_valid, source, parse, Lines(text[:end], lines, quoted, share())
                )
            if swallows or (not end and (not count or len(rest) > LONGEST_ROW)):
                yield functools.partial(_refuse_endless_row, quoted, swallows)
                return


def _parse_valid(source: Input, parse: Callable[[Lines], Chunk], lines: Lines) -> Chunk:
    """Bytes that are no text would give keys that no other file has."""
    if source.encoding is None or _is_utf8(lines.text):
        return parse(lines)
    written = lines.text.tobytes().splitlines(keepends=True)
    mended = [line.decode(errors="replace").encode() for line in written]
    text = np.frombuffer(b"".join(mended) + bytes(PADDING), np.uint8).copy()[:-PADDING]
    chunk = parse(lines._replace(text=text))
    changed = [i for i, line in enumerate(written) if line != mended[i]]
    starts = chunk.row_lines() if chunk.row_lines else range(len(chunk.table))
    cause = f"the text is not valid {source.encoding}. Correct it, or name the right --encoding"
    chunk.faults.append(BadValue(None, np.unique(np.searchsorted(starts, changed, "right") - 1), cause))
    return chunk


def _is_utf8(text: np.ndarray) -> bool:
    offsets = to_arrow(np.array([0, len(text)], np.int32)).buffers()[1]
    try:
        pa.Array.from_buffers(pa.string(), 1, [None, offsets, pa.py_buffer(text)]).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _refuse_endless_row(quoted: bool, swallows: bool) -> Chunk:
    if not quoted:
        raise BadValue(None, 0, f"the row is longer than the limit of {LONGEST_ROW >> 20} MB")
    fate = "closes only after what look like other rows" if swallows else "never closes"
    raise BadValue(
        None, 0, f"a quote opens here and {fate}. If quotes are letters in this file, pass --no-quotes"
    )


class _Utf8:
    """ASCII reads alike in nearly all encodings, so the first bytes that are not decide."""

    def __init__(self, source: Input, stream: Any) -> None:
        self._source, self._stream = source, stream
        self._decoder: codecs.IncrementalDecoder | None = None
        start = stream.read(HEAD_BYTES)
        if source.encoding is None and (not start.isascii() or b"\0" in start[:1024]):
            self._detect(start)
        self._ready = self._decoded(start).removeprefix(codecs.BOM_UTF8)

    def readinto(self, out: np.ndarray) -> int:
        """Fill ``out``, unless the text ends first."""
        done = 0
        while done < len(out):
            if self._ready:
                taken, self._ready = self._ready[: len(out) - done], self._ready[len(out) - done :]
                out[done : done + len(taken)] = np.frombuffer(taken, np.uint8)
                done += len(taken)
                continue
            fresh = out[done : done + self._stream.readinto(out[done:])]
            if self._source.encoding is None and fresh.max(initial=0) > 127:
                self._detect(data := fresh.tobytes() + self._stream.read(4096))  # The rest of its last word.
                self._ready = self._decoded(data)
            elif self._source.encoding not in (None, "utf-8"):
                self._ready = self._decoded(fresh.tobytes())
            else:
                done += len(fresh)
            if not len(fresh) and not self._ready:
                break
        return done

    def _detect(self, data: bytes) -> None:
        import chardet

        if b"\0" not in data[:1024]:  # Ids and numbers would drown the few words that tell.
            telling = b"\n".join(line for line in data.splitlines() if not line.isascii())[:HEAD_BYTES]
            data = b" ".join(cell for cell in re.split(rb"[\n\t,;]", telling) if not cell.isascii())
        if not (found := chardet.detect(data, include_encodings=_ENCODINGS.split())["encoding"]):
            raise _not_text(self._source)
        self._source.encoding = codecs.lookup(found).name.removesuffix("-sig")
        if not self._source.encoding.startswith("utf"):
            self._source.notes[f"the text was read as {found}. If that is wrong, pass --encoding"] = None

    def _decoded(self, data: bytes) -> bytes:
        encoding = self._source.encoding
        if encoding is None or encoding == "utf-8":
            return data
        self._decoder = self._decoder or codecs.getincrementaldecoder(encoding)("surrogateescape")
        try:
            return self._decoder.decode(data, not data).encode(errors="surrogateescape")
        except UnicodeError:
            raise DataError(f"{self._source.name}: not {encoding} text. Name the right --encoding.") from None


def _not_text(source: Input) -> DataError:
    return DataError(f"{source.name}: not text. Name it for its format (.parquet, .gz), or pass --format.")
