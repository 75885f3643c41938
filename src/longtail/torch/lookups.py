"""A lookup as autograd sees it. Under ``torch.compile`` both of its halves are custom ops."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from longtail.table.arguments import as_bags, as_ids
from longtail.table.table import shares_of
from longtail.torch.links import is_parallel, link_at


def _host(tensor: Tensor) -> np.ndarray:
    return tensor.numpy(force=True)


def _bags(
    ids: Tensor, offsets: Tensor, weights: Tensor | None, padding: int | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None, np.ndarray | slice]:
    """The ids, offsets and weights that are left without the padding, and which those are."""
    keys, bounds, scales = as_ids(_host(ids)), _host(offsets), None if weights is None else _host(weights)
    if padding is None:
        return keys, bounds, scales, slice(None)
    bounds, kept = as_bags(keys, bounds, scales, "sum")[1], keys != padding
    return keys[kept], np.append(0, kept.cumsum())[bounds], None if scales is None else scales[kept], kept


@torch.compiler.disable
def _read(
    handle: Tensor,
    ids: Tensor,
    offsets: Tensor | None,
    weights: Tensor | None,
    combiner: str,
    padding: int | None,
    dim: int,
) -> Tensor:
    waiting = link_at(handle).waiting
    table, wrapper = waiting.table, DistributedDataParallel._get_active_ddp_module()
    if wrapper is not None and not waiting.exchange and is_parallel(wrapper.process_group):
        raise RuntimeError(
            "DistributedDataParallel does not keep tables equal. Create longtail.torch.Optimizer(model) on "
            "every rank, even if the tables are frozen: it gives all ranks the first one's rows."
        )
    if offsets is not None:
        keys, bounds, scales, _ = _bags(ids, offsets, weights, padding)
        return torch.from_numpy(table.lookup_pooled(keys, bounds, weights=scales, combiner=combiner))
    keys = as_ids(_host(ids))
    rows = table.lookup(keys)
    if padding is not None:
        rows[keys == padding] = 0
    return torch.from_numpy(rows)


@torch.compiler.disable
def _record(
    handle: Tensor,
    ids: Tensor,
    offsets: Tensor | None,
    weights: Tensor | None,
    combiner: str,
    padding: int | None,
    grad: Tensor,
    of_weights: bool,
    of_table: bool,
    unique: Tensor | None,
) -> Tensor:
    """Leave the table's gradient for its next step. Return the link's, which is 0, and then the weights'."""
    link, result = link_at(handle), np.zeros(1 + of_weights * ids.numel(), np.float32)
    table, grads = link.waiting.table, _host(grad).reshape(-1, grad.shape[-1])
    if unique is not None:  # Compiled code reuses its buffers at once.
        grads = grads.copy()
    if offsets is None:
        keys = as_ids(_host(ids)).ravel()
        link.stage(
            *((keys.copy(), grads) if padding is None else (keys[keys != padding], grads[keys != padding]))
        )
        return torch.from_numpy(result)
    keys, bounds, scales, kept = _bags(ids, offsets, weights, padding)
    if of_weights:
        result[1:][kept] = table.pooled_weight_grads(keys, bounds, grads, weights=scales, combiner=combiner)
    if of_table:
        link.stage(keys.copy(), grads, *shares_of(as_bags(keys, bounds, scales, combiner)))
    return torch.from_numpy(result)


_read_op = torch.library.custom_op("longtail::read", _read, mutates_args=())
_record_op = torch.library.custom_op("longtail::record", _record, mutates_args=())


@_read_op.register_fake
def _(handle: Tensor, ids: Tensor, offsets: Tensor | None, *rest: Any) -> Tensor:
    shape = ids.shape if offsets is None else (offsets.shape[0] - 1,)
    return torch.empty((*shape, rest[-1]), dtype=torch.float32, device="cpu")


@_record_op.register_fake
def _(handle: Tensor, ids: Tensor, *rest: Any) -> Tensor:
    return torch.empty(1 + ids.numel() if rest[-3] else 1, dtype=torch.float32, device="cpu")


class Lookup(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        link: Tensor,
        handle: Tensor,
        ids: Tensor,
        offsets: Tensor | None,
        weights: Tensor | None,
        combiner: str,
        padding: int | None,
        dim: int,
    ) -> Tensor:
        ctx.save_for_backward(handle, ids, offsets, weights)
        ctx.settings, ctx.device = (combiner, padding), link.device
        read = _read_op if torch.compiler.is_compiling() else _read
        return read(handle, ids, offsets, weights, combiner, padding, dim)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        saved, of_table, of_weights = ctx.saved_tensors, ctx.needs_input_grad[0], ctx.needs_input_grad[4]
        arguments = (*saved, *ctx.settings, grad, of_weights, of_table)
        if torch.compiler.is_compiling():
            # The compiler would merge two calls with equal arguments, but never two empty tensors.
            grads = _record_op(*arguments, torch.empty(0))
        else:
            grads = _record(*arguments, None)
        link, weights = grads[:1].to(ctx.device), grads[1:].to(saved[3].device) if of_weights else None
        return link if of_table else None, None, None, None, weights, None, None, None
