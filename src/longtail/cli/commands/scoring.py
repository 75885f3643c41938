"""The commands that run a model on rows."""

import contextlib
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from longtail.cli import options
from longtail.cli.options import PATH, list_option, number_option
from longtail.cli.terminal import show_result
from longtail.errors import LongtailError

if TYPE_CHECKING:
    from longtail.data.source import Dialect


@click.command()
@options.model_folder
@options.data_files
@options.lists
@options.dates
@options.function
@options.positive
@options.negative
@click.option("--group", metavar="COLUMN", help="Also measure AUC within each of its values, such as a user.")
@click.option("--report", type=PATH, metavar="FILE.html", help="Also write a page with charts.")
@options.spilling
@options.threads
@options.json_flag
def evaluate(
    model: Path,
    data: tuple[Path, ...],
    dialect: "Dialect",
    function: str | None,
    group: str | None,
    report: Path | None,
    memory: str | None,
    spill_dir: Path | None,
    threads: int | None,
    as_json: bool,
    **spellings: Any,
) -> None:
    """Measure a model on labelled rows."""
    from longtail._files import replacing
    from longtail.cli.predictions import check_not_an_input
    from longtail.cli.reporter import reporting
    from longtail.data.listing import files_in
    from longtail.table.budget import budget_of
    from longtail.training import scoring, structure
    from longtail.training.settings import Settings
    from longtail.training.trained import Trained

    with contextlib.ExitStack() as stack:
        if report:
            from longtail.report import render

            check_not_an_input(
                "--report",
                report,
                [*(each for path in data for each in files_in(path)), *model.glob("longtail-*")],
            )
            page = stack.enter_context(replacing(report))
        reporter = stack.enter_context(reporting(threads))
        trained = Trained.load(model, function, budget_of(memory, spill_dir))
        structure.add_spellings(trained.model.schema, Settings(**spellings))
        evaluation = scoring.evaluate(trained.model, data, dialect, reporter, group)
        if report:
            page.write(
                render(trained, evaluation, model.resolve().name, [path.name for path in data]).encode()
            )
    show_result(f"The model in {model}", evaluation.metrics, as_json)


@click.command()
@options.model_folder
@options.data_files
@options.lists
@options.dates
@options.function
@list_option("--keep", "Columns to copy to the output, which then has a header.")
@click.option("--out", type=PATH, metavar="FILE", help="Write here instead of to standard output.")
@click.option(
    "--out-format",
    type=click.Choice(["csv", "tsv", "jsonl", "parquet"], False),
    help="Default: by the name of --out, else csv.",
)
@options.spilling
@options.threads
def predict(
    model: Path,
    data: tuple[Path, ...],
    dialect: "Dialect",
    function: str | None,
    keep: list[str] | None,
    out: Path | None,
    out_format: str | None,
    memory: str | None,
    spill_dir: Path | None,
    threads: int | None,
    **spellings: Any,
) -> None:
    """Print one prediction a line, in the order of the rows."""
    from longtail.cli.predictions import PREDICTION, write_predictions
    from longtail.cli.reporter import reporting
    from longtail.data.files import Files
    from longtail.table.budget import budget_of
    from longtail.training import scoring, structure
    from longtail.training.settings import Settings
    from longtail.training.trained import Trained

    if PREDICTION in (keep := list(dict.fromkeys(keep or ()))):
        raise click.BadParameter(f"{PREDICTION!r} is the name of the new column.", param_hint="--keep")
    with reporting(threads, bar=out is not None or not sys.stdout.isatty()) as reporter:
        loaded = Trained.load(model, function, budget_of(memory, spill_dir)).model
        structure.add_spellings(loaded.schema, Settings(**spellings))
        files = Files(data, loaded.schema.expected(dialect, keep))
        protected = [*(each.path for each in files.inputs), *model.glob("longtail-*")]
        write_predictions(
            scoring.predict(loaded, files, reporter, keep), out, out_format, protected, reporter
        )


@click.command()
@options.model_folder
@number_option("--port", "0 takes a free one. Default: 8501.", click.IntRange(0, 65_535), default=8501)
@click.option(
    "--host", default="127.0.0.1", metavar="ADDRESS", help="Default: 127.0.0.1, this machine alone."
)
@click.option("--name", metavar="NAME", help="As in /v1/models/NAME. Default: the folder's name.")
@click.option(
    "--token-file", type=PATH, metavar="FILE", help="Holds a bearer token. Default: $LONGTAIL_TOKEN."
)
@number_option(
    "--poll",
    "Seconds between looks for a new version. Default: 1.",
    click.FloatRange(0.01, 86_400),
    default=1.0,
)
@number_option(
    "--max-body", "Of a request, in bytes. Default: 16777216.", click.IntRange(1, 1 << 30), default=16 << 20
)
@number_option("--max-rows", "In a request. Default: 100000.", click.IntRange(1), default=100_000)
@options.dates
@options.function
@options.spilling
@options.threads
def serve(
    model: Path,
    port: int,
    host: str,
    name: str | None,
    token_file: Path | None,
    poll: float,
    max_body: int,
    max_rows: int,
    dates: str | None,
    function: str | None,
    memory: str | None,
    spill_dir: Path | None,
    threads: int | None,
) -> None:
    """Answer TensorFlow Serving's REST requests, with the folder's newest model."""
    from longtail import serving
    from longtail.cli.reporter import reporting
    from longtail.table.budget import budget_of

    token = token_file.read_text(errors="replace") if token_file else os.environ.get("LONGTAIL_TOKEN")
    if token is not None and not re.fullmatch(r"[!-~]+", token := token.strip()):
        raise LongtailError(f"{token_file or 'LONGTAIL_TOKEN'} must hold a token: one word of ASCII.")
    name = name or Path(os.path.abspath(model)).name
    if not name or "/" in name:
        raise LongtailError("--name must be a name without a slash.")
    with reporting(threads, bar=False) as reporter, contextlib.suppress(KeyboardInterrupt):
        follower = serving.Follower(model, function, budget_of(memory, spill_dir), poll, reporter, dates)
        serving.serve(follower, serving.Options(name, token, max_body, max_rows), host, port, reporter)
