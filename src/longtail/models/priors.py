"""How strongly to regularize each feature, estimated from the data (empirical Bayes).

A user id and a near-unique row number need very different penalties, and no single ``l2`` suits both.
Each feature's weights are taken to be drawn from a normal distribution, whose precision is found by
MacKay's fixed point ("Bayesian Interpolation", 1992) on a rough fit, made one feature at a time.
"""

import numpy as np

from longtail.models.features import Block
from longtail.models.linear import Linear

_SWEEPS = 4
_GUESS = 15.0  # The precision of a feature about which the data says nothing. It counts as one weight.


def estimate_precisions(model: Linear, block: Block) -> np.ndarray:
    """For each table, the λ of a penalty λ·w²/2 on the loss summed over the block's rows."""
    labels, row_weights = model.targets(block)
    scores = np.full(len(block), model.offset, np.float32)
    fits = [np.zeros(size) for size in np.diff(block.starts)]
    precisions, noise = np.full(len(fits), _GUESS), 1.0

    def slopes_and_curvatures() -> tuple[np.ndarray, np.ndarray]:
        if model.schema.classes is None:
            return (labels - scores) * row_weights, row_weights
        chance = 0.5 + 0.5 * np.tanh(0.5 * scores)
        return (labels - chance) * row_weights, chance * (1 - chance) * row_weights

    def refine(table: int, pull: np.ndarray, curvature: np.ndarray) -> float:
        """Update a precision, and return how many weights the data determines."""
        for _ in range(3):
            stiffness = curvature + precisions[table]
            determined = float((curvature / stiffness).sum())
            precisions[table] = (determined + 1) / (((pull / stiffness) ** 2).sum() / noise + 1 / _GUESS)
        return determined

    for _ in range(_SWEEPS):
        pulls, curvatures = np.zeros((2, len(block.dense)))
        for term, values in enumerate(block.dense):
            slope, curvature = slopes_and_curvatures()
            curvatures[term] = (curvature * values * values).sum()
            pulls[term] = (slope * values).sum() + curvatures[term] * fits[-1][term]
            change = _newton_step(model, pulls[term], curvatures[term] + precisions[-1], fits[-1][term])
            fits[-1][term] += change
            scores += np.float32(change) * values
        determined = refine(-1, pulls, curvatures)
        # Coarse features go first, so that fine ones are left only what they alone explain.
        for table in sorted(range(len(block.uses)), key=lambda table: len(fits[table])):
            used, fit = block.uses[table].astype(np.intp), fits[table]
            slope, curvature = (np.bincount(used, each, len(fit)) for each in slopes_and_curvatures())
            pull = slope + curvature * fit
            determined += refine(table, pull, curvature)
            change = _newton_step(model, pull, curvature + precisions[table], fit)
            fit += change
            scores += change.astype(np.float32)[used]
        if model.schema.classes is None:
            squares = float(((labels - scores) ** 2 * row_weights).sum())
            noise = max(squares / max(len(block) - determined, len(block) / 10), 1e-6)
    return precisions


def _newton_step(model: Linear, pull: np.ndarray, stiffness: np.ndarray, fit: np.ndarray) -> np.ndarray:
    """The logistic loss is far from quadratic where a class is rare, so its steps are kept short."""
    change = pull / stiffness - fit
    return np.clip(change, -2, 2) if model.schema.classes else change
