"""Choosing the rate, the penalties and the number of epochs for data that fits in memory."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from longtail.data.pipeline import parallel_map
from longtail.models.base import Diverged, Model
from longtail.models.features import SLOPES, Block
from longtail.optimizers import Ftrl, Optimizer
from longtail.training.metrics import Metrics, Tally
from longtail.training.rates import Recipe, batch_size_in_memory, choose_rates, even_bounds, recipes
from longtail.training.reporter import Reporter
from longtail.training.settings import Settings

_FOLDS = 5
_LEAST_ROWS = 50  # With fewer, held-out rows say nothing.
_ALL_FOLDS_BELOW = 10_000  # Rows. With more, one fold says enough.
_PATIENCE = 3
_GAIN = 1e-4  # An epoch helps if it lowers the held-out loss by this share.
_LEAST_EPOCHS, _MOST_EPOCHS = 6, 40
_WORK_PER_RATE = 2e8  # Terms visited, which bounds the epochs tried on a larger file.
# A deep model's pass costs some fifty times as much, so it gets fewer folds and epochs.
_DEEP_HELD_OUT, _DEEP_ROWS_PER_RECIPE, _DEEP_LEAST_EPOCHS = 3000, 600_000, 4

Split = tuple[Block, Block]  # Rows to learn from, and rows to measure on, which number their keys alike.


@dataclass
class Plan:
    """How to fit data that is held in memory and shuffled."""

    epochs: int
    batch_size: int
    precisions: list[float] | None = None  # Each linear table's penalty, unless `l2` is settled.
    held_out: Metrics = field(default_factory=dict)
    rare: int = 0  # See `Model.forgetting`.
    losses: list[float] = field(
        default_factory=list
    )  # On the held-out rows, after each epoch that was tried.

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


def prepare_stream(model: Model, first_rows: Block, settings: Settings) -> None:
    """Give a new model its rates. A stream allows no trials."""
    choose_rates(
        model, model.optimizers, model.estimate_priors(first_rows), settings, recipes(model, settings)[0]
    )


def tune(model: Model, block: Block, split: Split | None, settings: Settings, reporter: Reporter) -> Plan:
    """Try rates on copies of the records, and give a new model the best. A trained one keeps its own.

    ``split`` is the block with the user's validation rows. Without it, some of its own rows are held out.
    """
    reporter.progress("Tuning", 0, len(block))
    is_new, splits = model.step == 0, [split] if split else _folds(block, settings)
    parts = [block, *(rows for rows, _ in splits)]
    estimates = list(parallel_map(model.estimate_priors, parts)) if is_new else None

    def set_up(part: int, optimizers: Sequence[Optimizer], recipe: Recipe) -> Plan:
        epochs = settings.epochs or (_LEAST_EPOCHS if is_new else 1)
        plan = Plan(epochs, batch_size_in_memory(len(block), settings), rare=recipe.rare)
        if estimates:
            choose_rates(model, optimizers, estimates[part], settings, recipe)
            if settings.l2 is None and SLOPES in model.features and isinstance(optimizers[0], Ftrl):
                plan.precisions = estimates[part].precisions
        return plan

    trials, candidates = {}, recipes(model, settings)[: None if is_new else 1]
    for recipe in candidates if splits else ():
        copies = [[copy.copy(optimizer) for optimizer in model.optimizers] for _ in splits]
        fits = [
            _Fit(rows, held, model.read(rows, to_learn=True), optimizers, set_up(part, optimizers, recipe))
            for part, ((rows, held), optimizers) in enumerate(zip(splits, copies, strict=True), 1)
        ]
        trials[recipe] = _Trial(model, fits, settings)
    most = _most_epochs(block, splits, settings)
    for epoch in range(min(settings.epochs or most, most)):
        list(parallel_map(_Trial.run_epoch, [trial for trial in trials.values() if trial.is_improving]))
        reporter.progress(
            "Tuning", (epoch + 1) / most, len(block), min(each.loss for each in trials.values())
        )
    measured = [recipe for recipe, trial in trials.items() if math.isfinite(trial.loss)]
    best = min(measured, key=lambda recipe: trials[recipe].loss, default=candidates[0])
    plan = set_up(0, model.optimizers, best)
    if measured:
        plan.epochs, plan.held_out = settings.epochs or trials[best].epochs, trials[best].metrics()
        plan.losses = list(filter(math.isfinite, trials[best].losses))
    return plan


def _most_epochs(block: Block, splits: list[Split], settings: Settings) -> int:
    if not (rows := sum(len(own) for own, _ in splits)):
        return 0
    if settings.is_deep:
        return int(np.clip(_DEEP_ROWS_PER_RECIPE / rows, _DEEP_LEAST_EPOCHS, _MOST_EPOCHS))
    return int(np.clip(_WORK_PER_RATE / (block.terms * rows), _LEAST_EPOCHS, _MOST_EPOCHS))


def _folds(block: Block, settings: Settings) -> list[Split]:
    if len(block) < _LEAST_ROWS:
        return []
    # Dealt in order of label, so that every fold gets its share of a rare class.
    order = np.random.default_rng(settings.seed or 0).permutation(len(block))
    fold_of = np.empty(len(block), np.int64)
    fold_of[order[np.argsort(block.labels[order], kind="stable")]] = np.arange(len(block)) % _FOLDS
    count = _FOLDS if len(block) < _ALL_FOLDS_BELOW else 1
    folds = range(min(count, -(-_DEEP_HELD_OUT * _FOLDS // len(block))) if settings.is_deep else count)
    return [
        (block.take(np.flatnonzero(fold_of != fold)), block.take(np.flatnonzero(fold_of == fold)))
        for fold in folds
    ]


class _Fit(NamedTuple):
    rows: Block
    held: Block
    records: Any
    optimizers: list[Optimizer]
    plan: Plan


class _Trial:
    """One recipe, trained on every split side by side."""

    def __init__(self, model: Model, fits: list[_Fit], settings: Settings) -> None:
        self.loss, self.epochs = math.inf, 0  # The best so far.
        self._model, self._fits, self._seed = model, fits, settings.seed or 0
        self.losses: list[float] = []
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
                with model.forgetting(rows, records, plan.rare):
                    model.learn_records(shuffled(rows, self._seed, step), bounds, records, optimizers, step)
                    scores.append(model.scores(held, records))
            except Diverged:
                self._diverged, self.loss = True, math.inf
                return
        self._done += 1
        self.losses.append(loss := self._tally(scores).loss)
        if loss < self.loss * (1 - _GAIN) or self._keeps_last:
            self.loss, self.epochs, self._scores = loss, self._done, scores

    def metrics(self) -> Metrics:
        return self._tally(self._scores).metrics()

    def _tally(self, scores: list[np.ndarray]) -> Tally:
        tally = Tally(self._model)
        for fit, own in zip(self._fits, scores, strict=True):
            tally.add(fit.held, own)
        return tally
