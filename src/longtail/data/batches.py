"""Rows as the arrays that models take: keys, numbers, labels and weights."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from longtail.data.files import Piece
from longtail.data.keys import BadValue, keys_and_forms, shown
from longtail.data.labels import read_targets, read_weights
from longtail.data.lists import read_lists
from longtail.data.numbers import check_finite, numbers_from_keys, strict_numbers
from longtail.data.ragged import Ragged
from longtail.data.schema import BOTH, ID, LIST, NUMBER, Schema
from longtail.kernels.text import MISSING_KEY

_ARRAYS = ("keys", "numbers", "labels", "weights")


class Texts(NamedTuple):
    """The values of a BOTH column that are not numbers."""

    rows: np.ndarray
    first: str


@dataclass
class Batch:
    """Each array has one entry on its last axis for each row."""

    keys: np.ndarray  # For the columns of kind BOTH, then ID.
    numbers: np.ndarray  # For those of kind BOTH, then NUMBER. NaN is missing.
    labels: np.ndarray
    weights: np.ndarray
    lists: list[Ragged]  # The keys of each column of kind LIST.
    share: float = 0.0  # How much of the input has been read.
    texts: dict[str, Texts] = field(default_factory=dict)  # By column.

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | np.ndarray) -> "Batch":
        arrays = {name: getattr(self, name)[..., rows] for name in _ARRAYS}
        return dataclasses.replace(self, **arrays, lists=[each[rows] for each in self.lists], texts={})


def joined(batches: Sequence[Batch], name: str) -> np.ndarray:
    """One of the arrays, over all the batches."""
    return np.ascontiguousarray(np.concatenate([getattr(batch, name) for batch in batches], axis=-1))


def regroup(batches: Iterable[Batch], rows: int, skip: int = 0) -> Iterator[list[Batch]]:
    """Groups of exactly ``rows`` rows, but for the last, so results do not depend on how files were cut."""
    group: list[Batch] = []
    needed = rows
    for batch in batches:
        if skip:
            batch, skip = batch[skip:], max(skip - len(batch), 0)
        while len(batch) >= needed:
            yield [*group, batch[:needed]]
            batch, group, needed = batch[needed:], [], rows
        if len(batch):
            group.append(batch)
            needed -= len(batch)
    if group:
        yield group


def encode_features(schema: Schema, table: pa.Table) -> Batch:
    """Any thread may run this. Labels are left at 0 and weights at 1."""
    both, plain = ([column.name for column in schema.of_kind(kind)] for kind in (BOTH, NUMBER))
    columns = schema.of_kind(BOTH, ID)
    keyed = table.select([column.name for column in columns])
    keys, forms = keys_and_forms(keyed)
    numbers, others = numbers_from_keys(keyed, len(both), keys, forms)
    for i, rows in others.items():
        check_finite(both[i], keyed[i], numbers[i], _advice(both[i]))
        has_no_key = np.isnan(numbers[i]) if columns[i].has_fractions else np.floor(numbers[i]) != numbers[i]
        has_no_key[rows] = False  # Other text is an id, but "NA" is missing.
        keys[i, has_no_key] = MISSING_KEY
    if plain:
        numbers = np.concatenate(
            [numbers, [strict_numbers(name, table[name], _advice(name)) for name in plain]]
        )
    texts = {both[i]: Texts(rows, shown(keyed[i], rows[0])) for i, rows in others.items() if len(rows)}
    lists = [read_lists(column, table[column.name]) for column in schema.of_kind(LIST)]
    labels, weights = np.zeros(len(table), np.float32), np.ones(len(table), np.float32)
    return Batch(keys, numbers, labels, weights, lists, texts=texts)


def _advice(name: str) -> str:
    return f". Correct it or leave it empty; if the column holds ids, train with --categorical {name}"


def add_targets(schema: Schema, piece: Piece, batch: Batch) -> Batch:
    """Read labels and weights. Pieces must come in order, as a later one may bring the second class."""
    table = piece.chunk.table
    with piece.naming_errors():
        read = schema.classes.read if schema.classes else read_targets
        batch.labels = read(schema.label, table[schema.label])
        if schema.weight:
            batch.weights = read_weights(schema.weight, table[schema.weight])
        unlabelled = np.isnan(batch.labels)
        if not (unlabelled.any() or np.isnan(batch.weights).any()):
            return batch
        # Spreadsheets save empty rows as a line of bare separators.
        blank = unlabelled & (batch.keys == MISSING_KEY).all(axis=0) & np.isnan(batch.numbers).all(axis=0)
        for each in batch.lists:
            blank &= each.lengths == 0
        for name, role, values in (
            (schema.label, "label", batch.labels),
            (schema.weight, "weight", batch.weights),
        ):
            if (absent := np.isnan(values) & ~blank).any():
                raise BadValue(str(name), absent.argmax(), f"the {role} is missing")
        return batch[~blank]
