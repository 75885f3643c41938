"""A table's records and index on a GPU. Its totals stay on the host.

A write sorts its ids, sums their gradients and judges them, and then waits for the totals. It takes all the
memory that it needs, or is refused. Only then does it start the kernels that change the table.
"""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from longtail.errors import OutOfGpuMemory
from longtail.kernels import ledger, upkeep
from longtail.kernels.cuda import admission, rows, runs, steps
from longtail.kernels.cuda.callers import to_host
from longtail.kernels.cuda.gpu import Gpu
from longtail.kernels.cuda.index import GONE
from longtail.kernels.cuda.primitives import TEAM
from longtail.kernels.index import ADDRESS
from longtail.kernels.records import Form, plain_form
from longtail.policies import Policies
from longtail.table.arrays import Shares
from longtail.table.cuda.allocation import Index, Records
from longtail.table.cuda.arrays import GpuArrays
from longtail.table.layout import Layout
from longtail.table.tier import Chosen
from longtail.table.writable import Writable


class _Plan(NamedTuple):
    """For each of a write's distinct ids, what ``admission.enter`` takes; and then the write's own."""

    ids: torch.Tensor
    words: torch.Tensor  # Once entered, its record or 0.
    slots: torch.Tensor
    counts: torch.Tensor
    verdicts: torch.Tensor
    spare: torch.Tensor
    totals: torch.Tensor
    new_ids: int


class GpuStore(Writable):
    gpu: Gpu

    def __init__(self, layout: Layout, policies: Policies, gpu: Gpu) -> None:
        self.gpu, self._expected, self._latest = gpu, 0, gpu.new_event()
        self.turn = functools.partial(_turn, gpu, self._latest, threading.RLock())
        with self.turn():
            super().__init__(layout, policies, self.turn)
            self._index, self._records = Index(gpu, policies.counting), Records(gpu, layout.stored_size)
            self._quantiles, self._templates = gpu.upload(layout.quantiles), gpu.upload(layout.templates)
            self._uploaded = layout.templates.tobytes()

    def __del__(self) -> None:
        with contextlib.suppress(Exception):  # In a forked child, or as the interpreter ends.
            self._latest.synchronize()  # Its memory may go to another stream than the one that last used it.

    @property
    def nbytes(self) -> int:
        return (
            self._index.nbytes
            + len(self) * self.layout.stored_size
            + (self.bloom.nbytes if self.bloom else 0)
        )

    def arrays(self, *given: Any) -> GpuArrays:
        return GpuArrays(self.gpu, given)

    def expect(self, count: int) -> None:
        self._expected = count

    def secure(self, count: int) -> None:
        with self.turn():
            self._make_room(count, count)

    def after_write(self) -> None:
        with contextlib.suppress(OutOfGpuMemory):  # The write is done. The next one tries again.
            super().after_write()

    def choose(self, test: upkeep.Test, share: float = 1) -> Iterator[Chosen]:
        for piece in self._index.pieces(share):
            with self.turn():
                ids, ranks = to_host(self._index.choose(test, piece).T.contiguous())
            yield ids, ranks

    def contains(self, ids: Any) -> Any:
        with self.turn():
            return _like(ids, self._index.words(self._own(ids)) & ADDRESS != 0)

    def marks(self, ids: Any) -> Any:
        with self.turn():
            slots, marks = self._index.find(self._own(ids))[1], self._index.marks
            return _like(ids, slots.clamp(max=0) if marks is None else marks[slots].where(slots >= 0, -1))

    def read(self, ids: Any, out: Any) -> None:
        with self.turn():
            keys, is_host = self._own(ids), isinstance(out, np.ndarray)
            own = self.gpu.empty(*out.shape, dtype=torch.float32) if is_host else out
            self._gather(self.layout.unseen(), keys, self._index.words(keys), own)
            if is_host:
                out[...] = to_host(own)

    def pooled(self, bags: Any) -> torch.Tensor:
        with self.turn():
            out = self.gpu.empty(len(bags[1]) - 1, self.dim, dtype=torch.float32)
            form, words = self._form(self.layout.unseen()), self._index.words(bags[0])
            rows.pool(self.gpu, len(out) * TEAM, form, bags[0], words, *bags[1:], out)
            return out

    def weight_grads(self, bags: Any, grads: Any) -> torch.Tensor:
        with self.turn():
            self.read(bags[0], own := self.gpu.empty(len(bags[0]), self.dim, dtype=torch.float32))
            along = own.mul_(grads[self.arrays().shares(bags)[0]]).sum(1)
            runs.weight_grads(self.gpu, len(grads), *bags[1:], along)
            return along

    def update(self, rule: Any, ids: Any, grads: Any, shares: Shares, repeats: Any) -> bool:
        if take := self.prepared(rule, ids, grads, shares, repeats):
            take()
        return bool(take)

    def prepared(self, rule: Any, ids: Any, grads: Any, shares: Shares, repeats: Any) -> Any:
        with self.turn():
            found = runs.Distinct.of(self.gpu, ids)
            sums, form = found.sums(self.gpu, grads, shares), self._form(self.layout.fresh())
            step = steps.Step(self.gpu, steps.Rules.of(self.gpu, type(rule), rule), sums)
            plan = self._plan(ledger.UPDATE, found.ids, found.counts(repeats), sums)
        return plan and functools.partial(self._take, plan, form, step)

    def _take(self, plan: _Plan, form: Form, step: steps.Step) -> None:
        with self.turn():
            self._enter(plan, form, self.step + 1)
            step.take(form, plan.words, None, plan.ids, self.step)
            self._count_in_bloom(plan)
        self.after_write()

    def update_raw(self, rule: Any, ids: Any, grads: Any, scale: float, *, summing: bool) -> bool:
        """The steps are taken on a float32 copy of the records."""
        gpu, layout = self.gpu, self.layout
        with self.turn():
            found = runs.Distinct.of(gpu, ids)
            turns, count = found.runs[:2], len(found.ids)
            if summing:
                grads, turns = found.sums(gpu, grads, ()), (gpu.arange(count + 1), gpu.arange(count))
            if not (plan := self._plan(ledger.UPDATE, found.ids, found.sizes, grads if summing else None)):
                return False
            fresh, copies = layout.fresh_under(rule), gpu.empty(count, layout.width, dtype=torch.float32)
            self._gather(fresh, plan.ids, plan.words, copies)
            linear = copies[:, layout.parts["linear"]]
            linear *= torch.where(plan.verdicts == admission.HAS_ROW, scale, 1.0)[:, None]
            records = gpu.arange(count) * 4 * layout.width + copies.data_ptr()
            settings = steps.Rules.of(gpu, type(rule), rule).settings
            steps.step_in_turn(
                gpu, count, settings, plain_form(self.dim, layout.width), records, *turns, grads
            )
            linear *= 1 / scale
            gpu.compile(rows.pack)
            self._enter(plan, form := self._form(fresh), self.step + 1)
            rows.pack(gpu, count * TEAM, form, plan.ids, plan.words, self.step, copies)
            self._count_in_bloom(plan)
        self.after_write()
        return True

    def assign(self, rule: Any, ids: Any, values: Any, marks: np.ndarray | None = None) -> None:
        gpu, width = self.gpu, values.shape[1]
        with self.turn():
            found, values = runs.Distinct.of(gpu, self._own(ids)), self._own(values)
            last = found.runs.sources[found.runs.starts[1:] - 1]
            given = None if marks is None else gpu.upload(marks)[last]
            aligning = rule and steps.Rules.of(gpu, type(rule), rule)
            gpu.compile(rows.assign)
            gpu.compile(steps.align)
            plan = self._plan(ledger.ASSIGN if width else ledger.WAIT, found.ids, found.sizes.zero_(), None)
            assert plan
            self._enter(plan, form := self._form(self.layout.fresh()), self.step, given)
            rows.assign(gpu, len(last) * TEAM, form, plan.words, last, width, values)
            if aligning:
                steps.align(gpu, len(last), *aligning, form, plan.words)

    def _remove(self, ids: np.ndarray) -> int:
        with self.turn():
            words, slots = self._index.find(self.gpu.upload(ids).unique())
            records, places = words & ADDRESS, 2 * slots[slots >= 0] + 1
            self._records.give_back(records := records[records != 0])
            self._index.pairs.view(-1).index_fill_(0, places, GONE)
            self._count(-len(records), -len(places))
        return len(records)

    def _own(self, array: Any) -> torch.Tensor:
        return self.gpu.upload(array) if isinstance(array, np.ndarray) else array

    def _form(self, form: Form) -> Form:
        """With the addresses that its constants have on the GPU."""
        (seed, quantiles, template, *rest), templates = form, self.layout.templates
        if templates.tobytes() != self._uploaded:
            self._templates.copy_(self.gpu.upload(templates))
            self._uploaded = templates.tobytes()
        template += self._templates.data_ptr() - templates.ctypes.data
        return seed, quantiles and self._quantiles.data_ptr(), template, *(each or 0 for each in rest)

    def _gather(self, form: Form, ids: torch.Tensor, words: torch.Tensor, out: torch.Tensor) -> None:
        rows.gather(self.gpu, len(ids) * TEAM, self._form(form), ids, words, out.shape[1], out)

    def _filter(self) -> tuple[torch.Tensor | None, int]:
        return (self.bloom.lines.view(torch.int64), len(self.bloom.lines)) if self.bloom else (None, 0)

    def _plan(self, kind: int, ids: torch.Tensor, counts: torch.Tensor, sums: Any) -> _Plan | None:
        """Judge distinct ids and make room for them, unless one of the ``sums`` is not safe."""
        gpu, index, (words, slots) = self.gpu, self._index, self._index.find(ids)
        verdicts, totals = gpu.empty(len(ids)), gpu.zeros(admission.TOTALS)
        norms = None if sums is None else torch.linalg.vector_norm(sums, dim=1)
        threshold = ledger.threshold_of(kind, self._ledger.item(ledger.THRESHOLD))
        table = index.marks, *(self._filter() if kind == ledger.UPDATE else (None, 0))
        admission.judge(
            gpu, len(ids), kind, threshold, *table, ids, words, slots, norms, counts, verdicts, totals
        )
        found = totals.tolist()
        if found[admission.REFUSED]:
            return None
        for kernel in (rows.create, admission.enter, *[admission.count_in_bloom] * bool(self.bloom)):
            gpu.compile(kernel)
        spare = self._make_room(found[admission.NEW_ROWS], found[admission.NEW_IDS])
        if self._index is not index:
            words, slots = self._index.find(ids)
        return _Plan(ids, words, slots, counts, verdicts, spare, totals, found[admission.NEW_IDS])

    def _make_room(self, records: int, ids: int) -> torch.Tensor:
        held = self._ledger.item(ledger.HELD)
        self._index = self._index.with_room(held, max(ids, self._expected - held))
        self._expected = 0
        return self._records.offer(records)

    def _enter(self, plan: _Plan, form: Form, step: int, marks: torch.Tensor | None = None) -> None:
        """Give the new ids their initial records, and count the write."""
        gpu, index, count, epoch = self.gpu, self._index, len(plan.ids), self._ledger.item(ledger.EPOCH)
        rows.create(gpu, count * TEAM if len(plan.spare) else 0, form, plan.ids, plan.verdicts, plan.spare)
        self.before_write()
        admission.enter(gpu, count, step, epoch, *index.view, index.marks, *plan[:6], marks)
        self._records.take(len(plan.spare))
        self._count(len(plan.spare), plan.new_ids)
        self.step, index.used = step, index.used + plan.new_ids

    def _count_in_bloom(self, plan: _Plan) -> None:
        if self.bloom:
            bloom = self._ledger.item(ledger.EPOCH), *self._filter(), self.bloom.epochs
            admission.count_in_bloom(self.gpu, len(plan.ids), *bloom, plan.ids, *plan[3:5], plan.totals)
            self._ledger[ledger.BLOOM_FILLED] += int(plan.totals[admission.FILLED])

    def _count(self, records: int, ids: int) -> None:
        self._ledger[[ledger.ROWS, ledger.WAITING, ledger.HELD]] += records, ids - records, ids


@contextlib.contextmanager
def _turn(gpu: Gpu, latest: Any, lock: Any) -> Iterator[None]:
    """A table's calls run in the order in which they were made, whichever stream each is on."""
    # Memory that was taken in inference mode could not be changed outside it.
    with lock, gpu.working(), torch.inference_mode(False), torch.no_grad():
        latest.wait()
        try:
            yield
        finally:
            latest.record()


def _like(ids: Any, result: torch.Tensor) -> Any:
    return to_host(result) if isinstance(ids, np.ndarray) else result
