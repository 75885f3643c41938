"""What all models share. A score is a logit or, in regression, a standardized target."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from longtail.data.batches import Batch
from longtail.data.schema import Schema
from longtail.errors import LongtailError
from longtail.kernels import priors
from longtail.kernels.linear import Targets
from longtail.kernels.text import MISSING_KEY
from longtail.models.features import Block, Feature, linear_features
from longtail.optimizers import Optimizer
from longtail.table import Table
from longtail.table.group import Group

if TYPE_CHECKING:
    from longtail.kernels.cuda.gpu import Gpu


class Priors(NamedTuple):
    """What some rows say of each feature's linear weights, and last of the dense terms'."""

    spreads: list[float]  # Their standard deviation.
    precisions: list[float]  # The λ of the penalty λ·w²/2 that this implies, on the loss summed over rows.
    terms: list[int]  # How many of them a row uses.


# The keyword arguments of a feature's `Table`, but for those that the model chooses.
TableSettings = Callable[[Feature], dict[str, Any]]


class Diverged(LongtailError):
    pass


def diverged(rates: str = "--lr or --dense-lr") -> Diverged:
    return Diverged(f"Training diverged: the weights grew past all bounds. Pass a smaller {rates}.")


class Model:
    """Learns a block at a time: read the block's records, take its steps on them, and write them back.

    The result is what ``Table.update`` on every batch would give. But to admission, eviction and the
    rounding of 16-bit weights, a block is one update.
    """

    schema: Schema
    features: list[Feature]  # One for each table: those of the linear part, and then the embedded ones.
    tables: dict[str, Table]
    groups: Sequence[Group]
    gpu: "Gpu | None" = None  # Where it learns. It always predicts on the CPU.

    @property
    def optimizers(self) -> list[Optimizer]:
        return [table.optimizer for table in self.tables.values()]

    @property
    def step(self) -> int:
        return next(iter(self.tables.values())).step

    @property
    def offset(self) -> float:
        """Where scores start: at the base rate, which a rare class would take many steps to reach."""
        mean = self.schema.label_mean
        return math.log(mean / (1 - mean)) if self.schema.classes else 0.0

    def describe(self) -> dict[str, Any]:
        """Its settings and sizes beyond those of its tables."""
        return {}

    def pin(self) -> None:
        """Promise that the model does not change before the next call of this, as in ``Group.pin``."""
        for group in self.groups:
            group.pin()

    def read(self, block: Block, *, to_learn: bool = False) -> Any:
        """A copy of all that the model holds for the block's keys, and of those that it would admit."""
        raise NotImplementedError

    def scores(self, block: Block, records: Any = None) -> np.ndarray:
        raise NotImplementedError

    def learn(self, block: Block, bounds: np.ndarray, *, rare: int = 0, again: bool = False) -> np.ndarray:
        """Take a step on each batch between two ``bounds``, and return each row's score from before it.

        ``rare`` is for ``forgetting``, where the same rows will come again. With ``again`` they came before,
        and are not counted twice.
        """
        raise NotImplementedError

    def forgetting(self, block: Block, records: Any, rare: int) -> AbstractContextManager[None]:
        """At its end, put back the embeddings of keys that the block uses fewer than ``rare`` times."""
        return nullcontext()

    def learn_records(
        self, block: Block, bounds: np.ndarray, records: Any, optimizers: Sequence[Optimizer], step: int
    ) -> np.ndarray:
        """``learn`` on what ``read`` gave, which has had ``step`` steps. The model stays as it is."""
        raise NotImplementedError

    def predictions(self, scores: np.ndarray) -> np.ndarray:
        """Probabilities of the positive class, or targets in their own units."""
        wide = scores.astype(np.float64)
        if self.schema.classes:
            return np.exp(-np.logaddexp(0, -wide))
        return wide * self.schema.label_std + self.schema.label_mean

    def targets(self, block: Block | Batch) -> Targets:
        """Labels and weights on the scale of scores, so that no setting depends on their units."""
        schema = self.schema
        labels = block.labels if schema.classes else (block.labels - schema.label_mean) / schema.label_std
        weights = block.weights / schema.weight_mean
        return labels.astype(np.float32), weights.astype(np.float32), schema.classes is not None

    def estimate_priors(self, block: Block) -> Priors:
        scores = np.full(len(block), self.offset, np.float32)
        variances = np.full(len(block.starts) - 1, priors.GUESS)
        # Coarse features go first, so that fine ones are left only what they alone explain.
        order = np.argsort(np.diff(block.starts)[:-1], kind="stable")
        records = np.zeros((len(block.keys), priors.WIDTH))
        noise = priors.fit_variances(block.inputs, records, self.targets(block), order, scores, variances)
        for i, (feature, used) in enumerate(zip(linear_features(self.schema), block.uses, strict=False)):
            if not used.any() and (feature.role == "bins" or block.keys[block.starts[i]] == MISSING_KEY):
                variances[i] = priors.GUESS  # It is always missing so far, and may yet matter.
        # The keys of a list may all move its score one way.
        lengths = np.ceil(block.bags.lengths.reshape(-1, len(block)).mean(axis=1)).astype(int).tolist()
        terms = [*[1] * len(block.uses), *lengths, len(block.dense)]
        return Priors(np.sqrt(variances).tolist(), (noise / variances).tolist(), terms)


def rule_settings(optimizers: Sequence[Optimizer], step: int, count: int) -> np.ndarray:
    """[step, table]: the rules' fields for the next ``count`` steps, or for one if they do not change."""
    steps = range(step + 1, step + 1 + (count if any(each.depends_on_step for each in optimizers) else 1))
    values = [[each.rule_values(step) for each in optimizers] for step in steps]
    return np.array(values, np.float32).reshape(len(steps), len(optimizers), -1 if optimizers else 0)
