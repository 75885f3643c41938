"""Choosing the rate, the penalties and the number of epochs for data that fits in memory."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from longtail.data.pipeline import parallel_map
from longtail.models.features import Block
from longtail.models.linear import Diverged, Linear
from longtail.optimizers import Ftrl, Optimizer
from longtail.training.metrics import Metrics, Tally
from longtail.training.rates import batch_size_after, choose_rates, even_bounds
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

Split = tuple[Block, Block]  # Rows to learn from, and rows to measure on, which number their keys alike.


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


def prepare_stream(model: Linear, first_rows: Block, settings: Settings) -> None:
    """Give a new model its rates. A stream allows no trials."""
    choose_rates(model.optimizers, model.estimate_priors(first_rows), settings)


def tune(model: Linear, block: Block, split: Split | None, settings: Settings, reporter: Reporter) -> Plan:
    """Try rates on copies of the records, and give a new model the best. A trained one keeps its own.

    ``split`` is the block with the user's validation rows. Without it, some of its own rows are held out.
    """
    reporter.progress("Tuning", 0, len(block))
    is_new, splits = model.step == 0, [split] if split else _folds(block, settings.seed or 0)
    batch_size = settings.batch_size or batch_size_after(len(block) // 8)
    parts = [block, *(rows for rows, _ in splits)]
    estimates = list(parallel_map(model.estimate_priors, parts)) if is_new else None

    def set_up(part: int, optimizers: Sequence[Optimizer], factor: float) -> Plan:
        plan = Plan(settings.epochs or (_LEAST_EPOCHS if is_new else 1), batch_size)
        if estimates:
            choose_rates(optimizers, estimates[part], settings, factor)
            if settings.l2 is None and isinstance(optimizers[0], Ftrl):
                plan.precisions = estimates[part].precisions
        return plan

    trials = {}
    for factor in (_RATE_FACTORS if is_new and settings.lr is None else (1,)) if splits else ():
        copies = [[copy.copy(optimizer) for optimizer in model.optimizers] for _ in splits]
        fits = [
            _Fit(rows, held, model.read(rows), optimizers, set_up(part, optimizers, factor))
            for part, ((rows, held), optimizers) in enumerate(zip(splits, copies, strict=True), 1)
        ]
        trials[factor] = _Trial(model, fits, settings)
    work = block.terms * sum(len(rows) for rows, _ in splits)
    most = int(np.clip(_WORK_PER_RATE / work, _LEAST_EPOCHS, _MOST_EPOCHS)) if splits else 0
    for epoch in range(min(settings.epochs or most, most)):
        list(parallel_map(_Trial.run_epoch, [trial for trial in trials.values() if trial.is_improving]))
        reporter.progress(
            "Tuning", (epoch + 1) / most, len(block), min(each.loss for each in trials.values())
        )
    measured = [factor for factor, trial in trials.items() if math.isfinite(trial.loss)]
    best = min(measured, key=lambda factor: trials[factor].loss, default=1)
    plan = set_up(0, model.optimizers, best)
    if measured:
        plan.epochs, plan.held_out = settings.epochs or trials[best].epochs, trials[best].metrics()
    return plan


def _folds(block: Block, seed: int) -> list[Split]:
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


class _Fit(NamedTuple):
    rows: Block
    held: Block
    records: np.ndarray
    optimizers: list[Optimizer]
    plan: Plan


class _Trial:
    """One rate, trained on every split side by side."""

    def __init__(self, model: Linear, fits: list[_Fit], settings: Settings) -> None:
        self.loss, self.epochs = math.inf, 0  # The best so far.
        self._model, self._fits, self._seed = model, fits, settings.seed or 0
        self._scores: list[np.ndarray] = []
        self._done, self._diverged = 0, False
        self._keeps_last = settings.epochs is not None  # The user has chosen when to stop.

    @property
    def is_improving(self) -> bool:
        return not self._diverged and self._done - self.epochs < _PATIENCE

    def run_epoch(self) -> None:
        model, scores = self._model, []
        for rows, held, records, optimizers, plan in self._fits:
            plan.start_epoch(optimizers, self._done)
            bounds = even_bounds(len(rows), plan.batch_size)
            step = model.step + self._done * (len(bounds) - 1)
            try:
                model.learn_records(shuffled(rows, self._seed, step), bounds, records, optimizers, step)
            except Diverged:
                self._diverged, self.loss = True, math.inf
                return
            scores.append(model.scores(held, records))
        self._done += 1
        loss = self._tally(scores).loss
        if loss < self.loss * (1 - _GAIN) or self._keeps_last:
            self.loss, self.epochs, self._scores = loss, self._done, scores

    def metrics(self) -> Metrics:
        return self._tally(self._scores).metrics()

    def _tally(self, scores: list[np.ndarray]) -> Tally:
        tally = Tally(self._model)
        for fit, own in zip(self._fits, scores, strict=True):
            tally.add(fit.held, own)
        return tally
