"""Writing predictions, one a line, in full precision."""

import contextlib
import secrets
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.csv as pcsv

from longtail._arrow import to_arrow
from longtail.data.pipeline import parallel_map
from longtail.errors import LongtailError


def write_predictions(predictions: Iterable[np.ndarray], out: Path | None, protected: Sequence[Path]) -> None:
    with _output(out, protected) as file:
        for text in parallel_map(_as_lines, predictions):
            file.write(text)
        file.flush()


def _as_lines(values: np.ndarray) -> pa.Buffer:
    text = pa.BufferOutputStream()
    pcsv.write_csv(pa.table({"": to_arrow(values)}), text, pcsv.WriteOptions(include_header=False))
    return text.getvalue()


@contextlib.contextmanager
def _output(out: Path | None, protected: Sequence[Path]) -> Iterator[BinaryIO]:
    """A file appears whole or not at all."""
    if out is None or str(out) == "-":
        yield sys.stdout.buffer
    elif out.exists() and not out.is_file():  # A pipe or a device.
        with out.open("wb") as file:
            yield file
    elif out.exists() and any(map(out.samefile, protected)):
        raise LongtailError(f"--out {out} is one of the inputs, which the predictions would replace.")
    elif not out.resolve().parent.is_dir():
        raise LongtailError(f"--out {out}: there is no folder {out.parent}.")
    else:
        partial = out.resolve().with_name(f".longtail-{secrets.token_hex(8)}.tmp")
        try:
            with partial.open("xb") as file:
                yield file
            partial.replace(out.resolve())
        finally:
            partial.unlink(missing_ok=True)
