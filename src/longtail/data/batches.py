"""Rows as the arrays that models take: keys, numbers, labels and weights."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from longtail._arrow import to_arrow
from longtail.data.keys import BadValue, Keyed, shown
from longtail.data.labels import read_targets, read_weights
from longtail.data.lists import read_lists
from longtail.data.numbers import check_finite, numbers_from_keys, refuse_dressed_numbers, strict_number_rows
from longtail.data.pieces import Piece
from longtail.data.ragged import Ragged
from longtail.data.schema import BOTH, ID, LIST, NUMBER, SPARSE, TIME_PARTS, Schema
from longtail.data.source import WITH_COMMAS
from longtail.data.sparse import read_sparse
from longtail.data.times import DAY, part_of, read_times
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
    lists: list[Ragged]  # The keys of each column of kind LIST, then SPARSE.
    share: float = 0.0  # How much of the input has been read.
    texts: dict[str, Texts] = field(default_factory=dict)  # By column.
    scores: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))  # Once a model has seen it.

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | np.ndarray) -> "Batch":
        arrays = {name: getattr(self, name)[..., rows] for name in _ARRAYS}
        arrays["scores"] = self.scores[rows] if len(self.scores) else self.scores
        return dataclasses.replace(self, **arrays, lists=[each[rows] for each in self.lists], texts={})


def joined(batches: Sequence[Batch], name: str) -> np.ndarray:
    """One of the arrays, over all the batches."""
    arrays = [getattr(batch, name) for batch in batches]
    return np.ascontiguousarray(np.concatenate(arrays, axis=-1) if arrays[1:] else arrays[0])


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


def as_features(schema: Schema, table: pa.Table) -> pa.Table:
    """With ids as they were written; times as days since 1970, and their parts as further columns."""
    written = {name[1:] for name in table.column_names if name[:1] == WITH_COMMAS}
    for column in schema.columns:
        if written and column.kind == ID and column.name in written:
            table = table.set_column(
                table.schema.get_field_index(column.name), column.name, table[WITH_COMMAS + column.name]
            )
        if column.time:
            minutes = read_times(column.name, table[column.name], column.time)
            place = table.schema.get_field_index(column.name)
            table = table.set_column(place, column.name, to_arrow(minutes / DAY))
            for part in TIME_PARTS:
                table = table.append_column(f"{column.name}:{part}", part_of(minutes, part))
    return table


def encode_features(schema: Schema, table: pa.Table) -> Batch:
    """Any thread may run this. Labels are left at 0 and weights at 1."""
    table = as_features(schema, table)
    both, plain = ([column.name for column in schema.of_kind(kind)] for kind in (BOTH, NUMBER))
    columns = schema.of_kind(BOTH, ID)
    keyed = Keyed(table.select([column.name for column in columns]))
    keys, (numbers, others) = keyed.keys, numbers_from_keys(keyed, len(both))
    for i, rows in others.items():
        check_finite(both[i], keyed.table[i], numbers[i], _advice(both[i]))
        refuse_dressed_numbers(both[i], keyed.table[i], rows)
        has_no_key = np.isnan(numbers[i]) if columns[i].has_fractions else np.floor(numbers[i]) != numbers[i]
        has_no_key[rows] = False  # Other text is an id, but "NA" is missing.
        keys[i, has_no_key] = MISSING_KEY
    if plain:
        numbers = np.concatenate([numbers, strict_number_rows(table.select(plain), _advice)])
    texts = {both[i]: Texts(rows, shown(keyed.table[i], rows[0])) for i, rows in others.items() if len(rows)}
    lists = [read_lists(column, table[column.name]) for column in schema.of_kind(LIST)]
    lists += [read_sparse(column.name, table[column.name]) for column in schema.of_kind(SPARSE)]
    labels, weights = np.zeros(len(table), np.float32), np.ones(len(table), np.float32)
    return Batch(keys, numbers, labels, weights, lists, texts=texts)


def _advice(name: str) -> str:
    return f". Correct it or leave it empty; if the column holds ids, train with --categorical {name}"


def add_targets(schema: Schema, piece: Piece, batch: Batch) -> Batch:
    """Read labels and weights. Pieces must come in order, as a later one may bring the second class."""
    rows = piece.in_chunk(np.arange(len(batch)))

    def read(table: pa.Table) -> Batch:
        own = (
            batch
            if len(table) == len(batch)
            else batch[np.searchsorted(rows, piece.in_chunk(np.arange(len(table))))]
        )
        own.labels = (schema.classes.read if schema.classes else read_targets)(
            schema.label, table[schema.label]
        )
        if schema.weight:
            own.weights = read_weights(schema.weight, table[schema.weight])
        return _without_blank_rows(schema, piece, own)

    return piece.sifted(read)


def _without_blank_rows(schema: Schema, piece: Piece, batch: Batch) -> Batch:
    """Spreadsheets save empty rows as a line of bare separators."""
    unlabelled = np.isnan(batch.labels)
    if not (unlabelled.any() or np.isnan(batch.weights).any()):
        return batch
    blank = unlabelled & (batch.keys == MISSING_KEY).all(axis=0) & np.isnan(batch.numbers).all(axis=0)
    for each in batch.lists:
        blank &= each.lengths == 0
    for name, role, values in (
        (schema.label, "label", batch.labels),
        (schema.weight, "weight", batch.weights),
    ):
        if len(absent := np.flatnonzero(np.isnan(values) & ~blank)):
            raise BadValue(name, absent, f"the {role} is missing")
    piece.good = piece.in_chunk(np.flatnonzero(~blank))
    return batch[~blank]
