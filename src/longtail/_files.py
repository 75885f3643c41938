"""Writing a user's file so that it appears whole or not at all."""

import contextlib
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from longtail.errors import LongtailError


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    if path.exists() and not path.is_file():  # A pipe or a device.
        with path.open("wb") as file:
            yield file
        return
    if not path.resolve().parent.is_dir():
        raise LongtailError(f"{path} cannot be written: there is no folder {path.parent}.")
    partial = path.resolve().with_name(f".longtail-{secrets.token_hex(8)}.tmp")
    try:
        with partial.open("xb") as file:
            yield file
        partial.replace(path.resolve())
    finally:
        partial.unlink(missing_ok=True)
