"""Kinds of option, and those that several commands share."""

import csv
import functools
import os
from pathlib import Path
from typing import Any

import click

PATH = click.Path(path_type=Path, readable=False)
_SEPARATORS = {"space": " ", "tab": "\t", "\\t": "\t"}


def _split(text: str) -> list[str]:
    """Comma-separated names, in double quotes where they hold a comma."""
    rows = csv.reader(text.splitlines(), skipinitialspace=True)
    return [name.strip() for row in rows for name in row if name.strip()]


def list_option(name: str, help: str, *, nested: bool = False) -> Any:
    def parse(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> list[Any] | None:
        each = [_split(text) for text in given]
        return (each if nested else [name for names in each for name in names]) if given else None

    return click.option(name, help=help, metavar="A,B,...", multiple=True, callback=parse)


def number_option(name: str, help: str, kind: Any = float, **more: Any) -> Any:
    return click.option(name, help=help, type=kind, metavar="X" if kind is float else "N", **more)


def pair_option(name: str, parameter: str, between: str, metavar: str, help: str) -> Any:
    def parse(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> list[Any] | None:
        pairs = [text.partition(between)[::2] for text in given]
        if not all(map(all, pairs)):
            raise click.BadParameter(f"must be {metavar}, got {' '.join(given)!r}.")
        words = _SEPARATORS if parameter == "lists" else {}
        return [[first, words.get(second.lower(), second)] for first, second in pairs] or None

    return click.option(name, parameter, help=help, metavar=metavar, multiple=True, callback=parse)


def widths(context: click.Context, option: click.Parameter, given: str | None) -> list[int] | None:
    return None if given is None else [click.INT(width, option, context) for width in _split(given)]


_DIALECT = [
    click.option(
        "--format",
        metavar="NAME",
        help="csv, parquet, arrow, jsonl, libsvm, libffm, vw or tfrecord. Default: by name or content.",
    ),
    click.option("--delimiter", metavar="CHARACTER", help="In text files. Default: detected."),
    click.option("--no-quotes", is_flag=True, help='In text files, " is a letter like any other.'),
    click.option("--encoding", metavar="NAME", help="Of text files. Default: detected."),
    click.option("--decimal", metavar="MARK", help="The mark in 1,234 or 1.234. Default: as elsewhere."),
    number_option("--skip-lines", "How many stand above the table. Default: a title's.", int),
    list_option("--columns", "Names for all the fields of delimited text, in place of a header's."),
    click.option("--skip-bad-rows", is_flag=True, help="Count and leave out rows that cannot be read."),
]


def data_files(command: Any) -> Any:
    """The files, and how to read them, which the command gets as ``dialect``."""

    @functools.wraps(command)
    def with_dialect(no_quotes: bool, **arguments: Any) -> None:
        from longtail.data.source import Dialect

        given = {name: arguments.pop(name) for name in Dialect._fields if name != "quotes"}
        command(dialect=Dialect(quotes=not no_quotes, **given).checked(), **arguments)

    for option in reversed(_DIALECT):
        with_dialect = option(with_dialect)
    return click.argument("data", nargs=-1, required=True, type=PATH)(with_dialect)


model_folder = click.argument("model", type=PATH)
function = click.option("--model", "function", metavar="FILE.py:NAME", help="Your own model's function.")
lists = pair_option(
    "--list",
    "lists",
    "=",
    "COLUMN=SEPARATOR",
    "Text that is a list, as in 'genres=|' or tags=space. Repeatable.",
)
dates = click.option("--dates", metavar="ORDER", help="Of 01/02/30: day-first, month-first or year-first.")
positive = list_option("--positive", "Label values of the positive class.")
negative = list_option("--negative", "Label values of the negative class.")
threads = number_option(
    "--threads", "For all but XLA, which has its own. Default: all cores.", click.IntRange(1, 1024)
)
json_flag = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def spilling(command: Any) -> Any:
    memory = click.option(
        "--memory", metavar="SIZE", help="For all tables, as in 2GB. Other rows go to disk."
    )
    folder = click.option("--spill-dir", type=PATH, metavar="FOLDER", help="Where, with --memory.")
    return memory(folder(command))


def confine_jax(device: str) -> None:
    """Or it would claim most of a GPU's memory, even if that goes unused."""
    if device.lower().startswith("cuda"):
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    else:
        os.environ.setdefault("JAX_PLATFORMS", "cpu")
