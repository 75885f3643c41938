"""The library's threads. A kernel splits its work into numbered tasks, and a crew shares them out::

    task = first_task(crew)
    while task >= 0:
        ...
        task = next_task(crew)

The caller leads: it takes tasks like any helper, and returns once all are done. So it never waits for
a helper to wake, concurrent callers cannot deadlock, and Ctrl-C cannot land in the middle of a kernel.
"""

import operator
import os
import queue
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from longtail.kernels.jit import inline
from longtail.kernels.memory import address_of, atomic_add, yield_core

Crew = tuple[np.ndarray, int, bool]  # Shared counters, the number of tasks, and whether this thread leads.
_OPENED, _TAKEN, _DONE = 0, 8, 16  # Byte offsets of the counters.
_ALONE = (np.zeros(3, np.int64), 1, True)  # A single task touches no counter.

_threads = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_jobs: queue.SimpleQueue[tuple[Any, ...]] = queue.SimpleQueue()
_helpers: list[threading.Thread] = []
_occupied: set[int] = set()


def set_num_threads(count: int) -> None:
    """Use at most ``count`` threads in each call. The default is every core that the process may use."""
    global _threads
    if not 1 <= operator.index(count) <= 1024:
        raise ValueError(f"The number of threads must be from 1 to 1024, got {count}.")
    _threads = int(count)


def get_num_threads() -> int:
    return _threads


def run_tasks(kernel: Callable[..., Any], tasks: int, *args: Any, width: int | None = None) -> Any:
    """Call ``kernel(crew, *args)`` on enough threads for ``tasks`` tasks, ``width`` of them at a time.

    Return what the caller's own call returns, by which time every task is done.
    """
    if tasks == 1:
        return kernel(_ALONE, *args)
    counters = np.zeros(3, np.int64)
    for helper in range(min(_threads - len(_occupied), width or tasks) - 1):
        if helper >= len(_helpers):
            _helpers.append(threading.Thread(target=_help, name="longtail", daemon=True))
            _helpers[-1].start()
        _jobs.put((kernel, (counters, tasks, False), *args))
    return kernel((counters, tasks, True), *args)


def occupying_a_core(function: Callable[..., Any], *args: Any) -> Any:
    """Call ``function`` as background work, for which crews leave out one helper meanwhile."""
    _occupied.add(threading.get_ident())
    try:
        return function(*args)
    finally:
        _occupied.discard(threading.get_ident())


def _help() -> None:
    while True:
        operator.call(*_jobs.get())


def _forget_helpers() -> None:
    global _jobs
    _jobs = queue.SimpleQueue()
    _helpers.clear()
    _occupied.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_helpers)


@inline
def await_tasks(crew: Crew, count: int) -> None:
    """Wait until ``count`` tasks are done. Tasks are taken in order, so earlier ones are already running."""
    while atomic_add(address_of(crew[0]) + _DONE, 0) < count:
        yield_core()


@inline
def share(crew: Crew, task: int, count: int) -> tuple[int, int]:
    """The start and end of a task's equal share of ``count`` things."""
    return count * task // crew[1], count * (task + 1) // crew[1]


@inline
def _take_task(crew: Crew) -> int:
    task = atomic_add(address_of(crew[0]) + _TAKEN, 1)
    if task < crew[1]:
        return task
    if crew[2]:
        await_tasks(crew, crew[1])
    return -1


@inline
def first_task(crew: Crew) -> int:
    """Take a task, or -1 if none is left."""
    if crew[1] == 1:
        return 0
    # No one starts before the leader: it may yet be interrupted, and then it drops the table's locks.
    opened = atomic_add(address_of(crew[0]) + _OPENED, crew[2]) + crew[2]
    return _take_task(crew) if opened else -1


@inline
def next_task(crew: Crew) -> int:
    """Report a task as done and take another, or -1 if none is left."""
    if crew[1] == 1:
        return -1
    atomic_add(address_of(crew[0]) + _DONE, 1)
    return _take_task(crew)
