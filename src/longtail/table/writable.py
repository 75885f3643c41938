"""What stores on the CPU and on a GPU do alike. Callers check arguments and hold the table's locks.

Upkeep passes NumPy's arrays to either. A user's call passes those of the store's ``arrays``.
"""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from longtail.kernels import ledger, sharding, upkeep
from longtail.kernels.index import ADDRESS, WAITS
from longtail.policies import BloomFilter, LfuCap, LruCap, Policies
from longtail.table.arrays import Arrays, Shares
from longtail.table.bloom import Bloom
from longtail.table.changes import Changes
from longtail.table.eviction import hold_cap
from longtail.table.layout import Layout
from longtail.table.parts import Parts
from longtail.table.tier import Chosen
from longtail.table.tiers import all_with

if TYPE_CHECKING:
    from longtail.kernels.cuda.gpu import Gpu


class Writable:
    gpu: "Gpu | None" = None
    parts: Parts | None = None  # Where its rows are, if not in this process.
    is_part = False  # Of a sharded table, whose owner sees to the cap and to a full filter.

    def __init__(self, layout: Layout, policies: Policies, turn: Callable[[], Any]) -> None:
        """``turn()`` is the context in which the store's memory may be used."""
        self.layout, self.dim, self.policies = layout, layout.dim, policies
        self._ledger = np.zeros(ledger.LEDGER_LENGTH, np.int64)
        self._ledger[ledger.THRESHOLD] = policies.admission.n if policies.admission else 0
        self.changes = Changes(self._ledger)
        # The version of a checkpoint and the name of a table in it, if it has not changed from that.
        self.equal_to: tuple[str, str] | None = None
        self._cap, policy = policies.of_kind(LfuCap, LruCap), policies.of_kind(BloomFilter)
        self.bloom = Bloom(policy, self._ledger, self.arrays(), turn) if policy else None
        self.faded_at = 0  # The step up to which an expiry has halved the filter's counts.

    def __len__(self) -> int:
        return self._ledger.item(ledger.ROWS)

    @property
    def waiting(self) -> int:
        return self._ledger.item(ledger.WAITING)

    @property
    def step(self) -> int:
        return self._ledger.item(ledger.STEP)

    @step.setter
    def step(self, step: int) -> None:
        self._ledger[ledger.STEP] = step

    @property
    def buckets(self) -> int:
        return len(self.bloom.lines) if self.bloom else sharding.BUCKETS

    def ids(self, *, waiting: bool = False) -> np.ndarray:
        """In ascending order."""
        ids, start = self.temporary(8 * (self.waiting if waiting else len(self))).view(np.int64), 0
        for piece, _ in self.choose(all_with(WAITS if waiting else ADDRESS)) if len(ids) else ():
            ids[start : start + len(piece)] = piece
            start += len(piece)
        ids.sort()
        return ids

    def remove(self, ids: np.ndarray) -> int:
        if not len(ids):
            return 0
        self.before_write()
        self.changes.note_removal(ids)
        return self._remove(ids)

    def note_version(self, folder: str, version: str, name: str) -> None:
        self.changes.note_version(folder, version)
        self.equal_to = version, name

    def before_write(self) -> None:
        self.equal_to = None

    def after_write(self) -> None:
        if self._cap and not self.is_part:
            hold_cap(self, self._cap)
        if self.bloom and not self.is_part:
            self.bloom.fade_if_full()

    def change_in_place(self, change: Callable[["Writable"], None]) -> None:
        """Call ``change``, which treats each id alone, wherever the rows are."""
        change(self)

    def temporary(self, size: int) -> np.ndarray:
        """Bytes on the host, or on disk if the table is."""
        return np.empty(size, np.uint8)

    # Each kind of store has its own of the rest.

    @property
    def nbytes(self) -> int:
        raise NotImplementedError

    def arrays(self, *given: Any) -> Arrays:
        """For a call with these arguments. Results are of the first one's kind."""
        raise NotImplementedError

    def expect(self, count: int) -> None:
        """So many ids are on their way from a checkpoint. An index of the right size is never rehashed."""
        raise NotImplementedError

    def secure(self, count: int) -> None:
        """Take now the room that writing ``count`` ids could need, where that can run out."""
        raise NotImplementedError

    def choose(self, test: upkeep.Test, share: float = 1) -> Iterator[Chosen]:
        """The ids that pass a test, among a random ``share`` of all. They may be removed on the way."""
        raise NotImplementedError

    def contains(self, ids: Any) -> Any:
        raise NotImplementedError

    def marks(self, ids: Any) -> Any:
        """As ``ledger`` lays them out, or -1 for an id that neither has a row nor waits for one."""
        raise NotImplementedError

    def read(self, ids: Any, out: Any) -> None:
        """Fill a contiguous float32 matrix with each id's weights, or its record if it is that wide."""
        raise NotImplementedError

    def pooled(self, bags: Any) -> Any:
        raise NotImplementedError

    def weight_grads(self, bags: Any, grads: Any) -> Any:
        raise NotImplementedError

    def update(self, rule: Any, ids: Any, grads: Any, shares: Shares, repeats: Any) -> bool:
        """Take one step, or return False with nothing changed if a gradient is not safe to apply."""
        raise NotImplementedError

    def prepared(self, rule: Any, ids: Any, grads: Any, shares: Shares, repeats: Any) -> Any:
        """On a GPU, ``update`` in two halves. This returns None, or the second, which needs no memory."""
        raise NotImplementedError

    def update_raw(self, rule: Any, ids: Any, grads: Any, scale: float, *, summing: bool) -> bool:
        """``update`` by a rule that is not the optimizer's: see ``raw_ftrl``. Only sums are checked."""
        raise NotImplementedError

    def assign(self, rule: Any, ids: Any, values: Any, marks: np.ndarray | None = None) -> None:
        """Values of no width make the ids wait. No policy runs, so that a table can be restored in pieces."""
        raise NotImplementedError

    def _remove(self, ids: np.ndarray) -> int:
        raise NotImplementedError
