"""A deep model's sparse half on a GPU. XLA reads its batches, and it XLA's gradients, where they lie."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import torch

from longtail.errors import LongtailError
from longtail.kernels.cuda.callers import as_tensor
from longtail.kernels.cuda.gpu import Gpu
from longtail.models.cuda.terms import Terms, linear_terms, wired_parts
from longtail.models.features import Block
from longtail.models.sparse import Records, Sparse
from longtail.models.wiring import Wiring
from longtail.optimizers import Optimizer


def xla_device(gpu: Gpu) -> Any:
    try:
        return jax.devices(gpu.place.type)[gpu.place.index or 0]
    except (RuntimeError, IndexError):
        raise LongtailError(
            f"A deep model on {gpu.name} needs JAX's CUDA build, and JAX finds no such GPU. "
            "Run: pip install 'jax[cuda13]', and leave JAX_PLATFORMS unset."
        ) from None


class GpuSparse(Sparse):
    """Used inside the GPU's ``working``."""

    def __init__(self, gpu: Gpu, wiring: Wiring, block: Block, records: Records, arrays: Any) -> None:
        super().__init__(wiring, block, records, arrays)
        (_, self._fields, dim), (histories, _, positions, _) = arrays.fields.shape, arrays.sequences.shape
        self._linear = linear_terms(gpu, block, records.linear) if len(records.linear.values) else None
        self._embeddings = None
        if len(records.embeddings.values):
            parts = list(wired_parts(gpu, block, wiring.wires, self._fields, positions))
            places, (_, starts, record_of) = self._fields + histories * positions, records.keys
            self._embeddings = Terms(gpu, parts, places, dim, records.embeddings, starts, record_of)

    def prepare_steps(self, optimizers: Sequence[Optimizer], step: int, bounds: np.ndarray) -> None:
        for terms, own in zip((self._linear, self._embeddings), self._split(optimizers), strict=True):
            if terms:
                terms.prepare_steps(own, step, bounds)

    def batch(self, start: int, end: int) -> Any:
        arrays, own = self._with_dense(start, end), {}
        if self._linear:
            own["linear"] = self._linear.inputs(start)
        if self._embeddings:
            inputs, (histories, rows, *rest) = self._embeddings.inputs(start), arrays.sequences.shape
            own["fields"] = inputs[:, : self._fields]
            own["sequences"] = inputs[:, self._fields :].reshape(rows, histories, *rest).transpose(0, 1)
        # As vectors, since JAX refuses some strides that PyTorch gives to axes of length 1. Views are safe
        # here, as PyTorch does nothing more until XLA's step is over.
        shared = {
            name: jax.dlpack.from_dlpack(each.flatten().contiguous())
            for name, each in own.items()
            if each.numel()
        }
        return arrays._replace(
            **{name: each.reshape(getattr(arrays, name).shape) for name, each in shared.items()}
        )

    def step(self, number: int, start: int, end: int, grads: Sequence[Any]) -> bool:
        self._in_use = (
            grads  # JAX must not reuse their memory before the next batch has waited for this step.
        )
        if self._linear:
            self._linear.step(number, as_tensor(grads[0]))
        if self._embeddings:
            parts = [as_tensor(grads[1])] if grads[1].size else []
            if grads[2].size:
                parts.append(as_tensor(grads[2]).transpose(0, 1).flatten(1, 2))
            self._embeddings.step(number, torch.cat(parts, 1) if parts[1:] else parts[0])
        return True

    def finish(self) -> bool:
        for terms in filter(None, (self._linear, self._embeddings)):
            terms.hand_back()
        return super().finish() and bool(np.isfinite(self._records.embeddings.values).all())
