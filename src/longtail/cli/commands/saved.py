"""The commands that show and convert what is saved."""

import os
from pathlib import Path
from typing import Any

import click

from longtail.cli import options
from longtail.cli.options import PATH, number_option
from longtail.cli.terminal import show, show_json, show_result, summary_lines


@click.command()
@options.model_folder
@number_option("--top", "How many strong weights to list. Default: 20.", click.IntRange(0), default=20)
@options.spilling
@options.json_flag
def inspect(model: Path, top: int, memory: str | None, spill_dir: Path | None, as_json: bool) -> None:
    """Show a model's schema, settings, size and strongest weights; or a saved table's settings and size."""
    from longtail.cli.reporter import reporting
    from longtail.table.budget import budget_of
    from longtail.training.summary import describe_table, summarize
    from longtail.training.trained import Trained

    if table := describe_table(model):
        return show_result(f"The table in {model}", table, as_json)
    with reporting(bar=False):
        summary = summarize(Trained.load(model, None, budget_of(memory, spill_dir), runs=False), top)
    if as_json:
        show_json(summary)
    else:
        show(*summary_lines(summary))


@click.command()
@options.model_folder
@click.option("--out", type=PATH, required=True, metavar="PATH", help="A folder, or a file NAME.parquet.")
@click.option("--int8", is_flag=True, help="Store a byte for each weight, and a scale for each row.")
@options.spilling
@options.json_flag
def export(
    model: Path, out: Path, int8: bool, memory: str | None, spill_dir: Path | None, as_json: bool
) -> None:
    """Write a smaller, read-only copy of a model or a table; or its ids and vectors, to Parquet."""
    from longtail.cli.reporter import reporting
    from longtail.table.budget import budget_of
    from longtail.training import exporting

    with reporting(bar=False):
        result = exporting.export(model, out, int8, budget_of(memory, spill_dir))
    show_result(f"Exported to {out}", result, as_json)


@click.command("import-deeprec")
@click.argument("checkpoint", type=PATH)
@click.argument("variable")
@click.option("--out", type=PATH, required=True, metavar="FOLDER", help="Where to save the table.")
@click.option("--optimizer", metavar="NAME", help="As in train. DeepRec's FTRL is group-ftrl.")
@number_option("--lr", "The learning rate that it was trained with.")
@number_option("--l1", "FTRL's L1 penalty. Default: 0.")
@number_option("--l2", "FTRL's L2 penalty. Default: 0.")
@number_option("--min-count", "Its filter's filter_freq. Default: no filter.", int)
@click.option("--no-slots", is_flag=True, help="Leave out the optimizer's state.")
@options.spilling
@options.json_flag
def import_deeprec(
    checkpoint: Path,
    variable: str,
    out: Path,
    no_slots: bool,
    memory: str | None,
    spill_dir: Path | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Save a DeepRec EmbeddingVariable as a table.

    CHECKPOINT is a prefix such as model.ckpt-100, or a folder for its latest one.
    """
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    from longtail.cli.reporter import reporting
    from longtail.table.budget import budget_of
    from longtail.training.importing import import_table
    from longtail.training.settings import Settings

    with reporting(bar=False):
        result = import_table(
            checkpoint, variable, out, Settings(**settings), not no_slots, budget_of(memory, spill_dir)
        )
    show_result(f"Saved the table in {out}", result, as_json)
