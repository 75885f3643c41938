"""The record of an id that has never been updated."""

import numpy as np

from longtail.kernels.hashing import GOLDEN, mix
from longtail.kernels.jit import inline
from longtail.kernels.memory import address_of, floats_at
from longtail.kernels.vectors import FLOAT, add_row, copy_row

QUANTILE_BITS = 10
_FRACTION_BITS = 22

# The seed; the initializer's quantiles (none: a constant); a record holding the constant parts; and for
# FTRL the position of its linear term (else 0) with the factor that turns weights into it.
Fresh = tuple[int, np.ndarray, np.ndarray, int, float]


@inline
def initial_weight(quantiles: np.ndarray, stream: np.uint64, column: int) -> float:
    """A draw that depends on the stream and the column alone, read off between two quantiles."""
    bits = np.uint32(mix(stream + np.uint64(column) * GOLDEN))
    knot = np.uint32(bits >> _FRACTION_BITS)
    fraction = np.float32(np.int32(bits & ((1 << _FRACTION_BITS) - 1))) * np.float32(2.0**-_FRACTION_BITS)
    return quantiles[knot] + fraction * (quantiles[np.uint32(knot + 1)] - quantiles[knot])


@inline
def write_fresh(fresh: Fresh, key: int, record: int, dim: int, width: int) -> None:
    """Write the id's initial weights if ``width`` is ``dim``, else its whole initial record."""
    seed, quantiles, template, linear_at, linear_factor = fresh
    copy_row(record, address_of(template), width)
    if len(quantiles):
        stream = np.uint64(mix(mix(key) ^ seed))
        for j in range(dim):
            floats_at(record)[j] = initial_weight(quantiles, stream, j)
    if 0 < linear_at < width:
        add_row(record + linear_at * FLOAT, record, linear_factor, dim)
