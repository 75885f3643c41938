"""A deep model's sparse half: a block's records, made into batches and stepped on their gradients."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from longtail.kernels import embedding as kernels
from longtail.kernels.memory import aligned_zeros
from longtail.kernels.threads import run_tasks
from longtail.models.base import rule_settings
from longtail.models.features import Block
from longtail.models.linear import linear_scratch
from longtail.models.wiring import Keys, Wiring
from longtail.optimizers import Ftrl, Optimizer
from longtail.table.group import Lent

_TERMS_PER_THREAD = 8192


class Records(NamedTuple):
    keys: Keys
    linear: Lent
    embeddings: Lent


class Sparse:
    def __init__(self, wiring: Wiring, block: Block, records: Records, arrays: Any) -> None:
        """``arrays`` has room for one batch."""
        self._block, self._records, self._arrays = block, records, arrays
        self._embedded = wiring.wires, records.keys.record_of, records.keys.starts, records.embeddings.values
        self._lengths = wiring.lengths_of(block)
        self._threads = 1 + len(arrays.linear) * block.terms // _TERMS_PER_THREAD

    def batch(self, start: int, end: int) -> Any:
        """Always in the same arrays, so XLA must be done with one batch before the next is asked for."""
        arrays, count = self._arrays, end - start
        sources = self._block.inputs, self._records.linear.values, self._embedded
        tasks = 1 + -(-count // kernels.ROWS_PER_TASK)
        run_tasks(kernels.gather, tasks, *sources, start, count, arrays[:3], width=min(self._threads, tasks))
        return self._with_dense(start, end)

    def _with_dense(self, start: int, end: int) -> Any:
        arrays, count = self._arrays, end - start
        arrays.numbers[:count] = self._block.dense[1:, start:end].T
        arrays.lengths[:, :count], arrays.lengths[:, count:] = self._lengths[:, start:end], 1
        return arrays

    def _split(self, optimizers: Sequence[Optimizer]) -> tuple[Sequence[Optimizer], Sequence[Optimizer]]:
        """The linear part's, and the embeddings'."""
        first = len(optimizers) - (len(self._records.keys.starts) - 1)
        return optimizers[:first], optimizers[first:]

    def prepare_steps(self, optimizers: Sequence[Optimizer], step: int, bounds: np.ndarray) -> None:
        """For a step on each batch between two ``bounds``, after the first ``step``."""
        parts, count = self._split(optimizers), len(bounds) - 1
        tables = len(parts[1])
        self._rules = [(part[0] if part else Ftrl()).rule(1) for part in parts]
        self._settings = [rule_settings(part, step, count) for part in parts]
        room = len(self._records.embeddings.values) + tables  # Each table's list may write one past its end.
        sums = aligned_zeros((room, self._arrays.fields.shape[2]))
        self._scratch = (
            linear_scratch(self._block, self._records.linear),
            (sums, np.empty(room, np.uint32), np.zeros(room, np.uint32), self._records.embeddings.waits),
        )
        self._steady = np.ones(1 + tables, np.bool_)

    def step(self, number: int, start: int, end: int, grads: Sequence[Any]) -> bool:
        """Take step ``number`` of those prepared, and say whether its gradients were safe."""
        settings = (each[min(number, len(each) - 1)] for each in self._settings)
        linear, embedded = zip(self._rules, settings, self._scratch, strict=True)
        tables = (self._records.linear.values, *linear), self._embedded, embedded
        batch, steady = ((start, end - start), tuple(map(np.asarray, grads))), self._steady
        width = min(self._threads, len(steady))
        run_tasks(kernels.step, len(steady), self._block.inputs, *tables, *batch, steady, width=width)
        return bool(steady.all())

    def finish(self) -> bool:
        """After the last step, the records are in their place. Say whether they are sound."""
        return bool(np.isfinite(self._records.linear.values).all())
