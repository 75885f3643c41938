"""Default learning rates and batch sizes."""

import math
from collections.abc import Sequence

import numpy as np

from longtail.data.schema import Schema
from longtail.models.features import sparse_features
from longtail.models.linear import Priors
from longtail.optimizers import Adam, Ftrl, Optimizer, Sgd
from longtail.training.settings import Settings

_STREAMING_L2 = 1 / 7  # Of the precision. The exact penalty is 1/2, but one pass stops short of a full fit.
_SMALLEST_BATCH, _LARGEST_BATCH = 8, 2048
# Gradients are summed over a batch, which only plain SGD does not divide out; Adam's steps never shrink.
_RELATIVE_RATES: dict[type, float] = {Sgd: 0.03, Adam: 0.03}


def new_optimizers(schema: Schema, settings: Settings) -> list[Optimizer]:
    """One for each table, with the rates that the user gave."""
    optimizers = [settings.optimizer_type() for _ in range(len(sparse_features(schema)) + 1)]
    for optimizer in optimizers:
        settings.apply_rates(optimizer)
    return optimizers


def choose_rates(
    optimizers: Sequence[Optimizer], priors: Priors, settings: Settings, factor: float = 1
) -> None:
    """Set what the user left open, for one pass. A rate follows how far its weights have to travel."""
    kind = settings.optimizer_type
    factor *= next((rate for family, rate in _RELATIVE_RATES.items() if issubclass(kind, family)), 1)
    rates = 0.5 * np.minimum(priors.spreads, 1)
    # A row's terms all move at once. Their noise adds up in squares, and their overshoot in full.
    rates *= factor * min(1, 0.6 / np.sqrt(np.sum(rates**2 * priors.terms)), 6 / np.sum(rates * priors.terms))
    for optimizer, rate, precision in zip(optimizers, rates.tolist(), priors.precisions, strict=True):
        if settings.lr is None:
            optimizer.lr = _rounded(rate)
        if settings.l2 is None and isinstance(optimizer, Ftrl):
            optimizer.l2 = _rounded(_STREAMING_L2 * precision)


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")


def even_bounds(rows: int, batch_size: int) -> np.ndarray:
    return np.append(np.arange(0, rows, batch_size), rows)


def batch_size_after(rows: int) -> int:
    """A young model needs small batches. An older one learns as well from larger ones, which are faster."""
    size = min(rows // 128, math.isqrt(2 * rows))  # Rates fall as 1/√rows, so this keeps a step's size.
    return min(max(1 << size.bit_length() >> 1, _SMALLEST_BATCH), _LARGEST_BATCH)


def streaming_bounds(rows: int, rows_seen: int, batch_size: int | None) -> np.ndarray:
    if batch_size:
        return even_bounds(rows, batch_size)
    bounds = [0]
    while bounds[-1] < rows:
        bounds.append(min(bounds[-1] + batch_size_after(rows_seen + bounds[-1]), rows))
    return np.array(bounds)
