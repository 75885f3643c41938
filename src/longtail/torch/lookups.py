"""A lookup as autograd sees it. Under ``torch.compile`` both of its halves are custom ops."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from longtail.table.arrays import Arrays
from longtail.torch.links import as_tensor, is_parallel, link_at


def _bags(arrays: Arrays, ids: Tensor, offsets: Tensor, weights: Tensor | None, padding: int | None) -> Any:
    """The ids, offsets and weights that are left without the padding, and which those are."""
    keys, bounds, scales = arrays.ids(arrays.own(ids)), arrays.own(offsets), arrays.own(weights)
    if padding is None:
        return keys, bounds, scales, slice(None)
    bounds, kept = arrays.bags(keys, bounds, scales, "sum")[1], keys != padding
    bounds = arrays.joined([bounds[:1], kept.cumsum(0)])[bounds]
    return keys[kept], bounds, None if scales is None else scales[kept], kept


@torch.compiler.disable
def _read(
    handle: Tensor,
    ids: Tensor,
    offsets: Tensor | None,
    weights: Tensor | None,
    combiner: str,
    padding: int | None,
    dim: int,
    device: torch.device,
) -> Tensor:
    waiting = link_at(handle).waiting
    table, wrapper = waiting.table, DistributedDataParallel._get_active_ddp_module()
    if wrapper is not None and not waiting.exchange and is_parallel(wrapper.process_group):
        raise RuntimeError(
            "DistributedDataParallel does not keep tables equal. Create longtail.torch.Optimizer(model) on "
            "every rank, even if the tables are frozen: it gives all ranks the first one's rows."
        )
    with table.store.arrays() as arrays:
        if offsets is not None:
            keys, bounds, scales, _ = _bags(arrays, ids, offsets, weights, padding)
            rows = table.lookup_pooled(keys, bounds, weights=scales, combiner=combiner)
        else:
            rows = table.lookup(keys := arrays.ids(arrays.own(ids)))
            if padding is not None:
                rows[keys == padding] = 0
    return as_tensor(rows).to(device).detach()  # Autograd would forbid changing a view in place.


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
    link, result = link_at(handle), grad.new_zeros(1 + of_weights * ids.numel())
    table = link.waiting.table
    with table.store.arrays() as arrays:
        grads = arrays.own(grad).reshape(-1, grad.shape[-1])
        if unique is not None:  # Compiled code reuses its buffers at once.
            grads = arrays.copy(grads)
        if offsets is None:
            keys = arrays.ids(arrays.own(ids)).ravel()
            if padding is None:
                link.stage(arrays.copy(keys), grads)
            else:
                link.stage(keys[keys != padding], grads[keys != padding])
            return result
        keys, bounds, scales, kept = _bags(arrays, ids, offsets, weights, padding)
        if of_weights:
            found = table.pooled_weight_grads(keys, bounds, grads, weights=scales, combiner=combiner)
            places = kept if padding is None else as_tensor(kept).to(grad.device)
            result[1:][places] = as_tensor(found).to(grad.device)
        if of_table:
            link.stage(arrays.copy(keys), grads, *arrays.shares(arrays.bags(keys, bounds, scales, combiner)))
    return result


_read_op = torch.library.custom_op("longtail::read", _read, mutates_args=())
_record_op = torch.library.custom_op("longtail::record", _record, mutates_args=())


@_read_op.register_fake
def _(handle: Tensor, ids: Tensor, offsets: Tensor | None, *rest: Any) -> Tensor:
    shape = ids.shape if offsets is None else (offsets.shape[0] - 1,)
    return torch.empty((*shape, rest[-2]), dtype=torch.float32, device=rest[-1])


@_record_op.register_fake
def _(handle: Tensor, ids: Tensor, *rest: Any) -> Tensor:
    return rest[-4].new_empty(1 + ids.numel() if rest[-3] else 1)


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
        ctx.settings = combiner, padding
        read = _read_op if torch.compiler.is_compiling() else _read
        return read(handle, ids, offsets, weights, combiner, padding, dim, link.device)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        saved, of_table, of_weights = ctx.saved_tensors, ctx.needs_input_grad[0], ctx.needs_input_grad[4]
        arguments = (*saved, *ctx.settings, grad, of_weights, of_table)
        if torch.compiler.is_compiling():
            # The compiler would merge two calls with equal arguments, but never two empty tensors.
            grads = _record_op(*arguments, torch.empty(0))
        else:
            grads = _record(*arguments, None)
        link, weights = grads[:1], grads[1:].to(saved[3].device) if of_weights else None
        return link if of_table else None, None, None, None, weights, None, None, None
