"""Named NumPy columns, to and from Arrow files. A matrix is a column of fixed-size lists."""

import functools
import mmap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from longtail._arrow import to_arrow, to_numpy
from longtail.checkpoint import folder as folders
from longtail.table.contents import Columns
from longtail.table.layout import numpy_dtype

_DTYPES = {
    pa.from_numpy_dtype(name): name for name in ("float64", "float32", "float16", "int64", "int8", "uint8")
}
_DTYPES[pa.uint16()] = "bfloat16"  # Which Arrow lacks.


def write(folder: Path, pieces: Iterable[Columns], compression: str | None = None) -> str | None:
    """Write pieces that have the same columns, and return the file's name. With no pieces there is none."""
    batches = map(_to_batch, pieces)
    if (first := next(batches, None)) is None:
        return None
    options = pa.ipc.IpcWriteOptions(allow_64bit=True, compression=compression, use_threads=False)
    return folders.write_file(folder, functools.partial(_write_batches, first, batches, options))


def read(file: BinaryIO, *, mapped: bool = False) -> Iterator[Columns]:
    """Mapped pages would count as a second copy of a table that is being loaded."""
    file.seek(8)  # Past the magic number, an Arrow file is an Arrow stream.
    source = pa.py_buffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))[8:] if mapped else file
    for batch in pa.ipc.open_stream(source, options=pa.ipc.IpcReadOptions(use_threads=False)):
        yield {name: _to_array(batch[name]) for name in batch.schema.names}


def to_column(array: np.ndarray) -> pa.Array:
    values = to_arrow(array.view(np.uint16) if array.dtype.name == "bfloat16" else array)
    return values if array.ndim == 1 else pa.FixedSizeListArray.from_arrays(values, array.shape[1])


def _to_batch(columns: Columns) -> pa.RecordBatch:
    return pa.record_batch(list(map(to_column, columns.values())), names=list(columns))


def _to_array(column: pa.Array) -> np.ndarray:
    if pa.types.is_fixed_size_list(column.type):
        return _to_array(column.values).reshape(len(column), column.type.list_size)
    return to_numpy(column, numpy_dtype(_DTYPES[column.type]).type)


def _write_batches(
    first: pa.RecordBatch, others: Iterator[pa.RecordBatch], options: pa.ipc.IpcWriteOptions, file: BinaryIO
) -> None:
    with pa.ipc.new_file(file, first.schema, options=options) as writer:
        writer.write_batch(first)
        for batch in others:
            writer.write_batch(batch)
