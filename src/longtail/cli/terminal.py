"""Writing for people. Column names and values come from files, so control characters are escaped."""

import json
import sys
from collections.abc import Sequence
from typing import Any

from longtail._words import cell, setting, title


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def say(*lines: str) -> None:
    print(*map(printable, lines), sep="\n", file=sys.stderr, flush=True)


def show(*lines: str) -> None:
    print(*map(printable, lines), sep="\n")


def show_json(value: Any) -> None:
    print(json.dumps(value, allow_nan=False))


def aligned(rows: Sequence[Sequence[Any]]) -> list[str]:
    cells = [[cell(value) for value in row] for row in rows]
    widths = [min(max(map(len, column)), 40) for column in zip(*cells, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def metric_lines(metrics: dict[str, Any]) -> list[str]:
    return aligned([(title(name), value) for name, value in metrics.items()])


def schema_lines(schema: dict[str, Any]) -> list[str]:
    label = f"{schema['label']} (regression)"
    if "positive" in schema:
        sides = (f"{side}: {cell(schema[side]) or 'not seen yet'}" for side in ("positive", "negative"))
        label = f"{schema['label']} ({'; '.join(sides)})"
    rows = {"label": [label], "weight": [schema["weight"]] if schema["weight"] else []}
    for name, kind in schema["columns"].items():
        rows.setdefault(kind, []).append(name)
    rows["history"] = [f"{name} of {item}" for name, item in schema["histories"].items()]
    rows |= {"cross": [" & ".join(columns) for columns in schema["crosses"]], "ignored": schema["ignored"]}
    return ["Schema", *aligned([row for row in rows.items() if row[1]])]


def summary_lines(summary: dict[str, Any]) -> list[str]:
    settings = [(name, setting(name, value)) for name, value in summary["settings"].items()]
    features = [tuple(feature.values()) for feature in summary["features"]]
    strongest = [(f"{each['weight']:+.4f}", each["feature"], each["value"]) for each in summary["strongest"]]
    return [
        *schema_lines(summary["schema"]),
        *("", "Settings", *aligned(settings)),
        *(
            "",
            f"Last run ({summary['rows_seen']:,} rows seen in all epochs and runs)",
            *metric_lines(summary["last_run"]),
        ),
        *(
            "",
            "Features",
            *aligned(
                [
                    ("name", "kind", "keys", "bytes"),
                    *features,
                    ("total", "", summary["keys"], summary["bytes"]),
                ]
            ),
        ),
        *[f"  {summary['waiting']:,} more keys wait to be admitted."] * (summary["waiting"] > 0),
        *("", f"Strongest {summary['ranked']}", *aligned(strongest)),
    ]


def show_result(title: str, metrics: dict[str, Any], as_json: bool) -> None:
    if as_json:
        show_json(metrics)
    else:
        show(title, *metric_lines(metrics))
