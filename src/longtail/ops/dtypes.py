"""The dtypes of every backend, spelled as NumPy's."""

from typing import Any

import ml_dtypes
import numpy as np

BOOL, INT64, FLOAT32, FLOAT64 = (np.dtype(kind) for kind in (np.bool_, np.int64, np.float32, np.float64))
FLOAT16, BFLOAT16 = np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)
STRING = np.dtype(object)  # Stands for all of NumPy's ways to hold text and bytes.
STRING_KINDS = "OUST"

INTEGERS = tuple(np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64))
FLOATS = (FLOAT16, BFLOAT16, FLOAT32, FLOAT64)
COMPLEX = (np.dtype(np.complex64), np.dtype(np.complex128))
NUMBERS = (*INTEGERS, *FLOATS, *COMPLEX)


def named(dtype: Any) -> str:
    return "string" if dtype == STRING else getattr(dtype, "__name__", str(dtype))


def working(dtype: np.dtype) -> np.dtype:
    """The dtype in which arithmetic on a float dtype is done."""
    return FLOAT64 if dtype == FLOAT64 else FLOAT32
