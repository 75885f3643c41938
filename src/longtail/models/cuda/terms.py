"""A block's sparse inputs as sums of terms, each a record's weights times a scale.

Terms are sorted twice for each block: by the input that they add to, and by their batch and record. A batch
then takes a few launches, and never waits for the host.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from longtail.kernels.cuda import steps
from longtail.kernels.cuda.gpu import Gpu
from longtail.kernels.cuda.runs import Distinct, Runs
from longtail.kernels.embedding import FEATURE, LENGTH, MEAN, PLACE, POOLING, SEQUENCE, SQUARES, SUM
from longtail.kernels.records import plain_form
from longtail.models.base import rule_settings
from longtail.models.features import Block
from longtail.optimizers import Optimizer
from longtail.table.group import Lent


class Part(NamedTuple):
    """Some terms. The first four broadcast to one shape."""

    rows: Any
    places: Any  # Which of the row's inputs each adds to.
    keys: Any  # Among the block's.
    scales: Any
    are_squared: bool = False


def wired_parts(gpu: Gpu, block: Block, wires: np.ndarray, fields: int, positions: int) -> Iterator[Part]:
    """As ``kernels.embedding`` reads the wires. A sequence takes ``positions`` places, after the fields."""
    rows, singles = gpu.arange(len(block)), wires[wires[:, FEATURE] < len(block.uses)]
    uses = gpu.upload(block.uses[singles[:, FEATURE]].view(np.int32))
    firsts, places = (
        gpu.upload(each[:, None]) for each in (block.starts[singles[:, FEATURE]], singles[:, PLACE])
    )
    yield Part(rows, places, uses + firsts, gpu.upload(np.ones(1, np.float32)))
    for wire in wires[wires[:, FEATURE] >= len(block.uses)].tolist():
        first = (wire[FEATURE] - len(block.uses)) * len(block)
        bounds = block.bags.offsets[first : first + len(block) + 1].astype(np.int64)
        assert block.bags.weights is not None
        used, values = (each[bounds[0] : bounds[-1]] for each in (block.bags.values, block.bags.weights))
        offsets, places = gpu.upload(bounds - bounds[0]), gpu.upload(np.array([wire[PLACE]]))
        owners = rows.repeat_interleave(offsets.diff(), output_size=len(used))
        scales = gpu.upload(values) / wire[LENGTH] ** 0.5
        if wire[POOLING] == SEQUENCE:
            places = fields + places * positions + gpu.arange(len(used)) - offsets[owners]
            scales = torch.ones_like(scales)
        elif wire[POOLING] == MEAN:
            scales = 1 / offsets.diff()[owners].float()
        keys = gpu.upload(used.astype(np.int64)) + int(block.starts[wire[FEATURE]])
        yield Part(owners, places, keys, scales, wire[POOLING] == SQUARES)


def linear_terms(gpu: Gpu, block: Block, records: Lent) -> "Terms":
    wires = np.zeros((len(block.starts) - 2, 5), np.int64)
    wires[:, FEATURE], wires[:, POOLING], wires[:, LENGTH] = np.arange(len(wires)), SUM, 1
    slopes = gpu.arange(len(block.dense))[:, None] + int(block.starts[-2])
    dense = Part(gpu.arange(len(block)), gpu.zeros(1), slopes, gpu.upload(block.dense))
    return Terms(gpu, [*wired_parts(gpu, block, wires, 1, 0), dense], 1, 1, records, block.starts)


class Terms:
    def __init__(
        self,
        gpu: Gpu,
        parts: Sequence[Part],
        places: int,
        dim: int,
        records: Lent,
        starts: np.ndarray,
        record_of: np.ndarray | None = None,
    ) -> None:
        """A row has ``places`` inputs. ``starts`` are those of each table's records."""
        self._gpu, self._places, self._dim, self._lent, self._starts = gpu, places, dim, records, starts
        self._records = gpu.upload(records.values)
        spread = [[each.flatten() for each in torch.broadcast_tensors(*part[:4])] for part in parts]
        self._rows, self._within, keys, scales = (torch.cat(each) for each in zip(*spread, strict=True))
        self._used = keys if record_of is None else gpu.upload(record_of.view(np.int32))[keys].long()
        # Squared terms have scales of their own, and 0 among the others.
        self._scales = [scales]
        if any(part.are_squared for part in parts):
            flags = [
                torch.full_like(own[3], part.are_squared) for part, own in zip(parts, spread, strict=True)
            ]
            self._scales = [scales * (1 - torch.cat(flags)), scales * scales * torch.cat(flags)]

    def prepare_steps(self, optimizers: Sequence[Optimizer], step: int, bounds: np.ndarray) -> None:
        """All batches have as many rows as the longest, and those past a batch's end get no gradient."""
        gpu, count, places = self._gpu, len(self._records), self._places
        self._size, self._bounds, edges = (
            int(np.diff(bounds).max()),
            bounds.tolist(),
            gpu.upload(bounds.astype(np.int64)),
        )
        inputs, order = (self._rows * places + self._within).sort(stable=True)
        self._inputs = torch.searchsorted(inputs, gpu.arange((self._bounds[-1] + self._size) * places + 1))
        self._forward = self._used[order], [each[order] for each in self._scales]

        batches = torch.searchsorted(edges, self._rows, right=True) - 1
        found = Distinct.of(gpu, batches * count + self._used)
        order = found.runs.sources
        sources = ((self._rows - edges[batches]) * places + self._within)[order]
        self._backward = found.runs._replace(sources=sources), [each[order] for each in self._scales]
        first_runs = torch.searchsorted(found.ids, gpu.arange(len(bounds)) * count)
        self._first_runs, self._first_terms = first_runs.tolist(), found.runs.starts[first_runs].tolist()

        self._stepped = found.ids % count
        self._addresses = self._stepped * self._records.stride(0) * 4 + self._records.data_ptr()
        if len(self._lent.waits):
            self._addresses *= ~gpu.upload(self._lent.waits)[self._stepped]
        self._tables = (
            torch.searchsorted(gpu.upload(self._starts.astype(np.int64)), self._stepped, right=True) - 1
        )
        self._rules = steps.Rules.of(
            gpu, optimizers[0].rule_type, rule_settings(optimizers, step, len(bounds) - 1)
        )

    def inputs(self, start: int) -> torch.Tensor:
        """[row, place, dim], of the batch from row ``start`` on."""
        starts = self._inputs[start * self._places : (start + self._size) * self._places + 1]
        sources, (scales, *squared) = self._forward
        sums = Runs(starts, sources, scales).sums(self._gpu, self._records, self._dim)
        for own in squared:
            sums += Runs(starts, sources, own).sums(self._gpu, self._records[:, : self._dim].square())
        return sums.view(self._size, self._places, self._dim)

    def step(self, number: int, grads: torch.Tensor) -> None:
        """Take step ``number`` of those prepared, given the gradients of its ``inputs``."""
        gpu, grads = self._gpu, grads.contiguous().view(-1, self._dim)
        own, terms = (slice(*each[number : number + 2]) for each in (self._first_runs, self._first_terms))
        (starts, sources, _, keys), (scales, *squared) = self._backward
        assert keys is not None
        runs = Runs(
            starts[own.start : own.stop + 1] - terms.start, sources[terms], scales[terms], keys[terms]
        )
        sums = runs.sums(gpu, grads)
        for each in squared:
            weights = self._records[self._stepped[own], : self._dim]
            sums += 2 * weights * runs._replace(scales=each[terms]).sums(gpu, grads)
        settings = self._rules.settings[min(number, len(self._rules.settings) - 1)]
        step = steps.Step(gpu, self._rules._replace(settings=settings), sums)
        step.take(plain_form(self._dim, self._records.shape[1]), self._addresses[own], self._tables[own])

    def hand_back(self) -> None:
        self._lent.values[...] = self._records.numpy(force=True)
