"""The integer hash behind the index, initial rows and string keys. Saved models depend on its values."""

import numpy as np

from longtail.kernels.jit import inline

GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@inline
def mix(value: int | np.integer) -> np.int64:
    """SplitMix64's finaliser: a one-to-one map of 64 bits in which each bit affects all."""
    bits = np.uint64(value)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(bits ^ (bits >> np.uint64(31)))
