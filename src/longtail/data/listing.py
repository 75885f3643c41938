"""Which files the paths on a command line stand for."""

import re
import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path

import xxhash

from longtail.data.inputs import is_pipe
from longtail.errors import DataError, LongtailError

_MOST_BYTES_HASHED = 4 << 30
_NOTES = {".md", ".crc"}


def fingerprint(paths: Sequence[Path]) -> str:
    """Tells one input from another, wherever it is stored.

    By every byte, unless reading them would keep Ctrl-C waiting: then by sizes and times of change.
    What a pipe held is unlike anything.
    """
    if any(map(is_pipe, paths)):
        return secrets.token_hex(16)
    digest, files = xxhash.xxh3_128(), [(file, file.stat()) for given in paths for file in files_in(given)]
    is_read = sum(status.st_size for _, status in files) <= _MOST_BYTES_HASHED
    for path, status in files:
        digest.update(repr((status.st_size, is_read or status.st_mtime_ns)).encode())
        with path.open("rb") as file:
            while is_read and (block := file.read(1 << 20)):
                digest.update(block)
    return digest.hexdigest()


def files_in(path: Path) -> list[Path]:
    if is_pipe(path) or path.is_file():
        return [path]
    if not path.is_dir():
        raise LongtailError(f"{path}: no such file or folder.")
    if (path / "_delta_log").is_dir():
        raise DataError(f"{path} is a Delta table, whose folder keeps deleted rows too. Save it as Parquet.")
    files = [file for file in sorted(_walk(path, ()), key=_natural_order) if _is_data(file, path)]
    if not files:
        raise DataError(f"{path}: the folder holds no data files.")
    return files


def _walk(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """Follows links, except back into a folder that it is already in."""
    above = (*above, folder.resolve())
    for path in folder.iterdir():
        if not path.is_dir():
            yield path
        elif path.resolve() not in above:
            yield from _walk(path, above)


def _is_data(file: Path, folder: Path) -> bool:
    """Leaves out what is kept beside data: _SUCCESS, hidden files, notes, empty parts and models."""
    is_hidden = any(
        part.startswith((".", "_", "longtail-", "longtail.")) for part in file.relative_to(folder).parts
    )
    is_note = file.suffix.lower() in _NOTES or file.stem.lower() in ("readme", "license", "licence")
    return file.is_file() and file.stat().st_size > 0 and not (is_hidden or is_note)


def _natural_order(path: Path) -> list[tuple[str, int]]:
    """Puts day_2 before day_10."""
    return [(text, int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d*)", str(path))]
