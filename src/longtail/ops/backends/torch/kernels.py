"""The array ops on PyTorch tensors, with autograd."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from longtail.ops.apply import shared_memory
from longtail.ops.backends import numpy as on_numpy
from longtail.ops.backends import portable
from longtail.ops.backends.torch.arrays import BACKEND, SIGNED, as_signed, from_numpy, to_numpy, viewed_like
from longtail.ops.dtypes import BOOL, FLOATS, NUMBERS
from longtail.ops.lookup import LOOKUPS, Lookup
from longtail.ops.registry import register

_PLAIN = {torch.Tensor, torch.nn.Parameter}
_FUSED_FROM = 1 << 15  # Numbers in each term. Below that, the way to Numba and back costs more than it saves.


def _suits_numba(*tensors: Any) -> bool:
    """Whether these are just memory on the CPU, and no tracer or transform needs to see the ops on them."""
    if (
        torch.compiler.is_compiling()
        or not tensors[0].is_cpu
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or torch._C._get_tracing_state()
        or torch._C._functorch.is_legacy_batchedtensor(tensors[0])
    ):
        return False
    return _PLAIN.issuperset(map(type, tensors))


def _indices(tensor: Any) -> np.ndarray:
    return tensor.contiguous().numpy()


def _is_valid(valid: Any, op: str) -> bool:
    message = f"{op}: an index is out of range or out of order."
    if torch.compiler.is_compiling():
        torch._assert_async(valid, message)
        return True
    verdicts = BACKEND.host(valid)
    if verdicts.ndim and not verdicts.all():  # The op could not say which in a batch.
        raise ValueError(message)
    return bool(verdicts.all())


class _Computed(torch.autograd.Function):
    """Attaches its gradient to a result that Numba has computed."""

    @staticmethod
    def forward(context: Any, result: Any, gradient: Any, needed: Any, *inputs: Any) -> Any:
        context.gradient = gradient
        context.save_for_backward(*needed)  # So autograd notices if they change before the backward pass.
        return from_numpy(result)

    @staticmethod
    def backward(context: Any, grad: Any) -> Any:
        return None, None, None, *context.gradient(grad, *context.saved_tensors)


def _tracked(result: Any, inputs: Sequence[Any], gradient: Callable[..., Any], *needed: Any) -> Any:
    """``result`` as a tensor. ``gradient(grad, *needed)`` gives those of ``inputs``."""
    for each in inputs:
        if each is not None and each.requires_grad and torch.is_grad_enabled():
            return _Computed.apply(result, gradient, needed, *inputs)
    return from_numpy(result)


@register("torch", NUMBERS, "add_n")
def add_n(tensors: list[Any]) -> Any:
    first, count = tensors[0], len(tensors)
    if first.numel() >= _FUSED_FROM and _suits_numba(*tensors):
        total = on_numpy.sums.add_n(list(map(to_numpy, tensors)))
        return _tracked(total, tensors, lambda grad: [grad] * count)
    if count == 1:
        return first.clone()
    if first.dtype in SIGNED:
        return viewed_like(add_n(list(map(as_signed, tensors))), first)
    return functools.reduce(operator.add, tensors)


@register("torch", FLOATS, "l2_loss")
def l2_loss(x: Any) -> Any:
    if _suits_numba(x):
        return _tracked(on_numpy.sums.l2_loss(to_numpy(x)), [x], lambda grad, x: [x * grad], x)
    return portable.l2_loss(BACKEND, x).to(x.dtype)


@register("torch", (BOOL, *NUMBERS), "sparse_fill_empty_rows", "ragged_fill_empty_rows")
def fill_empty_rows(
    op: str, indices: Any, values: Any, shape: tuple[int, ...], default: Any, capacity: Any
) -> Any:
    if _suits_numba(values, indices, default):
        result = on_numpy.fill.fill_empty_rows(
            op, _indices(indices), to_numpy(values), shape, to_numpy(default), capacity
        )
        if result is None:
            return None
        reverse, count = torch.from_numpy(result[3]), result[4]
        filled = _tracked(
            result[1], [values, default], lambda grad, at: fill_empty_rows_grad(at, grad[:count]), reverse
        )
        return torch.from_numpy(result[0]), filled, torch.from_numpy(result[2]), reverse, count
    room = len(values) + shape[0] if capacity is None else capacity
    result, valid = portable.fill_empty_rows(
        BACKEND, indices, as_signed(values), shape, as_signed(default), room
    )
    out_indices, out_values, empty, reverse, count = result
    if capacity is None:
        count = int(count)
        out_indices, out_values, is_valid = out_indices[:count], out_values[:count], count >= 0
    else:
        is_valid = _is_valid(valid, op)
        if torch.compiler.is_compiling():
            torch._assert_async(count <= capacity, f"{op}: capacity is below the number of entries.")
    return (out_indices, viewed_like(out_values, values), empty, reverse, count) if is_valid else None


@register("torch", NUMBERS, "sparse_fill_empty_rows_grad", "ragged_fill_empty_rows_grad")
def fill_empty_rows_grad(reverse: Any, grads: Any) -> Any:
    if _suits_numba(grads, reverse) and not (grads.requires_grad and torch.is_grad_enabled()):
        result = on_numpy.fill.fill_empty_rows_grad(_indices(reverse), to_numpy(grads))
        return result and tuple(map(from_numpy, result))
    result, valid = portable.fill_empty_rows_grad(BACKEND, reverse, as_signed(grads))
    return [viewed_like(each, grads) for each in result] if _is_valid(valid, "fill_empty_rows_grad") else None


@register("torch", FLOATS, *LOOKUPS)
def look_up(params: Any, indices: Any, ids: Any, weights: Any, how: Lookup) -> Any:
    inputs = (params, indices, ids, weights)
    if not _suits_numba(params, indices, ids, params if weights is None else weights):
        result, valid = portable.look_up(BACKEND, *inputs, how)
        return result if _is_valid(valid, "embedding_lookup_sparse") else None
    result = _look_up_on_numba(*inputs, how)
    return (
        None if result is None else _tracked(result, inputs, functools.partial(_look_up_grads, how), *inputs)
    )


def _look_up_on_numba(params: Any, indices: Any, ids: Any, weights: Any, how: Lookup, *grad: Any) -> Any:
    scales = None if weights is None else to_numpy(weights)
    return on_numpy.lookup.look_up_array(
        to_numpy(params), _indices(indices), _indices(ids), scales, how, *map(to_numpy, grad)
    )


def _look_up_grads(how: Lookup, grad: Any, params: Any, indices: Any, ids: Any, weights: Any) -> list[Any]:
    inputs = (params, indices, ids, weights)
    wanted = [each is not None and each.requires_grad for each in inputs]
    if torch.is_grad_enabled() or not _suits_numba(grad):  # The gradient is to be differentiated in turn.
        with torch.enable_grad():
            # Through views, or a path from `params` to `weights` would be counted here and by the caller.
            views: list[Any] = [each if each is None else each.view_as(each) for each in inputs]
            result, _ = portable.look_up(BACKEND, views[0], indices, ids, views[3], how)
        leaves = [each for each, is_wanted in zip(views, wanted, strict=True) if is_wanted]
        grads = iter(torch.autograd.grad(result, leaves, grad, create_graph=True))
        return [next(grads) if is_wanted else None for is_wanted in wanted]
    used, rows, of_weights = _look_up_on_numba(*inputs, how, grad)
    of_params = None
    if params.requires_grad:
        of_params = torch.zeros_like(params).index_add_(0, from_numpy(used), from_numpy(rows))
    return [of_params, None, None, None if weights is None else from_numpy(of_weights)]


@register("torch", FLOATS, "sparse_apply_ftrl", "sparse_apply_adagrad")
def sparse_apply(op: str, state: Any, grad: Any, indices: Any, settings: Any, _: Any) -> Any:
    if _suits_numba(*state, grad, indices) and not any(map(torch.is_neg, state)):
        arrays = tuple(map(to_numpy, state))
        if on_numpy.apply.sparse_apply(op, arrays, to_numpy(grad), _indices(indices), settings) is None:
            return None
        torch.autograd.graph.increment_version(state)
        return *state, True
    for i, each in enumerate(state):
        if each.numel() and each.data_ptr() == state[i - 1].data_ptr():
            raise shared_memory(op, i)
    with torch.no_grad(), on_numpy.apply.STEPPING:
        if not portable.step_is_valid(BACKEND, len(state[0]), grad, indices):
            return None
        turns, grad = portable.turns(BACKEND, indices), grad.clone()  # It may be a view of the state.
        for chosen in turns.argsort().split(turns.bincount().tolist()) if len(turns) else ():
            rows = indices[chosen]
            new = portable.stepped(BACKEND, [each[rows] for each in state], grad[chosen], settings)
            for each, values in zip(state, new, strict=True):
                each[rows] = values
    return *state, True
