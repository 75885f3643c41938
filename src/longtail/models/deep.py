"""A model whose embeddings, and perhaps a linear part, feed a function that XLA compiles."""

import contextlib
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from longtail.data.schema import Schema
from longtail.errors import LongtailError
from longtail.initializers import TruncatedNormal
from longtail.kernels import embedding as kernels
from longtail.kernels.memory import aligned_zeros
from longtail.kernels.threads import run_tasks
from longtail.models import nets
from longtail.models.base import Diverged, Model, rule_settings
from longtail.models.dense import Dense, Function, State, empty_arrays, parts_read_by, trace
from longtail.models.features import SLOPES, Block, sparse_features
from longtail.models.linear import linear_scratch, linear_tables
from longtail.models.nets import Net
from longtail.models.nets.inputs import Arrays
from longtail.models.wiring import Keys, Wiring
from longtail.optimizers import Ftrl, Optimizer
from longtail.table import Table
from longtail.table.group import Group

# Of a new embedding. That of an unseen id is noise in a prediction, but attention must tell items apart.
_SPREAD, _SPREAD_IN_SEQUENCES = 0.004, 0.05
_ROWS_SCORED = 512  # Always this many, at the full length: another shape could round a row another way.


@dataclass
class Design:
    """What is fixed when a deep model is made."""

    dim: int
    hidden: list[int]
    parts: list[str]  # The optional inputs that its function reads.


@dataclass
class Records:
    keys: Keys
    linear: np.ndarray
    embeddings: np.ndarray
    state: State


class Deep(Model):
    dense_lr = dense_l2 = 0.0

    def __init__(
        self, schema: Schema, tables: dict[str, Table], design: Design, state: State, function: Function
    ) -> None:
        self.schema, self.design, self.state, self._function = schema, design, state, function
        self._wiring = wiring = Wiring(schema, design.parts)
        linear = [*sparse_features(schema), SLOPES] if wiring.has_linear else []
        self.features, self._split = linear + wiring.embedded, len(linear)
        self.tables = {feature.table_name: tables[feature.table_name] for feature in self.features}
        own = list(self.tables.values())
        self._groups = Group(own[: self._split]), Group(own[self._split :])
        self._dense = Dense(function, wiring, design.hidden, schema.classes is not None)

    @staticmethod
    def untrained(
        schema: Schema,
        function: Function,
        dim: int,
        hidden: Sequence[int],
        seed: int,
        new_optimizer: Callable[[bool], Optimizer],
    ) -> "Deep":
        """``new_optimizer`` is told whether its table holds embeddings."""
        design = Design(dim, list(hidden), parts_read_by(function, schema, dim, hidden))
        wiring, net = (
            Wiring(schema, design.parts),
            Net(hidden, {}, {}, weights=np.ones(2, np.float32), seed=seed),
        )
        trace(function, wiring, dim, net)
        trace(function, wiring, dim, Net(hidden, net.params, {}, seed=seed))  # What only prediction asks for.
        tables = linear_tables(schema, lambda: new_optimizer(False)) if wiring.has_linear else {}
        for feature in wiring.embedded:
            name, spread = (
                feature.table_name,
                _SPREAD_IN_SEQUENCES if feature.columns[0] in wiring.items else _SPREAD,
            )
            own_seed = seed ^ zlib.crc32(name.encode())  # Or equal ids in two columns would start alike.
            tables[name] = Table(
                dim, new_optimizer(True), initializer=TruncatedNormal(0, spread), seed=own_seed
            )
        averages = {name: np.zeros(each.shape, np.float32) for name, each in net.averages.items()}
        return Deep(schema, tables, design, State.starting_at(net.params, averages), function)

    def check_function(self) -> None:
        """Refuse a function whose inputs or parameters are not those of the one that was trained."""
        new = Deep.untrained(
            self.schema, self._function, self.design.dim, self.design.hidden, 0, lambda _: Ftrl()
        )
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

    def read(self, block: Block) -> Records:
        keys = self._wiring.keys_of(block)
        linear = self._groups[0].read(block.keys, block.starts)
        return Records(keys, linear, self._groups[1].read(keys.keys, keys.starts), self.state.on_device())

    def scores(self, block: Block, records: Records | None = None) -> np.ndarray:
        records = records or self.read(block)
        bounds = np.append(np.arange(0, len(block), _ROWS_SCORED), len(block))
        scores, state, offset = np.empty(len(block), np.float32), records.state, np.float32(self.offset)
        for rows, arrays in self._batches(block, records, bounds, _ROWS_SCORED, self._wiring.longest):
            found = self._dense.scores(state.smoothed, state.averages, arrays, offset)
            scores[rows] = np.asarray(found)[: rows.stop - rows.start]
        return scores

    def learn(self, block: Block, bounds: np.ndarray, *, rare: int = 0) -> np.ndarray:
        keys, steps = self._wiring.keys_of(block), len(bounds) - 1
        with (
            self._groups[0].editing(block.keys, block.starts, steps) as linear,
            self._groups[1].editing(keys.keys, keys.starts, steps) as embeddings,
        ):
            records = Records(keys, linear, embeddings, self.state.on_device())
            with self.forgetting(block, records, rare):
                scores = self.learn_records(block, bounds, records, self.optimizers, self.step)
        self.state = records.state.on_host()
        return scores

    @contextlib.contextmanager
    def forgetting(self, block: Block, records: Records, rare: int) -> Iterator[None]:
        """A rare key's embedding gives away its rows' labels, and the dense part would come to trust it."""
        keys = np.flatnonzero(self._wiring.counts_of(block, records.keys) < rare if rare else [])
        earlier = records.embeddings[keys]
        yield
        records.embeddings[keys] = earlier

    def learn_records(
        self, block: Block, bounds: np.ndarray, records: Records, optimizers: Sequence[Optimizer], step: int
    ) -> np.ndarray:
        size, wiring = int(np.diff(bounds).max()), self._wiring
        positions = wiring.longest
        if str(getattr(self._function, "__module__", "")).startswith(
            nets.__name__
        ):  # Ours give the same at any padded length.
            positions = min(-(-int(wiring.lengths_of(block).max(initial=1)) // 10) * 10, positions)
        settings = np.array([self.offset, self.dense_lr, self.dense_l2], np.float32)
        targets, scores = np.array(self.targets(block)[:2]), np.empty(len(block), np.float32)
        take_step = self._sparse_steps(block, records, optimizers, step, len(bounds) - 1)
        for number, (rows, arrays) in enumerate(self._batches(block, records, bounds, size, positions)):
            own = np.zeros((2, size), np.float32)  # Rows past the block's end have no weight.
            own[:, : rows.stop - rows.start] = targets[:, rows]
            records.state, found, grads = self._dense.step(records.state, arrays, own, settings)
            scores[rows] = np.asarray(found)[: rows.stop - rows.start]
            if not take_step(number, rows, tuple(map(np.asarray, grads))):
                raise _diverged()
        if not all(
            np.isfinite(each).all() for each in (scores, records.linear, *records.state.params.values())
        ):
            raise _diverged()
        return scores

    def _embedded(self, records: Records) -> kernels.Embedded:
        return self._wiring.wires, records.keys.record_of, records.keys.starts, records.embeddings

    def _batches(
        self, block: Block, records: Records, bounds: np.ndarray, size: int, positions: int
    ) -> Iterator[tuple[slice, Arrays]]:
        """Each batch in the same arrays, so XLA must be done with one before the next is asked for."""
        arrays: Any = empty_arrays(self._wiring, self.design.dim, size, positions)
        lengths, sources = (
            self._wiring.lengths_of(block),
            (block.inputs, records.linear, self._embedded(records)),
        )
        for start, end in zip(bounds[:-1].tolist(), bounds[1:].tolist(), strict=True):
            count = end - start
            tasks = 1 + -(-count // kernels.ROWS_PER_TASK)
            run_tasks(kernels.gather, tasks, *sources, start, count, arrays[:3], width=self._width(count))
            arrays.lengths[:, :count], arrays.numbers[:count] = (
                lengths[:, start:end],
                block.dense[1:, start:end].T,
            )
            arrays.lengths[:, count:] = 1
            yield slice(start, end), arrays

    def _sparse_steps(
        self, block: Block, records: Records, optimizers: Sequence[Optimizer], step: int, count: int
    ) -> Callable[[int, slice, tuple[np.ndarray, ...]], bool]:
        """A function that takes the tables' step on a batch, and says whether its gradients were safe."""
        parts = optimizers[: self._split], optimizers[self._split :]
        rules = [(part[0] if part else Ftrl()).rule(1) for part in parts]
        settings, keys = [rule_settings(part, step, count) for part in parts], len(records.embeddings)
        scratch = linear_scratch(block)
        keys += len(parts[1])  # Each table's list of records may write one past its end.
        room = (
            aligned_zeros((keys, self.design.dim)),
            np.empty(keys, np.uint32),
            np.zeros(keys, np.uint32),
        )
        steady = np.ones(1 + len(parts[1]), np.bool_)

        def take_step(number: int, rows: slice, grads: tuple[np.ndarray, ...]) -> bool:
            now, batch = (
                [each[min(number, len(each) - 1)] for each in settings],
                (rows.start, rows.stop - rows.start),
            )
            linear, embedded = (records.linear, rules[0], now[0], scratch), (rules[1], now[1], room)
            arguments = block.inputs, linear, self._embedded(records), embedded, batch, grads, steady
            run_tasks(kernels.step, len(steady), *arguments, width=min(self._width(batch[1]), len(steady)))
            return bool(steady.all())

        return take_step

    def _width(self, rows: int) -> int:
        """How many threads a batch is worth."""
        return 1 + rows * self.schema.values_per_row // 8192


def _diverged() -> Diverged:
    return Diverged("Training diverged: the weights grew past all bounds. Pass a smaller --lr or --dense-lr.")
