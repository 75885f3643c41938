"""Starting or joining a Ray, and placing processes on it."""

import collections
import contextlib
import functools
import logging
import os
import secrets
import signal
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any
from unittest import mock

import ray
from ray._private import node, ray_constants, worker

from longtail.errors import ClusterError
from longtail.kernels.threads import set_num_threads

MOST_PROCESSES = 1024  # Of each kind.
_SECONDS_TO_START, _SECONDS_TO_ANSWER = 600, 10
# They wait for each other most of the time, so a full CPU each would keep a small cluster from starting them.
_OPTIONS: dict[str, Any] = {"num_cpus": 1e-4, "scheduling_strategy": "SPREAD", "enable_task_events": False}
_TOKEN = secrets.token_hex(32)  # Ray reads it once in a process.
_starting = threading.Lock()
_holders: set[object] = set()  # Of the connection. None never lets go.


class Lost(ClusterError):
    """A process has died, or has lost its state."""

    def __init__(self, cause: str, advice: str = "") -> None:
        super().__init__(cause, advice)
        self.cause, self.advice = cause, advice

    def __str__(self) -> str:
        return f"{self.cause} {self.advice}".strip()


class Process:
    """What shards and workers have in common."""

    def node(self) -> str:
        return ray.get_runtime_context().get_node_id()

    def use_threads(self, count: int) -> None:
        set_num_threads(count)


@contextlib.contextmanager
def private_settings() -> Iterator[None]:
    """A Ray that starts in here listens on loopback alone, wants a token, and contacts nothing."""
    environment = {
        ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_max_direct_call_object_size": str(2 << 20),  # Smaller messages then skip the object store.
        "MALLOC_MMAP_THRESHOLD_": str(32 << 20),  # Or glibc would get fresh pages for each of them.
        "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": _TOKEN,
    }
    with (
        mock.patch.dict(os.environ, environment),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),  # It was read on import.
        # Even with no dashboard and no reporting, this would ask the clouds' metadata services where it is.
        mock.patch.object(node.Node, "start_api_server"),
        mock.patch.object(node.Node, "start_monitor"),  # The autoscaler.
    ):
        yield


def connect(holder: object, address: str | None = None, *, for_good: bool = True) -> None:
    """Use the Ray that the program has, else the one at ``address``, else a private one.

    One that this starts or joins stays ``for_good``, or else until every holder has called ``release``.
    """
    with _starting:
        if not ray.is_initialized():
            _open(address)
            _holders.clear()
            _holders.update([None] * for_good)
        elif address not in (None, "auto", own := ray.get_runtime_context().gcs_address):
            raise ClusterError(f"This program already uses the Ray at {own}, so it cannot join {address}.")
        elif not _holders:  # The program's own.
            _holders.add(None)
        _holders.add(holder)


def release(holder: object) -> None:
    with _starting:
        if _holders == {holder}:
            ray.shutdown()
        _holders.discard(holder)


def _open(address: str | None) -> None:
    start = _start_private if address is None else functools.partial(_join, address)
    if threading.current_thread() is not threading.main_thread():
        threading.Thread(target=_start_and_stay, args=(start, started := Future[None]()), daemon=True).start()
        return started.result()
    handler = signal.getsignal(signal.SIGTERM)
    try:
        start()
    finally:  # Ray puts in its own.
        signal.signal(signal.SIGTERM, signal.SIG_DFL if handler is None else handler)


def _init_quietly(address: str, **options: Any) -> None:
    with mock.patch.object(worker, "listen_error_messages"):  # It would print each death among the results.
        ray.init(address, logging_level=logging.CRITICAL, log_to_driver=False, **options)


def _start_private() -> None:
    try:
        with private_settings():
            _init_quietly("local", num_gpus=0, include_dashboard=False)
    except (OSError, RuntimeError) as error:
        raise ClusterError(f"Ray could not start: {first_line(error)}") from error


def _start_and_stay(start: Callable[[], None], started: Future[None]) -> None:
    """Linux ends Ray's processes with the thread that started them."""
    try:
        start()
    except Exception as error:
        started.set_exception(error)
    else:
        started.set_result(None)
        threading.Event().wait()


def _join(address: str) -> None:
    host, _, port = address.rpartition(":")
    if address != "auto" and not (host and port.isdecimal() and int(port) < 65_536 and "/" not in host):
        raise ClusterError(
            f"--ray-address must be the head node's HOST:PORT, or auto, got {address!r}. "
            "Run longtail on a machine of the cluster."
        )
    try:
        if address != "auto":  # Ray itself would try for minutes.
            socket.create_connection((host.strip("[]"), int(port)), _SECONDS_TO_ANSWER).close()
        _init_quietly(address)
    except (OSError, RuntimeError, ray.exceptions.RayError) as error:
        raise ClusterError(f"Cannot join the Ray at {address}: {first_line(error)}") from None


@contextlib.contextmanager
def connected(address: str | None) -> Iterator[None]:
    """``connect``, and at the end leave a Ray that was joined or stop one that was started."""
    connect(holder := object(), address, for_good=False)
    try:
        yield
    finally:
        release(holder)


def spawn(kind: type[Process], count: int, **options: Any) -> list[Any]:
    """Begin to start actors, spread over the machines. Each gets its number and ``count``."""
    actor = ray.remote(kind).options(**_OPTIONS, **options)
    return [actor.remote(number, count) for number in range(count)]


def await_start(actors: Sequence[Any], noun: str, threads: int | None) -> list[int]:
    """Give each its ``threads``, or else an equal share of its machine's cores, and return those numbers."""
    asked = [actor.node.remote() for actor in actors]
    if late := ray.wait(asked, num_returns=len(asked), timeout=_SECONDS_TO_START)[1]:
        raise ClusterError(f"Ray has not started {len(late)} of {len(asked)} {noun}s in ten minutes.")
    nodes = results(asked, noun)
    cores = {each["NodeID"]: int(each["Resources"].get("CPU", 1)) for each in ray.nodes()}
    sharing = collections.Counter(nodes)
    counts = [threads or min(max(cores[each] // sharing[each], 1), 1024) for each in nodes]
    results([actor.use_threads.remote(own) for actor, own in zip(actors, counts, strict=True)], noun)
    return counts


def results(calls: list[Any], noun: str) -> list[Any]:
    """Errors are raised as they were over there."""
    try:
        return ray.get(calls)
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error
    except ray.exceptions.RayError as error:
        cause = "ran out of memory" if isinstance(error, ray.exceptions.OutOfMemoryError) else "has died"
        raise Lost(f"A {noun} {cause}.") from error


def session() -> object:
    """Tells one connection from another, and is None without one."""
    if not ray.is_initialized():
        return None
    context = ray.get_runtime_context()
    return context.get_node_id(), context.get_job_id()


def stop(actors: Sequence[Any]) -> None:
    for actor in actors:
        ray.kill(actor)


def first_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".") + "."
