"""The linear model's loops, over a block of rows whose records were read out of the tables."""

import math
from typing import Any

import numpy as np

from longtail.kernels.jit import inline, kernel
from longtail.kernels.memory import address_of, floats_at, read_like
from longtail.kernels.rules import step_record
from longtail.kernels.vectors import FLOAT, dot_rows
from longtail.kernels.writing import MAX_GRADIENT_NORM

# For each sparse feature, which of its records each row uses; the dense terms' values; where each
# feature's records start, then the dense terms', then the end; and the records.
Inputs = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
Targets = tuple[np.ndarray, np.ndarray, bool]  # Labels, weights, and whether the loss is logistic.


@inline
def _feature(inputs: Inputs, feature: int, start: int) -> tuple[Any, np.ndarray]:
    """A feature's records, and which of them each row from ``start`` on uses."""
    uses, _, starts, records = inputs
    return floats_at(address_of(records[starts[feature] :])), uses[feature, start:]


@inline
def _add_terms(inputs: Inputs, start: int, scores: np.ndarray) -> None:
    uses, dense, starts, records = inputs
    width = records.shape[1]
    for term in range(len(dense)):
        weight, values = records[starts[-2] + term, 0], dense[term, start:]
        for i in range(len(scores)):
            scores[i] += weight * values[i]
    for first in range(0, len(uses) - 3, 4):  # Four at a time spares three loads and stores of each score.
        (a, a_used), (b, b_used) = _feature(inputs, first, start), _feature(inputs, first + 1, start)
        (c, c_used), (d, d_used) = _feature(inputs, first + 2, start), _feature(inputs, first + 3, start)
        for i in range(len(scores)):
            scores[i] += (a[a_used[i] * width] + b[b_used[i] * width]) + (
                c[c_used[i] * width] + d[d_used[i] * width]
            )
    for feature in range(len(uses) - len(uses) % 4, len(uses)):
        weights, used = _feature(inputs, feature, start)
        for i in range(len(scores)):
            scores[i] += weights[used[i] * width]


@kernel
def add_scores(inputs: Inputs, scores: np.ndarray) -> None:
    _add_terms(inputs, 0, scores)


@kernel
def learn(
    inputs: Inputs,
    targets: Targets,
    bounds: np.ndarray,
    rule: Any,
    settings: np.ndarray,
    scratch: tuple[np.ndarray, ...],
    scores: np.ndarray,
) -> bool:
    """Take a step on each batch between two ``bounds``, and return False if the model diverged.

    ``scores`` ends up with each row's score from before its step. ``settings[step, table]`` holds the
    fields of a rule of ``rule``'s type, and has one step only if they do not change.
    """
    uses, dense, starts, records = inputs
    width = records.shape[1]
    labels, weights, logistic = targets
    errors, grads, touched, sums = scratch  # `sums` is all zeros between uses.
    for step in range(len(bounds) - 1):
        start, count = bounds[step], bounds[step + 1] - bounds[step]
        _add_terms(inputs, start, scores[start : start + count])
        for i in range(count):
            score = scores[start + i]
            predicted = np.float32(1) / (np.float32(1) + math.exp(-score)) if logistic else score
            errors[i] = (predicted - labels[start + i]) * weights[start + i]
        if not dot_rows(address_of(errors), address_of(errors), count) * count < MAX_GRADIENT_NORM**2:
            return False
        rules = settings[min(step, len(settings) - 1)]
        for feature in range(len(uses)):
            used, distinct = uses[feature, start:], np.uint32(0)
            for i in range(count):
                sums[used[i]] += errors[i]
            # List each record once with its gradient, with no branch, by the shorter of two ways.
            size = starts[feature + 1] - starts[feature]
            if size <= count // 2:
                for record in range(size):
                    touched[distinct], grads[distinct], sums[record] = record, sums[record], 0
                    distinct = np.uint32(distinct + (grads[distinct] != 0))
            else:
                for i in range(count):
                    record = used[i]
                    grad = sums[record]
                    touched[distinct], grads[distinct], sums[record] = record, grad, 0
                    distinct = np.uint32(distinct + (grad != 0))
            own_rule, first = (
                read_like(address_of(rules[feature]), rule),
                address_of(records[starts[feature] :]),
            )
            for i in range(np.int64(distinct)):
                step_record(own_rule, first + touched[i] * width * FLOAT, address_of(grads) + i * FLOAT, 1)
        own_rule = read_like(address_of(rules[-1]), rule)
        for term in range(len(dense)):
            sums[0] = dot_rows(address_of(errors), address_of(dense[term, start:]), count)
            step_record(own_rule, address_of(records[starts[-2] + term]), address_of(sums), 1)
        sums[0] = 0
    return True
