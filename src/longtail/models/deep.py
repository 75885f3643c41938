"""A model whose embeddings, and perhaps a linear part, feed a function that XLA compiles."""

import contextlib
import itertools
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from longtail.data.names import folded
from longtail.data.schema import Schema
from longtail.errors import LongtailError
from longtail.initializers import TruncatedNormal
from longtail.models import nets
from longtail.models.base import Model, TableSettings, diverged
from longtail.models.dense import Dense, Function, State, dense_half, empty_arrays, parts_read_by, trace
from longtail.models.features import Block, linear_features
from longtail.models.linear import linear_tables
from longtail.models.nets import Net
from longtail.models.sparse import Records, Sparse
from longtail.models.wiring import Keys, Wiring
from longtail.optimizers import Optimizer
from longtail.table import Table
from longtail.table.group import Counts, group_of

# Of a new embedding. That of an unseen id is noise in a prediction, but attention must tell items apart.
_SPREAD, _SPREAD_IN_SEQUENCES = 0.004, 0.05
_ROWS_SCORED = 256  # Always this many, at the full length: another shape could round a row another way.


@dataclass
class Design:
    """What is fixed when a deep model is made."""

    dim: int
    hidden: list[int]
    parts: list[str]  # The optional inputs that its function reads.


@dataclass
class Copy:
    """What a model holds for one block."""

    records: Records
    state: State


def dense_of(function: Function, wiring: Wiring, design: Design, schema: Schema) -> Dense:
    fields = tuple(wiring.names), tuple(wiring.items), tuple(wiring.paired)
    return dense_half(function, fields, tuple(design.hidden), schema.classes is not None)


class Deep(Model):
    dense_lr = dense_l2 = 0.0
    leader: Callable[..., np.ndarray] | None = None  # It has other processes do the work of `learn`.
    _predictor: tuple[Any, Any] = None, None

    def __init__(
        self, schema: Schema, tables: dict[str, Table], design: Design, state: State, function: Function
    ) -> None:
        self.schema, self.design, self.state, self.function = schema, design, state, function
        self.wiring = wiring = Wiring(schema, design.parts)
        linear = linear_features(schema) if wiring.has_linear else []
        self.features, self._split = linear + wiring.embedded, len(linear)
        self.tables = {feature.table_name: tables[feature.table_name] for feature in self.features}
        own = list(self.tables.values())
        self.groups = group_of(own[: self._split]), group_of(own[self._split :])
        self._dense = dense_of(function, wiring, design, schema)

    @staticmethod
    def untrained(
        schema: Schema,
        function: Function,
        dim: int,
        hidden: Sequence[int],
        seed: int,
        settings: TableSettings,
    ) -> "Deep":
        design = Design(dim, list(hidden), parts_read_by(function, schema, dim, hidden))
        wiring = Wiring(schema, design.parts)
        net = Net(hidden, {}, {}, weights=np.ones(2, np.float32), seed=seed)
        trace(function, wiring, dim, net)
        trace(function, wiring, dim, Net(hidden, net.params, {}, seed=seed))  # What only prediction asks for.
        tables = linear_tables(schema, settings) if wiring.has_linear else {}
        for feature in wiring.embedded:
            name = feature.table_name
            start = TruncatedNormal(
                0, _SPREAD_IN_SEQUENCES if feature.columns[0] in wiring.items else _SPREAD
            )
            own_seed = seed ^ zlib.crc32(folded(name).encode())  # Or equal ids in two columns would be alike.
            tables[name] = Table(dim, initializer=start, seed=own_seed, **settings(feature))
        averages = {name: np.zeros(each.shape, np.float32) for name, each in net.averages.items()}
        return Deep(schema, tables, design, State.starting_at(net.params, averages), function)

    def check_function(self) -> None:
        """Refuse a function whose inputs or parameters are not those of the one that was trained."""
        new = Deep.untrained(self.schema, self.function, self.design.dim, self.design.hidden, 0, lambda _: {})
        shapes = [model.state.to_saved()[0] | {"step": 0} for model in (self, new)]
        if new.design != self.design or shapes[0] != shapes[1]:
            raise LongtailError(
                "The function in --model has other inputs or parameters than the saved model. "
                "Pass the one that it was trained with."
            )

    @property
    def step(self) -> int:
        return int(self.state.adam.count)

    def describe(self) -> dict[str, Any]:
        count = sum(each.size for each in self.state.params.values())
        dense = {"hidden": self.design.hidden, "dense_lr": self.dense_lr, "dense_l2": self.dense_l2}
        return {"dim": self.design.dim, **(dense if count else {}), "dense_parameters": count}

    def read(self, block: Block, *, to_learn: bool = False) -> Copy:
        keys = self.wiring.keys_of(block)
        counters = self.counters(block, keys) if to_learn else (None, None)
        linear = self.groups[0].read(block.keys, block.starts, counters[0])
        records = Records(keys, linear, self.groups[1].read(keys.keys, keys.starts, counters[1]))
        return Copy(records, self._learning() if to_learn else self._predicting())

    def scores(self, block: Block, records: Copy | None = None) -> np.ndarray:
        copy = records or self.read(block)
        sparse = self._sparse(block, copy, _ROWS_SCORED, self.wiring.longest)
        scores, state, offset = np.empty(len(block), np.float32), copy.state, np.float32(self.offset)
        for start in range(0, len(block), _ROWS_SCORED):
            end = min(start + _ROWS_SCORED, len(block))
            found = self._dense.scores(state.smoothed, state.averages, sparse.batch(start, end), offset)
            scores[start:end] = np.asarray(found)[: end - start]
        return scores

    def learn(self, block: Block, bounds: np.ndarray, *, rare: int = 0, again: bool = False) -> np.ndarray:
        if self.leader:
            return self.leader(self, block, bounds, rare, again)
        keys, steps = self.wiring.keys_of(block), len(bounds) - 1
        counters = self.counters(block, keys)
        with (
            self.groups[0].editing(block.keys, block.starts, counters[0], steps, again) as linear,
            self.groups[1].editing(keys.keys, keys.starts, counters[1], steps, again) as embeddings,
        ):
            copy = Copy(Records(keys, linear, embeddings), self._learning())
            with self.forgetting(block, copy, rare):
                scores = self.learn_records(block, bounds, copy, self.optimizers, self.step)
        self.state = copy.state.on_host()
        return scores

    @contextlib.contextmanager
    def forgetting(self, block: Block, records: Copy, rare: int) -> Iterator[None]:
        """A rare key's embedding gives away its rows' labels, and the dense part would come to trust it."""
        chosen, embeddings = (
            self.rare_keys(block, records.records.keys, rare),
            records.records.embeddings.values,
        )
        earlier = embeddings[chosen]
        yield
        embeddings[chosen] = earlier

    def rare_keys(self, block: Block, keys: Keys, rare: int) -> np.ndarray:
        return np.flatnonzero(self.wiring.counts_of(block, keys) < rare if rare else [])

    @property
    def dense_settings(self) -> np.ndarray:
        return np.array([self.offset, self.dense_lr, self.dense_l2], np.float32)

    def learn_records(
        self, block: Block, bounds: np.ndarray, records: Copy, optimizers: Sequence[Optimizer], step: int
    ) -> np.ndarray:
        """All batches but the last are equally long."""
        with self.gpu.working() if self.gpu else contextlib.nullcontext():
            size = int(np.diff(bounds).max())
            sparse = self._sparse(block, records, size, self.positions(block), self.gpu)
            sparse.prepare_steps(optimizers, step, bounds)
            scores = self._take_steps(block, bounds, records, sparse, size)
            is_sound = sparse.finish()
        if not (
            is_sound and all(np.isfinite(each).all() for each in (scores, *records.state.params.values()))
        ):
            raise diverged()
        return scores

    def _take_steps(
        self, block: Block, bounds: np.ndarray, records: Copy, sparse: Sparse, size: int
    ) -> np.ndarray:
        settings = self.dense_settings
        # Rows past the block's end have no weight.
        targets, scores = (
            np.pad(self.targets(block)[:2], ((0, 0), (0, size))),
            np.empty(len(block), np.float32),
        )
        for number, (start, end) in enumerate(itertools.pairwise(bounds.tolist())):
            batch = sparse.batch(start, end), targets[:, start : start + size]
            records.state, found, grads = self._dense.step(records.state, *batch, settings)
            scores[start:end] = np.asarray(found)[: end - start]
            if not sparse.step(number, start, end, grads):
                raise diverged()
        return scores

    def _learning(self) -> State:
        if not self.gpu:
            return self.state.on_device()
        from longtail.models.cuda.sparse import xla_device

        return self.state.on_device(xla_device(self.gpu))

    def _predicting(self) -> State:
        """One copy serves all predictions, until the state is replaced."""
        state, copy = self._predictor
        if state is not self.state:
            self._predictor = _, copy = self.state, self.state._replace(params={}, adam=None).on_device()
        return copy

    def counters(self, block: Block, keys: Keys) -> tuple[Counts, Counts]:
        return lambda: block.counts, lambda: self.wiring.counts_of(block, keys)

    def _sparse(self, block: Block, copy: Copy, rows: int, positions: int, gpu: Any = None) -> Sparse:
        arrays = empty_arrays(self.wiring, self.design.dim, rows, positions)
        if gpu:
            from longtail.models.cuda.sparse import GpuSparse

            return GpuSparse(gpu, self.wiring, block, copy.records, arrays)
        return Sparse(self.wiring, block, copy.records, arrays)

    def positions(self, block: Block) -> int:
        """The length that histories are padded to. Our own functions give the same at any."""
        if not str(getattr(self.function, "__module__", "")).startswith(nets.__name__):
            return self.wiring.longest
        return min(-(-int(self.wiring.lengths_of(block).max(initial=1)) // 10) * 10, self.wiring.longest)
