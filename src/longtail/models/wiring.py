"""Which tables a deep model has, and how a block's keys reach them."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from longtail.data.schema import BOTH, NUMBER, SPARSE, Schema
from longtail.kernels.embedding import FEATURE, MEAN, SEQUENCE, SQUARES, SUM, TABLE
from longtail.models.features import Block, Feature, sparse_features
from longtail.table.distinct import distinct


class Keys(NamedTuple):
    """A block's keys, by embedding table."""

    keys: np.ndarray
    starts: np.ndarray
    record_of: np.ndarray  # For each of the block's own keys that is embedded, its place in `keys`.


class Wiring:
    def __init__(self, schema: Schema, parts: Collection[str]) -> None:
        """``parts`` are the optional inputs that the model's function reads."""
        features = sparse_features(schema)
        item_of: dict[tuple[str, ...], str] = {(name,): item for name, item in schema.histories.items()}
        followed = item_of if "histories" in parts else {}
        roles = ("values", "list", "sparse", *["cross"] * ("linear" not in parts))
        fields = [each for each in features if each.role in roles and each.columns not in followed]
        bins = [each for each in features if each.role == "bins" and "bins" in parts]
        lengths = {Feature("sparse", (column.name,)): column.length for column in schema.of_kind(SPARSE)}
        squared = [each for each, length in lengths.items() if length > 1 and "pairs" in parts]
        sequences = [each for each in features if each.role == "list" and each.columns in followed]

        self.has_linear, self.names = "linear" in parts, [" & ".join(each.columns) for each in fields]
        self.items = [item_of[each.columns] for each in sequences]  # Each sequence's candidate column.
        self.paired = [fields.index(each) for each in squared]  # The fields whose squares follow them all.
        self.field_count = len(fields) + len(squared) + len(bins)
        self.number_count = sum(len(column.scales) for column in schema.of_kind(BOTH, NUMBER))
        self.longest = max((column.longest for column in schema.columns), default=0) if sequences else 1

        def owner(feature: Feature) -> Feature:
            shared = feature.role == "list" and feature.columns in item_of
            return Feature("values", (item_of[feature.columns],)) if shared else feature

        owners = {each: i for i, each in enumerate(dict.fromkeys(map(owner, [*fields, *bins, *sequences])))}
        number_of = {feature: number for number, feature in enumerate(features)}
        self.embedded = [each._replace(is_embedded=True) for each in owners]  # One for each table.
        pooled = [
            *((each, SUM if each in lengths else MEAN) for each in fields),
            *((each, SQUARES) for each in squared),
            *((each, MEAN) for each in bins),
        ]
        wires = [
            (number_of[feature], owners[owner(feature)], place, pooling, lengths.get(feature, 1))
            for inputs in (pooled, [(each, SEQUENCE) for each in sequences])
            for place, (feature, pooling) in enumerate(inputs)
        ]
        self.wires = np.array(wires, np.int64).reshape(-1, 5)
        self._sequences = [number_of[each] for each in sequences]
        self._features_of: list[list[int]] = [[] for _ in owners]
        for feature, table in dict.fromkeys((wire[FEATURE], wire[TABLE]) for wire in wires):
            self._features_of[table].append(feature)

    def keys_of(self, block: Block) -> Keys:
        record_of, keys, starts = np.empty(len(block.keys), np.uint32), [np.empty(0, np.int64)], [0]
        for features in self._features_of:
            spans = [slice(*block.starts[feature : feature + 2]) for feature in features]
            own = block.keys[spans[0]]
            numbers = np.arange(len(own))
            if spans[1:]:
                own, numbers = distinct(*(block.keys[span] for span in spans))
            for span in spans:
                record_of[span] = starts[-1] + numbers[: span.stop - span.start]
                numbers = numbers[span.stop - span.start :]
            keys.append(own)
            starts.append(starts[-1] + len(own))
        return Keys(np.concatenate(keys), np.array(starts), record_of)

    def counts_of(self, block: Block, keys: Keys) -> np.ndarray:
        """How often the block uses each of ``keys``."""
        counts, own = np.zeros(len(keys.keys), np.int64), block.counts
        for feature in np.unique(self.wires[:, FEATURE]):
            start, end = block.starts[feature : feature + 2]
            counts[keys.record_of[start:end]] += own[start:end]
        return counts

    def lengths_of(self, block: Block) -> np.ndarray:
        """[sequence, row]."""
        lists = np.array(self._sequences, np.int64) - len(block.uses)
        return block.bags.lengths.reshape(-1, len(block))[lists].astype(np.int32)
