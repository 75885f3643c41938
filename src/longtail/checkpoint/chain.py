"""A checkpoint's tables are a chain of links: a base that holds everything, and then deltas.

A link has the version of the checkpoint that it was added to, and says for each section of each table which
file holds it, in how many rows. Shards each write a link of their own, which also names their part.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from longtail.checkpoint import columns as files
from longtail.checkpoint import folder as folders
from longtail.checkpoint.folder import Link, Manifest
from longtail.table import Table, contents
from longtail.table.contents import Columns
from longtail.table.frozen import FrozenStore
from longtail.table.layout import numpy_dtype
from longtail.table.parts import Part, parts_of

_SECTIONS = (*contents.SECTIONS, "zeroed")
_MOST_DELTAS = 32
_COMPRESSION = {"waiting": "zstd", "bloom": "zstd"}  # These are mostly small counts.


def is_worth_extending(folder: Path, manifest: Manifest) -> bool:
    """A chain is compacted once it is long, has deltas half the size of its base, or has lost a file."""
    base, *deltas = folders.saves_in(manifest)
    return (
        len(deltas) < _MOST_DELTAS
        and 2 * sum(map(_rows_of, deltas)) <= _rows_of(base)
        and all(
            (folder / name).is_file() and (folder / name).stat().st_size == size
            for name, size in manifest["files"].items()
        )
    )


def write_links(folder: Path, tables: dict[str, Table], parent: str | None) -> list[Link]:
    """All that the tables hold, or what has changed since the version ``parent``."""
    if parts := parts_of(tables.values()):
        return parts.run(_write_part, tables, folder.absolute(), parent)
    return [_write_link(folder, tables, parent)]


def _write_part(part: Part, tables: dict[str, Table], folder: Path, parent: str | None) -> Link:
    folders.check_shared(folder)
    return _write_link(folder, tables, parent) | {"part": list(part)}


def _write_link(folder: Path, tables: dict[str, Table], parent: str | None) -> Link:
    """Tables with the same columns share a file, so a thousand features need no thousand syncs."""
    sections: dict[str, dict[str, list[Any]]] = {}
    for section in _SECTIONS:
        groups: dict[str, dict[str, Table]] = {}
        for name, table in tables.items():
            kind = table.store.layout.parts, table.dtype, table.store.policies.counting
            groups.setdefault(str(kind) if section == "rows" else "", {})[name] = table
        for group in groups.values():
            counts: dict[str, int] = {}
            file = files.write(folder, _counted(group, section, parent, counts), _COMPRESSION.get(section))
            for name, count in counts.items():
                sections.setdefault(name, {})[section] = [file, count]
    return {"parent": parent, "sections": sections}


def read_link(
    link: Link, manifest: Manifest, opened: dict[str, BinaryIO], *, mapped: bool = False
) -> Iterator[tuple[str, str, Columns]]:
    """Each piece, after the names of its table and its section."""
    for section in _SECTIONS:
        readers: dict[str, Iterator[Columns]] = {}
        for name in (saved["name"] for saved in manifest["tables"]):
            file, count = link["sections"].get(name, {}).get(section, ("", 0))
            while count > 0:
                if file not in readers:
                    readers[file] = files.read(opened[file], mapped=mapped)
                piece = next(readers[file])
                count -= contents.length(piece)
                yield name, section, piece


def ids_written(links: list[Link], name: str) -> int:
    sections = (link["sections"].get(name, {}) for link in links)
    return sum(own[section][1] for own in sections for section in ("rows", "waiting") if section in own)


def _counted(
    tables: dict[str, Table], section: str, parent: str | None, counts: dict[str, int]
) -> Iterator[Columns]:
    for name, table in tables.items():
        for piece in _pieces(table, section, parent):
            counts[name] = counts.get(name, 0) + contents.length(piece)
            yield piece


def _pieces(table: Table, section: str, parent: str | None) -> Iterator[Columns]:
    if isinstance(table.store, FrozenStore):  # Each section is one piece, so that it can be mapped.
        yield from [table.store.sections[section]] if section in table.store.sections else []
    elif section in contents.SECTIONS:
        for piece in contents.pieces(table, section, table.store.changes.epoch_of(parent)):
            if section == "rows":
                piece["weights"] = piece["weights"].astype(numpy_dtype(table.dtype), copy=False)
            yield piece


def _rows_of(links: list[Link]) -> int:
    return sum(count for link in links for own in link["sections"].values() for _, count in own.values())
