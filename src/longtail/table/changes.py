"""What has changed in a table since each checkpoint that it saved or loaded.

Each of those starts an epoch. Kernels stamp an id with the epoch of its last change, and removals are listed
here. Nothing is cleared, so a save that fails loses nothing, and saves to two folders do not interfere.
"""

import collections

import numpy as np

from longtail.kernels import upkeep
from longtail.kernels.index import EPOCHS
from longtail.kernels.ledger import EPOCH, HELD, IS_TRACKING

_MOST_FOLDERS = 256
_ALWAYS_LISTED = 65_536
_LIST_OVERHEAD = 24  # In ids, of each array.


class Changes:
    def __init__(self, ledger: np.ndarray) -> None:
        self._ledger, self._epoch = ledger, 0
        # For each folder, its checkpoint and the epoch that began with it, or None if that is forgotten.
        self._known: dict[str, tuple[str, int | None]] = {}
        self._removed: collections.deque[tuple[int, np.ndarray]] = collections.deque()
        self._listed = 0

    def knows(self, version: str | None) -> bool:
        return any(own == version for own, _ in self._known.values())

    def epoch_of(self, version: str | None) -> int | None:
        """None, unless all that has changed since that checkpoint can be listed."""
        epochs = [epoch for own, epoch in self._known.values() if own == version and epoch is not None]
        return max(epochs) if epochs and self._epoch - max(epochs) < EPOCHS - 1 else None

    def note_version(self, folder: str, version: str) -> None:
        """The table now equals this checkpoint."""
        self._epoch += 1
        self._ledger[[EPOCH, IS_TRACKING]] = self._epoch % EPOCHS, 1
        others = [each for each in self._known.items() if each[0] != folder][1 - _MOST_FOLDERS :]
        self._known = dict([*others, (folder, (version, self._epoch))])
        first = min(epoch for _, epoch in self._known.values() if epoch is not None)
        while self._removed and self._removed[0][0] < first:
            self._listed -= len(self._removed.popleft()[1]) + _LIST_OVERHEAD

    def note_removal(self, ids: np.ndarray) -> None:
        if not (self._ledger.item(IS_TRACKING) and len(ids)):
            return
        self._listed += len(ids) + _LIST_OVERHEAD
        self._removed.append((self._epoch, ids.copy()))
        if self._listed > max(self._ledger[HELD : HELD + 2].sum(), _ALWAYS_LISTED):
            # A full save is now the smaller, and the list must not grow for ever.
            self._known, self._ledger[IS_TRACKING], self._listed = self._forgotten(), 0, 0
            self._removed.clear()

    def inherit(self, other: "Changes") -> None:
        """Know the checkpoints that ``other`` knows, but not what has changed since."""
        self._known = other._forgotten() | self._known

    def _forgotten(self) -> dict[str, tuple[str, int | None]]:
        return {folder: (version, None) for folder, (version, _) in self._known.items()}

    def test(self, bits: int, since: int) -> upkeep.Test:
        """Stamps go round, so it also passes a few ids whose last change is very old."""
        return bits, upkeep.BY_EPOCH, since % EPOCHS, self._epoch - since

    def are_since(self, stamps: np.ndarray, since: int) -> np.ndarray:
        """``test``, on stamps that are not in the index."""
        return (stamps - since % EPOCHS) % EPOCHS <= self._epoch - since

    def removed(self, since: int) -> np.ndarray:
        """Ids that may have been removed, in ascending order."""
        ids = np.concatenate(
            [np.empty(0, np.int64), *(ids for epoch, ids in self._removed if epoch >= since)]
        )
        ids.sort()
        return ids[np.append(True, ids[1:] != ids[:-1])[: len(ids)]]
