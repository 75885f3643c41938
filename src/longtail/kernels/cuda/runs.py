"""Weighted sums over runs of entries: an id's gradients, or a bag's rows.

Sums are in a fixed order, with no atomics, so replicas of a table stay equal. A frequent id would keep one
thread busy for long, so whole chunks of its run are summed first, side by side.
"""

from typing import Any, NamedTuple

import numpy as np
import torch

from longtail.kernels.cuda.gpu import Gpu
from longtail.kernels.cuda.jit import Floats, Ints, Kernel, Reals
from longtail.kernels.cuda.primitives import each, is_given
from longtail.kernels.jit import inline
from longtail.kernels.pooling import bag_scale, divisor_grad

_CHUNK_BITS = 6
_CHUNK = 1 << _CHUNK_BITS


@inline
def _added(total: Any, terms: Any, column: int, start: int, end: int) -> Any:
    values, stride, sources, scales = terms
    for i in range(start, end):
        total += values[sources[i] * stride + column] * (scales[i] if is_given(scales) else np.float32(1))
    return total


@Kernel
def sum_chunks(
    items: int, dim: int, values: Reals, stride: int, sources: Ints, scales: Reals, keys: Ints, out: Reals
) -> None:
    for item in each(items):
        start, terms = item // dim << _CHUNK_BITS, (values, stride, sources, scales)
        if keys[start] == keys[start + _CHUNK - 1]:
            out[item] = _added(np.float32(0), terms, item % dim, start, start + _CHUNK)


@Kernel
def sum_runs(
    items: int,
    dim: int,
    values: Reals,
    stride: int,
    sources: Ints,
    scales: Reals,
    starts: Ints,
    chunks: Reals,
    out: Reals,
) -> None:
    for item in each(items):
        run, column, terms = item // dim, item % dim, (values, stride, sources, scales)
        start, end = starts[run], starts[run + 1]
        first, last, total = start + _CHUNK - 1 >> _CHUNK_BITS, end >> _CHUNK_BITS, np.float32(0)
        if is_given(chunks) and first < last:
            total = _added(total, terms, column, start, first << _CHUNK_BITS)
            for chunk in range(first, last):
                total += chunks[chunk * dim + column]
            start = last << _CHUNK_BITS
        out[item] = _added(total, terms, column, start, end)


@Kernel
def spread_bags(count: int, bags: Ints, out: Reals, offsets: Ints, weights: Reals, combiner: int) -> None:
    for bag in each(count):
        scale = bag_scale(weights, is_given(weights), combiner, offsets[bag], offsets[bag + 1])
        for i in range(offsets[bag], offsets[bag + 1]):
            bags[i], out[i] = bag, scale * np.float64(weights[i]) if is_given(weights) else scale


@Kernel
def weight_grads(count: int, offsets: Ints, weights: Floats, combiner: int, along: Floats) -> None:
    """Turn the product of each entry's row and its bag's gradient into the gradient of its weight."""
    for bag in each(count):
        start, end, pooled = offsets[bag], offsets[bag + 1], 0.0
        scale = bag_scale(weights, is_given(weights), combiner, start, end)
        for i in range(start, end):
            pooled += scale * (weights[i] if is_given(weights) else 1.0) * along[i]
        for i in range(start, end):
            weight = weights[i] if is_given(weights) else 1.0
            along[i] = scale * along[i] - pooled * divisor_grad(combiner, scale, weight)


class Runs(NamedTuple):
    """Entries, sorted so that those with equal keys make a run."""

    starts: torch.Tensor  # Where each run starts, and then the end.
    sources: torch.Tensor  # Which row of the values each entry takes.
    scales: torch.Tensor | None = None
    keys: torch.Tensor | None = None  # Without them, no run should be long.

    def sums(self, gpu: Gpu, values: torch.Tensor, dim: int | None = None) -> torch.Tensor:
        """Of the first ``dim`` columns of a contiguous matrix."""
        dim, chunks = dim or values.shape[1], None
        terms = dim, values, values.shape[1], self.sources, self.scales
        out = gpu.empty(len(self.starts) - 1, dim, dtype=values.dtype)
        if self.keys is not None and len(self.keys) >= _CHUNK:
            chunks = gpu.empty(len(self.keys) >> _CHUNK_BITS, dim, dtype=values.dtype)
            sum_chunks(gpu, chunks.numel(), *terms, self.keys, chunks)
        sum_runs(gpu, out.numel(), *terms, self.starts, chunks, out)
        return out


class Distinct(NamedTuple):
    ids: torch.Tensor  # Ascending.
    sizes: torch.Tensor
    runs: Runs  # Its sources are the ids' positions, which rise within a run.

    @staticmethod
    def of(gpu: Gpu, ids: torch.Tensor) -> "Distinct":
        keys, order = ids.sort(stable=True)
        distinct, sizes = keys.unique_consecutive(return_counts=True)
        starts = gpu.zeros(len(sizes) + 1)
        torch.cumsum(sizes, 0, out=starts[1:])
        return Distinct(distinct, sizes, Runs(starts, order, None, keys))

    def sums(self, gpu: Gpu, grads: torch.Tensor, shares: tuple[torch.Tensor, ...]) -> torch.Tensor:
        """``shares`` are each position's row of ``grads`` and its scale, or none if it has its own."""
        if not shares:
            return self.runs.sums(gpu, grads)
        sources, scales = (each[self.runs.sources] for each in shares)
        return self.runs._replace(sources=sources, scales=scales).sums(gpu, grads)

    def counts(self, repeats: torch.Tensor | None) -> torch.Tensor:
        """How many occurrences each id stands for, if each position stands for its ``repeats``."""
        if repeats is None:
            return self.sizes
        totals = repeats[self.runs.sources].cumsum(0)[self.runs.starts[1:] - 1]
        return totals.diff(prepend=totals.new_zeros(1))


def shares_of(gpu: Gpu, count: int, offsets: Any, weights: Any, combiner: int, dtype: torch.dtype) -> Any:
    """The bag of each of ``count`` entries, and its share of that bag."""
    bags, scales = gpu.empty(count), gpu.empty(count, dtype=dtype)
    spread_bags(gpu, len(offsets) - 1, bags, scales, offsets, weights, combiner)
    return bags, scales
