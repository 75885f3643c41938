"""The optimizers' rules, each written once.

A formula takes and returns plain numbers, vectors of them, or JAX or PyTorch arrays. A rule is a named tuple
of settings, whose type tells ``step_record`` how to run a formula over a record: weights, then each slot.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from longtail.kernels.jit import INLINE_OPTIONS, inline
from longtail.kernels.lanes import load, spans, store, total, zeros
from longtail.kernels.memory import floats_at
from longtail.kernels.vectors import FLOAT, add_row, copy_row, dot_rows

# The root of the smallest float32. As a floor under divisors it makes 0/0 zero.
TINY: Any = np.float32(1.1e-19)
_ZERO: Any = np.float32(0)


class SgdRule(NamedTuple):
    lr: float


class KeepRule(SgdRule):
    """Takes no step, and keeps the gradient after the weights."""


class AdagradRule(NamedTuple):
    lr: float
    eps: float


class RowwiseAdagradRule(AdagradRule):
    pass


class AdagradDecayRule(NamedTuple):
    lr: float
    eps: float
    periods: float  # Whole decay periods since the start.
    decay_rate: float
    baseline: float


class AdamRule(NamedTuple):
    rate: float  # The learning rate with the bias correction.
    one_minus_beta1: float
    one_minus_beta2: float
    eps: float
    weight_decay: float


class FtrlRule(NamedTuple):
    """FTRL with the linear term stored as ``lr·z``, so every setting here but ``power`` is times ``lr``."""

    lr: float
    l1: float
    twice_l2: float
    twice_shrinkage: float  # Not times lr: it is added to the gradient.
    power: float  # -lr_power


class GroupFtrlRule(FtrlRule):
    pass


# What kernels and arrays spell differently.


def root(x: Any, power: float) -> Any:
    return x**power


def square_root(x: Any) -> Any:
    return x**0.5


def at_least(x: Any, low: float) -> Any:
    return x.clip(low)


def within(x: Any, limit: float) -> Any:
    return x.clip(-limit, limit)


_in_kernels = functools.partial(overload, jit_options=INLINE_OPTIONS, strict=False)
_in_kernels(root)(lambda x, power: lambda x, power: math.sqrt(x) if power == 0.5 else x**power)
_in_kernels(square_root)(lambda x: lambda x: math.sqrt(x))
_in_kernels(at_least)(lambda x, low: lambda x, low: max(low, x))  # In this order a NaN stays one.
_in_kernels(within)(lambda x, limit: lambda x, limit: min(max(x, -limit), limit))


@inline
def adagrad_weight(rule: Any, w: float, n: float, g: float) -> float:
    return w - rule.lr * g / at_least(square_root(n) + rule.eps, TINY)


@inline
def adagrad(rule: Any, w: float, n: float, g: float) -> tuple[float, float]:
    n = n + g * g
    return adagrad_weight(rule, w, n, g), n


@inline
def rowwise_adagrad(rule: Any, n: float, squares: Any, dim: int) -> tuple[float, float]:
    """The new accumulator, and the factor by which the gradient is added to the row."""
    n = n + squares / np.float32(dim)
    return n, -rule.lr / max(math.sqrt(n) + rule.eps, TINY)


@inline
def decayed(rule: AdagradDecayRule, n: float) -> float:
    return max(n * rule.decay_rate, rule.baseline)


@inline
def adam(rule: AdamRule, w: float, m: float, v: float, g: float) -> tuple[float, float, float]:
    m = m + rule.one_minus_beta1 * (g - m)
    v = v + rule.one_minus_beta2 * (g * g - v)
    return w - (rule.rate * m / at_least(square_root(v) + rule.eps, TINY) + rule.weight_decay * w), m, v


@inline
def ftrl_rule(lr: float, l1: float, l2: float, l2_shrinkage: float, lr_power: float) -> FtrlRule:
    return FtrlRule(lr, lr * l1, 2 * lr * l2, 2 * l2_shrinkage, -lr_power)


@inline
def ftrl_root(rule: FtrlRule, n: Any) -> Any:
    return at_least(root(n, rule.power), TINY)


def ftrl_curvature(rule: FtrlRule, n: float) -> float:
    return float(np.float32(ftrl_root(rule, np.float64(n))) + rule.twice_l2)


@inline
def ftrl_linear(rule: FtrlRule, w: float, n: float, z: float, h: float, m: float) -> tuple[float, float]:
    """The new linear term and the curvature, for shrunk gradient ``h`` and trial accumulator ``m``."""
    new_root = ftrl_root(rule, m)
    return z + (rule.lr * h - (new_root - ftrl_root(rule, n)) * w), new_root + rule.twice_l2


@inline
def ftrl(rule: FtrlRule, w: float, n: float, z: float, g: float) -> tuple[float, float, float]:
    m = n + g * g
    z, q = ftrl_linear(rule, w, n, z, g + rule.twice_shrinkage * w, m)
    return (within(z, rule.l1) - z) / q, m, z


@inline
def group_ftrl(rule: FtrlRule, w: float, n: float, z: float, g: float) -> tuple[float, float, float]:
    """The weight has yet to be multiplied by the row's ``group_shrinkage``."""
    h = g + rule.twice_shrinkage * w
    z, q = ftrl_linear(rule, w, n, z, h, n + h * h)
    return z / q, n + g * g, z  # DeepRec steps by h² but stores g².


@inline
def group_offset(rule: FtrlRule, squares: Any) -> float:
    """``l1`` over the norm of a row's linear terms."""
    return rule.l1 / max(math.sqrt(squares), TINY)


@inline
def group_shrinkage(rule: FtrlRule, squares: Any) -> Any:
    return min(group_offset(rule, squares) - np.float32(1), _ZERO)


@inline
def aligned_linear(rule: FtrlRule, w: float, n: float) -> float:
    """The linear term from which FTRL rebuilds ``w``."""
    return _ZERO if w == 0 else -((ftrl_root(rule, n) + rule.twice_l2) * w + math.copysign(rule.l1, w))


@inline
def without_l1(rule: FtrlRule) -> FtrlRule:
    return FtrlRule(rule.lr, _ZERO, rule.twice_l2, rule.twice_shrinkage, rule.power)


@inline
def scaled_ftrl(rule: FtrlRule, scale: float, w: float, n: float, z: float, g: float) -> Any:
    w, n, z = ftrl(rule, w, n, z * scale, g)
    return w, n, z / scale


@inline
def dense_ftrl(settings: Any, w: float, n: float, z: float, g: float) -> tuple[float, float, float]:
    """``settings`` are those of ``ftrl_rule``, then the factor that turns ``z`` into the rule's ``lr·z``."""
    return scaled_ftrl(ftrl_rule(*settings[:5]), settings[5], w, n, z, g)


@inline
def dense_adagrad(settings: Any, w: float, n: float, g: float) -> tuple[float, float]:
    """``settings`` are those of ``AdagradRule``, then 1 to update the accumulator or 0 to leave it."""
    n = n + settings[2] * g * g
    return adagrad_weight(AdagradRule(settings[0], settings[1]), w, n, g), n


def _step_sgd(rule: Any, w: int, g: int, dim: int) -> None:
    add_row(w, g, -rule.lr, dim)


def _step_keep(rule: Any, w: int, g: int, dim: int) -> None:
    copy_row(w + dim * FLOAT, g, dim)


def _step_adagrad(rule: Any, w: int, g: int, dim: int) -> None:
    n = w + dim * FLOAT
    for j in spans(dim):
        new_w, new_n = adagrad(rule, load(w, j, dim), load(n, j, dim), load(g, j, dim))
        store(w, j, dim, new_w)
        store(n, j, dim, new_n)


def _step_rowwise_adagrad(rule: Any, w: int, g: int, dim: int) -> None:
    floats_at(w)[dim], rate = rowwise_adagrad(rule, floats_at(w)[dim], dot_rows(g, g, dim), dim)
    add_row(w, g, rate, dim)


def _step_adagrad_decay(rule: Any, w: int, g: int, dim: int) -> None:
    n, decays = w + dim * FLOAT, floats_at(w + 2 * dim * FLOAT)
    if rule.periods > decays[0]:
        decays[0] += 1
        for j in spans(dim):
            store(n, j, dim, decayed(rule, load(n, j, dim)))
    step_record(AdagradRule(rule.lr, rule.eps), w, g, dim)


def _step_adam(rule: Any, w: int, g: int, dim: int) -> None:
    m, v = w + dim * FLOAT, w + 2 * dim * FLOAT
    for j in spans(dim):
        new_w, new_m, new_v = adam(rule, load(w, j, dim), load(m, j, dim), load(v, j, dim), load(g, j, dim))
        store(w, j, dim, new_w)
        store(m, j, dim, new_m)
        store(v, j, dim, new_v)


def _step_ftrl(rule: Any, w: int, g: int, dim: int) -> None:
    n, z = w + dim * FLOAT, w + 2 * dim * FLOAT
    for j in spans(dim):
        new_w, new_n, new_z = ftrl(rule, load(w, j, dim), load(n, j, dim), load(z, j, dim), load(g, j, dim))
        store(w, j, dim, new_w)
        store(n, j, dim, new_n)
        store(z, j, dim, new_z)


def _step_group_ftrl(rule: Any, w: int, g: int, dim: int) -> None:
    n, z = w + dim * FLOAT, w + 2 * dim * FLOAT
    squares = zeros(w)
    for j in spans(dim):
        new = group_ftrl(rule, load(w, j, dim), load(n, j, dim), load(z, j, dim), load(g, j, dim))
        store(w, j, dim, new[0])
        store(n, j, dim, new[1])
        store(z, j, dim, new[2])
        squares = squares + new[2] * new[2]
    shrink = group_shrinkage(rule, total(squares))
    for j in spans(dim):
        store(w, j, dim, load(w, j, dim) * shrink + 0)  # Adding 0 turns -0.0 into 0.0.


def _align_ftrl(rule: Any, w: int, dim: int) -> None:
    n, z = w + dim * FLOAT, w + 2 * dim * FLOAT
    for j in range(dim):
        floats_at(z)[j] = aligned_linear(rule, floats_at(w)[j], floats_at(n)[j])


def _align_group_ftrl(rule: Any, w: int, dim: int) -> None:
    z = w + 2 * dim * FLOAT
    align_record(without_l1(rule), w, dim)
    add_row(z, z, group_offset(rule, dot_rows(z, z, dim)), dim)


def _align_nothing(rule: Any, w: int, dim: int) -> None:
    pass


_STEPS: dict[type, Callable[..., None]] = {
    SgdRule: _step_sgd,
    KeepRule: _step_keep,
    AdagradRule: _step_adagrad,
    RowwiseAdagradRule: _step_rowwise_adagrad,
    AdagradDecayRule: _step_adagrad_decay,
    AdamRule: _step_adam,
    FtrlRule: _step_ftrl,
    GroupFtrlRule: _step_group_ftrl,
}
_ALIGNS: dict[type | None, Callable[..., None]] = {FtrlRule: _align_ftrl, GroupFtrlRule: _align_group_ftrl}


def step_record(rule: Any, w: int, g: int, dim: int) -> None:
    """Take one step on the record at address ``w``, with the gradient at address ``g``."""
    raise TypeError("step_record runs inside kernels only.")


def align_record(rule: Any, w: int, dim: int) -> None:
    """Set the slots from which FTRL rebuilds the weights, so that it gets those now in the record."""
    raise TypeError("align_record runs inside kernels only.")


@overload(step_record, jit_options=INLINE_OPTIONS)
def _choose_step(rule: Any, w: int, g: int, dim: int) -> Callable[..., None]:
    return _STEPS[rule.instance_class]


@overload(align_record, jit_options=INLINE_OPTIONS)
def _choose_align(rule: Any, w: int, dim: int) -> Callable[..., None]:
    return _ALIGNS.get(getattr(rule, "instance_class", None), _align_nothing)
