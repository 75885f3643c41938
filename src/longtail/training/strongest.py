"""A model's strongest weights, in words.

A string's key cannot be turned back into the string. So training notes the spelling of the strongest
keys among its first rows, which hold nearly every value that is common enough to earn a large weight.
"""

from typing import Any

import numpy as np
import pyarrow as pa

from longtail.data.batches import encode_features, joined, regroup
from longtail.data.keys import shown
from longtail.data.schema import BOTH, NUMBER, Column
from longtail.kernels.text import MISSING_KEY
from longtail.models.features import Feature, bins_of, with_crosses
from longtail.training.trained import Trained

_SPELLINGS_KEPT = 200
_LONGEST_SPELLING = 80
_MISSING = "(missing)"


def note_spellings(trained: Trained, sample: list[pa.Table], rows: int) -> None:
    model, schema = trained.model, trained.model.schema
    batches = next(regroup((encode_features(schema, table) for table in sample), rows))
    numeric, numbers = schema.of_kind(BOTH, NUMBER), joined(batches, "numbers")
    bins = np.empty(numbers.shape, np.uint32)
    bins_of(schema, numbers, bins)
    candidates: list[tuple[float, str, str, Any]] = []
    for feature, keys in zip(
        model.features, with_crosses(schema, joined(batches, "keys"), bins), strict=False
    ):
        name, table = feature.table_name, model.tables[feature.table_name]
        known = trained.spellings.get(name, {})
        for key, weight in zip(
            known, table.lookup(np.array(list(map(int, known)), np.int64))[:, 0], strict=True
        ):
            candidates.append((-abs(weight), name, key, known[key]))
        sizes = np.abs(table.lookup(keys)[:, 0])
        strong = np.flatnonzero(sizes >= np.unique(sizes)[-_SPELLINGS_KEPT:][0])
        for row in strong[np.unique(keys[strong], return_index=True)[1]][: 2 * _SPELLINGS_KEPT].tolist():
            if str(keys[row]) not in known:
                candidates.append((-sizes[row], name, str(keys[row]), (feature, row)))
    plain = {
        column.name: (column, row) for column, row in zip(numeric, bins, strict=True) if column.kind == NUMBER
    }

    def spell(name: str, row: int) -> str:
        if name in plain:
            return _bin_text(plain[name][0], int(plain[name][1][row]))
        for chunk in sample:
            if row < len(chunk):
                break
            row -= len(chunk)
        return shown(chunk[name], row)[:_LONGEST_SPELLING] or _MISSING

    trained.spellings = {}
    for _, name, key, source in sorted(candidates, key=lambda each: each[:3])[:_SPELLINGS_KEPT]:
        text = (
            source
            if isinstance(source, str)
            else " & ".join(spell(column, source[1]) for column in source[0].columns)
        )
        trained.spellings.setdefault(name, {})[key] = text


def strongest_weights(trained: Trained, count: int) -> list[dict[str, Any]]:
    model, found = trained.model, []
    for feature in model.features:
        for keys, rows in model.tables[feature.table_name].items(1 << 20):
            for i in np.argsort(-np.abs(rows[:, 0]), kind="stable")[: count + 1]:
                if rows[i, 0] and (feature.role, keys[i]) != ("slopes", 0):
                    found.append((float(rows[i, 0]), feature, int(keys[i])))
    found.sort(key=lambda each: -abs(each[0]))
    return [{**_describe(trained, feature, key), "weight": weight} for weight, feature, key in found[:count]]


def _describe(trained: Trained, feature: Feature, key: int) -> dict[str, str]:
    numeric = trained.model.schema.of_kind(BOTH, NUMBER)
    if feature.role == "slopes":
        column, scale = [(column, scale) for column in numeric for scale in column.scales][key - 1]
        return {"feature": column.name, "value": f"per standard deviation{' of its log' * scale.log}"}
    if feature.role == "bins":
        value = _bin_text(next(column for column in numeric if column.name == feature.columns[0]), key)
    elif key == MISSING_KEY:
        value = _MISSING
    else:
        unnamed = str(key) if abs(key) < 2**53 and feature.role == "values" else f"(key {key})"
        value = trained.spellings.get(feature.table_name, {}).get(str(key), unnamed)
    return {"feature": " & ".join(feature.columns), "value": value}


def _bin_text(column: Column, key: int) -> str:
    if key == 0:
        return _MISSING
    low, high = [None, *column.edges, None][key - 1 : key + 1]
    limits = [f"{word} {edge:.10g}" for word, edge in (("from", low), ("below", high)) if edge is not None]
    return ", ".join(limits) or "any number"
