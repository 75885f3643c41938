"""Checkpoints of a single table, as its own methods write and read them."""

import os
from pathlib import Path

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


def load(path: str | os.PathLike[str], budget: Budget | None) -> Table:
    return states.load(Path(path), _KIND, budget).tables[_NAME]


def refresh(table: Table, path: str | os.PathLike[str]) -> bool:
    with table.locks.changes:
        new = states.refresh(_state_of(table), Path(path), table.budget)
        if new and new.tables[_NAME] is not table:
            table.take_over(new.tables[_NAME])
    return new is not None


def export(table: Table, path: str | os.PathLike[str], int8: bool) -> None:
    states.export(_state_of(table), Path(path), [_NAME] if int8 else [])
