"""Turning a column of numbers into the linear model's bins and standardized terms."""

import math

import numpy as np

from longtail.kernels.jit import inline, kernel

_F = np.float32
_TAME = _F(16)
_SQRT_HALF_BITS = int(_F(math.sqrt(0.5)).view(np.int32))


@inline
def _log(value: np.float32) -> np.float32:
    """The logarithm of a value from 1 up, to float32's precision. Unlike libm's, it runs on vectors."""
    bits = np.float32(value).view(np.int32)
    exponent = np.int32((bits - _SQRT_HALF_BITS) >> 23)
    mantissa = np.int32(bits - (exponent << 23)).view(np.float32)
    s = (mantissa - _F(1)) / (mantissa + _F(1))
    series = _F(2) + s * s * (_F(2 / 3) + s * s * (_F(2 / 5) + s * s * _F(2 / 7)))
    return _F(exponent) * _F(math.log(2)) + s * series


@kernel
def standardize(numbers: np.ndarray, scales: np.ndarray, terms: np.ndarray) -> None:
    """A row of ``scales`` is a term's column, then its ``Scale``. A missing number gives 0."""
    for term in range(len(scales)):
        column, log, low, high, mean, std = scales[term]
        values, out, factor = numbers[int(column)], terms[term], 1 / std
        for i in range(len(out)):
            value = values[i]
            if log:
                value = math.copysign(_log(_F(_F(abs(value)) + _F(1))), value)
            out[i] = 0.0 if math.isnan(values[i]) else (min(max(value, low), high) - mean) * factor


@kernel
def in_units(values: np.ndarray, keys: np.ndarray, factors: np.ndarray, out: np.ndarray) -> None:
    """Multiply each value by its key's factor, or by the only one. A wild result grows as a logarithm."""
    wild = 0
    if len(factors) == 1:
        factor = factors[0]
        for i in range(len(out)):
            out[i] = value = values[i] * factor
            wild += abs(value) > _TAME
    else:
        for i in range(len(out)):
            out[i] = value = values[i] * factors[keys[i]]
            wild += abs(value) > _TAME
    for i in range(len(out) if wild else 0):
        size = min(abs(out[i]), _F(1e38))
        out[i] = math.copysign(_TAME * (_F(1) + _log(_F(size / _TAME))), out[i]) if size > _TAME else out[i]


@kernel
def find_bins(numbers: np.ndarray, edges: np.ndarray, bins: np.ndarray) -> None:
    """Count the edges that each number reaches, starting from 1. A missing number gets 0.

    ``edges`` has a row for each column, padded with NaN to a multiple of 8. It is float32, so that a
    value falls in the same bin from a float32 column as from its text.
    """
    for column in range(len(numbers)):
        for start in range(0, numbers.shape[1], 1024):  # These stay in cache from one edge to the next.
            values, out = numbers[column, start : start + 1024], bins[column, start : start + 1024]
            for i in range(len(out)):
                out[i] = not math.isnan(values[i])
            for first in range(0, edges.shape[1], 8):
                a, b, c, d, e, f, g, h = edges[column, first : first + 8]
                for i in range(0 if math.isnan(a) else len(out)):
                    x = _F(values[i])
                    out[i] += (
                        (x >= a) + (x >= b) + (x >= c) + (x >= d) + (x >= e) + (x >= f) + (x >= g) + (x >= h)
                    )
