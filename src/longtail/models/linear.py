"""``lr``: logistic or linear regression with a weight for every id, every bin and every number."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from longtail.data.schema import Schema
from longtail.errors import LongtailError
from longtail.initializers import Zeros
from longtail.kernels import linear as kernels
from longtail.kernels import priors
from longtail.models.features import SLOPES, Block, sparse_features
from longtail.optimizers import Optimizer
from longtail.table import Table
from longtail.table.group import Group


class Priors(NamedTuple):
    """What some rows say of each table's weights."""

    spreads: list[float]  # Their standard deviation.
    precisions: list[float]  # The λ of the penalty λ·w²/2 that this implies, on the loss summed over rows.
    terms: list[int]  # How many of them a row uses.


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
        self._group = Group(list(self.tables.values()))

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

    def read(self, block: Block) -> np.ndarray:
        """The records of the block's keys."""
        return self._group.read(block.keys, block.starts)

    def scores(self, block: Block, records: np.ndarray | None = None) -> np.ndarray:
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

    def targets(self, block: Block) -> kernels.Targets:
        """Labels and weights on the scale of scores, so that no setting depends on their units."""
        schema = self.schema
        labels = block.labels if schema.classes else (block.labels - schema.label_mean) / schema.label_std
        weights = block.weights / schema.weight_mean
        return labels.astype(np.float32), weights.astype(np.float32), schema.classes is not None

    def estimate_priors(self, block: Block) -> Priors:
        scores = np.full(len(block), self.offset, np.float32)
        variances = np.full(len(self.features), priors.GUESS)
        # Coarse features go first, so that fine ones are left only what they alone explain.
        order = np.argsort(np.diff(block.starts)[:-1], kind="stable")
        inputs = _inputs(block, np.zeros((len(block.keys), priors.WIDTH)))
        noise = priors.fit_variances(inputs, self.targets(block), order, scores, variances)
        return Priors(
            np.sqrt(variances).tolist(),
            (noise / variances).tolist(),
            [1] * len(block.uses) + [len(block.dense)],
        )

    def learn(self, block: Block, bounds: np.ndarray) -> np.ndarray:
        """Take a step on each batch between two ``bounds``, and return each row's score from before it."""
        with self._group.editing(block.keys, block.starts, len(bounds) - 1) as records:
            return self.learn_records(block, bounds, records, self.optimizers, self.step)

    def learn_records(
        self,
        block: Block,
        bounds: np.ndarray,
        records: np.ndarray,
        optimizers: Sequence[Optimizer],
        step: int,
    ) -> np.ndarray:
        """``learn`` on records alone, which have had ``step`` steps. The tables stay as they are."""
        steps = range(step + 1, step + (len(bounds) if optimizers[0].depends_on_step else 2))
        settings = np.array([[each.rule_values(step) for each in optimizers] for step in steps], np.float32)
        most = int(np.diff(bounds).max())
        sums = np.zeros(np.diff(block.starts).max(), np.float32)
        scratch = (np.empty(most, np.float32), np.empty(most, np.float32), np.empty(most, np.uint32), sums)
        scores = np.full(len(block), self.offset, np.float32)
        targets = self.targets(block)
        steady = kernels.learn(
            _inputs(block, records), targets, bounds, optimizers[0].rule(1), settings, scratch, scores
        )
        if not (steady and np.isfinite(records).all()):
            raise Diverged("Training diverged: the weights grew past all bounds. Pass a smaller --lr.")
        return scores


def _inputs(block: Block, records: np.ndarray) -> kernels.Inputs:
    return block.uses, block.dense, block.starts, records
