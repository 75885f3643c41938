"""The optimizers' steps on records, by the CPU's formulas.

A rule that looks at a whole row first finds the row's factor, in a kernel of its own. ``settings`` holds the
fields of one rule, or of several among which each record has its own.
"""

from typing import Any, NamedTuple

import numpy as np
import torch

from longtail.kernels import rules
from longtail.kernels.cuda.gpu import Gpu
from longtail.kernels.cuda.jit import Floats, Form, Ints, Kernel
from longtail.kernels.cuda.primitives import TEAM, TEAM_BITS, columns, each, fields_at, is_given
from longtail.kernels.cuda.records import dithered, read, slots_of, write
from longtail.kernels.jit import inline
from longtail.kernels.records import DIM, DTYPE, FLOAT32

_RULES = (
    rules.SgdRule,
    rules.AdagradRule,
    rules.AdamRule,
    rules.FtrlRule,
    rules.RowwiseAdagradRule,
    rules.AdagradDecayRule,
    rules.GroupFtrlRule,
)
_SGD, _ADAGRAD, _ADAM, _FTRL, _ROWWISE, _DECAY, _GROUP_FTRL = range(7)
FIELDS = 5  # Of the longest rule. Shorter ones are padded.


@inline
def _fields(settings: Any, rule_of: Any, i: int) -> tuple[Any, ...]:
    return fields_at(settings, rule_of[i] * FIELDS if is_given(rule_of) else 0)


@inline
def _row_factor(kind: int, fields: Any, form: Form, record: int, grads: Any, first: int) -> Any:
    """Also steps the slots of which a row has one."""
    dim, slots, squares = form[DIM], slots_of(form, record), np.float32(0)
    if kind == _DECAY:
        is_due = np.float32(rules.AdagradDecayRule(*fields).periods > slots[dim])
        slots[dim] += is_due
        return is_due
    for j in range(dim):
        term = grads[first + j]
        if kind == _GROUP_FTRL:
            term = rules.group_ftrl(
                rules.FtrlRule(*fields), read(form, record, j), slots[j], slots[dim + j], term
            )[2]
        squares += term * term
    if kind == _GROUP_FTRL:
        return rules.group_shrinkage(rules.FtrlRule(*fields), squares)
    slots[0], rate = rules.rowwise_adagrad(rules.AdagradRule(fields[0], fields[1]), slots[0], squares, dim)
    return rate


@inline
def _stepped(kind: int, fields: Any, form: Form, record: int, j: int, g: Any, factor: Any) -> Any:
    """Step a weight's slots, and return the weight."""
    w, slots, second = read(form, record, j), slots_of(form, record), form[DIM] + j
    if kind == _SGD or kind == _ROWWISE:  # noqa: SIM109
        return w + g * (factor if kind == _ROWWISE else -fields[0])
    if kind == _ADAM:
        w, slots[j], slots[second] = rules.adam(rules.AdamRule(*fields), w, slots[j], slots[second], g)
    elif kind == _FTRL:
        w, slots[j], slots[second] = rules.ftrl(rules.FtrlRule(*fields), w, slots[j], slots[second], g)
    elif kind == _GROUP_FTRL:
        w, slots[j], slots[second] = rules.group_ftrl(rules.FtrlRule(*fields), w, slots[j], slots[second], g)
        w = w * factor + np.float32(0)  # Adding 0 turns -0.0 into 0.0.
    else:
        n = rules.decayed(rules.AdagradDecayRule(*fields), slots[j]) if factor else slots[j]
        w, slots[j] = rules.adagrad(rules.AdagradRule(fields[0], fields[1]), w, n, g)
    return w


@Kernel
def find_factors(
    count: int,
    kind: int,
    settings: Floats,
    rule_of: Ints,
    form: Form,
    records: Ints,
    sums: Floats,
    out: Floats,
) -> None:
    for i in each(count):
        if records[i]:
            out[i] = _row_factor(kind, _fields(settings, rule_of, i), form, records[i], sums, i * form[DIM])


@Kernel
def step_weights(
    items: int,
    kind: int,
    settings: Floats,
    rule_of: Ints,
    form: Form,
    records: Ints,
    sums: Floats,
    factors: Floats,
    ids: Ints,
    step: int,
) -> None:
    for item in each(items):
        i = item >> TEAM_BITS
        record, fields = records[i], _fields(settings, rule_of, i)
        for j in columns(item, form[DIM] if record else 0):
            factor = factors[i] if is_given(factors) else np.float32(0)
            w = _stepped(kind, fields, form, record, j, sums[i * form[DIM] + j], factor)
            write(form, record, j, w if form[DTYPE] == FLOAT32 else dithered(form, ids[i], step, j, w))


@Kernel
def step_in_turn(
    count: int, settings: Floats, form: Form, records: Ints, starts: Ints, sources: Ints, grads: Floats
) -> None:
    """``GroupFtrl`` on float32 records, once for each gradient in a record's run."""
    fields = fields_at(settings, 0)
    for i in each(count):
        for entry in range(starts[i], starts[i + 1]):
            first = sources[entry] * form[DIM]
            factor = _row_factor(_GROUP_FTRL, fields, form, records[i], grads, first)
            for j in range(form[DIM]):
                w = _stepped(_GROUP_FTRL, fields, form, records[i], j, grads[first + j], factor)
                write(form, records[i], j, w)


@Kernel
def align(count: int, kind: int, settings: Floats, form: Form, records: Ints) -> None:
    """Set the linear terms from which FTRL rebuilds the weights that are there."""
    rule, dim = rules.FtrlRule(*fields_at(settings, 0)), form[DIM]
    own = rules.without_l1(rule) if kind == _GROUP_FTRL else rule
    for i in each(count):
        slots, squares = slots_of(form, records[i]), np.float32(0)
        for j in range(dim):
            slots[dim + j] = rules.aligned_linear(own, read(form, records[i], j), slots[j])
            squares += slots[dim + j] * slots[dim + j]
        for j in range(dim if kind == _GROUP_FTRL else 0):
            slots[dim + j] += slots[dim + j] * rules.group_offset(rule, squares)


class Rules(NamedTuple):
    """Rules of one type, on the GPU."""

    kind: int
    settings: torch.Tensor  # [..., field]

    @staticmethod
    def of(gpu: Gpu, rule_type: type, fields: Any) -> "Rules":
        values = np.asarray(fields, np.float32)
        padded = np.zeros((*values.shape[:-1], FIELDS), np.float32)
        padded[..., : values.shape[-1]] = values
        return Rules(_RULES.index(rule_type), gpu.upload(padded))


class Step:
    """Takes all the memory that a step needs, and compiles its kernels, before anything is changed."""

    def __init__(self, gpu: Gpu, own: Rules, sums: torch.Tensor) -> None:
        self._gpu, self._rules, self._sums, self._factors = gpu, own, sums, None
        if own.kind >= _ROWWISE:
            self._factors = gpu.empty(len(sums), dtype=torch.float32)
            gpu.compile(find_factors)
        gpu.compile(step_weights)

    def take(self, form: Any, records: Any, rule_of: Any = None, ids: Any = None, step: int = 0) -> None:
        """A record of 0 is left out. ``ids`` and ``step`` decide how 16-bit weights round."""
        shared = *self._rules, rule_of, form, records, self._sums, self._factors
        if self._factors is not None:
            find_factors(self._gpu, len(records), *shared)
        step_weights(self._gpu, len(records) * TEAM, *shared, ids, step)
