"""``lr``: logistic or linear regression with a weight for every id, every bin and every number."""

from collections.abc import Sequence

import numpy as np

from longtail.data.schema import Schema
from longtail.initializers import Zeros
from longtail.kernels import linear as kernels
from longtail.models.base import Model, TableSettings, diverged, rule_settings
from longtail.models.features import Block, linear_features
from longtail.optimizers import Optimizer
from longtail.table import Table
from longtail.table.group import Lent, group_of


def linear_tables(schema: Schema, settings: TableSettings) -> dict[str, Table]:
    return {
        each.table_name: Table(1, initializer=Zeros(), **settings(each)) for each in linear_features(schema)
    }


def linear_scratch(block: Block, records: Lent) -> kernels.Scratch:
    most = int(np.diff(block.starts).max()) + 1
    return np.empty(most, np.float32), np.empty(most, np.uint32), np.zeros(most, np.float32), records.waits


class Linear(Model):
    def __init__(self, schema: Schema, tables: dict[str, Table]) -> None:
        self.schema, self.features = schema, linear_features(schema)
        self.tables = {feature.table_name: tables[feature.table_name] for feature in self.features}
        self._group = group_of(list(self.tables.values()))
        self.groups = [self._group]

    def read(self, block: Block, *, to_learn: bool = False) -> Lent:
        return self._group.read(block.keys, block.starts, (lambda: block.counts) if to_learn else None)

    def scores(self, block: Block, records: Lent | None = None) -> np.ndarray:
        scores = np.full(len(block), self.offset, np.float32)
        kernels.add_scores(block.inputs, (records or self.read(block)).values, scores)
        return scores

    def learn(self, block: Block, bounds: np.ndarray, *, rare: int = 0, again: bool = False) -> np.ndarray:
        with self._group.editing(
            block.keys, block.starts, lambda: block.counts, len(bounds) - 1, again
        ) as records:
            return self.learn_records(block, bounds, records, self.optimizers, self.step)

    def learn_records(
        self,
        block: Block,
        bounds: np.ndarray,
        records: Lent,
        optimizers: Sequence[Optimizer],
        step: int,
    ) -> np.ndarray:
        values = records.values
        if self.gpu:
            from longtail.models.cuda.linear import learn

            scores, steady = learn(self, block, bounds, records, optimizers, step), True
        else:
            rules = optimizers[0].rule(1), rule_settings(optimizers, step, len(bounds) - 1)
            scratch = linear_scratch(block, records), np.empty(np.diff(bounds).max(), np.float32)
            scores = np.full(len(block), self.offset, np.float32)
            steady = kernels.learn(
                block.inputs, values, self.targets(block), bounds, *rules, *scratch, scores
            )
        if not (steady and np.isfinite(values).all()):
            raise diverged("--lr")
        return scores
