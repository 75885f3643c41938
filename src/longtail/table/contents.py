"""All of a table's state but its description, as sections of named columns, a few megabytes at a time.

Checkpoints, pickles, state dicts and replicas all carry these. Callers hold the table's ``changes`` lock.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from longtail.kernels.index import ADDRESS, WAITS
from longtail.kernels.ledger import COUNT_BITS, MOST_COUNT
from longtail.kernels.memory import CACHE_LINE
from longtail.policies import BloomFilter, Policies
from longtail.table.allocation import empty_rows
from longtail.table.layout import Layout

if TYPE_CHECKING:
    from longtail.table.described import Described

Columns = dict[str, np.ndarray]
# In the order in which they are restored. Only a delta has the first.
SECTIONS = ("removed", "rows", "waiting", "bloom")
_SORTED_AT_ONCE = 1 << 21
# What descriptions of the first format leave unsaid.
FORMAT_1 = {"dtype": "float32", **Policies().to_json(), "waiting": 0, "faded_at": 0}

Shapes = dict[str, tuple[tuple[int, ...], type]]  # Of one row of each column, with its dtype.


def shapes(description: dict[str, Any], layout: Layout) -> dict[str, Shapes]:
    """The sections that such a table can have."""
    policies, number = Policies.from_json(description), ((), np.int64)
    marks: Shapes = {"count": number, "step": number} if policies.counting else {}
    parts: Shapes = {name: ((at.stop - at.start,), np.float32) for name, at in layout.parts.items()}
    sections: dict[str, Shapes] = {"rows": {"id": number, **parts, **marks}}
    if policies.counting:
        sections["waiting"] = {"id": number, **marks}
    if policies.of_kind(BloomFilter):
        sections["bloom"] = {"line": number, "counters": ((CACHE_LINE,), np.uint8)}
    return sections


def length(piece: Columns) -> int:
    return len(next(iter(piece.values())))


def pieces(table: "Described", section: str, since: int | None = None) -> Iterator[Columns]:
    """A section, or what has changed in it from the epoch ``since`` on. No piece is empty."""
    store = table.writable
    if section == "bloom":
        yield from _counters(table, since)
        return
    for listed in _ids(table, section, since):
        for piece in store.layout.pieces(len(listed)):
            ids = listed[piece]
            if section == "removed":  # Any that came back is in a later section, whole.
                if len(ids := ids[store.marks(ids) < 0]):
                    yield {"id": ids}
                continue
            columns = {"id": ids}
            if section == "rows":
                with table.locks.rows:
                    store.read(ids, records := empty_rows(len(ids), store.layout.width))
                columns |= {name: records[:, at] for name, at in store.layout.parts.items()}
            if store.policies.counting:
                marks = store.marks(ids)
                columns |= {"count": marks & MOST_COUNT, "step": marks >> COUNT_BITS}
            yield columns


def everything(table: "Described") -> Iterator[tuple[str, Columns]]:
    return ((section, columns) for section in SECTIONS for columns in pieces(table, section))


def restore(table: "Described", section: str, columns: Columns) -> None:
    """Take in one piece, but for what the table's policies have no use for. Rows may come without slots."""
    with table.locks.changes, table.locks.rows:
        store = table.writable
        if section == "bloom":
            if store.bloom:
                store.before_write()
                store.bloom.write(columns["line"], columns["counters"])
            return
        ids = np.array(columns["id"], np.int64)
        if section == "removed" or (section == "waiting" and len(store)):
            store.remove(ids if section == "removed" else ids[store.contains(ids)])
        marks = None
        if store.policies.counting and "count" in columns:
            marks = columns["step"] << COUNT_BITS | np.minimum(columns["count"], MOST_COUNT)
        if section == "waiting" and marks is not None:
            store.assign(None, ids, empty_rows(len(ids), 0), marks)
        elif section == "rows":
            parts = {name: at for name, at in store.layout.parts.items() if name in columns}
            records = empty_rows(len(ids), store.layout.width if len(parts) > 1 else store.dim)
            for name, at in parts.items():
                records[:, at] = columns[name]
            store.assign(None if len(parts) > 1 else store.layout.aligning_rule(), ids, records, marks)


def _ids(table: "Described", section: str, since: int | None) -> Iterator[np.ndarray]:
    store = table.writable
    if section == "removed":
        yield from () if since is None else [store.changes.removed(since)]
    elif since is None:
        yield store.ids(waiting=section == "waiting")
    elif section == "rows" or store.waiting:
        found: list[np.ndarray] = []
        count = 0
        for ids, _ in store.choose(store.changes.test(ADDRESS if section == "rows" else WAITS, since)):
            if count >= _SORTED_AT_ONCE:
                yield np.sort(np.concatenate(found))
                found, count = [], 0
            found.append(ids)
            count += len(ids)
        yield np.sort(np.concatenate(found))


def _counters(table: "Described", since: int | None) -> Iterator[Columns]:
    store = table.writable
    for span in store.bloom.spans() if store.bloom else ():
        assert store.bloom
        lines, epochs = store.bloom.read(span)
        if since is None:
            numbers = np.flatnonzero(lines.view(np.int64).any(axis=1))
        else:
            numbers = np.flatnonzero(store.changes.are_since(epochs, since))
        if len(numbers):
            yield {"line": numbers + span.start, "counters": lines[numbers]}
