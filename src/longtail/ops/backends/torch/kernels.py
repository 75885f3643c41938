"""The array ops on PyTorch tensors, with autograd."""

import functools
import importlib.util
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from longtail._devices import gpu_named
from longtail.ops.apply import shared_memory
from longtail.ops.backends import numpy as on_numpy
from longtail.ops.backends import portable
from longtail.ops.backends.torch.arrays import BACKEND, SIGNED, as_signed, from_numpy, to_numpy, viewed_like
from longtail.ops.dtypes import BOOL, FLOATS, NUMBERS
from longtail.ops.lookup import LOOKUPS, Lookup
from longtail.ops.registry import register

_PLAIN = {torch.Tensor, torch.nn.Parameter}
_FUSED_FROM = 1 << 15  # Numbers in each term. Below that, the way to Numba and back costs more than it saves.


def _are_plain(*tensors: Any) -> bool:
    """Whether these are just memory, and no tracer or transform needs to see the ops on them."""
    if (
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or torch._C._get_tracing_state()
        or torch._C._functorch.is_legacy_batchedtensor(tensors[0])
    ):
        return False
    return _PLAIN.issuperset(map(type, tensors))


def _suits_numba(*tensors: Any) -> bool:
    return tensors[0].is_cpu and _are_plain(*tensors)


def _gpu_for(*tensors: Any) -> Any:
    """The GPU on which our own kernels can take these, if any."""
    return _gpu_at(tensors[0].device) if _are_plain(*tensors) else None


@functools.cache
def _gpu_at(device: torch.device) -> Any:
    """On ROCm, and without numba-cuda, PyTorch's own ops run on the device."""
    is_ours = device.type == "cuda" and torch.version.cuda and importlib.util.find_spec("numba_cuda")
    return gpu_named(device) if is_ours else None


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
        return result()

    @staticmethod
    def backward(context: Any, grad: Any) -> Any:
        return None, None, None, *context.gradient(grad, *context.saved_tensors)


def _tracked(result: Any, inputs: Sequence[Any], gradient: Callable[..., Any], *needed: Any) -> Any:
    """``result`` as a tensor. ``gradient(grad, *needed)`` gives those of ``inputs``."""
    tensor = result if isinstance(result, torch.Tensor) else from_numpy(result)
    for each in inputs:
        if each is not None and each.requires_grad and torch.is_grad_enabled():
            # In a function, or autograd would take the result for an input.
            return _Computed.apply(lambda: tensor, gradient, needed, *inputs)
    return tensor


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
        return result and _filled(
            torch.from_numpy(result[0]),
            result[1],
            *map(torch.from_numpy, result[2:4]),
            result[4],
            values,
            default,
        )
    if gpu := _gpu_for(values, indices, default):
        from longtail.ops.backends.cuda import fill

        with gpu.working():
            result = fill.fill_empty_rows(gpu, indices, values, shape, default, capacity)
        return result and _filled(*result, values, default)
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


def _filled(*given: Any) -> tuple[Any, ...]:
    """A kernel's results, with the gradient of its values attached."""
    indices, filled, empty, reverse, count, *inputs = given
    filled = _tracked(filled, inputs, lambda grad, at: fill_empty_rows_grad(at, grad[:count]), reverse)
    return indices, filled, empty, reverse, count


@register("torch", NUMBERS, "sparse_fill_empty_rows_grad", "ragged_fill_empty_rows_grad")
def fill_empty_rows_grad(reverse: Any, grads: Any) -> Any:
    is_final = not BACKEND.is_differentiated(grads)
    if is_final and _suits_numba(grads, reverse):
        result = on_numpy.fill.fill_empty_rows_grad(_indices(reverse), to_numpy(grads))
        return result and tuple(map(from_numpy, result))
    if is_final and (gpu := _gpu_for(grads, reverse)):
        from longtail.ops.backends.cuda import fill

        with gpu.working():
            return fill.fill_empty_rows_grad(gpu, reverse, grads)
    result, valid = portable.fill_empty_rows_grad(BACKEND, reverse, as_signed(grads))
    return [viewed_like(each, grads) for each in result] if _is_valid(valid, "fill_empty_rows_grad") else None


@register("torch", FLOATS, *LOOKUPS)
def look_up(params: Any, indices: Any, ids: Any, weights: Any, how: Lookup) -> Any:
    inputs = (params, indices, ids, weights)
    tensors = inputs[: 3 if weights is None else 4]
    if _suits_numba(*tensors):
        result = _look_up_on_numba(*inputs, how)
    elif gpu := _gpu_for(*tensors):
        from longtail.ops.backends.cuda import lookup

        with gpu.working(), torch.no_grad():
            result, valid = portable.look_up(BACKEND, *inputs, how, functools.partial(lookup.pool, gpu))
            result = result.detach() if valid else None
    else:
        result, valid = portable.look_up(BACKEND, *inputs, how)
        return result if _is_valid(valid, "embedding_lookup_sparse") else None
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
    is_final = not torch.is_grad_enabled()  # Else the gradient is to be differentiated in turn.
    if not (is_final and _suits_numba(grad)):
        with torch.enable_grad():
            # Through views, or a path from `params` to `weights` would be counted here and by the caller.
            views: list[Any] = [each if each is None else each.view_as(each) for each in inputs]
            result, _ = portable.look_up(BACKEND, views[0], indices, ids, views[3], how)
        leaves = [each for each, is_wanted in zip(views, wanted, strict=True) if is_wanted]
        grads = iter(torch.autograd.grad(result, leaves, grad, create_graph=not is_final))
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
        grad = grad.clone()  # It may be a view of the state.
        fits = grad.element_size() >= 4 and all(each.is_contiguous() and not each.is_neg() for each in state)
        if fits and (gpu := _gpu_for(*state, grad, indices)):
            from longtail.ops.backends.cuda import apply

            with gpu.working():
                apply.sparse_apply(gpu, state, grad, indices, settings)
            return *state, True
        turns = portable.turns(BACKEND, indices)
        for chosen in turns.argsort().split(turns.bincount().tolist()) if len(turns) else ():
            rows = indices[chosen]
            new = portable.stepped(BACKEND, [each[rows] for each in state], grad[chosen], settings)
            for each, values in zip(state, new, strict=True):
                each[rows] = values
    return *state, True
