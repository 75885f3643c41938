"""The memory that one table, or all of a model's, may take before they spill to disk."""

import os
import re
import tempfile
import threading
from pathlib import Path

import numpy as np

from longtail.errors import LongtailError

Folder = str | os.PathLike[str] | None


class Budget:
    """Tables take from it as they grow, and keep what they took for as long as they live."""

    def __init__(self, memory: int | str, spill_dir: str | os.PathLike[str]) -> None:
        self.total = self._left = _bytes_in(memory)
        self.folder, self._lock = Path(spill_dir).absolute(), threading.RLock()
        if self.folder.is_file():
            raise LongtailError(f"{spill_dir} is a file, and rows can spill only into a folder.")
        self.folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=self.folder).close()  # Fail now, and not once memory is full.

    def take(self, size: int, *, even_in_debt: bool = False) -> int:
        """Return how much of ``size`` is granted."""
        with self._lock:
            granted = size if even_in_debt else max(min(size, self._left), 0)
            self._left -= granted
            return granted

    def give_back(self, size: int) -> None:
        self.take(-size, even_in_debt=True)

    def fair_shares(self, needs: list[int]) -> list[int]:
        """Small needs are met in full, and the others get equal shares of the rest."""
        shares, left = list(needs), max(self._left, 0)
        for done, i in enumerate(np.argsort(needs, kind="stable").tolist()):
            shares[i] = min(needs[i], left // (len(needs) - done))
            left -= shares[i]
        return shares


def budget_of(memory: "int | str | Budget | None", spill_dir: Folder) -> Budget | None:
    if isinstance(memory, Budget) or (memory is None and spill_dir is None):
        return memory
    if memory is None or spill_dir is None:
        raise LongtailError(
            "memory and spill_dir (--memory and --spill-dir) go together: "
            "rows beyond that much memory are kept in that folder."
        )
    return Budget(memory, spill_dir)


def _bytes_in(memory: int | str) -> int:
    if isinstance(memory, int | float | np.integer) and not isinstance(memory, bool) and 0 <= memory < 2**63:
        return int(memory)
    pattern = r"\s*(\d{1,18}(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?\s*"
    if not (isinstance(memory, str) and (found := re.fullmatch(pattern, memory, re.IGNORECASE))):
        raise LongtailError(f"memory must be bytes, or a size such as '2GB' or '512MiB', got {memory!r}.")
    return int(float(found[1]) * (1024 if found[3] else 1000) ** " kmgt".index((found[2] or " ").lower()))
