"""The commands and their options. Each imports what it needs when it runs, so that --help is quick."""

import contextlib
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import longtail
from longtail.cli import options
from longtail.cli.options import PATH, list_option, number_option, pair_option
from longtail.cli.terminal import metric_lines, say, show, show_json, summary_lines
from longtail.errors import LongtailError

if TYPE_CHECKING:
    from longtail.data.source import Dialect


def _show_result(title: str, metrics: dict[str, Any], as_json: bool) -> None:
    if as_json:
        show_json(metrics)
    else:
        show(title, *metric_lines(metrics))


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(longtail.__version__, message="%(prog)s %(version)s")
@click.pass_context
def app(context: click.Context) -> None:
    """Train click and recommendation models on growing embedding tables."""
    if context.invoked_subcommand != "train":
        _confine_jax("cpu")


def _confine_jax(device: str) -> None:
    """Or it would claim most of a GPU's memory, even if that goes unused."""
    if device.lower().startswith("cuda"):
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    else:
        os.environ.setdefault("JAX_PLATFORMS", "cpu")


@app.command()
@options.data_files
@click.option("--out", type=PATH, default="model", metavar="FOLDER", help="Where to save. Default: model.")
@click.option("--label", metavar="COLUMN", help="Default: the column 'label', or c0 without a header.")
@click.option("--task", metavar="NAME", help="binary (the default) or regression.")
@options.positive
@options.negative
@click.option("--weight", metavar="COLUMN", help="A column that weighs each row.")
@list_option("--ignore", "Columns to leave out.")
@list_option("--categorical", "Columns to read as ids only.")
@list_option("--numeric", "Columns to read as numbers only.")
@list_option("--time", "Columns to read as dates or times, even if they are numbers.")
@list_option("--sparse", "Columns of names with values, as in '3:0.5 blue' or a JSON object.")
@options.dates
@list_option("--cross", "Learn a weight for each combination of these columns. Repeatable.", nested=True)
@options.lists
@pair_option(
    "--history", "history", ":", "LIST:ITEM", "Past items, oldest first, and the candidate. Repeatable."
)
@number_option("--history-length", "How many of the latest items count. Default: 50.", int)
@click.option(
    "--model",
    metavar="NAME",
    help="lr (the default), fm, wdl, deepfm, dcnv2, dlrm, din, dien, or your own FILE.py:FUNCTION.",
)
@number_option("--dim", "The width of embeddings. Default: 16.", int)
@click.option(
    "--hidden", metavar="N,N,...", callback=options.widths, help="The MLP's layers. Default: 256,128,64."
)
@click.option(
    "--optimizer",
    metavar="NAME",
    help="ftrl (the default), group-ftrl, adagrad, rowwise-adagrad, adagrad-decay, adam, adamw or sgd.",
)
@number_option("--lr", "Learning rate of lr's weights, or of embeddings. Default: chosen from the data.")
@number_option("--dense-lr", "Adam's rate for dense layers. Default: 0.001.")
@number_option("--dense-l2", "The L2 penalty on dense layers. Default: 0.")
@number_option("--l1", "FTRL's L1 penalty, which zeroes weights. Default: 0.")
@number_option("--l2", "FTRL's L2 penalty. Default: chosen from the data.")
@number_option("--l2-shrinkage", "FTRL's L2 penalty at each step. Default: 0.")
@number_option("--lr-power", "How FTRL's rate falls. Default: -0.5.")
@number_option("--epochs", "Default: as many as help a small file, and 1 for a large one.", int)
@number_option("--batch-size", "Rows in a step. Default: from 8 to 2048, by the amount of data.", int)
@click.option("--valid", type=PATH, multiple=True, metavar="DATA", help="Rows to tune on and report on.")
@number_option("--seed", "For shuffling and first weights. Default: 0.", int)
@number_option("--min-count", "An id gets a row once it has occurred this often. Default: at once.", int)
@number_option("--bloom", "Count in a Bloom filter with room for this many ids a feature.", int)
@number_option("--expiry", "Forget ids that are idle for more than this many steps.", int)
@number_option("--small-weight", "Forget rows for which half the sum of squares is below this.")
@number_option("--max-keys", "The most rows that a feature keeps.", int)
@click.option("--cap-by", metavar="NAME", help="Which go then: lfu, the rarest (the default), or lru.")
@click.option("--dtype", metavar="NAME", help="Of embeddings: float32 (the default), bfloat16 or float16.")
@pair_option(
    "--embeddings", "embeddings", "=", "COLUMN=FOLDER", "Start from a saved table or model. Repeatable."
)
@options.spilling
@click.option("--resume", is_flag=True, help="Go on from the model or the unfinished run in --out.")
@click.option("--overwrite", is_flag=True, help="Replace the model in --out, on success.")
@number_option("--save-every", "Seconds between saves of the progress. Default: 60.", default=60.0)
@click.option(
    "--publish-every",
    type=click.FloatRange(0),
    metavar="SECONDS",
    help="Update the model in --out while training, by deltas.",
)
@click.option("--device", default="cpu", metavar="NAME", help="cpu (the default), cuda or cuda:N.")
@options.threads
@options.json_flag
def train(
    data: tuple[Path, ...],
    dialect: "Dialect",
    out: Path,
    valid: tuple[Path, ...],
    resume: bool,
    overwrite: bool,
    save_every: float,
    publish_every: float | None,
    embeddings: list[list[str]] | None,
    device: str,
    memory: str | None,
    spill_dir: Path | None,
    threads: int | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Train a model and save it.

    DATA is one or more files, folders of them, or - for standard input.
    """
    _confine_jax(device)
    try:
        from longtail.cli.reporter import reporting
        from longtail.table.budget import budget_of
        from longtail.training import run
        from longtail.training.settings import Settings

        request = run.Request(
            data,
            out,
            Settings(**settings),
            valid,
            resume,
            overwrite,
            save_every,
            dialect,
            publish_every,
            budget_of(memory, spill_dir),
            embeddings or (),
            device,
        )
        with reporting(threads) as reporter:
            result = run.train(request, reporter)
    except KeyboardInterrupt as stop:
        say(str(stop) or "Stopped.")
        sys.exit(130)
    _show_result(f"Saved the model in {out}", result, as_json)


@app.command()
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
    _show_result(f"The model in {model}", evaluation.metrics, as_json)


@app.command()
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


@app.command()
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


@app.command()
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
        return _show_result(f"The table in {model}", table, as_json)
    with reporting(bar=False):
        summary = summarize(Trained.load(model, None, budget_of(memory, spill_dir), runs=False), top)
    if as_json:
        show_json(summary)
    else:
        show(*summary_lines(summary))


@app.command()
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
    _show_result(f"Exported to {out}", result, as_json)


@app.command("import-deeprec")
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
    _show_result(f"Saved the table in {out}", result, as_json)


@app.command()
@click.option("--out", type=PATH, metavar="FOLDER", help="Keep the model here. Default: keep nothing.")
@number_option("--rows", "Rows to train on. Default: 400000.", click.IntRange(1000, 10**7), default=400_000)
@options.threads
@options.json_flag
def demo(out: Path | None, rows: int, threads: int | None, as_json: bool) -> None:
    """Train on a made-up click log whose best possible AUC is known."""
    from longtail.cli.demo import run_demo
    from longtail.cli.reporter import reporting

    with reporting(threads) as reporter:
        result = run_demo(rows, out, reporter)
    _show_result("On rows that the model has not seen", result, as_json)
    say("Now try your own file: longtail train clicks.csv --label clicked --out model/")


@app.command()
@options.json_flag
def ops(as_json: bool) -> None:
    """List the dtypes that each op takes on each backend."""
    from longtail.cli.kernels import kernel_lines, list_kernels

    listing = list_kernels()
    if as_json:
        show_json(listing)
    else:
        show(*kernel_lines(listing))
