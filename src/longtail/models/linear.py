"""``lr``: logistic or linear regression with a weight for every id, every bin and every number."""

from collections.abc import Callable, Sequence

import numpy as np

from longtail.data.schema import Schema
from longtail.initializers import Zeros
from longtail.kernels import linear as kernels
from longtail.models.base import Diverged, Model, rule_settings
from longtail.models.features import Block, linear_features
from longtail.optimizers import Optimizer
from longtail.table import Table
from longtail.table.group import Group


def linear_tables(schema: Schema, new_optimizer: Callable[[], Optimizer]) -> dict[str, Table]:
    features = linear_features(schema)
    return {feature.table_name: Table(1, new_optimizer(), initializer=Zeros()) for feature in features}


def linear_scratch(block: Block) -> kernels.Scratch:
    most = int(np.diff(block.starts).max()) + 1
    return np.empty(most, np.float32), np.empty(most, np.uint32), np.zeros(most, np.float32)


class Linear(Model):
    def __init__(self, schema: Schema, tables: dict[str, Table]) -> None:
        self.schema, self.features = schema, linear_features(schema)
        self.tables = {feature.table_name: tables[feature.table_name] for feature in self.features}
        self._group = Group(list(self.tables.values()))

    def read(self, block: Block) -> np.ndarray:
        return self._group.read(block.keys, block.starts)

    def scores(self, block: Block, records: np.ndarray | None = None) -> np.ndarray:
        scores = np.full(len(block), self.offset, np.float32)
        kernels.add_scores(block.inputs, self.read(block) if records is None else records, scores)
        return scores

    def learn(self, block: Block, bounds: np.ndarray, *, rare: int = 0) -> np.ndarray:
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
        rules = optimizers[0].rule(1), rule_settings(optimizers, step, len(bounds) - 1)
        scratch = linear_scratch(block), np.empty(np.diff(bounds).max(), np.float32)
        scores = np.full(len(block), self.offset, np.float32)
        steady = kernels.learn(block.inputs, records, self.targets(block), bounds, *rules, *scratch, scores)
        if not (steady and np.isfinite(records).all()):
            raise Diverged("Training diverged: the weights grew past all bounds. Pass a smaller --lr.")
        return scores
