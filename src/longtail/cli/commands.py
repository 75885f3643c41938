"""The commands and their options. Each imports what it needs when it runs, so that --help is quick."""

import csv
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import longtail
from longtail.cli.terminal import metric_lines, say, show, show_json, summary_lines

app = typer.Typer(
    add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False
)


def _option(help: str, metavar: str | None = None, **more: Any) -> Any:
    return typer.Option(help=help, metavar=metavar, show_default=False, **more)


def _columns(help: str) -> Any:
    return _option(help, "A,B,...")


Data = Annotated[
    list[Path], typer.Argument(metavar="DATA...", help="CSV, TSV or Parquet files, or folders of them.")
]
Model = Annotated[Path, typer.Argument(metavar="MODEL", help="The folder that train wrote.")]
Positive = Annotated[list[str] | None, _columns("Label values of the positive class.")]
Negative = Annotated[list[str] | None, _columns("Label values of the negative class.")]
Threads = Annotated[int | None, _option("Default: all cores.", "N", min=1, max=1024)]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def _split(text: str) -> list[str]:
    """Comma-separated names, in double quotes where they hold a comma."""
    return [
        name.strip()
        for row in csv.reader(text.splitlines(), skipinitialspace=True)
        for name in row
        if name.strip()
    ]


def _names(options: list[str] | None) -> list[str] | None:
    return [name for option in options for name in _split(option)] if options else None


def _show_result(title: str, metrics: dict[str, Any], as_json: bool) -> None:
    if as_json:
        show_json(metrics)
    else:
        show(title, *metric_lines(metrics))


def _show_version(asked: bool) -> None:
    if asked:
        show(f"longtail {longtail.__version__}")
        raise typer.Exit


@app.callback()
def _overview(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Train click and recommendation models on growing embedding tables."""


@app.command()
def train(
    data: Data,
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="Where the model is kept.")] = Path("model"),
    label: Annotated[
        str | None, _option("Default: the column 'label', or c0 without a header.", "COLUMN")
    ] = None,
    task: Annotated[str | None, _option("binary (the default) or regression.", "NAME")] = None,
    positive: Positive = None,
    negative: Negative = None,
    weight: Annotated[str | None, _option("A column that weighs each row.", "COLUMN")] = None,
    ignore: Annotated[list[str] | None, _columns("Columns to leave out.")] = None,
    categorical: Annotated[list[str] | None, _columns("Columns to read as ids only.")] = None,
    numeric: Annotated[list[str] | None, _columns("Columns to read as numbers only.")] = None,
    cross: Annotated[
        list[str] | None, _columns("Learn a weight for each combination of these columns. Repeatable.")
    ] = None,
    model: Annotated[str | None, _option("lr (the default): logistic or linear regression.", "NAME")] = None,
    optimizer: Annotated[
        str | None,
        _option(
            "ftrl (the default), group-ftrl, adagrad, rowwise-adagrad, adagrad-decay, adam, adamw or sgd.",
            "NAME",
        ),
    ] = None,
    lr: Annotated[float | None, _option("Learning rate. Default: chosen from the data.", "X")] = None,
    l1: Annotated[float | None, _option("FTRL's L1 penalty, which zeroes weights. Default: 0.", "X")] = None,
    l2: Annotated[float | None, _option("FTRL's L2 penalty. Default: chosen from the data.", "X")] = None,
    l2_shrinkage: Annotated[float | None, _option("FTRL's L2 penalty at each step. Default: 0.", "X")] = None,
    lr_power: Annotated[float | None, _option("How FTRL's rate falls. Default: -0.5.", "X")] = None,
    epochs: Annotated[
        int | None, _option("Default: as many as help a small file, and 1 for a large one.", "N")
    ] = None,
    batch_size: Annotated[
        int | None, _option("Rows in a step. Default: from 8 to 256, by the data's size.", "N")
    ] = None,
    valid: Annotated[
        list[Path] | None, _option("Rows to tune on and report on, in place of held-out ones.", "DATA")
    ] = None,
    seed: Annotated[int | None, _option("For shuffling. Default: 0.", "N")] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on from the model or unfinished run in --out.")
    ] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the model in --out, on success.")
    ] = False,
    save_every: Annotated[
        float, typer.Option(metavar="SECONDS", min=0, help="How often progress is saved.")
    ] = 60,
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Train a model on files, and save it."""
    from longtail.cli.reporter import reporting
    from longtail.training import run
    from longtail.training.progress import Interrupted
    from longtail.training.settings import Settings

    settings = Settings(
        model=model,
        task=task,
        label=label,
        weight=weight,
        ignore=_names(ignore),
        categorical=_names(categorical),
        numeric=_names(numeric),
        cross=[_split(columns) for columns in cross] if cross else None,
        optimizer=optimizer,
        positive=_names(positive),
        negative=_names(negative),
        lr=lr,
        l1=l1,
        l2=l2,
        l2_shrinkage=l2_shrinkage,
        lr_power=lr_power,
        epochs=epochs,
        batch_size=batch_size,
        seed=seed,
    )
    try:
        with reporting(threads) as reporter:
            result = run.train(
                run.Request(data, out, settings, valid or (), resume, overwrite, save_every), reporter
            )
    except KeyboardInterrupt as stop:
        say(str(stop) if isinstance(stop, Interrupted) else "Stopped. What was saved before is unchanged.")
        raise typer.Exit(130) from None
    _show_result(f"Saved the model in {out}", result, as_json)


@app.command()
def evaluate(
    model: Model,
    data: Data,
    positive: Positive = None,
    negative: Negative = None,
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Measure a model on labelled rows."""
    from longtail.cli.reporter import reporting
    from longtail.training import scoring, structure
    from longtail.training.trained import Trained

    with reporting(threads) as reporter:
        loaded = Trained.load(model).model
        structure.add_classes(loaded.schema, _names(positive), _names(negative))
        metrics = scoring.evaluate(loaded, data, reporter)
    _show_result(f"The model in {model}", metrics, as_json)


@app.command()
def predict(
    model: Model,
    data: Data,
    out: Annotated[Path | None, _option("Write here instead of to standard output.", "FILE")] = None,
    threads: Threads = None,
) -> None:
    """Print one prediction a line, in the order of the rows."""
    from longtail.cli.predictions import write_predictions
    from longtail.cli.reporter import reporting
    from longtail.data.files import Files
    from longtail.training import scoring
    from longtail.training.trained import Trained

    with reporting(threads, bar=out is not None or not sys.stdout.isatty()) as reporter:
        loaded = Trained.load(model).model
        files = Files(data, loaded.schema.expected())
        write_predictions(
            scoring.predict(loaded, files, reporter), out, [*files.paths, *model.glob("longtail-*")]
        )


@app.command()
def inspect(
    model: Model,
    top: Annotated[
        int, typer.Option(metavar="N", min=0, help="How many of the strongest weights to list.")
    ] = 20,
    as_json: Json = False,
) -> None:
    """Show a model's schema, settings, size and strongest weights."""
    from longtail.cli.reporter import reporting
    from longtail.training.summary import summarize
    from longtail.training.trained import Trained

    with reporting(bar=False):
        summary = summarize(Trained.load(model), top)
    if as_json:
        show_json(summary)
    else:
        show(*summary_lines(summary))


@app.command()
def demo(
    out: Annotated[Path | None, _option("Keep the model here. Default: keep nothing.", "FOLDER")] = None,
    rows: Annotated[
        int, typer.Option(metavar="N", min=1000, max=20_000_000, help="Rows to train on.")
    ] = 400_000,
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Train on a made-up click log whose best possible AUC is known."""
    from longtail.cli.demo import run_demo
    from longtail.cli.reporter import reporting

    with reporting(threads) as reporter:
        result = run_demo(rows, out, reporter)
    _show_result("On rows that the model has not seen", result, as_json)
    say("Now try your own file: longtail train clicks.csv --label clicked --out model/")
