"""AUC within each group of rows, such as a user's, which is what ranking for that user depends on."""

import functools
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from longtail.data.batches import Batch
from longtail.data.keys import as_text, column_keys, shown
from longtail.data.schema import Schema
from longtail.errors import LongtailError
from longtail.kernels.metrics import auc_by_group
from longtail.table.distinct import distinct, first_places
from longtail.training.metrics import Metrics


class Ranked(NamedTuple):
    """An entry for each group."""

    rows: np.ndarray
    weights: np.ndarray
    positives: np.ndarray  # Their weight.
    aucs: np.ndarray  # NaN where a group lacks a class.
    first_rows: np.ndarray


class Groups:
    """Holds every row's group, score, label and weight."""

    def __init__(self, name: str, schema: Schema) -> None:
        if not schema.classes:
            raise LongtailError("--group measures AUC, which a model of --task regression does not have.")
        self.name = name
        self._values: list[pa.Array] = []
        self._rows: list[np.ndarray] = []

    def add(self, values: pa.ChunkedArray, batch: Batch) -> None:
        if pa.types.is_nested(values.type):
            raise LongtailError(f"--group needs one value a row, and {self.name!r} holds lists.")
        self._values.append(as_text(values))
        self._rows.append(np.array([batch.scores, batch.labels, batch.weights], np.float32))

    @functools.cached_property
    def ranked(self) -> Ranked:
        keys, numbers = distinct(*(column_keys(values)[0][0] for values in self._values))
        scores, labels, weights = np.concatenate(self._rows, axis=1)
        order, sums = np.lexsort((scores, numbers)), np.zeros((len(keys), 3))
        auc_by_group(numbers[order], scores[order], labels[order], weights[order], sums)
        negatives, positives, beaten = sums.T
        pairs = negatives * positives
        aucs = np.divide(beaten, pairs, out=np.full(len(keys), np.nan), where=pairs > 0)
        firsts = first_places(numbers, len(keys))
        return Ranked(np.bincount(numbers), negatives + positives, positives, aucs, firsts)

    def spelled(self, group: int) -> str:
        return shown(pa.chunked_array(self._values), self.ranked.first_rows[group])

    def metrics(self) -> Metrics:
        """The mean over groups that have both classes, each by its rows' weight."""
        ranked = self.ranked
        has_both = ~np.isnan(ranked.aucs)
        mean = (
            float(np.average(ranked.aucs[has_both], weights=ranked.weights[has_both]))
            if has_both.any()
            else None
        )
        return {"group_auc": mean, "groups": len(has_both), "groups_with_both_classes": int(has_both.sum())}
