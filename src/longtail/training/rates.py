"""Default learning rates and batch sizes."""

import numpy as np

from longtail.data.schema import Schema
from longtail.models.features import sparse_features
from longtail.optimizers import Adam, Ftrl, Optimizer, Sgd
from longtail.training.settings import Settings

_STREAMING_L2 = 2.0
_SMALLEST_BATCH, _LARGEST_BATCH = 8, 256
# Gradients are summed over a batch, which only plain SGD does not divide out; Adam's steps never shrink.
_RELATIVE_RATES: dict[type, float] = {Sgd: 0.03, Adam: 0.03}


def default_optimizers(schema: Schema, settings: Settings) -> list[Optimizer]:
    """One for each table. A row's terms all move at once, so the more there are, the lower the rate."""
    tables = len(sparse_features(schema)) + 1
    terms = tables + sum(len(column.scales) for column in schema.columns)
    kind = settings.optimizer_type
    relative = next((rate for family, rate in _RELATIVE_RATES.items() if issubclass(kind, family)), 1.0)
    optimizers = [kind(lr=float(f"{0.6 * relative / terms**0.5:.2g}")) for _ in range(tables)]
    for optimizer in optimizers:
        if isinstance(optimizer, Ftrl):
            optimizer.l2 = _STREAMING_L2
        settings.apply_rates(optimizer)
    return optimizers


def even_bounds(rows: int, batch_size: int) -> np.ndarray:
    return np.append(np.arange(0, rows, batch_size), rows)


def batch_size_after(rows: int) -> int:
    """A young model changes fast and needs small batches; an older one learns as well from larger, faster ones."""
    return min(max(1 << (rows // 256).bit_length(), _SMALLEST_BATCH), _LARGEST_BATCH)


def streaming_bounds(rows: int, rows_seen: int, batch_size: int | None) -> np.ndarray:
    bounds = [0]
    while (
        batch_size is None and bounds[-1] < rows and batch_size_after(rows_seen + bounds[-1]) < _LARGEST_BATCH
    ):
        bounds.append(bounds[-1] + batch_size_after(rows_seen + bounds[-1]))
    start = min(bounds.pop(), rows)
    return np.array([*bounds, *(start + even_bounds(rows - start, batch_size or _LARGEST_BATCH)).tolist()])
