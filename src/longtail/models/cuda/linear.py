"""``lr``'s steps on a GPU."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch

from longtail.models.base import Model
from longtail.models.cuda.terms import linear_terms
from longtail.models.features import Block
from longtail.optimizers import Optimizer
from longtail.table.group import Lent


def learn(
    model: Model, block: Block, bounds: np.ndarray, records: Lent, optimizers: Sequence[Optimizer], step: int
) -> np.ndarray:
    """Each row's score from before its step."""
    gpu, (*targets, is_logistic) = model.gpu, model.targets(block)
    assert gpu
    with gpu.working():
        labels, weights = map(gpu.upload, targets)
        terms, scores = linear_terms(gpu, block, records), gpu.empty(len(block), dtype=torch.float32)
        terms.prepare_steps(optimizers, step, bounds)
        for number, (start, end) in enumerate(itertools.pairwise(bounds.tolist())):
            own = torch.add(terms.inputs(start)[: end - start, 0, 0], model.offset, out=scores[start:end])
            terms.step(
                number, ((own.sigmoid() if is_logistic else own) - labels[start:end]) * weights[start:end]
            )
        terms.hand_back()
        return scores.numpy(force=True)
