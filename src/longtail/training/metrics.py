"""Metrics over a stream of any length, in fixed memory."""

import math
from dataclasses import dataclass, field

import numpy as np

from longtail.data.batches import Batch
from longtail.kernels.metrics import BINS, BINS_PER_LOGIT, add_binary
from longtail.models.base import Model
from longtail.models.features import Block

Metrics = dict[str, float | None]

_ROWS, _WEIGHT, _LOSS, _LABELS, _PREDICTIONS, _LABEL_SQUARES, _ABSOLUTE = range(7)
_BINS_PER_DEVIATION = 1000
_ALL = slice(None)


@dataclass
class Tally:
    model: Model
    sums: np.ndarray = field(default_factory=lambda: np.zeros(7))
    # For each bin of scores, the weight of each class; in regression, the weight and the labels' sum.
    by_score: np.ndarray = field(default_factory=lambda: np.zeros(2 * BINS))

    def add(self, rows: Block | Batch, scores: np.ndarray, part: slice = _ALL) -> tuple[float, float]:
        """Return the weight and the summed loss of these rows, or of a part of them."""
        labels, weights, _ = self.model.targets(rows)
        labels, weights, scores, sums = labels[part], weights[part], scores[part], np.zeros(7)
        sums[_ROWS] = len(labels)
        if self.model.schema.classes:
            sums[_WEIGHT:_LABEL_SQUARES] = add_binary(scores, labels, weights, self.by_score)
        else:
            wide, errors = labels.astype(np.float64), scores.astype(np.float64) - labels
            terms = (np.ones(len(labels)), errors**2, wide, scores, wide**2, np.abs(errors))
            sums[_WEIGHT:] = [(term * weights).sum(dtype=np.float64) for term in terms]
            bins = (scores * _BINS_PER_DEVIATION + BINS // 2).clip(0, BINS - 1).astype(np.int64)
            np.add.at(self.by_score, 2 * bins, weights)
            np.add.at(self.by_score, 2 * bins + 1, weights * wide)
        self.sums += sums
        return float(sums[_WEIGHT]), float(sums[_LOSS] * self._loss_scale)

    def histogram(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The distinct predictions in rising order, each one's weight, and its rows' mean label."""
        schema, (first, second) = self.model.schema, self.by_score.reshape(-1, 2).T
        weights = first + second if schema.classes else first
        bins = np.flatnonzero(weights)
        scores = (bins + 0.5 - BINS // 2) / (BINS_PER_LOGIT if schema.classes else _BINS_PER_DEVIATION)
        labels = second[bins] / weights[bins]
        return (
            self.model.predictions(scores),
            weights[bins],
            labels if schema.classes else self.model.predictions(labels),
        )

    @property
    def _loss_scale(self) -> float:
        return 1 if self.model.schema.classes else self.model.schema.label_std**2

    @property
    def rows(self) -> int:
        return int(self.sums[_ROWS])

    @property
    def weight(self) -> float:
        return float(self.sums[_WEIGHT])

    @property
    def loss(self) -> float:
        """Log loss, or in regression the mean squared error."""
        return self._mean(_LOSS) * self._loss_scale

    def metrics(self) -> Metrics:
        """A metric that these rows do not define, such as AUC on one class, is None."""
        schema, label, prediction = self.model.schema, self._mean(_LABELS), self._mean(_PREDICTIONS)
        if schema.classes:
            found = {
                "auc": auc(self.by_score),
                "log_loss": self.loss,
                "calibration": _ratio(prediction, label),
            }
        else:
            r2 = 1 - _ratio(self._mean(_LOSS), self._mean(_LABEL_SQUARES) - label**2)
            found = {"rmse": math.sqrt(self.loss), "mae": self._mean(_ABSOLUTE) * schema.label_std, "r2": r2}
            label, prediction = (
                value * schema.label_std + schema.label_mean for value in (label, prediction)
            )
        found |= {"label_mean": label, "prediction_mean": prediction}
        return {"rows": self.rows} | {
            name: value if math.isfinite(value) else None for name, value in found.items()
        }

    def _mean(self, entry: int) -> float:
        return _ratio(self.sums[entry], self.sums[_WEIGHT])


def auc(by_score: np.ndarray) -> float:
    negatives, positives = by_score.reshape(-1, 2).T
    beaten = np.cumsum(negatives) - negatives / 2
    return _ratio((positives * beaten).sum(), positives.sum() * negatives.sum())


def _ratio(top: float, bottom: float) -> float:
    return float(top / bottom) if bottom > 0 else math.nan
