"""Messages as bytes. What arrives is the receiver's own, while arrays from Ray's store would be read-only."""

import io
import pickle
from typing import Any

import pyarrow as pa


def _table(stream: bytes) -> pa.Table:
    return pa.ipc.open_stream(stream).read_all()


def _without_neighbours(table: pa.Table) -> tuple[Any, ...]:
    """Arrow would pickle a slice with all that it was cut from."""
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_table(table)
    return _table, (sink.getvalue(),)


class _Pickler(pickle.Pickler):
    dispatch_table = {pa.Table: _without_neighbours}  # noqa: RUF012


def packed(message: Any) -> bytes:
    _Pickler(out := io.BytesIO(), 5).dump(message)
    return out.getvalue()


unpacked = pickle.loads
