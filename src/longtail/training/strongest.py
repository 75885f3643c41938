"""A model's strongest weights, in words.

A string's key cannot be turned back into the string. So training notes the spelling of the strongest
keys among its first rows, which hold nearly every value that is common enough to earn a large weight.
"""

from typing import Any

import numpy as np
import pyarrow as pa

from longtail.data.batches import as_features, encode_features, joined, regroup
from longtail.data.keys import column_keys, shown
from longtail.data.lists import elements
from longtail.data.schema import BOTH, LIST, NUMBER, SPARSE, Column
from longtail.data.sparse import pairs
from longtail.data.times import DAY
from longtail.kernels.numbers import find_bins
from longtail.kernels.text import MISSING_KEY
from longtail.models.base import Model
from longtail.models.features import Feature, sparse_features, with_crosses
from longtail.table.distinct import distinct, first_places
from longtail.training.trained import Trained

_SPELLINGS_KEPT = 200
_LONGEST_SPELLING = 80
_MISSING = "(missing)"


def _ranked(model: Model) -> list[Feature]:
    """The linear part or, in a model without one, the embeddings."""
    return [feature for feature in model.features if not feature.is_embedded] or model.features


def _strengths(feature: Feature, rows: np.ndarray) -> np.ndarray:
    return np.linalg.norm(rows, axis=1) if feature.is_embedded else rows[:, 0]


def note_spellings(trained: Trained, sample: list[pa.Table], rows: int) -> None:
    model, schema = trained.model, trained.model.schema
    batches = next(regroup((encode_features(schema, table) for table in sample), rows))
    numeric, numbers = schema.of_kind(BOTH, NUMBER), joined(batches, "numbers")
    bins = np.empty(numbers.shape, np.uint32)
    find_bins(numbers, schema.bin_edges, bins)
    keys_of = dict(
        zip(sparse_features(schema), with_crosses(schema, joined(batches, "keys"), bins), strict=False)
    )
    sample = [as_features(schema, table) for table in sample]
    values = {column.name: [table[column.name] for table in sample] for column in schema.columns}
    for column in schema.of_kind(LIST, SPARSE):
        values[column.name] = [
            elements(column, part)[0] if column.kind == LIST else pairs(column.name, part)[0]
            for part in values[column.name]
        ]
        keys = np.concatenate([column_keys(part)[0][0] for part in values[column.name]])
        keys_of[Feature(column.kind, (column.name,))] = keys
    candidates: list[tuple[float, str, str, Any]] = []
    for feature in _ranked(model):
        if not len(keys := keys_of.get(feature._replace(is_embedded=False), np.empty(0))):
            continue
        name, table = feature.table_name, model.tables[feature.table_name]
        known = trained.spellings.get(name, {})
        sizes = np.abs(_strengths(feature, table.lookup(np.array(list(map(int, known)), np.int64))))
        candidates += [(-size, name, key, known[key]) for key, size in zip(known, sizes, strict=True)]
        keys, numbers = distinct(keys)
        first_rows = first_places(numbers, len(keys))
        sizes = np.abs(_strengths(feature, table.lookup(keys)))
        for i in np.lexsort((keys, -sizes))[:_SPELLINGS_KEPT].tolist():
            if str(keys[i]) not in known:
                candidates.append((-sizes[i], name, str(keys[i]), (feature, int(first_rows[i]))))
    plain = {
        column.name: (column, row) for column, row in zip(numeric, bins, strict=True) if column.kind == NUMBER
    }

    def spell(name: str, row: int) -> str:
        if name in plain:
            return _bin_text(plain[name][0], int(plain[name][1][row]))
        for chunk in values[name]:
            if row < len(chunk):
                break
            row -= len(chunk)
        return shown(chunk, row)[:_LONGEST_SPELLING] or _MISSING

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
    for feature in _ranked(model):
        for keys, rows in model.tables[feature.table_name].items(1 << 18):
            strengths = _strengths(feature, rows)
            for i in np.argsort(-np.abs(strengths), kind="stable")[: count + 1]:
                if strengths[i] and (feature.role, keys[i]) != ("slopes", 0):
                    found.append((float(strengths[i]), feature, int(keys[i])))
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
        unnamed = str(key) if abs(key) < 2**53 and feature.role != "cross" else f"(key {key})"
        value = trained.spellings.get(feature.table_name, {}).get(str(key), unnamed)
    return {"feature": " & ".join(feature.columns), "value": value}


def _bin_text(column: Column, key: int) -> str:
    if key == 0:
        return _MISSING
    low, high = [None, *column.edges, None][key - 1 : key + 1]
    limits = [
        f"{word} {np.datetime64(round(edge * DAY), 'm') if column.time else format(edge, '.10g')}"
        for word, edge in (("from", low), ("below", high))
        if edge is not None
    ]
    return ", ".join(limits) or "any number"
