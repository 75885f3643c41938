"""A call's arguments as tensors on a GPU. What looks wrong there goes to the host's checks, which say why."""

from typing import Any, Self

import numpy as np
import torch

from longtail.kernels.cuda import callers, runs
from longtail.kernels.cuda.gpu import Gpu
from longtail.kernels.pooling import COMBINERS
from longtail.table import arguments
from longtail.table.arrays import Arrays, Merged, Shares


class GpuArrays(Arrays):
    gpu: Gpu
    library = torch

    def __init__(self, gpu: Gpu, given: tuple[Any, ...]) -> None:
        self.gpu, self._entered = gpu, list[Any]()
        self._libraries = [callers.library_of(each) for each in given if gpu.holds(each)]
        self._wanted = self._libraries[0] if given and gpu.holds(given[0]) else "numpy"

    def __enter__(self) -> Self:
        calling = callers.calling(self.gpu, self._libraries)
        calling.__enter__()
        self._entered.append(calling)
        return self

    def __exit__(self, *raised: Any) -> None:
        self._entered.pop().__exit__(*raised)

    def _tensor(self, array: Any) -> torch.Tensor | None:
        return callers.as_tensor(array) if self.gpu.holds(array) else None

    def _hosted(self, array: Any) -> Any:
        return callers.to_host(callers.as_tensor(array) if self.gpu.holds(array) else array)

    def ids(self, ids: Any) -> torch.Tensor:
        tensor = self._tensor(ids)
        if tensor is None or not _is_whole(tensor) or tensor.numel() > arguments.MOST_IDS:
            return self.gpu.upload(arguments.as_ids(self._hosted(ids)))
        return (tensor.view(torch.int64) if tensor.dtype is torch.uint64 else tensor.long()).contiguous()

    def floats(self, name: str, values: Any, shape: tuple[int, ...]) -> torch.Tensor:
        tensor = self._tensor(values)
        if tensor is None or not tensor.is_floating_point() or tensor.shape != shape:
            return self.gpu.upload(arguments.as_floats(name, self._hosted(values), tuple(shape)))
        return tensor.float().resolve_neg().contiguous()

    def finite(self, name: str, values: Any, shape: tuple[int, ...], *, signed: bool = True) -> torch.Tensor:
        tensor = self.floats(name, values, shape)
        if tensor.numel():
            arguments.as_finite(name, callers.to_host(torch.stack(tensor.aminmax())), (2,), signed=signed)
        return tensor

    def bags(self, ids: Any, offsets: Any, weights: Any, combiner: str) -> tuple[Any, ...]:
        """Without weights, the third is None."""
        keys, bounds = self.ids(ids), self._tensor(offsets)
        if bounds is None and (array := np.asarray(offsets)).dtype.kind in "iu":
            bounds = self.gpu.upload(array.astype(np.int64))
        if bounds is not None and _is_whole(bounds) and keys.ndim == bounds.ndim == 1 and len(bounds):
            bounds = bounds.to(torch.int64, copy=True).contiguous()  # So that it cannot change later.
            is_rising = (bounds.diff(prepend=bounds.new_zeros(1)) >= 0).all()
            if combiner in COMBINERS and bool(is_rising & (bounds[0] == 0) & (bounds[-1] == len(keys))):
                scales = None if weights is None else self.finite("weights", weights, keys.shape)
                return keys, bounds, scales, COMBINERS.index(combiner)
        arguments.as_bags(callers.to_host(keys), self._hosted(offsets), None, combiner)
        raise ValueError("offsets changed while they were being checked.")

    def empty_rows(self, count: int, width: int) -> torch.Tensor:
        with torch.inference_mode(False):  # They may be kept, and changed later.
            return self.gpu.empty(count, width, dtype=torch.float32)

    def result(self, array: Any) -> Any:
        return callers.as_array(self._wanted, array)

    def own(self, array: Any) -> Any:
        if isinstance(array, np.ndarray):
            return self.gpu.upload(array)
        return None if array is None else array.detach().to(self.gpu.place)

    def positions(self, array: Any) -> Any:
        return self.own(array.astype(np.int64) if isinstance(array, np.ndarray) else array)

    def zeros(self, shape: tuple[int, ...], dtype: type) -> torch.Tensor:
        return self.gpu.zeros(*shape, dtype=getattr(torch, dtype.__name__))

    def copy(self, array: Any) -> torch.Tensor:
        return array.clone(memory_format=torch.contiguous_format)

    def copy_rows(self, target: Any, source: Any) -> None:
        target.copy_(source)

    def row_squares(self, rows: Any) -> torch.Tensor:
        return torch.linalg.vector_norm(rows, dim=1, dtype=torch.float64).square()

    def are_singles(self, bags: Any) -> bool:
        return False  # Finding out would cost more than it saves.

    def shares(self, bags: Any) -> Shares:
        ids, offsets, weights, combiner = bags
        return runs.shares_of(self.gpu, len(ids), offsets, weights, combiner, torch.float32)

    def single_shares(self, count: int) -> Shares:
        return self.gpu.arange(count), self.gpu.empty(count, dtype=torch.float32).fill_(1)

    def merged(self, ids: Any, grads: Any, shares: Shares, repeats: Any, counting: bool) -> Merged:
        found = runs.Distinct.of(self.gpu, ids)
        return Merged(
            found.ids, found.sums(self.gpu, grads, shares), found.counts(repeats) if counting else None
        )


def _is_whole(tensor: torch.Tensor) -> bool:
    return not (tensor.is_floating_point() or tensor.is_complex() or tensor.dtype is torch.bool)
