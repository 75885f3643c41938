"""Splitting a call's ids among shards, and putting their answers back in its order."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from longtail.kernels import sharding
from longtail.kernels.threads import run_tasks
from longtail.kernels.vectors import FLOAT
from longtail.table.store import read_tasks


class Route:
    """Of the ids of one or more tables, laid end to end. Each shard gets its own in that order."""

    def __init__(self, ids: np.ndarray, starts: Sequence[int], buckets: Sequence[int], shards: int) -> None:
        ends = np.zeros((shards, len(buckets)), np.int64)
        self.places = np.empty(starts[len(buckets)], np.uint32)  # Of each id, once they are sorted by shard.
        sharding.deal(ids, np.array(starts, np.int64), np.array(buckets, np.int64), ends, self.places)
        self.bounds = np.append(0, ends[:, -1])  # Where each shard's start, and then their end.
        self.starts = np.column_stack([self.bounds[:-1], ends]) - self.bounds[:-1, None]  # [shard, table].

    def sorted(self, values: np.ndarray) -> np.ndarray:
        """A copy of what there is for each id, by shard."""
        out = np.empty((len(self.places), *values.shape[1:]), values.dtype)
        out[self.places] = values[: len(self.places)]
        return out

    def shares(self, *by_shard: Any, everyone: bool = False) -> dict[int, tuple[Any, ...]]:
        """Each shard's part of some arrays, which may be None. Those that have no ids are left out."""
        spans = enumerate(itertools.pairwise(self.bounds.tolist()))
        return {
            shard: tuple(None if each is None else each[start:end] for each in by_shard)
            for shard, (start, end) in spans
            if everyone or start < end
        }


def row_addresses(rows: np.ndarray) -> np.ndarray:
    return rows.ctypes.data + np.arange(len(rows)) * (rows.shape[1] * FLOAT)


def fill_rows(answers: Sequence[np.ndarray], places: np.ndarray, out: np.ndarray) -> None:
    """Fill ``out`` with the rows at these places among the shards' answers, laid end to end."""
    addresses = np.concatenate([np.empty(0, np.int64), *map(row_addresses, answers)])
    run_tasks(sharding.copy_listed, read_tasks(*out.shape), addresses, places, out)
