"""How a call's arguments become a store's arrays. These are NumPy's; ``cuda.arrays`` has a GPU's."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from longtail.kernels import pooling
from longtail.kernels.grouping import sum_repeats
from longtail.kernels.ledger import MOST_COUNT
from longtail.kernels.reading import copy_floats
from longtail.kernels.threads import get_num_threads, run_tasks
from longtail.table import allocation, arguments
from longtail.table.distinct import distinct

if TYPE_CHECKING:
    from longtail.kernels.cuda.gpu import Gpu

_FLOATS_PER_TASK = 1 << 17

# For bags, which row of the gradients each id takes, and times what. Empty if each id has its own.
Shares = tuple[Any, ...]
NO_SHARES = np.empty(0, np.uint32), np.empty(0, np.float32)  # As kernels take that.


class Merged(NamedTuple):
    ids: Any  # Distinct.
    sums: Any
    repeats: Any  # How many occurrences each stands for, or None if that is not counted.


class Arrays:
    """A call's work on its arguments and results is done inside ``with``."""

    gpu: "Gpu | None" = None
    library: Any = np
    ids: Any = staticmethod(arguments.as_ids)
    floats: Any = staticmethod(arguments.as_floats)
    finite: Any = staticmethod(arguments.as_finite)
    bags: Any = staticmethod(arguments.as_bags)
    empty_rows: Any = staticmethod(allocation.empty_rows)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: Any) -> None:
        pass

    def result(self, array: Any) -> Any:
        """As the caller's kind of array."""
        return array

    def host(self, array: Any) -> Any:
        """NumPy's for one of NumPy's or PyTorch's, and None for None."""
        return array if array is None or isinstance(array, np.ndarray) else array.numpy(force=True)

    def own(self, array: Any) -> Any:
        """The same, but as this kind of array."""
        return self.host(array)

    def positions(self, array: Any) -> Any:
        """``own``, for numbers of rows or of occurrences."""
        return None if array is None else self.host(array).astype(np.uint32, copy=False)

    def zeros(self, shape: tuple[int, ...], dtype: type) -> Any:
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        return allocation.zeroed_pages(size).view(dtype).reshape(shape)

    def copy(self, array: Any) -> Any:
        return array.copy()

    def copy_rows(self, target: Any, source: Any) -> None:
        run_tasks(copy_floats, 1 + source.size // _FLOATS_PER_TASK, target.ravel(), source.ravel())

    def joined(self, vectors: Sequence[Any]) -> Any:
        return vectors[0] if len(vectors) == 1 else self.library.concatenate(vectors)

    def row_squares(self, rows: Any) -> Any:
        return np.einsum("ij,ij->i", rows, rows, dtype=np.float64)

    def are_singles(self, bags: Any) -> bool:
        """Whether each bag is one id with no weight, as is usual where bags hold every feature of a model."""
        ids, offsets, weights, _ = bags
        return len(offsets) == len(ids) + 1 and not len(weights) and bool((offsets[1:] > offsets[:-1]).all())

    def shares(self, bags: Any) -> Shares:
        if self.are_singles(bags):
            return ()
        sources, scales = np.empty(len(bags[0]), np.uint32), np.empty(len(bags[0]), np.float32)
        pooling.spread_bags(bags, sources, scales)
        return sources, scales

    def single_shares(self, count: int) -> Shares:
        """What no shares stand for."""
        return np.arange(count, dtype=np.uint32), np.ones(count, np.float32)

    def merged(self, ids: Any, grads: Any, shares: Shares, repeats: Any, counting: bool) -> Merged:
        found, numbers = distinct(ids)
        sums = summed(grads, shares, numbers, len(found))
        return Merged(found, sums, occurrences(numbers, len(found), repeats) if counting else None)


def summed(grads: np.ndarray, shares: Shares, numbers: np.ndarray, count: int) -> np.ndarray:
    """The gradient of each of ``count`` distinct ids, given their ``numbers``."""
    sums = allocation.empty_rows(count, dim := grads.shape[1])
    tasks = min(max(dim // 32, 1), get_num_threads(), 1 + len(numbers) * dim // _FLOATS_PER_TASK)
    run_tasks(sum_repeats, tasks, grads, shares or NO_SHARES, numbers, sums)
    return sums


def occurrences(numbers: np.ndarray, count: int, repeats: np.ndarray | None = None) -> np.ndarray:
    """How often each of ``count`` distinct ids occurs, given their ``numbers``."""
    return np.minimum(np.bincount(numbers, repeats, count), MOST_COUNT).astype(np.uint32)


HOST = Arrays()
