"""Matching column names, which people spell in any case and with stray spaces."""

import difflib
import re
from collections.abc import Sequence

from longtail.errors import DataError


def folded(name: str) -> str:
    return " ".join(name.split()).casefold()


def is_index(name: str) -> bool:
    """What pandas calls an index that it stored, or read back. Like an unnamed column, it is no feature."""
    return re.fullmatch(r"Unnamed: \d+(\.\d+)*|__index_level_\d+__", name) is not None


class Names:
    """A file's column names, in order."""

    def __init__(self, names: Sequence[str], owner: object) -> None:
        self.all, self._owner = list(names), owner
        self._exact: dict[str, int] = {}
        for i, name in enumerate(names):
            if name and self._exact.setdefault(name, i) != i:
                raise DataError(f"{owner}: two columns are named {name!r}. Rename one.")
        self._loose: dict[str, list[int]] = {}
        for i, name in enumerate(names):
            self._loose.setdefault(folded(name), []).append(i)

    def __str__(self) -> str:
        return ", ".join(self.all[:20]) + (f", ... ({len(self.all)} in all)" if len(self.all) > 20 else "")

    def find(self, name: str) -> int | None:
        loose = self._loose.get(folded(name), [])
        return self._exact.get(name, loose[0] if len(loose) == 1 else None)

    def position(self, name: str, wanted_by: str) -> int:
        if (found := self.find(name)) is not None:
            return found
        close = difflib.get_close_matches(name, self.all, n=1)
        hint = f"Did you mean {close[0]!r}? " if close else ""
        raise DataError(f"{self._owner}: no column {name!r} {wanted_by}. {hint}Its columns are {self}.")

    def spelled(self, name: str, wanted_by: str) -> str:
        return self.all[self.position(name, wanted_by)]
