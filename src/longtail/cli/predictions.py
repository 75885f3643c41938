"""Writing predictions, one a line, in full precision."""

import contextlib
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.csv as pcsv

from longtail._arrow import to_arrow
from longtail._files import replacing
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
    if out is None or str(out) == "-":
        yield sys.stdout.buffer
    elif out.is_file() and any(map(out.samefile, protected)):
        raise LongtailError(f"--out {out} is one of the inputs, which the predictions would replace.")
    else:
        with replacing(out) as file:
            yield file
