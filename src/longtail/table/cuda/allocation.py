"""A GPU table's index and records. Each method takes its memory first, so running out changes nothing."""

import math
import secrets
from collections.abc import Iterator

import torch

from longtail.kernels import upkeep
from longtail.kernels.cuda import index as kernels
from longtail.kernels.cuda.gpu import Gpu

_FULLEST = 0.7  # With the slots of removed ids. A new index is at most half full.
_SCANNED_AT_ONCE = 1 << 22
_SMALLEST_SLAB, _GROWTH = 1 << 16, 8  # Bytes; and a new slab adds an eighth.


class Index:
    def __init__(self, gpu: Gpu, is_marked: bool, count: int = 0) -> None:
        """With room for ``count`` ids."""
        slots = 1 << max(2 * count - 1, 15).bit_length()
        self._gpu, self.used = gpu, 0  # No fewer than the slots that end no search.
        self.pairs, self.marks = gpu.zeros(slots, 2), gpu.empty(slots) if is_marked else None
        self.view = self.pairs, slots - 1, secrets.randbits(63)

    @property
    def nbytes(self) -> int:
        return self.pairs.nbytes + (0 if self.marks is None else self.marks.nbytes)

    def with_room(self, held: int, more: int) -> "Index":
        """Itself, or another with the same ``held`` ids."""
        if self.used + more <= _FULLEST * len(self.pairs):
            return self
        new = Index(self._gpu, self.marks is not None, held + more)
        kernels.rehash(self._gpu, len(self.pairs), self.pairs, self.marks, *new.view, new.marks)
        new.used = held
        self._gpu.synchronize()  # The old memory may go to another stream.
        return new

    def words(self, ids: torch.Tensor, slots: torch.Tensor | None = None) -> torch.Tensor:
        words = self._gpu.empty(len(ids))
        kernels.find(self._gpu, len(ids), *self.view, ids, words, slots)
        return words

    def find(self, ids: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Each id's word and slot."""
        slots = self._gpu.empty(len(ids))
        return self.words(ids, slots), slots

    def pieces(self, share: float) -> Iterator[slice]:
        end = math.ceil(share * len(self.pairs))
        return (slice(at, min(at + _SCANNED_AT_ONCE, end)) for at in range(0, end, _SCANNED_AT_ONCE))

    def choose(self, test: upkeep.Test, piece: slice) -> torch.Tensor:
        """Pairs of an id and its rank."""
        pairs, marks = self.pairs[piece], None if self.marks is None else self.marks[piece]
        chosen, found = torch.empty_like(pairs), self._gpu.zeros(1)
        kernels.choose(self._gpu, len(pairs), pairs, marks, tuple(map(int, test)), chosen, found)
        return chosen[: int(found)]


class Records:
    """Records are cut from slabs and never move, so a table can grow to fill the card."""

    def __init__(self, gpu: Gpu, size: int) -> None:
        self._gpu, self._size, self._slabs = gpu, size, list[torch.Tensor]()
        self._spare = gpu.empty(0)  # Addresses.

    def offer(self, count: int) -> torch.Tensor:
        """Spare records, which stay so until they are taken."""
        if (lacking := count - len(self._spare)) > 0:
            generous = max(sum(map(len, self._slabs)) // _GROWTH, _SMALLEST_SLAB) // self._size
            try:
                self._add_slab(max(lacking, generous))
            except torch.OutOfMemoryError:
                self._add_slab(lacking)
        return self._spare[:count]

    def take(self, count: int) -> None:
        self._spare = self._spare[count:]

    def give_back(self, addresses: torch.Tensor) -> None:
        spare = torch.cat([addresses, self._spare])
        self._gpu.synchronize()  # The old memory may go to another stream.
        self._spare = spare

    def _add_slab(self, count: int) -> None:
        slab = self._gpu.empty(count * self._size, dtype=torch.uint8)
        self.give_back(self._gpu.arange(count) * self._size + slab.data_ptr())
        self._slabs.append(slab)
