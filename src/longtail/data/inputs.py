"""A file or a pipe, as a stream of bytes without its compression."""

import contextlib
import io
import lzma
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from longtail.errors import DataError

_SUFFIXES = {".gz": "gzip", ".gzip": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2", ".lz4": "lz4"}
_SUFFIXES[".xz"] = "xz"
_SIGNATURES = {b"\x1f\x8b\x08": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"\x04\x22\x4d\x18": "lz4"}
_SIGNATURES |= {b"\xfd7zXZ\0": "xz", b"BZh91AY": "bz2"}
STANDARD_INPUT = Path("-")


def is_pipe(path: Path) -> bool:
    return path == STANDARD_INPUT or (path.exists() and not path.is_dir() and not path.is_file())


def suffixes_of(path: Path) -> tuple[str, str | None]:
    """The one that says the format, and the compression that a last one says."""
    codec = _SUFFIXES.get(path.suffix.lower())
    return (path.with_suffix("") if codec else path).suffix.lower(), codec


class Input:
    """A pipe's start can be read many times, and the whole of it once."""

    def __init__(self, path: Path) -> None:
        self.path, self.name = path, "standard input" if path == STANDARD_INPUT else str(path)
        self.encoding: str | None = None  # Unknown as long as all text has been ASCII.
        self.notes: dict[str, None] = {}  # What was assumed in reading it.
        self._pipe: BinaryIO | None = None
        self._start: bytearray | None = bytearray()
        if is_pipe(path):
            self._pipe = sys.stdin.buffer if path == STANDARD_INPUT else path.open("rb")
        self.size = 0 if self._pipe else path.stat().st_size
        self.suffix, named = suffixes_of(path)
        self.compression: str | None = None
        if not (start := self.start(8)):
            raise DataError(f"{self.name}: the file is empty.")
        signed = (codec for signature, codec in _SIGNATURES.items() if start.startswith(signature))
        self.compression = named or next(signed, None)

    def __getstate__(self) -> dict[str, Any]:
        """Another process gets what it needs to parse a chunk, and never reads."""
        return {"name": self.name, "encoding": self.encoding}

    @property
    def is_pipe(self) -> bool:
        return self._pipe is not None

    def start(self, count: int) -> bytes:
        with self.open() as (stream, _):
            return stream.read(count)

    @contextlib.contextmanager
    def open(self, *, to_the_end: bool = False) -> Iterator[tuple[Any, Any]]:
        """The stream, and a function that says how much of it has been read."""
        with self._raw(to_the_end) as raw:
            is_xz = self.compression == "xz"  # Arrow lacks it.
            stream = lzma.LZMAFile(raw) if is_xz else pa.input_stream(raw, self.compression)  # noqa: SIM115
            yield stream, lambda: raw.tell() / self.size if self.size else 0.0

    def on_disk(self) -> Path:
        """For what must be read twice or out of order, a pipe is copied to a temporary file."""
        if self._pipe:
            self._copy = tempfile.NamedTemporaryFile(prefix="longtail-")  # noqa: SIM115
            with self._raw(to_the_end=True) as raw:
                shutil.copyfileobj(raw, self._copy, 1 << 20)
            self._copy.flush()
            self.path, self.size, self._pipe = Path(self._copy.name), self._copy.tell(), None
        return self.path

    def _raw(self, to_the_end: bool) -> pa.NativeFile:
        if self._pipe is None:
            return pa.OSFile(str(self.path))
        if (start := self._start) is None:
            raise DataError(f"{self.name} can be read only once. Save it to a file.")
        self._start = None if to_the_end else start
        return pa.PythonFile(io.BufferedReader(_Replay(start, self._pipe, not to_the_end)), "r")


class _Replay(io.RawIOBase):
    """What was already taken from a pipe, and then the pipe."""

    def __init__(self, start: bytearray, pipe: BinaryIO, records: bool) -> None:
        self._start, self._pipe, self._records, self._at = start, pipe, records, 0

    def readable(self) -> bool:
        return True

    def readinto(self, out: Any) -> int:
        data = bytes(self._start[self._at : self._at + len(out)])
        if not data:
            data = self._pipe.read(len(out))
            self._start += data if self._records else b""
        out[: len(data)], self._at = data, self._at + len(data)
        return len(data)
