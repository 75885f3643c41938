"""Default learning rates and batch sizes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from longtail.models.base import Model, Priors
from longtail.models.features import linear_features
from longtail.optimizers import Adam, Ftrl, Optimizer, Sgd
from longtail.training.settings import Settings

_STREAMING_L2 = 1 / 7  # Of the precision. The exact penalty is 1/2, but one pass stops short of a full fit.
_SMALLEST_BATCH, _LARGEST_BATCH = 8, 2048
_LARGEST_SEQUENCE_BATCH = 256  # A larger one outgrows the caches, and is no faster.
# Gradients are summed over a batch, which only plain SGD does not divide out; Adam's steps never shrink.
_RELATIVE_RATES: dict[type, float] = {Sgd: 0.03, Adam: 0.03}


class Recipe(NamedTuple):
    """How boldly to learn."""

    factor: float = 1  # On the rates of `lr`'s weights, or of embeddings.
    least_spread: float = 0  # Assumed of an embedded feature, which may matter only together with others.
    rare: int = 0  # See `Model.forgetting`.


def recipes(model: Model, settings: Settings) -> list[Recipe]:
    """Those to try on a new model. The first serves where none can be tried."""
    if settings.is_deep:
        # The noise of all fields adds up, so each of many may have less.
        least = min(0.2, 0.45 / math.sqrt(len(model.schema.columns)))
        return [Recipe(1, least, 50), Recipe(0.5, 0.03, 1000), Recipe(1, 0.4, 5)]
    return [Recipe(factor) for factor in ((1, 0.3, 3, 8) if settings.lr is None else (1,))]


def choose_rates(
    model: Model, optimizers: Sequence[Optimizer], priors: Priors, settings: Settings, recipe: Recipe
) -> None:
    """Set what the user left open, for one pass. A rate follows how far its weights have to travel."""
    rates = 0.5 * np.minimum(priors.spreads, 1)
    # A row's terms all move at once. Their noise adds up in squares, and their overshoot in full.
    rates *= min(1, 0.6 / np.sqrt(np.sum(rates**2 * priors.terms)), 6 / np.sum(rates * priors.terms))
    number_of = {feature: i for i, feature in enumerate(linear_features(model.schema))}
    for feature, optimizer in zip(model.features, optimizers, strict=True):
        number = number_of[feature._replace(is_embedded=False)]
        rate, precision = float(rates[number]), priors.precisions[number]
        if feature.is_embedded:  # Its linear weights are the best guide that there is.
            spread = max(priors.spreads[number], recipe.least_spread)
            rate, precision = spread / 3, precision * (priors.spreads[number] / spread) ** 2
        rate *= recipe.factor if feature.is_embedded == settings.is_deep else 1
        rate *= next((share for family, share in _RELATIVE_RATES.items() if isinstance(optimizer, family)), 1)
        if not settings.sets_rate_of(feature.is_embedded):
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


def _largest_batch(settings: Settings) -> int:
    return _LARGEST_SEQUENCE_BATCH if settings.model in ("din", "dien") else _LARGEST_BATCH


def batch_size_in_memory(rows: int, settings: Settings) -> int:
    size = batch_size_after(rows // 8)
    return settings.batch_size or (min(8 * size, _largest_batch(settings)) if settings.is_deep else size)


def streaming_bounds(rows: int, rows_seen: int, settings: Settings) -> np.ndarray:
    if settings.batch_size or settings.is_deep:  # XLA compiles for each size, so a deep model has only three.
        size = 128 if rows_seen < 50_000 else 512 if rows_seen < 500_000 else _LARGEST_BATCH
        return even_bounds(rows, settings.batch_size or min(size, _largest_batch(settings)))
    bounds = [0]
    while bounds[-1] < rows:
        bounds.append(min(bounds[-1] + batch_size_after(rows_seen + bounds[-1]), rows))
    return np.array(bounds)
