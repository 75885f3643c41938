"""A table's locks, and the one order in which those of several tables are taken."""

import contextlib
import itertools
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator

_ranks = itertools.count()
_everyone: "weakref.WeakSet[Locks]" = weakref.WeakSet()
_registry = threading.RLock()


class Locks:
    """A change holds ``changes`` and then ``rows``. A read holds ``rows``.

    A save holds ``changes`` throughout and reads piece by piece, so lookups go on meanwhile.
    """

    def __init__(self) -> None:
        self.changes, self.rows = threading.RLock(), threading.RLock()
        with _registry:
            self.rank = next(_ranks)
            _everyone.add(self)


@contextlib.contextmanager
def holding(locks: Iterable[Locks], *, changes: bool = True, rows: bool = True) -> Iterator[None]:
    """Keep other threads from changing these tables, from reading them, or both."""
    ordered = sorted(locks, key=lambda each: each.rank)
    with contextlib.ExitStack() as stack:
        for each in ordered if changes else ():
            stack.enter_context(each.changes)
        for each in ordered if rows else ():
            stack.enter_context(each.rows)
        yield


_forking = threading.local()
before_each_fork: list[Callable[[], None]] = []  # Called once no table is in use.


def _before_fork() -> None:
    """Wait for calls in other threads to end, or the child would get half a step and a held lock."""
    _forking.held = contextlib.ExitStack()
    with _registry:
        locks = list(_everyone)
    _forking.held.enter_context(holding(locks))
    _forking.held.enter_context(_registry)
    for callback in before_each_fork:
        callback()


def _after_fork() -> None:
    _forking.held.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
