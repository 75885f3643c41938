"""The commands and their options. Each imports what it needs when it runs, so that --help is quick."""

import csv
import sys
from pathlib import Path
from typing import Any

import click

import longtail
from longtail.cli.terminal import metric_lines, say, show, show_json, summary_lines

_PATH = click.Path(path_type=Path, readable=False)
_SEPARATORS = {"space": " ", "tab": "\t", "\\t": "\t"}


def _split(text: str) -> list[str]:
    """Comma-separated names, in double quotes where they hold a comma."""
    rows = csv.reader(text.splitlines(), skipinitialspace=True)
    return [name.strip() for row in rows for name in row if name.strip()]


def _list_option(name: str, help: str, *, nested: bool = False) -> Any:
    def parse(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> list[Any] | None:
        lists = [_split(text) for text in given]
        return (lists if nested else [name for names in lists for name in names]) if given else None

    return click.option(name, help=help, metavar="A,B,...", multiple=True, callback=parse)


def _number_option(name: str, help: str, kind: Any = float, **more: Any) -> Any:
    return click.option(name, help=help, type=kind, metavar="X" if kind is float else "N", **more)


def _one_character(context: click.Context, option: click.Parameter, given: str | None) -> str | None:
    given = "\t" if given in ("tab", "\\t") else given
    if given is not None and (len(given.encode()) != 1 or given in '"\r\n'):
        raise click.BadParameter(f"must be one ASCII character, or the word tab; got {given!r}.")
    return given


def _pair_option(name: str, parameter: str, between: str, metavar: str, help: str) -> Any:
    def parse(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> list[Any] | None:
        pairs = [text.partition(between)[::2] for text in given]
        if not all(map(all, pairs)):
            raise click.BadParameter(f"must be {metavar}, got {' '.join(given)!r}.")
        words = _SEPARATORS if between == "=" else {}
        return [[first, words.get(second.lower(), second)] for first, second in pairs] or None

    return click.option(name, parameter, help=help, metavar=metavar, multiple=True, callback=parse)


def _widths(context: click.Context, option: click.Parameter, given: str | None) -> list[int] | None:
    return None if given is None else [click.INT(width, option, context) for width in _split(given)]


def _data(command: Any) -> Any:
    """The files, and how to read those that are text."""
    quotes = click.option("--no-quotes", is_flag=True, help='In text files, " is a letter like any other.')
    delimiter = click.option(
        "--delimiter", metavar="CHARACTER", callback=_one_character, help="In text files. Default: detected."
    )
    return click.argument("data", nargs=-1, required=True, type=_PATH)(delimiter(quotes(command)))


_model = click.argument("model", type=_PATH)
_function = click.option("--model", "function", metavar="FILE.py:NAME", help="Your own model's function.")
_lists = _pair_option(
    "--list",
    "lists",
    "=",
    "COLUMN=SEPARATOR",
    "Text that is a list, as in 'genres=|' or tags=space. Repeatable.",
)
_positive = _list_option("--positive", "Label values of the positive class.")
_negative = _list_option("--negative", "Label values of the negative class.")
_threads = _number_option(
    "--threads", "For all but XLA, which has its own. Default: all cores.", click.IntRange(1, 1024)
)
_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def _show_result(title: str, metrics: dict[str, Any], as_json: bool) -> None:
    if as_json:
        show_json(metrics)
    else:
        show(title, *metric_lines(metrics))


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(longtail.__version__, message="%(prog)s %(version)s")
def app() -> None:
    """Train click and recommendation models on growing embedding tables."""


@app.command()
@_data
@click.option("--out", type=_PATH, default="model", metavar="FOLDER", help="Where to save. Default: model.")
@click.option("--label", metavar="COLUMN", help="Default: the column 'label', or c0 without a header.")
@click.option("--task", metavar="NAME", help="binary (the default) or regression.")
@_positive
@_negative
@click.option("--weight", metavar="COLUMN", help="A column that weighs each row.")
@_list_option("--ignore", "Columns to leave out.")
@_list_option("--categorical", "Columns to read as ids only.")
@_list_option("--numeric", "Columns to read as numbers only.")
@_list_option("--cross", "Learn a weight for each combination of these columns. Repeatable.", nested=True)
@_lists
@_pair_option(
    "--history", "history", ":", "LIST:ITEM", "Past items, oldest first, and the candidate. Repeatable."
)
@_number_option("--history-length", "How many of the latest items count. Default: 50.", int)
@click.option(
    "--model",
    metavar="NAME",
    help="lr (the default), fm, wdl, deepfm, dcnv2, dlrm, din, dien, or your own FILE.py:FUNCTION.",
)
@_number_option("--dim", "The width of embeddings. Default: 16.", int)
@click.option("--hidden", metavar="N,N,...", callback=_widths, help="The MLP's layers. Default: 256,128,64.")
@click.option(
    "--optimizer",
    metavar="NAME",
    help="ftrl (the default), group-ftrl, adagrad, rowwise-adagrad, adagrad-decay, adam, adamw or sgd.",
)
@_number_option("--lr", "Learning rate of lr's weights, or of embeddings. Default: chosen from the data.")
@_number_option("--dense-lr", "Adam's rate for dense layers. Default: 0.001.")
@_number_option("--dense-l2", "The L2 penalty on dense layers. Default: 0.")
@_number_option("--l1", "FTRL's L1 penalty, which zeroes weights. Default: 0.")
@_number_option("--l2", "FTRL's L2 penalty. Default: chosen from the data.")
@_number_option("--l2-shrinkage", "FTRL's L2 penalty at each step. Default: 0.")
@_number_option("--lr-power", "How FTRL's rate falls. Default: -0.5.")
@_number_option("--epochs", "Default: as many as help a small file, and 1 for a large one.", int)
@_number_option("--batch-size", "Rows in a step. Default: from 8 to 2048, by the amount of data.", int)
@click.option("--valid", type=_PATH, multiple=True, metavar="DATA", help="Rows to tune on and report on.")
@_number_option("--seed", "For shuffling and first weights. Default: 0.", int)
@click.option("--resume", is_flag=True, help="Go on from the model or the unfinished run in --out.")
@click.option("--overwrite", is_flag=True, help="Replace the model in --out, on success.")
@_number_option("--save-every", "Seconds between saves of the progress. Default: 60.", default=60.0)
@_threads
@_json
def train(
    data: tuple[Path, ...],
    delimiter: str | None,
    no_quotes: bool,
    out: Path,
    valid: tuple[Path, ...],
    resume: bool,
    overwrite: bool,
    save_every: float,
    threads: int | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Train a model and save it.

    DATA is one or more CSV, TSV or Parquet files, or folders of them.
    """
    try:
        from longtail.cli.reporter import reporting
        from longtail.data.source import Dialect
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
            Dialect(delimiter, not no_quotes),
        )
        with reporting(threads) as reporter:
            result = run.train(request, reporter)
    except KeyboardInterrupt as stop:
        say(str(stop) or "Stopped.")
        sys.exit(130)
    _show_result(f"Saved the model in {out}", result, as_json)


@app.command()
@_model
@_data
@_lists
@_function
@_positive
@_negative
@_threads
@_json
def evaluate(
    model: Path,
    data: tuple[Path, ...],
    delimiter: str | None,
    no_quotes: bool,
    lists: list[list[str]] | None,
    function: str | None,
    positive: list[str] | None,
    negative: list[str] | None,
    threads: int | None,
    as_json: bool,
) -> None:
    """Measure a model on labelled rows."""
    from longtail.cli.reporter import reporting
    from longtail.data.source import Dialect
    from longtail.training import scoring, structure
    from longtail.training.trained import Trained

    with reporting(threads) as reporter:
        loaded = Trained.load(model, function).model
        structure.add_separators(loaded.schema, lists)
        structure.add_classes(loaded.schema, positive, negative)
        metrics = scoring.evaluate(loaded, data, Dialect(delimiter, not no_quotes), reporter)
    _show_result(f"The model in {model}", metrics, as_json)


@app.command()
@_model
@_data
@_lists
@_function
@click.option("--out", type=_PATH, metavar="FILE", help="Write here instead of to standard output.")
@_threads
def predict(
    model: Path,
    data: tuple[Path, ...],
    delimiter: str | None,
    no_quotes: bool,
    lists: list[list[str]] | None,
    function: str | None,
    out: Path | None,
    threads: int | None,
) -> None:
    """Print one prediction a line, in the order of the rows."""
    from longtail.cli.predictions import write_predictions
    from longtail.cli.reporter import reporting
    from longtail.data.files import Files
    from longtail.data.source import Dialect
    from longtail.training import scoring, structure
    from longtail.training.trained import Trained

    with reporting(threads, bar=out is not None or not sys.stdout.isatty()) as reporter:
        loaded = Trained.load(model, function).model
        structure.add_separators(loaded.schema, lists)
        files = Files(data, loaded.schema.expected(Dialect(delimiter, not no_quotes)))
        protected = [*files.paths, *model.glob("longtail-*")]
        write_predictions(scoring.predict(loaded, files, reporter), out, protected)


@app.command()
@_model
@_number_option("--top", "How many strong weights to list. Default: 20.", click.IntRange(0), default=20)
@_json
def inspect(model: Path, top: int, as_json: bool) -> None:
    """Show a model's schema, settings, size and strongest weights."""
    from longtail.cli.reporter import reporting
    from longtail.training.summary import summarize
    from longtail.training.trained import Trained

    with reporting(bar=False):
        summary = summarize(Trained.load(model, runs=False), top)
    if as_json:
        show_json(summary)
    else:
        show(*summary_lines(summary))


@app.command()
@click.option("--out", type=_PATH, metavar="FOLDER", help="Keep the model here. Default: keep nothing.")
@_number_option("--rows", "Rows to train on. Default: 400000.", click.IntRange(1000, 10**7), default=400_000)
@_threads
@_json
def demo(out: Path | None, rows: int, threads: int | None, as_json: bool) -> None:
    """Train on a made-up click log whose best possible AUC is known."""
    from longtail.cli.demo import run_demo
    from longtail.cli.reporter import reporting

    with reporting(threads) as reporter:
        result = run_demo(rows, out, reporter)
    _show_result("On rows that the model has not seen", result, as_json)
    say("Now try your own file: longtail train clicks.csv --label clicked --out model/")


@app.command()
@_json
def ops(as_json: bool) -> None:
    """List the dtypes that each op takes on each backend."""
    from longtail.cli.kernels import kernel_lines, list_kernels

    listing = list_kernels()
    if as_json:
        show_json(listing)
    else:
        show(*kernel_lines(listing))
