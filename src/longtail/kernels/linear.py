"""The linear model's loops, over a block of rows whose records were read out of the tables."""

import math
from typing import Any

import numpy as np

from longtail.kernels.jit import inline, kernel
from longtail.kernels.memory import address_of, floats_at, read_like
from longtail.kernels.rules import step_record
from longtail.kernels.vectors import FLOAT, dot_rows
from longtail.kernels.writing import MAX_GRADIENT_NORM

# For each feature of single keys, which of its records each row uses; the same for the features of lists,
# with offsets and each use's value; the dense terms' values, the first of which are all 1; and where each
# feature's records start, then the dense terms', then the end.
Inputs = tuple[np.ndarray, tuple[np.ndarray, np.ndarray, np.ndarray], np.ndarray, np.ndarray]
Targets = tuple[np.ndarray, np.ndarray, bool]  # Labels, weights, and whether the loss is logistic.
# Room for a batch's gradients and their records' numbers; a sum for each record, all 0 between uses; and
# which records take no steps, as their ids are not admitted (empty if all are).
Scratch = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


@inline
def _offset(inputs: Inputs, feature: int, row: int) -> int:
    """Where a row's list starts."""
    return inputs[1][1][(feature - len(inputs[0])) * inputs[2].shape[1] + row]


@inline
def keys_of(inputs: Inputs, feature: int, row: int) -> tuple[np.ndarray, np.ndarray]:
    """The records that a row uses, and the value of each."""
    if feature < len(inputs[0]):
        return inputs[0][feature, row : row + 1], inputs[2][0, row : row + 1]
    start, end = _offset(inputs, feature, row), _offset(inputs, feature, row + 1)
    return inputs[1][0][start:end], inputs[1][2][start:end]


@inline
def _feature(inputs: Inputs, records: np.ndarray, feature: int, start: int) -> tuple[Any, np.ndarray]:
    """A feature's records, and which of them each row from ``start`` on uses."""
    return floats_at(address_of(records[inputs[3][feature] :])), inputs[0][feature, start:]


@inline
def add_terms(inputs: Inputs, records: np.ndarray, start: int, scores: np.ndarray) -> None:
    uses, _, dense, starts = inputs
    width = records.shape[1]
    for term in range(len(dense)):
        weight, values = records[starts[-2] + term, 0], dense[term, start:]
        for i in range(len(scores)):
            scores[i] += weight * values[i]
    for first in range(0, len(uses) - 3, 4):  # Four at a time spares three loads and stores of each score.
        a, a_used = _feature(inputs, records, first, start)
        b, b_used = _feature(inputs, records, first + 1, start)
        c, c_used = _feature(inputs, records, first + 2, start)
        d, d_used = _feature(inputs, records, first + 3, start)
        for i in range(len(scores)):
            scores[i] += (a[a_used[i] * width] + b[b_used[i] * width]) + (
                c[c_used[i] * width] + d[d_used[i] * width]
            )
    for feature in range(len(uses) - len(uses) % 4, len(uses)):
        weights, used = _feature(inputs, records, feature, start)
        for i in range(len(scores)):
            scores[i] += weights[used[i] * width]
    for feature in range(len(uses), len(starts) - 2):
        weights = floats_at(address_of(records[starts[feature] :]))
        for i in range(len(scores)):
            (used, values), total = keys_of(inputs, feature, start + i), np.float32(0)
            for j in range(len(used)):
                total += values[j] * weights[used[j] * width]
            scores[i] += total


@kernel
def add_scores(inputs: Inputs, records: np.ndarray, scores: np.ndarray) -> None:
    add_terms(inputs, records, 0, scores)


@kernel
def count_uses(used: np.ndarray, counts: np.ndarray) -> None:
    for i in range(len(used)):
        counts[used[i]] += 1


@inline
def _sum_errors(
    inputs: Inputs, feature: int, start: int, errors: np.ndarray, sums: np.ndarray
) -> tuple[np.ndarray, int]:
    """Add up each record's gradient. Return the records used, with repeats, and how many the feature has."""
    size, end = inputs[3][feature + 1] - inputs[3][feature], start + len(errors)
    if feature < len(inputs[0]):
        used = inputs[0][feature, start:end]
        for i in range(len(errors)):
            sums[used[i]] += errors[i]
        return used, size
    for i in range(len(errors)):
        (used, values), error = keys_of(inputs, feature, start + i), errors[i]
        for j in range(len(used)):
            sums[used[j]] += values[j] * error
    return inputs[1][0][_offset(inputs, feature, start) : _offset(inputs, feature, end)], size


@inline
def _without_waiting(waits: np.ndarray, touched: np.ndarray, grads: np.ndarray, count: Any) -> np.uint32:
    kept = np.uint32(0)
    for i in range(count):
        record = touched[i]
        touched[kept], grads[kept] = record, grads[i]
        kept = np.uint32(kept + (not waits[record]))
    return kept


@inline
def step_on_errors(
    inputs: Inputs,
    records: np.ndarray,
    start: int,
    errors: np.ndarray,
    rule: Any,
    rules: np.ndarray,
    scratch: Scratch,
) -> bool:
    """Take a step, given the gradient of each score from ``start`` on, unless that is too large.

    ``rules[table]`` holds the fields of a rule of ``rule``'s type.
    """
    (_, _, dense, starts), (grads, touched, sums, waits) = inputs, scratch
    width, count = records.shape[1], len(errors)
    if not dot_rows(address_of(errors), address_of(errors), count) * count < MAX_GRADIENT_NORM**2:
        return False
    for feature in range(len(starts) - 2):
        (used, size), distinct = _sum_errors(inputs, feature, start, errors, sums), np.uint32(0)
        # List each record once with its gradient, with no branch, by the shorter of two ways.
        if size <= len(used) // 2:
            for record in range(size):
                touched[distinct], grads[distinct], sums[record] = record, sums[record], 0
                distinct = np.uint32(distinct + (grads[distinct] != 0))
        else:
            for i in range(len(used)):
                record = used[i]
                grad = sums[record]
                touched[distinct], grads[distinct], sums[record] = record, grad, 0
                distinct = np.uint32(distinct + (grad != 0))
        own_rule, first = read_like(address_of(rules[feature]), rule), address_of(records[starts[feature] :])
        if len(waits):
            distinct = _without_waiting(waits[starts[feature] :], touched, grads, distinct)
        for i in range(np.int64(distinct)):
            step_record(own_rule, first + touched[i] * width * FLOAT, address_of(grads) + i * FLOAT, 1)
    own_rule = read_like(address_of(rules[-1]), rule)
    for term in range(len(dense)):
        sums[0] = dot_rows(address_of(errors), address_of(dense[term, start:]), count)
        step_record(own_rule, address_of(records[starts[-2] + term]), address_of(sums), 1)
    sums[0] = 0
    return True


@kernel
def learn(
    inputs: Inputs,
    records: np.ndarray,
    targets: Targets,
    bounds: np.ndarray,
    rule: Any,
    settings: np.ndarray,
    scratch: Scratch,
    errors: np.ndarray,
    scores: np.ndarray,
) -> bool:
    """Take a step on each batch between two ``bounds``, and return False if the model diverged.

    ``scores`` ends up with each row's score from before its step. ``settings`` holds the rules of each
    step, or of one only if they do not change.
    """
    labels, weights, logistic = targets
    for step in range(len(bounds) - 1):
        start, count = bounds[step], bounds[step + 1] - bounds[step]
        add_terms(inputs, records, start, scores[start : start + count])
        for i in range(count):
            score = scores[start + i]
            predicted = np.float32(1) / (np.float32(1) + math.exp(-score)) if logistic else score
            errors[i] = (predicted - labels[start + i]) * weights[start + i]
        rules = settings[min(step, len(settings) - 1)]
        if not step_on_errors(inputs, records, start, errors[:count], rule, rules, scratch):
            return False
    return True
