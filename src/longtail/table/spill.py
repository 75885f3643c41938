"""Pages that are mapped from files, in a subfolder that one table owns and deletes. POSIX only."""

import collections
import contextlib
import mmap
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from longtail.table.allocation import HUGE_PAGE, Pages
from longtail.table.locks import before_each_fork

_PREFIX, _FIRST_FILE = "longtail-spill-", "0.pages"
_SMALLEST_FILE = 64 << 20  # Files are sparse and few, as each holds a descriptor open.
_SMALLEST_TEMPORARY = 1 << 20
_FAULTS_OF_A_COLD_CALL, _CALLS_THAT_ASK = 16, 64
_everyone: "weakref.WeakSet[Spill]" = weakref.WeakSet()


class Spill(Pages):
    largest_slab = 8 << 20  # Each is written out at once.

    def __init__(self, parent: Path) -> None:
        self._parent, self._process = parent, os.getpid()
        self._files: list[tuple[Path, mmap.mmap]] = []
        with self._naming_errors(), _locked(parent, wait=True):
            for path in parent.glob(f"{_PREFIX}*/{_FIRST_FILE}"):
                with contextlib.suppress(OSError), _locked(path, wait=False):  # Then a crash left it.
                    shutil.rmtree(path.parent)
            self._folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
            weakref.finalize(self, _delete, self._folder, self._process)
            self._add_file(_SMALLEST_FILE)
        self._used = self._claimed = self._total = 0  # The first two are of the newest file.
        self._faults, self._calls_that_ask = _faults(), 0
        self._dropped: dict[int, list[tuple[mmap.mmap, int]]] = collections.defaultdict(list)
        self._forks: list[_Fork] = []
        _everyone.add(self)

    @property
    def is_shared(self) -> bool:
        """Whether a process on the other side of a fork maps these files too. Then neither may write."""
        self._forks = [fork for fork in self._forks if fork.is_alive]
        return bool(self._forks) or os.getpid() != self._process

    def is_uncached(self) -> bool:
        """Whether a call should ask for its pages. That hides its faults, so now and then one does not."""
        earlier, self._faults = self._faults, _faults()
        if self._faults - earlier >= _FAULTS_OF_A_COLD_CALL:
            self._calls_that_ask = _CALLS_THAT_ASK
        self._calls_that_ask -= 1
        return self._calls_that_ask >= 0

    def zeroed(self, size: int) -> np.ndarray:
        is_reused = bool(self._dropped[size])
        mapping, start = self._dropped[size].pop() if is_reused else self._extend(size)
        pages = np.frombuffer(mapping, np.uint8, size, start)
        if is_reused:
            pages[:] = 0
        weakref.finalize(pages, self._dropped[size].append, (mapping, start)).atexit = False
        return pages

    def make_resident(self, pages: Sequence[int]) -> None:
        pass

    def temporary(self, size: int) -> np.ndarray:
        """In memory if it is small, or if the disk is full: a table must then still be able to save."""
        if size >= _SMALLEST_TEMPORARY:
            with contextlib.suppress(OSError), tempfile.TemporaryFile(dir=self._parent, buffering=0) as file:
                _claim(file, 0, size)
                return np.frombuffer(mmap.mmap(file.fileno(), 0), np.uint8)
        return super().temporary(size)

    def _add_file(self, size: int) -> None:
        import fcntl

        path = self._folder / f"{len(self._files)}.pages"
        with path.open("w+b") as file:
            fcntl.flock(file, fcntl.LOCK_SH)  # Held for as long as any process maps the file.
            file.truncate(_rounded_up(size, HUGE_PAGE))
            mapping = mmap.mmap(file.fileno(), 0)
        mapping.madvise(mmap.MADV_RANDOM)  # Reading ahead would only push out what is in use.
        self._files.append((path, mapping))
        self._used = self._claimed = 0

    def _extend(self, size: int) -> tuple[mmap.mmap, int]:
        size = _rounded_up(size, mmap.PAGESIZE)
        with self._naming_errors():
            if self._used + size > len(self._files[-1][1]):
                self._add_file(max(size, 3 * self._total, _SMALLEST_FILE))
            # Linux may then cache and map huge pages, which spares most faults after each write-back.
            end = _rounded_up(self._used + size, HUGE_PAGE if self._total + size > HUGE_PAGE else 1)
            with self._files[-1][0].open("r+b", 0) as file:
                _claim(file, self._claimed, end - self._claimed)
        self._claimed, self._used, self._total = end, self._used + size, self._total + size
        return self._files[-1][1], self._used - size

    @contextlib.contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = f"{error.strerror}, so the table cannot spill more rows there. It is unchanged"
            raise OSError(error.errno, cause, str(self._parent)) from None


def _rounded_up(size: int, unit: int) -> int:
    return size + -size % unit


def _faults() -> int:
    """How often this process has waited for the disk to bring a page."""
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_majflt


def _claim(file: IO[bytes], start: int, size: int) -> None:
    """Take disk space now. If a write to a mapped page found none, the process would be killed."""
    file.seek(start)
    zeros = memoryview(bytes(min(size, HUGE_PAGE)))
    while size:
        size -= file.write(zeros[:size])


@contextlib.contextmanager
def _locked(path: Path, *, wait: bool) -> Iterator[None]:
    """Not by filelock, whose hooks at a fork wait for tables' writers, or free a parent's lock."""
    import fcntl

    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # A child may have inherited it meanwhile.
        os.close(descriptor)


def _delete(folder: Path, process: int) -> None:
    if os.getpid() == process:
        shutil.rmtree(folder, ignore_errors=True)


class _Fork:
    """A pipe whose other end stays open for as long as a forked child, or one of its own, lives."""

    def __init__(self) -> None:
        self._own_end, self.other_end = os.pipe()
        os.set_blocking(self._own_end, False)
        weakref.finalize(self, os.close, self._own_end)

    @property
    def is_alive(self) -> bool:
        with contextlib.suppress(BlockingIOError):
            return bool(os.read(self._own_end, 1))
        return True


_forking: Any = threading.local()


def _before_fork() -> None:
    spills = list(_everyone)
    _forking.fork = _Fork() if spills else None
    for spill in spills:
        spill._forks = [*(fork for fork in spill._forks if fork.is_alive), _forking.fork]


def _after_fork_in_parent() -> None:
    if fork := vars(_forking).pop("fork", None):
        os.close(fork.other_end)


if hasattr(os, "register_at_fork"):
    before_each_fork.append(_before_fork)
    os.register_at_fork(after_in_parent=_after_fork_in_parent)
