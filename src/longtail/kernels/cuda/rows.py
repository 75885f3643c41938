"""Reading, creating and assigning records. A team of threads takes a row."""

from typing import Any

import numpy as np

from longtail.kernels.cuda.jit import Floats, Form, Ints, Kernel
from longtail.kernels.cuda.primitives import TEAM_BITS, columns, each, is_given
from longtail.kernels.cuda.records import dithered, initial, read, write
from longtail.kernels.index import ADDRESS
from longtail.kernels.jit import inline
from longtail.kernels.pooling import bag_scale
from longtail.kernels.records import DIM, WIDTH


@inline
def _seen(form: Form, ids: Any, words: Any, i: int, position: int) -> Any:
    record = words[i] & ADDRESS
    return read(form, record, position) if record else initial(form, ids[i], position)


@Kernel
def gather(items: int, form: Form, ids: Ints, words: Ints, width: int, out: Floats) -> None:
    for item in each(items):
        i = item >> TEAM_BITS
        for j in columns(item, width):
            out[i * width + j] = _seen(form, ids, words, i, j)


@Kernel
def pool(
    items: int, form: Form, ids: Ints, words: Ints, offsets: Ints, weights: Floats, combiner: int, out: Floats
) -> None:
    for item in each(items):
        bag = item >> TEAM_BITS
        start, end = offsets[bag], offsets[bag + 1]
        scale = bag_scale(weights, is_given(weights), combiner, start, end)
        for j in columns(item, form[DIM]):
            total = np.float32(0)
            for i in range(start, end):
                share = np.float32(scale * np.float64(weights[i]) if is_given(weights) else scale)
                total += _seen(form, ids, words, i, j) * share
            out[bag * form[DIM] + j] = total


@Kernel
def create(items: int, form: Form, ids: Ints, verdicts: Ints, spare: Ints) -> None:
    """Write the initial record of each id whose verdict names a spare one."""
    for item in each(items):
        i = item >> TEAM_BITS
        for j in columns(item, form[WIDTH] if verdicts[i] >= 0 else 0):
            write(form, spare[verdicts[i]], j, initial(form, ids[i], j))


@Kernel
def assign(items: int, form: Form, records: Ints, sources: Ints, width: int, values: Floats) -> None:
    for item in each(items):
        i = item >> TEAM_BITS
        for j in columns(item, width if records[i] else 0):
            write(form, records[i], j, values[sources[i] * width + j])


@Kernel
def pack(items: int, form: Form, ids: Ints, records: Ints, step: int, values: Floats) -> None:
    """Store whole records that took a step elsewhere."""
    for item in each(items):
        i = item >> TEAM_BITS
        for j in columns(item, form[WIDTH] if records[i] else 0):
            write(form, records[i], j, dithered(form, ids[i], step, j, values[i * form[WIDTH] + j]))
