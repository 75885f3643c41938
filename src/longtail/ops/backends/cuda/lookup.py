"""Pooled lookups on a GPU. A bag's rows are summed where they lie, in a fixed order."""

from collections.abc import Callable
from typing import Any

import torch

from longtail.kernels.cuda import runs
from longtail.kernels.cuda.gpu import Gpu
from longtail.kernels.pooling import COMBINERS
from longtail.ops.backends import portable
from longtail.ops.backends.torch.arrays import BACKEND
from longtail.ops.lookup import Lookup


def pool(gpu: Gpu, xp: Any, matrix: Any, entries: portable.Entries, count: int, how: Lookup) -> Any:
    """In the place of ``portable.pool``."""
    bags, kept, ids, weights = entries
    if how.is_safe:  # Dropped entries go after the last bag.
        bags, order = bags.where(kept, count).sort(stable=True)
        ids, weights = ids[order], None if weights is None else weights[order]
    if how.max_norm < torch.inf or matrix.element_size() < 4 or matrix.is_neg() or not matrix.is_contiguous():
        matrix, ids = portable.rows_of(xp, matrix, ids, how.max_norm).contiguous(), gpu.arange(len(ids))
    offsets = torch.searchsorted(bags := bags.contiguous(), gpu.arange(count + 1))
    weights = None if weights is None else weights.resolve_neg().contiguous()
    _, scales = runs.shares_of(gpu, len(ids), offsets, weights, COMBINERS.index(how.combiner), matrix.dtype)
    return runs.Runs(offsets, ids.contiguous(), scales, bags).sums(gpu, matrix)


def look_up_grads(
    read: Callable[[Any], Any],
    limit: int | None,
    indices: Any,
    ids: Any,
    weights: Any,
    how: Lookup,
    grad: Any,
) -> Any:
    """``read`` gives the rows of ids below ``limit``. The default is listed once, for all empty rows."""
    valid, (bags, kept, _, _) = portable.entries_of(BACKEND, indices, ids, weights, how, limit)
    if not valid:
        return None
    used = ids[kept]
    if how.default_id is not None and len(bags[kept].unique()) < grad.shape[: len(how.sizes)].numel():
        used, how = with_default(used, how)
    else:
        how = how._replace(default_id=None)
    with torch.inference_mode(False), torch.enable_grad():
        rows, places = read(used), (kept.cumsum(0) - 1).where(kept, -1)
        rows = torch.cat([rows, rows.new_zeros((1, *how.row))]).detach().requires_grad_()  # Never none.
        leaves = [rows] if weights is None else [rows, weights.detach().clone().requires_grad_()]
        result, _ = portable.look_up(BACKEND, rows, indices.clone(), places, (*leaves, None)[1], how)
        grads = torch.autograd.grad(result, leaves, grad, materialize_grads=True)
    return used, grads[0][:-1], (*grads, None)[1]


def look_up_array_grads(params: Any, *arguments: Any) -> Any:
    return look_up_grads(lambda ids: params[ids], len(params), *arguments)


def with_default(ids: Any, how: Lookup) -> tuple[Any, Lookup]:
    """The ids and then the default one, and a lookup whose default is that last place."""
    assert how.default_id is not None
    signed = (how.default_id + 2**63) % 2**64 - 2**63
    return torch.cat([ids, ids.new_full((1,), signed)]), how._replace(default_id=len(ids))
