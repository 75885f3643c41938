"""A model's view of a batch: which weights each row uses."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from longtail.data.batches import Batch, joined
from longtail.data.ragged import Ragged
from longtail.data.schema import BOTH, ID, LIST, NUMBER, SPARSE, Column, Schema
from longtail.kernels.linear import Inputs, count_uses
from longtail.kernels.numbers import find_bins, in_units, standardize
from longtail.kernels.text import MISSING_KEY, cross
from longtail.table.distinct import number_keys


class Feature(NamedTuple):
    """One table of the model."""

    role: str  # "values", "cross", "bins", "list", "sparse" or "slopes"
    columns: tuple[str, ...]
    is_embedded: bool = False  # Its rows are embeddings, and not single weights.

    @property
    def table_name(self) -> str:
        return f"{'embedded ' * self.is_embedded}{self.role}:{list(self.columns)}"

    @property
    def grows(self) -> bool:
        """Whether new keys may come for ever."""
        return self.role not in ("bins", "slopes")


SLOPES = Feature("slopes", ())
_NO_BAGS = Ragged(np.empty(0, np.uint32), np.zeros(1, np.int64), np.empty(0, np.float32))


def sparse_features(schema: Schema) -> list[Feature]:
    return [
        *(Feature("values", (column.name,)) for column in schema.of_kind(BOTH, ID)),
        *(Feature("cross", tuple(columns)) for columns in schema.crosses),
        *(Feature("bins", (column.name,)) for column in schema.of_kind(BOTH, NUMBER)),
        *(Feature(column.kind, (column.name,)) for column in schema.of_kind(LIST, SPARSE)),
    ]


def linear_features(schema: Schema) -> list[Feature]:
    """One for each table of a linear part, in the order of a block's keys."""
    return [*sparse_features(schema), SLOPES]


@dataclass
class Block:
    """Rows whose repeats are merged, so that the tables are read and written once for all of them."""

    keys: np.ndarray  # The distinct keys of each sparse feature in turn, and last of the dense terms.
    starts: np.ndarray  # Where each feature's keys start, and then their end.
    uses: np.ndarray  # [feature, row]: which of the feature's keys the row has.
    bags: Ragged  # The same for lists and sparse columns, with values: all rows of one, then of the next.
    dense: np.ndarray  # [term, row]: 1 for the intercept, then each standardized number.
    labels: np.ndarray
    weights: np.ndarray
    share: float

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def terms(self) -> int:
        """How many weights add up to a row's score."""
        return len(self.uses) + len(self.dense) + len(self.bags.values) // len(self)

    @property
    def inputs(self) -> Inputs:
        assert self.bags.weights is not None
        return self.uses, (self.bags.values, self.bags.offsets, self.bags.weights), self.dense, self.starts

    def uses_of(self, feature: int) -> np.ndarray:
        """Which of a sparse feature's keys each row has, or each row's list."""
        if feature < len(self.uses):
            return self.uses[feature]
        first = (feature - len(self.uses)) * len(self)
        return self.bags[first : first + len(self)].values

    @functools.cached_property
    def counts(self) -> np.ndarray:
        """How often the rows use each of ``keys``. Dense terms count as unused."""
        counts = np.zeros(len(self.keys), np.int64)
        for feature, start in enumerate(self.starts[:-2].tolist()):
            count_uses(self.uses_of(feature), counts[start:])
        return counts

    def take(self, rows: np.ndarray) -> "Block":
        arrays: dict[str, Any] = {
            name: np.take(getattr(self, name), rows, axis=-1)
            for name in ("uses", "dense", "labels", "weights")
        }
        firsts = np.arange(0, len(self.bags.offsets) - 1, len(self))
        return dataclasses.replace(self, **arrays, bags=self.bags[np.add.outer(firsts, rows).ravel()])

    def compacted(self) -> "Block":
        """Without the keys that no row uses."""
        uses, places = np.empty_like(self.uses), np.empty_like(self.bags.values)
        found, starts = number_keys([self.uses.astype(np.int64)], uses)
        kept, sizes = [found], np.diff(starts).tolist()
        for start, end in itertools.pairwise(self.bags.offsets[:: len(self)].tolist()):
            own = self.bags.values[None, start:end].astype(np.int64)
            kept.append(number_keys([own], places[None, start:end])[0])
        kept.append(np.arange(len(self.dense)))
        sizes += map(len, kept[1:])
        keys = self.keys[np.concatenate(kept) + np.repeat(self.starts[:-1], sizes)]
        bags = dataclasses.replace(self.bags, values=places)
        return dataclasses.replace(self, keys=keys, starts=np.cumsum([0, *sizes]), uses=uses, bags=bags)


def with_crosses(schema: Schema, keys: np.ndarray, bins: np.ndarray) -> np.ndarray:
    """Each row's key in each feature of role "values" or "cross". A cross takes a plain number's bin."""
    parts = {column.name: row for column, row in zip(schema.of_kind(BOTH, NUMBER), bins, strict=True)}
    parts |= {column.name: row for column, row in zip(schema.of_kind(BOTH, ID), keys, strict=True)}
    crossed = np.array([parts[columns[0]] for columns in schema.crosses], np.int64).reshape(-1, keys.shape[1])
    for own, columns in zip(crossed, schema.crosses, strict=True):
        for name in columns[1:]:
            cross(own, np.asarray(parts[name], np.int64), own)
    return np.concatenate([keys, crossed])


def make_block(schema: Schema, batches: Sequence[Batch]) -> Block:
    """Any thread may run this."""
    numbers, numeric = joined(batches, "numbers"), schema.of_kind(BOTH, NUMBER)
    keyed = len(batches[0].keys) + len(schema.crosses)
    uses = np.empty((keyed + len(numeric), numbers.shape[1]), np.uint32)
    find_bins(numbers, schema.bin_edges, uses[keyed:])
    pieces = [batch.keys for batch in batches]
    if schema.crosses:
        pieces = [with_crosses(schema, joined(batches, "keys"), uses[keyed:])]
    keys, starts = number_keys(pieces, uses)
    dense = _dense_terms(schema, numbers)
    listed, bags = _bags(schema, batches)
    # Bins and dense terms have all their keys, always.
    more = [
        *(np.arange(len(each.edges) + 2) for each in numeric),
        *listed,
        np.arange(len(dense)),
    ]
    ends = list(itertools.accumulate(map(len, more), initial=len(keys)))
    keys, starts = np.concatenate([keys, *more]), np.concatenate([starts[:-1], ends])
    targets = joined(batches, "labels"), joined(batches, "weights")
    return Block(keys, starts, uses, bags, dense, *targets, batches[-1].share)


def _bags(schema: Schema, batches: Sequence[Batch]) -> tuple[list[np.ndarray], Ragged]:
    """Each list's and sparse column's distinct keys, and the rows' places among them, with values."""
    columns = [
        (column, [batch.lists[i] if column.kind == SPARSE else _filled(batch.lists[i]) for batch in batches])
        for i, column in enumerate(schema.of_kind(LIST, SPARSE))
    ]
    if not columns:
        return [], _NO_BAGS
    lengths = np.concatenate([part.lengths for _, parts in columns for part in parts])
    count = int(lengths.sum())
    places, values, keys, start = np.empty(count, np.uint32), np.empty(count, np.float32), [], 0
    for column, parts in columns:
        end = start + sum(len(part.values) for part in parts)
        keys.append(number_keys([part.values[None] for part in parts], places[None, start:end])[0])
        factors = _factors(column, keys[-1])
        for part in parts:
            assert part.weights is not None
            own = slice(start, start := start + len(part.values))
            in_units(part.weights, places[own], factors, values[own])
    return keys, Ragged.from_lengths(places, lengths, values)


def _factors(column: Column, keys: np.ndarray) -> np.ndarray:
    units = column.units_of(keys) if column.units and len(keys) else np.array([column.unit])
    return np.minimum(1 / units, np.finfo(np.float32).max).astype(np.float32)


def _filled(lists: Ragged) -> Ragged:
    """An empty list gets the missing value. Any list adds as much noise as one key does."""
    from longtail.ops import ragged_fill_empty_rows  # Slow to load.

    keys, lengths = lists.values, lists.lengths
    if not lengths.all():
        rows = np.repeat(np.arange(len(lengths)), lengths)
        keys, lengths = (
            ragged_fill_empty_rows(rows, keys, len(lengths), MISSING_KEY).values,
            np.maximum(lengths, 1),
        )
    return Ragged.from_lengths(keys, lengths, np.repeat(1 / np.sqrt(lengths.astype(np.float32)), lengths))


def _dense_terms(schema: Schema, numbers: np.ndarray) -> np.ndarray:
    terms = np.empty((1 + len(schema.scales), numbers.shape[1]), np.float32)
    terms[0] = 1
    standardize(numbers, schema.scales, terms[1:])
    return terms
