"""The running sums behind AUC and log loss."""

import math

import numpy as np

from longtail.kernels.jit import kernel

# AUC counts logits closer than 0.0001 as ties, and those beyond ±26 as ±26.
BINS, BINS_PER_LOGIT = 1 << 19, 10_000


@kernel
def add_binary(
    scores: np.ndarray, labels: np.ndarray, weights: np.ndarray, by_score: np.ndarray
) -> tuple[float, float, float, float]:
    """Add each row to its bin, and return the weighted sums of 1, loss, label and probability."""
    weight = loss = positives = predicted = 0.0
    for i in range(len(scores)):
        score = np.float64(scores[i])
        odds = math.exp(-abs(score))
        weight += weights[i]
        loss += weights[i] * (math.log(1 + odds) + max(score, 0.0) - score * labels[i])
        positives += weights[i] * labels[i]
        predicted += weights[i] * (1.0 if score > 0 else odds) / (1 + odds)
    for i in range(len(scores)):  # A loop of its own, so that its cache misses overlap.
        place = np.float64(scores[i]) * BINS_PER_LOGIT + BINS // 2
        by_score[2 * (int(min(place, BINS - 1)) if place > 0 else 0) + int(labels[i])] += weights[i]
    return weight, loss, positives, predicted


@kernel
def auc_by_group(
    groups: np.ndarray, scores: np.ndarray, labels: np.ndarray, weights: np.ndarray, sums: np.ndarray
) -> None:
    """Rows are sorted by group and score. Sum each group's negatives, positives and rightly ordered pairs."""
    negatives = positives = 0.0  # Among the rows that tie.
    for i in range(len(groups)):
        negatives, positives = negatives + weights[i] * (1 - labels[i]), positives + weights[i] * labels[i]
        if i + 1 == len(groups) or groups[i + 1] != groups[i] or scores[i + 1] != scores[i]:
            own = sums[groups[i]]
            own[2] += positives * (own[0] + negatives / 2)
            own[0], own[1] = own[0] + negatives, own[1] + positives
            negatives = positives = 0.0
