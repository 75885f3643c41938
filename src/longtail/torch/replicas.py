"""Keeping a copy of each table on every rank. All ranks apply the same gradients in the same order."""

import itertools
from typing import Any

import numpy as np
import torch.distributed as dist
import xxhash

from longtail.table import Table, contents
from longtail.table.arrays import HOST, Merged
from longtail.torch.links import Waiting


class Replicas:
    def __init__(self, waiting: list[Waiting], group: Any) -> None:
        self._waiting, self._group, self._size = waiting, group, dist.get_world_size(group)

    def copy_from_first(self) -> None:
        """Give every rank the first one's rows, as DistributedDataParallel does with parameters."""
        tables = [each.table for each in self._waiting]
        self._require_equal([{"dim": table.dim, "optimizer": table.optimizer.to_json()} for table in tables])
        is_first = dist.get_rank(self._group) == 0
        for table in tables:
            with table.locks.changes:
                saved = self._broadcast(table.describe())
                if table.is_read_only:  # Every rank maps its own.
                    continue
                if is_first:
                    for piece in itertools.chain(contents.everything(table), [None]):
                        self._broadcast(piece)
                else:
                    copy = Table.from_description(saved, table.optimizer, table.budget, table.device)
                    table.take_over(copy.filled(iter(lambda: self._broadcast(None), None)))

    def exchange(self) -> None:
        """Replace each rank's gradients by their mean, unless that is done."""
        if all(each.is_exchanged for each in self._waiting):
            return
        everyone = self._gather([_on_host(each) if each else None for each in self._waiting])
        for each, parts in zip(self._waiting, zip(*everyone, strict=True), strict=True):
            each.replace(part._replace(sums=part.sums / self._size) for part in filter(None, parts))
            each.is_exchanged = True

    def check_equal(self) -> None:
        """Compare the tables' settings, and the rows that this step used, before any of them is changed."""
        self._require_equal([each.table.describe() | _used(each) for each in self._waiting])

    def _require_equal(self, own: list[dict[str, Any]]) -> None:
        first, *others = self._gather(own)
        for rank, theirs in enumerate(others, 1):
            if len(theirs) != len(first):
                raise RuntimeError(f"Rank 0 has {len(first)} tables, but rank {rank} has {len(theirs)}.")
            for number, (a, b) in enumerate(zip(first, theirs, strict=True)):
                for name in (name for name in a if a[name] != b[name]):
                    raise RuntimeError(
                        f"Table {number} differs between ranks 0 and {rank} in its {name}: {a[name]} and "
                        f"{b[name]}. No step was taken. Load, assign and change settings alike on every rank."
                    )

    def _gather(self, own: Any) -> list[Any]:
        everyone = [None] * self._size
        dist.all_gather_object(everyone, own, self._group)
        return everyone

    def _broadcast(self, value: Any) -> Any:
        box = [value]
        dist.broadcast_object_list(box, group=self._group, group_src=0)
        return box[0]


def _on_host(waiting: Waiting) -> Merged:
    return Merged._make(map(HOST.host, waiting.merged()))


def _used(waiting: Waiting) -> dict[str, str]:
    ids, sums = _on_host(waiting)[:2] if waiting else (np.empty(0, np.int64), np.empty(0))
    arrays = {"rows' checksum": waiting.table.read_records(ids), "gradients' checksum": sums}
    return {name: xxhash.xxh3_64_hexdigest(array.ravel().data) for name, array in arrays.items()}
