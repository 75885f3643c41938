"""Filling empty rows on a GPU. Each op waits for the device once, for its faults and its length."""

from typing import Any

import numpy as np
import torch

from longtail.kernels.cuda import filling
from longtail.kernels.cuda.gpu import Gpu
from longtail.ops.backends.torch.arrays import as_signed, viewed_like

_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def _bits(values: torch.Tensor) -> tuple[torch.Tensor, int]:
    """The values' bits, in place if they are contiguous, and how many words each takes."""
    values = values.detach().resolve_conj().resolve_neg().contiguous()
    if values.dtype is torch.complex128:
        return torch.view_as_real(values).view(torch.int64), 2
    return values.view(_BITS[values.element_size()]), 1


def fill_empty_rows(
    gpu: Gpu, indices: Any, values: Any, shape: tuple[int, ...], default: Any, capacity: int | None
) -> tuple[Any, ...] | None:
    count, rows, rank, indices = len(values), shape[0], len(shape), indices.contiguous()
    empty, tallies = gpu.empty(rows, dtype=torch.uint8).fill_(1), gpu.zeros(rows + 3)
    gaps, faults = tallies[1 : rows + 1], tallies[rows + 1 :]
    filling.survey(gpu, count, indices, rank, gpu.upload(np.array(shape, np.int64)), empty, faults)
    torch.cumsum(empty, 0, dtype=torch.int64, out=gaps)
    added, *found = tallies[rows:].tolist()
    if found[filling.OUTSIDE]:
        return None
    sorted_rows, stride, order = indices, rank, None
    if found[filling.UNSORTED]:
        (sorted_rows, order), stride = indices.view(count, rank)[:, 0].contiguous().sort(stable=True), 1
    end = count + added
    out_indices = gpu.empty(max(end, capacity or 0), *indices.shape[1:])
    out_values, reverse = gpu.empty(len(out_indices), dtype=values.dtype), gpu.empty(count)
    outputs = out_indices, _bits(out_values)[0]
    filling.place_entries(gpu, count, indices, rank, *_bits(values), order, gaps, *outputs, reverse)
    if added:
        filling.place_defaults(
            gpu, rows, sorted_rows, stride, count, rank, *_bits(default), empty, gaps, *outputs
        )
    if end < len(out_indices):
        for output in outputs:
            output[end:].zero_()
        out_indices.view(-1, rank)[end:, 0].fill_(rows)
    return out_indices, out_values, empty.view(torch.bool), reverse, end


def fill_empty_rows_grad(gpu: Gpu, reverse: Any, grads: Any) -> tuple[Any, Any] | None:
    bits, words = _bits(grads)
    of_values, unnamed = (gpu.empty(len(each), dtype=grads.dtype) for each in (reverse, grads))
    outputs, faults = (_bits(of_values)[0], _bits(unnamed)[0].copy_(bits)), gpu.zeros(1)
    filling.take_named(gpu, len(reverse), reverse.contiguous(), bits, len(grads), words, *outputs, faults)
    of_default = viewed_like(as_signed(unnamed).sum(dtype=as_signed(unnamed).dtype), grads)
    return None if int(faults) else (of_values, of_default)
