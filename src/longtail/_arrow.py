"""Views between NumPy and Arrow. PyArrow's own conversions first import pandas, which takes half a second."""

import numpy as np
import pyarrow as pa


def to_arrow(values: np.ndarray) -> pa.Array:
    flat = np.ascontiguousarray(values).ravel()
    return pa.Array.from_buffers(pa.from_numpy_dtype(flat.dtype), len(flat), [None, pa.py_buffer(flat)])


def to_numpy(values: pa.Array, dtype: type) -> np.ndarray:
    """The values of a fixed-width array, read as ``dtype``. What stands in place of a null is undefined."""
    return np.frombuffer(values.buffers()[1] or b"", dtype)[values.offset : values.offset + len(values)]


def to_mask(flags: pa.Array) -> np.ndarray:
    bits = np.unpackbits(np.frombuffer(flags.buffers()[1] or b"", np.uint8), bitorder="little")
    return bits[flags.offset : flags.offset + len(flags)].view(bool)
