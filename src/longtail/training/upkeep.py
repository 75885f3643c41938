"""A model's tables over time: their policies, when they evict, and rows that they start from."""

from collections.abc import Sequence
from pathlib import Path

from longtail import checkpoint
from longtail.checkpoint import folder as folders
from longtail.data.names import Names
from longtail.errors import LongtailError
from longtail.models.base import Model
from longtail.models.features import Block, Feature
from longtail.table import Table
from longtail.table.bloom import check_filters_fit
from longtail.table.budget import Budget
from longtail.training.reporter import Reporter
from longtail.training.settings import Settings


def set_policies(model: Model, settings: Settings) -> None:
    for feature, table in zip(model.features, model.tables.values(), strict=True):
        if feature.grows:
            table.set_policies(*settings.policies())


def check_policies(
    model: Model, settings: Settings, budget: Budget | None, reporter: Reporter, is_small: bool
) -> None:
    check_filters_fit((table.admission for table in model.tables.values()), budget)
    if is_small and settings.expiry:
        reporter.note(
            "Small input is shuffled, so --expiry forgets only ids that it lacks. --epochs 1 keeps the order."
        )


def evict_if_due(model: Model, rows_before: int, block: Block) -> None:
    """Evicting reads every key, so it waits until a table could have grown by a quarter or a half.

    The moments follow from the rows alone, so a resumed run has the same ones.
    """
    most_new = 1 + len(block.bags.values) // len(block)  # Keys that a row can bring to one table.
    for table in model.tables.values():
        if table.eviction:
            period = 1 << ((len(table) + table.waiting) // (4 * most_new)).bit_length()
            if rows_before // period != (rows_before + len(block)) // period:
                table.evict()


def evict(model: Model) -> None:
    for table in model.tables.values():
        table.evict()


def first_embeddings(
    model: Model, pairs: Sequence[Sequence[str]], budget: Budget | None
) -> list[tuple[Table, Table]]:
    """For each pair of a column and a saved table or model: the column's embeddings, and those saved."""
    names, found = Names(model.schema.names, "The input"), []
    for column, folder in pairs:
        column = names.spelled(column, "for --embeddings")
        features = [Feature(role, (column,), is_embedded=True) for role in ("values", "list", "sparse")]
        own = next((model.tables[each.table_name] for each in features if each in model.features), None)
        if own is None:
            raise LongtailError(
                f"--embeddings names {column!r}, which has no embeddings of ids in this model."
            )
        is_model = checkpoint.kind_of(folders.read_manifest(Path(folder))) == "model"
        source = Table.load(folder, column=column if is_model else None, memory=budget)
        if source.dim != own.dim:
            raise LongtailError(f"--embeddings: the rows in {folder} need --dim {source.dim}, not {own.dim}.")
        found.append((own, source))
    return found


def assign_all(pairs: Sequence[tuple[Table, Table]]) -> None:
    for own, source in pairs:
        for ids, rows in source.items():
            own.assign(ids, rows)
