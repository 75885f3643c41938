"""The record of an id that has never been updated."""

from typing import Any

import numpy as np

from longtail.kernels.hashing import GOLDEN, mix
from longtail.kernels.jit import inline
from longtail.kernels.lanes import load, spans, store
from longtail.kernels.memory import floats_at, unfused
from longtail.kernels.records import Form, round_weights
from longtail.kernels.vectors import FLOAT, copy_row

QUANTILE_BITS = 10
_FRACTION_BITS = 22


@inline
def stream_of(key: int, seed: int) -> np.uint64:
    return np.uint64(mix(mix(key) ^ seed))


@inline
def initial_weight(quantiles: Any, stream: np.uint64, column: int) -> float:
    """A draw that depends on the stream and the column alone, read off between two quantiles."""
    bits = np.uint32(mix(stream + np.uint64(column) * GOLDEN))
    knot = np.uint32(bits >> _FRACTION_BITS)
    fraction = np.float32(np.int32(bits & ((1 << _FRACTION_BITS) - 1))) * np.float32(2.0**-_FRACTION_BITS)
    return quantiles[knot] + unfused(fraction, quantiles[np.uint32(knot + 1)] - quantiles[knot])


@inline
def write_fresh(form: Form, key: int, record: int, width: int) -> None:
    """Write the id's initial weights if ``width`` is that of a row, else its whole initial record."""
    seed, quantiles, template, dim, _, linear_at, dtype, _ = form
    copy_row(record, template, width)
    if quantiles:
        stream = stream_of(key, seed)
        for j in range(dim):
            floats_at(record)[j] = initial_weight(floats_at(quantiles), stream, j)
    round_weights(dtype, record, dim)
    if 0 < linear_at < width:
        linear = record + linear_at * FLOAT
        for j in spans(dim):
            store(linear, j, dim, load(linear, j, dim) * load(record, j, dim) + 0)  # No -0.0.
