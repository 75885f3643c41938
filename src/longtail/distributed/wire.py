"""Messages between processes: a pickle, and beside it the large arrays, which Ray then copies only once."""

import io
import pickle
from typing import Any

import numpy as np
import pyarrow as pa

Packed = bytes | tuple[bytes, list[np.ndarray]]  # Ray passes on plain bytes fastest.

_LARGE = 32 << 10  # Bytes.


def _table(stream: bytes) -> pa.Table:
    return pa.ipc.open_stream(stream).read_all()


def _without_neighbours(table: pa.Table) -> tuple[Any, ...]:
    """Arrow would pickle a slice with all that it was cut from."""
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_table(table)
    return _table, (sink.getvalue(),)


class _Pickler(pickle.Pickler):
    dispatch_table = {pa.Table: _without_neighbours}  # noqa: RUF012


def packed(message: Any) -> Packed:
    """It refers to the message's large arrays."""

    def is_inside(buffer: pickle.PickleBuffer) -> bool:
        if (raw := buffer.raw()).nbytes >= _LARGE:
            large.append(np.frombuffer(raw, np.uint8))
        return raw.nbytes < _LARGE

    large: list[np.ndarray] = []
    _Pickler(out := io.BytesIO(), 5, buffer_callback=is_inside).dump(message)
    return (out.getvalue(), large) if large else out.getvalue()


def unpacked(sent: Packed) -> Any:
    """The receiver's own copy."""
    head, large = _parts(sent)
    return pickle.loads(head, buffers=[each.copy() for each in large])


def borrowed(sent: Packed) -> Any:
    """With its large arrays still in Ray's memory. They must not be written to, nor kept for long."""
    head, large = _parts(sent)
    return pickle.loads(head, buffers=[np.asarray(_Unmarked(each)) for each in large])


def size(sent: Packed) -> int:
    head, large = _parts(sent)
    return len(head) + sum(each.nbytes for each in large)


def _parts(sent: Packed) -> tuple[bytes, list[np.ndarray]]:
    return (sent, []) if isinstance(sent, bytes) else sent


class _Unmarked:
    """An array without its read-only flag, for which Numba would compile every kernel again."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array
        self.__array_interface__ = array.__array_interface__ | {"data": (array.ctypes.data, False)}
