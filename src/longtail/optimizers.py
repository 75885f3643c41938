"""The sparse optimizers: their settings and slots. The arithmetic is in ``kernels.rules``.

In the formulas ``w`` is a row and ``g`` its summed gradient. Only the rows named in a step move.
Settings may change between steps, as in ``table.optimizer.lr = 0.01``.
"""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from longtail._settings import BELOW_ONE, Settings, setting
from longtail.kernels import rules

__all__ = ["Adagrad", "AdagradDecay", "Adam", "AdamW", "Ftrl", "GroupFtrl", "RowwiseAdagrad", "Sgd"]


class Slot(NamedTuple):
    """Optimizer state kept beside each row."""

    name: str
    initial: float = 0.0
    per_row: bool = False  # One number for the row, not one for each weight.
    signed: bool = False


@dataclass
class Optimizer(Settings):
    lr: float = setting(0.05, low=0, high=1e6)

    rule_type: ClassVar[Any]
    depends_on_step: ClassVar[bool] = False

    def slots(self) -> tuple[Slot, ...]:
        return ()

    def rule_values(self, step: int) -> tuple[float, ...]:
        """The fields of the kernels' rule for a table's ``step``-th step, counted from 1."""
        raise NotImplementedError

    def rule(self, step: int) -> Any:
        return self.rule_type(*map(np.float32, self.rule_values(step)))


@dataclass
class Sgd(Optimizer):
    """``w -= lr·g``."""

    rule_type = rules.SgdRule

    def rule_values(self, step: int) -> tuple[float, ...]:
        return (self.lr,)


@dataclass(kw_only=True)
class Adagrad(Optimizer):
    """``n += g²; w -= lr·g / (√n + eps)``. The defaults are TensorFlow's: ``n`` starts at 0.1."""

    initial_accumulator: float = setting(0.1, low=0)
    eps: float = setting(0.0, low=0)

    rule_type: ClassVar[Any] = rules.AdagradRule

    def slots(self) -> tuple[Slot, ...]:
        return (Slot("accumulator", self.initial_accumulator),)

    def rule_values(self, step: int) -> tuple[float, ...]:
        return self.lr, self.eps


class RowwiseAdagrad(Adagrad):
    """Adagrad with one accumulator for the row, ``n += mean(g²)``, in about half the memory."""

    rule_type = rules.RowwiseAdagradRule

    def slots(self) -> tuple[Slot, ...]:
        return (Slot("accumulator", self.initial_accumulator, per_row=True),)


@dataclass(kw_only=True)
class AdagradDecay(Adagrad):
    """DeepRec's Adagrad that keeps learning: every ``decay_steps`` steps, ``n ← max(n·decay_rate, n₀)``.

    A row decays when it is updated, and at most once an update, however long it was idle.
    """

    decay_steps: int = setting(100_000, low=1, whole=True)
    decay_rate: float = setting(0.9, low=0, high=1)

    rule_type = rules.AdagradDecayRule
    depends_on_step = True

    def slots(self) -> tuple[Slot, ...]:
        return *super().slots(), Slot("decays", per_row=True)

    def rule_values(self, step: int) -> tuple[float, ...]:
        return self.lr, self.eps, step // self.decay_steps, self.decay_rate, self.initial_accumulator


@dataclass
class Adam(Optimizer):
    """``m += (1-β₁)(g-m); v += (1-β₂)(g²-v); w -= lr·√(1-β₂ᵗ)/(1-β₁ᵗ)·m / (√v + eps)``.

    ``t`` counts the table's steps, and the moments of idle rows do not decay.
    """

    lr: float = setting(0.001, low=0, high=1e6)
    beta1: float = setting(0.9, low=0, high=BELOW_ONE)
    beta2: float = setting(0.999, low=0, high=BELOW_ONE)
    eps: float = setting(1e-8, low=0)

    rule_type = rules.AdamRule
    depends_on_step = True

    def slots(self) -> tuple[Slot, ...]:
        return Slot("m", signed=True), Slot("v")

    def rule_values(self, step: int) -> tuple[float, ...]:
        rate = self.lr * math.sqrt(1 - self.beta2**step) / (1 - self.beta1**step)
        return rate, 1 - self.beta1, 1 - self.beta2, self.eps, 0.0


@dataclass
class AdamW(Adam):
    """Adam, and ``w -= weight_decay·w``. As in DeepRec, and unlike PyTorch, ``lr`` does not scale it."""

    weight_decay: float = setting(1e-5, low=0, high=1)

    def rule_values(self, step: int) -> tuple[float, ...]:
        return *super().rule_values(step)[:-1], self.weight_decay


@dataclass
class Ftrl(Optimizer):
    """TensorFlow's FTRL-Proximal, whose ``l1`` zeroes single weights. With ``p = -lr_power``::

        m = n + g²
        z += g + 2·l2_shrinkage·w - (mᵖ - nᵖ)/lr·w
        w = (clip(z, -l1, l1) - z) / (mᵖ/lr + 2·l2)
        n = m

    The slot ``linear`` holds ``lr·z``, so that changing ``lr`` does not rescale the weights.
    """

    l1: float = setting(0.0, low=0)
    l2: float = setting(0.0, low=0)
    l2_shrinkage: float = setting(0.0, low=0)
    lr_power: float = setting(-0.5, low=-1, high=0)  # Below -1, `mᵖ` could overflow on gradients that pass.
    initial_accumulator: float = setting(0.1, low=0)

    rule_type: ClassVar[Any] = rules.FtrlRule

    def slots(self) -> tuple[Slot, ...]:
        return Slot("accumulator", self.initial_accumulator), Slot("linear", signed=True)

    def rule_values(self, step: int) -> tuple[float, ...]:
        return rules.ftrl_rule(self.lr, self.l1, self.l2, self.l2_shrinkage, self.lr_power)


class GroupFtrl(Ftrl):
    """DeepRec's FTRL, whose ``l1`` zeroes whole rows: ``w = -max(0, 1 - l1/‖z‖)·z / (mᵖ/lr + 2·l2)``.

    Its ``m`` adds the square of the shrunk gradient ``g + 2·l2_shrinkage·w``, while ``n`` adds ``g²``.
    """

    rule_type = rules.GroupFtrlRule


OPTIMIZERS = (Sgd, Adagrad, RowwiseAdagrad, AdagradDecay, Adam, AdamW, Ftrl, GroupFtrl)
