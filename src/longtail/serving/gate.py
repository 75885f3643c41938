"""A lock for many readers or one writer."""

import contextlib
import threading
from collections.abc import Iterator


class Gate:
    """A writer that waits keeps new readers out."""

    def __init__(self) -> None:
        self._entry, self._left, self._readers = threading.Lock(), threading.Condition(), 0

    @contextlib.contextmanager
    def shared(self) -> Iterator[None]:
        with self._entry, self._left:
            self._readers += 1
        try:
            yield
        finally:
            with self._left:
                self._readers -= 1
                self._left.notify()

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        with self._entry:
            with self._left:
                self._left.wait_for(lambda: not self._readers)
            yield
