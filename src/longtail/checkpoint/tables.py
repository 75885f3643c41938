"""Checkpoints of a single table, as its own methods write and read them."""

import os
from pathlib import Path
from typing import Any

from longtail.checkpoint import folder as folders
from longtail.checkpoint import state as states
from longtail.errors import CheckpointError
from longtail.table import Table
from longtail.table.budget import Budget

_KIND = _NAME = "table"


def _state_of(table: Table) -> states.State:
    return states.State(_KIND, {_NAME: table})


def save(table: Table, path: str | os.PathLike[str], incremental: bool) -> None:
    folder, changes = Path(path), table.writable.changes
    with folders.writing(folder):
        try:
            kind = folders.read_manifest(folder)["kind"]
        except CheckpointError:
            kind = _KIND
        if kind != _KIND:
            raise CheckpointError(
                f"{folder} holds {states.named(kind)}, which a table would replace. Use another folder."
            )
        if incremental and folders.is_published(folder) and not changes.knows(folders.version_of(folder)):
            raise CheckpointError(
                f"{folder / folders.MANIFEST} is not a checkpoint that this table saved or loaded, so its "
                "delta would be foreign there. Load that one, or save without incremental to replace it."
            )
        states.save(_state_of(table), folder, incremental=incremental)


def load(path: str | os.PathLike[str], column: str | None, budget: Budget | None, device: Any) -> Table:
    kind, name = _chosen(Path(path), column)
    return states.load(Path(path), kind, budget, [name], device=device).tables[name]


def refresh(table: Table, path: str | os.PathLike[str], column: str | None) -> bool:
    kind, name = _chosen(Path(path), column)
    old = states.State(kind, {name: table})
    with table.locks.changes:
        if new := states.catch_up(old, Path(path)):
            return new is not old
        loaded = load(path, column, table.budget, table.place)
        shapes = [f"dim {each.dim} and {type(each.optimizer).__name__}" for each in (loaded, table)]
        if shapes[0] != shapes[1]:
            raise CheckpointError(f"{path} has {shapes[0]}, and this table {shapes[1]}. Load it afresh.")
        table.take_over(loaded)
    return True


def _chosen(folder: Path, column: str | None) -> tuple[str, str]:
    """The kind of checkpoint and the table's name. Of a model, a column's embeddings or else its weights."""
    manifest = folders.read_manifest(folder)
    if column is None and states.kind_of(manifest) == "model":
        raise CheckpointError(
            f"{folder} holds {states.named(manifest['kind'])}. Name a column, to get its table."
        )
    if column is None:
        return _KIND, _NAME
    names = {saved["name"] for saved in manifest["tables"]}
    for name in (
        f"{part}{role}:{[column]}" for part in ("embedded ", "") for role in ("values", "list", "sparse")
    ):
        if name in names:
            return "model", name
    raise CheckpointError(f"{folder} holds no table for the ids of a column {column!r}.")


def export(table: Table, path: str | os.PathLike[str], int8: bool) -> None:
    states.export(_state_of(table), Path(path), [_NAME] if int8 else [])
