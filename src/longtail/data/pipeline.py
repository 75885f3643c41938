"""Running the stages of a stream on several threads, in order and in bounded memory."""

import collections
import operator
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from longtail.kernels.threads import get_num_threads, occupying_a_core

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 8  # More would only wait for the stages that run in order, and hold more rows.


def parallel_map(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    most: int = _MOST_THREADS,
    spare: int = 0,
    waiting: int = 0,
) -> Iterator[Result]:
    """``map`` on at most ``most`` threads, with an item in hand for each and ``spare`` more.

    Results and errors arrive in the order of the items. A function that only waits for other processes gets
    ``waiting`` threads, however few the cores.
    """
    threads = waiting or min(get_num_threads(), most)
    if get_num_threads() == 1 and not waiting:
        yield from map(function, items)
        return
    pending: collections.deque[Future[Result]] = collections.deque()
    pool, failure = ThreadPoolExecutor(threads, "longtail-data"), None
    try:
        source = iter(items)
        while True:
            try:
                item = next(source)
            except StopIteration:
                break
            except Exception as error:
                failure = error
                break
            pending.append(pool.submit(operator.call if waiting else occupying_a_core, function, item))
            if len(pending) > threads + spare:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
        if failure:
            raise failure
    finally:
        pool.shutdown(cancel_futures=True)


def in_background(items: Iterator[Item]) -> Iterator[Item]:
    """The same items, produced on another thread while the caller works on earlier ones."""
    done: Any = object()
    for item in parallel_map(lambda _: next(items, done), iter(int, 1), most=1, spare=1):
        if item is done:
            return
        yield item
