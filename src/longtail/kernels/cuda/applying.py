"""Optimizer steps on the listed rows of dense arrays. One thread meets a number's repeats in order."""

from longtail.kernels.cuda.jit import Ints, Kernel, Reals
from longtail.kernels.cuda.primitives import each, fields_at, is_given
from longtail.kernels.rules import FtrlRule, dense_adagrad, scaled_ftrl


@Kernel
def apply_rows(
    items: int,
    dim: int,
    count: int,
    rows: Ints,
    order: Ints,
    grad: Reals,
    settings: Reals,
    var: Reals,
    accum: Reals,
    linear: Reals,
) -> None:
    """``rows`` are sorted. ``settings`` are an FTRL rule and its scale or, without ``linear``, Adagrad's."""
    for item in each(items):
        turn, column = item // dim, item % dim
        row = rows[turn]
        if turn and rows[turn - 1] == row:
            continue
        at = row * dim + column
        w, n = var[at], accum[at]
        z = linear[at] if is_given(linear) else w
        while turn < count and rows[turn] == row:
            g = grad[order[turn] * dim + column]
            if is_given(linear):
                rule = FtrlRule(*fields_at(settings, 0))
                w, n, z = scaled_ftrl(rule, settings[5], w, n, z, g)
            else:
                w, n = dense_adagrad((settings[0], settings[1], settings[2]), w, n, g)
            turn += 1
        var[at], accum[at] = w, n
        if is_given(linear):
            linear[at] = z
