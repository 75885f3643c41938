"""Which tables a deep model has, and how a block's keys reach them."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from longtail.data.schema import BOTH, NUMBER, Schema
from longtail.kernels.embedding import FEATURE, TABLE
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
        roles = ("values", "list") if "linear" in parts else ("values", "cross", "list")
        fields = [each for each in features if each.role in roles and each.columns not in followed]
        bins = [each for each in features if each.role == "bins" and "bins" in parts]
        sequences = [each for each in features if each.role == "list" and each.columns in followed]

        self.has_linear, self.names = "linear" in parts, [" & ".join(each.columns) for each in fields]
        self.items = [item_of[each.columns] for each in sequences]  # Each sequence's candidate column.
        self.field_count = len(fields) + len(bins)
        self.number_count = sum(len(column.scales) for column in schema.of_kind(BOTH, NUMBER))
        self.longest = max((column.longest for column in schema.columns), default=0) if sequences else 1

        def owner(feature: Feature) -> Feature:
            shared = feature.role == "list" and feature.columns in item_of
            return Feature("values", (item_of[feature.columns],)) if shared else feature

        owners = {each: i for i, each in enumerate(dict.fromkeys(map(owner, [*fields, *bins, *sequences])))}
        number_of = {feature: number for number, feature in enumerate(features)}
        self.embedded = [each._replace(is_embedded=True) for each in owners]  # One for each table.
        wires = [
            (number_of[feature], owners[owner(feature)], place, is_sequence)
            for is_sequence, inputs in enumerate([fields + bins, sequences])
            for place, feature in enumerate(inputs)
        ]
        self.wires = np.array(wires, np.int64).reshape(-1, 4)
        self._sequences = [number_of[each] for each in sequences]
        self._features_of: list[list[int]] = [[] for _ in owners]
        for wire in wires:
            self._features_of[wire[TABLE]].append(wire[FEATURE])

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
        for feature in self.wires[:, FEATURE]:
            start, end = block.starts[feature : feature + 2]
            counts[keys.record_of[start:end]] += own[start:end]
        return counts

    def lengths_of(self, block: Block) -> np.ndarray:
        """[sequence, row]."""
        lists = np.array(self._sequences, np.int64) - len(block.uses)
        return block.bags.lengths.reshape(-1, len(block))[lists].astype(np.int32)
