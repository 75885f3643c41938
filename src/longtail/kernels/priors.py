"""How large each feature's weights are, estimated from the data (empirical Bayes).

A user id and a near-unique row number need very different rates and penalties. Each feature's weights
are taken to be drawn from a normal distribution. Its variance shows in how much the residuals of rows
that share a key agree, so a key seen once says nothing. The residuals come from a rough fit, made one
feature at a time with Newton steps.
"""

import math
from typing import Any

import numpy as np

from longtail.kernels.jit import inline, kernel
from longtail.kernels.linear import Inputs, Targets, keys_of

GUESS = 0.1  # The variance of a feature about which the data says nothing.
_DOUBT = 2.0  # How far off that may be: the standard deviation of its logarithm.
_LARGEST = 4.0  # A key whose rows all have one label would otherwise ask for an endless weight.
_SWEEPS, _ROUNDS = 4, 3
# A key's record: its weight, then sums over its rows of the pull on it, the curvature, and their squares.
_FIT, _PULL, _CURVATURE, _PULL_SQUARES, _CURVATURE_SQUARES = range(5)
WIDTH = 5


@inline
def _slope_and_curvature(targets: Targets, scores: np.ndarray, i: int) -> tuple[float, float]:
    labels, weights, logistic = targets
    if not logistic:
        return (labels[i] - scores[i]) * weights[i], weights[i]
    chance = np.float32(1) / (np.float32(1) + math.exp(-scores[i]))
    return (labels[i] - chance) * weights[i], chance * (np.float32(1) - chance) * weights[i]


@inline
def _refined(records: np.ndarray, variance: float, noise: float) -> float:
    for _ in range(_ROUNDS):
        agreement = evidence = 0.0
        for key in range(len(records)):
            _, pull, curvature, pull_squares, curvature_squares = records[key]
            weight = 1 / (noise + curvature * variance) ** 2
            agreement += weight * (pull * pull - pull_squares)
            evidence += weight * max(curvature * curvature - curvature_squares, 0.0)
        # The estimate agreement / evidence has variance 2 / evidence. Weigh it against the guess, on a
        # logarithmic grid. Far outside the grid, it stands by itself.
        measured = max(agreement, 0.0) / (evidence + 1e-9)
        mass, mean = 1e-300, 1e-300 * math.log(max(measured, 1e-7))
        for step in range(-60, 31):
            candidate = GUESS * math.exp(step / 4)
            chance = math.exp(-((step / 4 / _DOUBT) ** 2) / 2 - evidence * (candidate - measured) ** 2 / 4)
            mass, mean = mass + chance, mean + chance * math.log(candidate)
        variance = min(math.exp(mean / mass), _LARGEST)
    return variance


@inline
def _newton_step(record: np.ndarray, precision: float, logistic: bool) -> float:
    """The logistic loss is far from quadratic where a class is rare, so its steps are kept short."""
    change = record[_PULL] / (record[_CURVATURE] + precision) - record[_FIT]
    change = min(max(change, -2.0), 2.0) if logistic else change
    record[_FIT] += change
    return change


@inline
def _clear(records: np.ndarray) -> None:
    for key in range(len(records)):
        for entry in range(_PULL, WIDTH):
            records[key, entry] = 0


@inline
def _add_row(record: np.ndarray, value: Any, slope: float, bend: float) -> None:
    curvature = bend * value * value
    pull = slope * value + curvature * record[_FIT]
    record[_PULL] += pull
    record[_CURVATURE] += curvature
    record[_PULL_SQUARES] += pull * pull
    record[_CURVATURE_SQUARES] += curvature * curvature


@inline
def _damping(
    inputs: Inputs, table: int, records: np.ndarray, targets: Targets, scores: np.ndarray, precision: float
) -> float:
    """The best share of the keys' steps, by a line search. The rest of them is taken back."""
    gain = curvature = 0.0
    for i in range(len(scores)):
        (used, values), change = keys_of(inputs, table, i), 0.0
        for j in range(len(used)):
            change += values[j] * records[used[j], _PULL]
        slope, bend = _slope_and_curvature(targets, scores, i)
        gain, curvature = gain + slope * change, curvature + bend * change * change
    for key in range(len(records)):
        step = records[key, _PULL]
        gain -= precision * (records[key, _FIT] - step) * step
        curvature += precision * step * step
    share = min(max(gain / (curvature + 1e-30), 0.0), 1.0)
    for key in range(len(records)):
        records[key, _FIT] -= (1 - share) * records[key, _PULL]
    return share


@kernel
def fit_variances(
    inputs: Inputs,
    records: np.ndarray,
    targets: Targets,
    order: np.ndarray,
    scores: np.ndarray,
    variances: np.ndarray,
) -> float:
    """Refine each table's variance, and return that of the noise, which is 1 for the logistic loss."""
    uses, _, dense, starts = inputs
    noise, rows, logistic, terms = 1.0, len(scores), targets[2], records[starts[-2] :]
    for _ in range(_SWEEPS):
        _clear(records)
        for term in range(len(dense)):
            for i in range(rows):
                _add_row(terms[term], dense[term, i], *_slope_and_curvature(targets, scores, i))
            change = _newton_step(terms[term], noise / variances[-1], logistic)
            for i in range(rows):
                scores[i] += change * dense[term, i]
        variances[-1], determined = _refined(terms, variances[-1], noise), 0.0
        for table in order:
            own = records[starts[table] : starts[table + 1]]
            for i in range(rows):
                used, values = keys_of(inputs, table, i)
                slope, bend = _slope_and_curvature(targets, scores, i)
                for j in range(len(used)):
                    _add_row(own[used[j]], values[j], slope, bend)
            variances[table] = _refined(own, variances[table], noise)
            for key in range(len(own)):
                determined += own[key, _CURVATURE] / (own[key, _CURVATURE] + noise / variances[table])
                own[key, _PULL] = _newton_step(own[key], noise / variances[table], logistic)
            # Keys of one list move at once, and would overshoot together.
            share = (
                1.0
                if table < len(uses)
                else _damping(inputs, table, own, targets, scores, noise / variances[table])
            )
            for i in range(rows):
                used, values = keys_of(inputs, table, i)
                for j in range(len(used)):
                    scores[i] += share * values[j] * own[used[j], _PULL]
        if not logistic:
            squares = 0.0
            for i in range(rows):
                squares += (targets[0][i] - scores[i]) ** 2 * targets[1][i]
            noise = max(squares / max(rows - determined, rows / 10), 1e-6)
    return noise
