"""Tables and what goes with them, to and from a checkpoint, a few megabytes at a time."""

import collections
import dataclasses
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from longtail._devices import gpu_named
from longtail._settings import from_json
from longtail.checkpoint import chain, columns
from longtail.checkpoint import folder as folders
from longtail.checkpoint.folder import Link, Manifest
from longtail.errors import CheckpointError
from longtail.optimizers import OPTIMIZERS
from longtail.table import Table, contents
from longtail.table.bloom import check_filters_fit
from longtail.table.budget import Budget
from longtail.table.described import EXPORTS_STAY
from longtail.table.frozen import Sections, freeze, frozen_dtype
from longtail.table.locks import holding
from longtail.table.parts import Part, Parts
from longtail.table.store import Store

EXPORTED = "exported "  # Before the kind that it was made from.


@dataclass
class State:
    kind: str  # "table", "model" or "unfinished run"
    tables: dict[str, Table]
    details: dict[str, Any] = field(default_factory=dict)  # Any JSON.
    vectors: dict[str, np.ndarray] = field(default_factory=dict)


def save(state: State, folder: Path, *, incremental: bool = False) -> None:
    """Replace the folder's checkpoint. A crash at any point leaves the old one or the new one.

    With ``incremental``, a delta is added to it where that is possible and worth while.
    """
    with folders.writing(folder), holding([table.locks for table in state.tables.values()], rows=False):
        version = None
        try:
            old = _extensible(state, folder) if incremental else None
            new = chain.write_links(folder, state.tables, old["id"] if old else None)
            links = [*(old["chain"] if old else ()), *new]
            vectors = {  # Histograms are mostly zeros.
                name: str(columns.write(folder, [{"value": vector}], "zstd"))
                for name, vector in state.vectors.items()
            }
            tables = [{"name": name, **table.describe()} for name, table in state.tables.items()]
            body = {"kind": state.kind, "details": state.details, "tables": tables, "vectors": vectors}
            if old and not folders.files_of(new) and body.items() <= old.items():
                return
            sizes = {
                name: (folder / name).stat().st_size for name in [*folders.files_of(links), *vectors.values()]
            }
            version, text = folders.sealed({**body, "files": sizes, "chain": links})
            folders.publish(folder, text)
        finally:
            if version is not None and version == folders.version_of(folder):  # Even if a sync then failed.
                _note_version(state.tables, folder, version)
            folders.sweep(folder)


def export(state: State, folder: Path, int8: Collection[str]) -> None:
    """Save read-only copies of the tables. Those named in ``int8`` are quantized."""
    with folders.writing(folder):
        kind = EXPORTED + state.kind
        if folders.is_published(folder) and (found := folders.read_manifest(folder)["kind"]) != kind:
            raise CheckpointError(
                f"{folder} holds {named(found)}, which an export would replace. Use another."
            )
        tables = {}
        with holding([table.locks for table in state.tables.values()], rows=False):
            for name, table in state.tables.items():
                dtype = frozen_dtype(table, name in int8)
                tables[name] = Table.frozen(table.describe() | {"dtype": dtype}, freeze(table, dtype))
        save(dataclasses.replace(state, kind=kind, tables=tables), folder)


def load(
    folder: Path,
    kind: str,
    budget: Budget | None = None,
    only: Collection[str] | None = None,
    *,
    mapped: bool = True,
    device: Any = None,
) -> State:
    """A checkpoint of this kind or an export of one, which may be ``mapped``. ``only`` names some tables."""
    parts = device if isinstance(device, Parts) else None

    def needed(manifest: Manifest) -> Iterable[str]:
        return manifest["vectors"].values() if parts else manifest["files"]

    with folders.reading(folder, needed) as (manifest, files):
        if kind_of(manifest) != kind:
            raise CheckpointError(f"{folder} holds {named(manifest['kind'])}, not a {kind}.")
        described = {
            each["name"]: each for each in manifest["tables"] if only is None or each["name"] in only
        }
        if is_export(manifest):
            if parts or gpu_named(device):
                raise CheckpointError(f"{folder}: {EXPORTS_STAY}")
            sections: dict[str, Sections] = collections.defaultdict(dict)
            for name, section, piece in chain.read_link(manifest["chain"][0], manifest, files, mapped=mapped):
                sections[name][section] = piece
            tables = {name: Table.frozen(saved, sections[name]) for name, saved in described.items()}
            return _state(folder, manifest, tables, files)
        tables = {
            name: Table.from_description(saved, None, budget, device) for name, saved in described.items()
        }
        if not parts:
            _share_out(list(tables.values()))
            _apply(manifest["chain"], manifest, tables, files)
        elif not all(parts.run(_fill_part, tables, folder.absolute(), manifest["id"])):
            if folders.version_of(folder) == manifest["id"]:
                raise CheckpointError(f"{folder} holds another checkpoint on some shard's machine than here.")
            tables.clear()
            return load(folder, kind, budget, only, device=device)  # A writer came between.
        return _state(folder, manifest, tables, files)


def _fill_part(part: Part, tables: dict[str, Table], folder: Path, version: str) -> bool:
    """Read only the links that may hold this part's ids. Say whether the folder still has that version."""

    def links_of(manifest: Manifest) -> list[Link]:
        return [link for link in manifest["chain"] if part.overlaps(Part(*link.get("part", (0, 1))))]

    if not folders.is_published(folder):
        raise folders.not_shared(folder)
    with folders.reading(folder, lambda manifest: folders.files_of(links_of(manifest))) as (manifest, files):
        if manifest["id"] == version:
            _share_out(list(tables.values()))
            _apply(links_of(manifest), manifest, tables, files, part)
        return manifest["id"] == version


def catch_up(state: State, folder: Path, before_change: Callable[[], object] = tuple) -> State | None:
    """Apply the folder's new deltas to ``state``'s tables, whose readers see all of them or none.

    Return ``state`` itself if there is nothing new, and None if only a ``load`` would do.
    ``before_change`` is called once the deltas are verified.
    """
    locks = [table.locks for table in state.tables.values()]
    with holding(locks, rows=False):
        equals = [(table.store.equal_to, name) for name, table in state.tables.items()]
        versions = {equal[0] if equal and equal[1] == name else None for equal, name in equals}
        version = versions.pop() if len(versions) == 1 else None

        def news(manifest: Manifest) -> list[Link]:
            parents = [link["parent"] for link in manifest["chain"]]
            return manifest["chain"][parents.index(version) :] if version and version in parents else []

        def needed(manifest: Manifest) -> list[str]:
            links = news(manifest)
            return [*folders.files_of(links), *manifest["vectors"].values()] if links else []

        with folders.reading(folder, needed) as (manifest, files):
            if not (links := news(manifest)):
                return state if manifest["id"] == version else None
            before_change()
            with holding(locks):
                for name, table in state.tables.items():
                    table.writable.secure(chain.ids_written(links, name))
                _apply(links, manifest, state.tables, files)
                for saved in (each for each in manifest["tables"] if each["name"] in state.tables):
                    table = state.tables[saved["name"]]
                    table.writable.step, table.writable.faded_at = saved["step"], saved["faded_at"]
                    vars(table.optimizer).update(vars(from_json(OPTIMIZERS, saved["optimizer"])))
            return _state(folder, manifest, state.tables, files)


def _share_out(tables: list[Table]) -> None:
    """Their common budget, if they have one."""
    if not (budget := next((table.budget for table in tables), None)):
        return
    check_filters_fit((table.admission for table in tables), budget)
    tiers = [table.store.tiers for table in tables if isinstance(table.store, Store)]
    shares = budget.fair_shares([each.expected * each.bytes_per_id for each in tiers])
    for each, share in zip(tiers, shares, strict=True):
        each.claim(share)


def _extensible(state: State, folder: Path) -> Manifest | None:
    version = folders.version_of(folder)
    if not version or any(
        table.writable.changes.epoch_of(version) is None for table in state.tables.values()
    ):
        return None
    manifest = folders.read_manifest(folder)
    is_same = [saved["name"] for saved in manifest["tables"]] == list(state.tables)
    return manifest if is_same and chain.is_worth_extending(folder, manifest) else None


def _apply(
    links: list[Link],
    manifest: Manifest,
    tables: dict[str, Table],
    files: dict[str, BinaryIO],
    part: Part | None = None,
) -> None:
    for link in links:
        for name, section, piece in chain.read_link(link, manifest, files):
            if name in tables and part and not (own := part.owns(tables[name].writable, piece)).all():
                piece = {column: values[own] for column, values in piece.items()}
            if name in tables and contents.length(piece):
                contents.restore(tables[name], section, piece)


def _state(folder: Path, manifest: Manifest, tables: dict[str, Table], files: dict[str, BinaryIO]) -> State:
    vectors = {name: next(columns.read(files[file]))["value"] for name, file in manifest["vectors"].items()}
    _note_version(tables, folder, manifest["id"])
    return State(manifest["kind"], tables, manifest["details"], vectors)


def _note_version(tables: dict[str, Table], folder: Path, version: str) -> None:
    place = str(folder.resolve())
    for name, table in tables.items():
        table.store.note_version(place, version, name)


def kind_of(manifest: Manifest) -> str:
    """An export has that of what it was made from."""
    return manifest["kind"].removeprefix(EXPORTED)


def is_export(manifest: Manifest) -> bool:
    return manifest["kind"].startswith(EXPORTED)


def named(kind: str) -> str:
    return f"an {kind}" if kind.startswith(EXPORTED) else f"a saved {kind}"
