"""Views between NumPy and Arrow. PyArrow's own conversions first import pandas, which takes half a second."""

import ctypes

import numpy as np
import pyarrow as pa

_open_capsule = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def to_arrow(values: np.ndarray) -> pa.Array:
    flat = np.ascontiguousarray(values).ravel()
    return pa.Array.from_buffers(pa.from_numpy_dtype(flat.dtype), len(flat), [None, pa.py_buffer(flat)])


def bytes_to_arrow(values: np.ndarray) -> pa.Array:
    """From NumPy's fixed-width bytes, whose padding is dropped."""
    letters = values.view(np.uint8).reshape(len(values), -1)
    offsets = np.append(0, np.count_nonzero(letters, axis=1).cumsum()).astype(np.int32)
    return pa.Array.from_buffers(
        pa.binary(), len(values), [None, pa.py_buffer(offsets), pa.py_buffer(letters[letters != 0])]
    )


def to_numpy(values: pa.Array, dtype: type) -> np.ndarray:
    """The values of a fixed-width array, read as ``dtype``. What stands in place of a null is undefined."""
    return np.frombuffer(values.buffers()[1] or b"", dtype)[values.offset : values.offset + len(values)]


def to_mask(flags: pa.Array) -> np.ndarray:
    bits = np.unpackbits(np.frombuffer(flags.buffers()[1] or b"", np.uint8), bitorder="little")
    return bits[flags.offset : flags.offset + len(flags)].view(bool)


def exported(table: pa.Table) -> tuple[np.ndarray, list[object]]:
    """The address of each record batch's ArrowArray, and what must be kept alive while they are used."""
    capsules = [batch.__arrow_c_array__()[1] for batch in table.to_batches()]
    return np.array([_open_capsule(capsule, b"arrow_array") for capsule in capsules], np.int64), capsules
