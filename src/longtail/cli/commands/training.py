"""The commands that train a model."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from longtail.cli import options
from longtail.cli.options import PATH, list_option, number_option, pair_option
from longtail.cli.terminal import say, show_result

if TYPE_CHECKING:
    from longtail.data.source import Dialect


@click.command()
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
@number_option("--workers", "Share the input and the steps among this many processes, on Ray.", int)
@number_option("--shards", "The processes that hold the tables. Default: as many as workers.", int)
@click.option(
    "--ray-address", metavar="HOST:PORT", help="A cluster's head, or auto. Default: this machine alone."
)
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
    workers: int | None,
    shards: int | None,
    ray_address: str | None,
    memory: str | None,
    spill_dir: Path | None,
    threads: int | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Train a model and save it.

    DATA is one or more files, folders of them, or - for standard input.
    """
    options.confine_jax(device)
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
            if (scale := (workers, shards, ray_address)) == (None, None, None):
                result = run.train(request, reporter)
            else:
                from longtail.distributed import training

                result = training.train(request, training.Scale(*scale, threads), reporter)
    except KeyboardInterrupt as stop:
        say(str(stop) or "Stopped.")
        sys.exit(130)
    show_result(f"Saved the model in {out}", result, as_json)


@click.command()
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
    show_result("On rows that the model has not seen", result, as_json)
    say("Now try your own file: longtail train clicks.csv --label clicked --out model/")
