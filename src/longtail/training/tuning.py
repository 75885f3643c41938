"""Choosing the rate, the penalties and the number of epochs for data that fits in memory."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from longtail.data.pipeline import parallel_map
from longtail.models.features import Block
from longtail.models.linear import Diverged, Linear
from longtail.models.priors import estimate_precisions
from longtail.optimizers import Ftrl, Optimizer
from longtail.training.metrics import Metrics, Tally
from longtail.training.rates import batch_size_after, even_bounds
from longtail.training.reporter import Reporter
from longtail.training.settings import Settings

_FOLDS = 5
_LEAST_ROWS = 50  # With fewer, held-out rows say nothing.
_ALL_FOLDS_BELOW = 10_000  # Rows. With more, one fold says enough.
_RATE_FACTORS = (0.3, 1, 3, 8)
_PATIENCE = 3
_GAIN = 1e-4  # An epoch helps if it lowers the held-out loss by this share.
_LEAST_EPOCHS, _MOST_EPOCHS = 6, 40
_WORK_PER_RATE = 2e8  # Terms visited, which bounds the epochs tried on a larger file.


@dataclass
class Plan:
    """How to fit data that is held in memory and shuffled."""

    epochs: int
    batch_size: int
    precisions: list[float] | None = None  # Each table's penalty, unless `l2` is settled.
    held_out: Metrics = field(default_factory=dict)

    def follow(self, given: Settings) -> None:
        """Apply the settings given on resuming."""
        self.epochs, self.batch_size = given.epochs or self.epochs, given.batch_size or self.batch_size
        self.precisions = self.precisions if given.l2 is None else None

    def start_epoch(self, optimizers: Sequence[Optimizer], epoch: int) -> None:
        """FTRL weighs ``l2`` against all gradients so far, so it must grow as rows are counted again."""
        for optimizer, precision in zip(optimizers, self.precisions or (), strict=False):
            assert isinstance(optimizer, Ftrl)
            optimizer.l2 = precision * (epoch + 1) / 2


def shuffled(block: Block, seed: int, step: int) -> Block:
    return block.take(np.random.default_rng([seed, step]).permutation(len(block)))


def tune(
    model: Linear, block: Block, split: tuple[Block, Block] | None, settings: Settings, reporter: Reporter
) -> Plan:
    """Try settings on copies of the records, and give the model the best rate.

    A model that has been trained keeps its rate and penalties. ``split`` is the block with the user's
    validation rows; without it, some of the block's own rows are held out.
    """
    is_new, seed = model.step == 0, settings.seed or 0
    estimates = is_new and settings.l2 is None and isinstance(model.optimizers[0], Ftrl)
    batch_size = settings.batch_size or batch_size_after(len(block) // 8)

    def plan_for(rows: Block) -> Plan:
        precisions = estimate_precisions(model, rows).tolist() if estimates else None
        return Plan(settings.epochs or (10 if is_new else 1), batch_size, precisions)

    splits = [split] if split else _folds(block, seed)
    if not splits:
        return plan_for(block)
    reporter.progress("Tuning", 0, len(block))
    plan, *plans = parallel_map(plan_for, [block, *(rows for rows, _ in splits)])
    work = sum((len(rows.uses) + len(rows.dense)) * len(rows) for rows, _ in splits)
    most = int(np.clip(_WORK_PER_RATE / work, _LEAST_EPOCHS, _MOST_EPOCHS))
    base = model.optimizers[0].lr
    rates = (
        [float(f"{base * factor:.2g}") for factor in _RATE_FACTORS]
        if is_new and settings.lr is None
        else [base]
    )
    trials = [_Trial(model, splits, plans, rate, settings) for rate in rates]
    for epoch in range(min(settings.epochs or most, most)):
        running = [trial for trial in trials if trial.is_improving]
        list(parallel_map(_Trial.run_epoch, running))
        reporter.progress("Tuning", (epoch + 1) / most, len(block), min(trial.loss for trial in trials))
    best = min(trials, key=lambda trial: trial.loss)
    if not best.epochs:
        return plan  # Nothing could be measured. If that is because it diverged, so will the real run.
    for optimizer in model.optimizers:
        optimizer.lr = best.rate
    plan.epochs, plan.held_out = settings.epochs or best.epochs, best.metrics()
    return plan


def _folds(block: Block, seed: int) -> list[tuple[Block, Block]]:
    if len(block) < _LEAST_ROWS:
        return []
    # Dealt in order of label, so that every fold gets its share of a rare class.
    order = np.random.default_rng(seed).permutation(len(block))
    fold_of = np.empty(len(block), np.int64)
    fold_of[order[np.argsort(block.labels[order], kind="stable")]] = np.arange(len(block)) % _FOLDS
    folds = range(_FOLDS if len(block) < _ALL_FOLDS_BELOW else 1)
    return [
        (block.take(np.flatnonzero(fold_of != fold)), block.take(np.flatnonzero(fold_of == fold)))
        for fold in folds
    ]


class _Trial:
    """One rate, trained on every split side by side."""

    def __init__(
        self,
        model: Linear,
        splits: list[tuple[Block, Block]],
        plans: list[Plan],
        rate: float,
        settings: Settings,
    ) -> None:
        self.rate, self.loss, self.epochs = rate, math.inf, 0  # The best so far.
        self._model, self._splits, self._plans, self._seed = model, splits, plans, settings.seed or 0
        self._optimizers = [copy.copy(optimizer) for optimizer in model.optimizers]
        for optimizer in self._optimizers:
            optimizer.lr = rate
        self._records = [model.read(rows) for rows, _ in splits]
        self._scores: list[np.ndarray] = []
        self._done, self._diverged = 0, False
        self._keeps_last = settings.epochs is not None  # The user has chosen when to stop.

    @property
    def is_improving(self) -> bool:
        return not self._diverged and self._done - self.epochs < _PATIENCE

    def run_epoch(self) -> None:
        model, scores = self._model, []
        for (rows, held), plan, records in zip(self._splits, self._plans, self._records, strict=True):
            plan.start_epoch(self._optimizers, self._done)
            bounds = even_bounds(len(rows), plan.batch_size)
            step = model.step + self._done * (len(bounds) - 1)
            try:
                model.learn_records(shuffled(rows, self._seed, step), bounds, records, self._optimizers, step)
            except Diverged:
                self._diverged, self.loss = True, math.inf if self._keeps_last else self.loss
                return
            scores.append(model.scores(held, records))
        self._done += 1
        loss = self._tally(scores).loss
        if loss < self.loss * (1 - _GAIN) or (self._keeps_last and math.isfinite(loss)):
            self.loss, self.epochs, self._scores = loss, self._done, scores

    def metrics(self) -> Metrics:
        return self._tally(self._scores).metrics()

    def _tally(self, scores: list[np.ndarray]) -> Tally:
        tally = Tally(self._model)
        for (_, held), own in zip(self._splits, scores, strict=True):
            tally.add(held, own)
        return tally
