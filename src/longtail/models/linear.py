"""``lr``: logistic or linear regression with a weight for every id, every bin and every number."""

import contextlib
import math
from collections.abc import Sequence

import numpy as np

from longtail.data.schema import Schema
from longtail.errors import LongtailError
from longtail.initializers import Zeros
from longtail.kernels import linear as kernels
from longtail.models.features import SLOPES, Block, sparse_features
from longtail.optimizers import Optimizer
from longtail.table import Table

Records = list[np.ndarray]  # For each table, the records of a block's keys.


class Diverged(LongtailError):
    pass


class Linear:
    """Learns a block at a time: read the block's records, take its steps in cache, and write them back.

    The result is what ``Table.update`` on every batch would give. A score is a logit or, in regression,
    a standardized target.
    """

    def __init__(self, schema: Schema, tables: dict[str, Table]) -> None:
        self.schema, self.features = schema, [*sparse_features(schema), SLOPES]
        self.tables = {feature.table_name: tables[feature.table_name] for feature in self.features}

    @staticmethod
    def untrained(schema: Schema, optimizers: Sequence[Optimizer]) -> "Linear":
        features = [*sparse_features(schema), SLOPES]
        tables = (Table(1, optimizer, initializer=Zeros()) for optimizer in optimizers)
        return Linear(
            schema, {feature.table_name: table for feature, table in zip(features, tables, strict=True)}
        )

    @property
    def optimizers(self) -> list[Optimizer]:
        return [table.optimizer for table in self.tables.values()]

    @property
    def step(self) -> int:
        return self.tables[SLOPES.table_name].step

    @property
    def offset(self) -> float:
        """Where scores start: at the base rate, which a rare class would take many steps to reach."""
        mean = self.schema.label_mean
        return math.log(mean / (1 - mean)) if self.schema.classes else 0.0

    def read(self, block: Block) -> Records:
        return [
            table.read_records(keys) for table, keys in zip(self.tables.values(), block.keys, strict=True)
        ]

    def scores(self, block: Block, records: Records | None = None) -> np.ndarray:
        records = self.read(block) if records is None else records
        scores = np.full(len(block), self.offset, np.float32)
        kernels.add_scores(_inputs(block, records), scores)
        return scores

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        """Probabilities of the positive class, or targets in their own units."""
        wide = scores.astype(np.float64)
        if self.schema.classes:
            return np.exp(-np.logaddexp(0, -wide))
        return wide * self.schema.label_std + self.schema.label_mean

    def targets(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """Labels and weights on the scale of scores, so that no setting depends on their units."""
        schema = self.schema
        labels = block.labels if schema.classes else (block.labels - schema.label_mean) / schema.label_std
        return labels.astype(np.float32), (block.weights / schema.weight_mean).astype(np.float32)

    def learn(self, block: Block, bounds: np.ndarray) -> np.ndarray:
        """Take a step on each batch between two ``bounds``, and return each row's score from before it."""
        with (
            contextlib.ExitStack() as stack
        ):  # The tables were made in this order, so it is their locks' too.
            pairs = zip(self.tables.values(), block.keys, strict=True)
            records = [stack.enter_context(table.editing(keys, len(bounds) - 1)) for table, keys in pairs]
            return self.learn_records(block, bounds, records, self.optimizers, self.step)

    def learn_records(
        self, block: Block, bounds: np.ndarray, records: Records, optimizers: Sequence[Optimizer], step: int
    ) -> np.ndarray:
        """``learn`` on records alone, which have had ``step`` steps. The tables stay as they are."""
        steps = range(step + 1, step + (len(bounds) if optimizers[0].depends_on_step else 2))
        settings = np.empty((len(steps), len(optimizers), len(optimizers[0].rule_values(1))), np.float32)
        for i, optimizer in enumerate(optimizers):
            same = i > 0 and optimizer == optimizers[i - 1]
            settings[:, i] = settings[:, i - 1] if same else [optimizer.rule_values(each) for each in steps]
        most = int(np.diff(bounds).max())
        scratch = (
            np.empty(most, np.float32),
            np.empty(most, np.float32),
            np.empty(most, np.uint32),
            np.zeros(max(map(len, records)), np.float32),
            np.array([len(own) for own in records]),
        )
        scores = np.full(len(block), self.offset, np.float32)
        targets = (*self.targets(block), self.schema.classes is not None)
        steady = kernels.learn(
            _inputs(block, records), targets, bounds, optimizers[0].rule(1), settings, scratch, scores
        )
        if not (steady and np.isfinite(np.concatenate(records)).all()):
            raise Diverged("Training diverged: the weights grew past all bounds. Pass a smaller --lr.")
        return scores


def _inputs(block: Block, records: Records) -> kernels.Inputs:
    return (
        block.uses,
        block.dense,
        np.array([own.ctypes.data for own in records], np.int64),
        records[0].shape[1],
    )
