"""The commands and their options. Each imports what it needs when it runs, so that --help is quick."""

import click

import longtail
from longtail.cli import options
from longtail.cli.commands.saved import export, import_deeprec, inspect
from longtail.cli.commands.scoring import evaluate, predict, serve
from longtail.cli.commands.training import demo, train
from longtail.cli.terminal import show, show_json


@click.command()
@options.json_flag
def ops(as_json: bool) -> None:
    """List the dtypes that each op takes on each backend."""
    from longtail.cli.kernels import kernel_lines, list_kernels

    listing = list_kernels()
    if as_json:
        show_json(listing)
    else:
        show(*kernel_lines(listing))


@click.group(
    commands=[train, demo, evaluate, predict, serve, inspect, export, import_deeprec, ops],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(longtail.__version__, message="%(prog)s %(version)s")
@click.pass_context
def app(context: click.Context) -> None:
    """Train click and recommendation models on growing embedding tables."""
    if context.invoked_subcommand != "train":
        options.confine_jax("cpu")
