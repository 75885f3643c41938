"""A deep model's dense half: its parameters, and its step and its scores as XLA programs."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from longtail.data.schema import Schema
from longtail.errors import LongtailError
from longtail.kernels.memory import aligned_zeros
from longtail.models.nets import Inputs, Net
from longtail.models.nets.inputs import PARTS, Arrays
from longtail.models.nets.net import Total, Tree, alone
from longtail.models.wiring import Wiring
from longtail.ops import add_n, l2_loss

Function = Callable[[Inputs, Net], jax.Array]
Fields = tuple[tuple[str, ...], tuple[str, ...], tuple[int, ...]]  # A wiring's names, items and paired.
_ADAM = optax.scale_by_adam()
_LEAST_SHARE = 0.01  # Of the latest step in the smoothed parameters, which must keep up with the embeddings.


class State(NamedTuple):
    params: Tree
    averages: Tree
    adam: Any
    smoothed: Tree  # A running average of the parameters, which predicts better than the latest ones.

    @staticmethod
    def starting_at(params: Tree, averages: Tree) -> "State":
        zeros = {name: np.zeros_like(each) for name, each in params.items()}
        return State(params, averages, optax.ScaleByAdamState(np.zeros((), np.int32), zeros, zeros), params)

    def on_device(self, device: Any = None) -> "State":
        """A copy, which a step may use up. By default it is on the CPU."""
        return jax.device_put(jax.tree.map(np.array, self), device or jax.devices("cpu")[0], may_alias=False)

    def on_host(self) -> "State":
        return jax.tree.map(np.array, self)

    def to_saved(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The shapes and the step as JSON, and each part's arrays end to end, in order of name."""
        parts = {
            "params": self.params,
            "averages": self.averages,
            "m": self.adam.mu,
            "v": self.adam.nu,
            "smoothed": self.smoothed,
        }
        shapes = {
            part: {name: list(each.shape) for name, each in parts[part].items()}
            for part in ("params", "averages")
        }
        vectors = {
            part: np.concatenate([np.empty(0, np.float32), *(tree[name].ravel() for name in sorted(tree))])
            for part, tree in parts.items()
        }
        return shapes | {"step": int(self.adam.count)}, vectors

    @staticmethod
    def from_saved(saved: dict[str, Any], vectors: dict[str, np.ndarray]) -> "State":
        def tree(part: str) -> Tree:
            shapes = sorted(saved["averages" if part == "averages" else "params"].items())
            ends = np.cumsum([np.prod(shape, dtype=int) for _, shape in shapes], dtype=int)
            pieces = np.split(
                vectors.get(part, vectors["smoothed"]), ends
            )  # An export has only what predicts.
            return {name: piece.reshape(shape) for (name, shape), piece in zip(shapes, pieces, strict=False)}

        adam = optax.ScaleByAdamState(np.array(saved["step"], np.int32), tree("m"), tree("v"))
        return State(tree("params"), tree("averages"), adam, tree("smoothed"))


def empty_arrays(wiring: Wiring, dim: int, rows: int, positions: int) -> Arrays:
    """Zeros that start on a cache line, so that XLA reads them where they are."""
    histories = len(wiring.items)
    shapes = (
        (rows,),
        (rows, wiring.field_count, dim),
        (histories, rows, positions, dim),
        (histories, rows),
        (rows, wiring.number_count),
    )
    dtypes = [np.int32 if name == "lengths" else np.float32 for name in Arrays._fields]
    return Arrays._make(map(aligned_zeros, shapes, dtypes))


def parts_read_by(function: Function, schema: Schema, dim: int, hidden: Sequence[int]) -> list[str]:
    """Which of the optional inputs a function reads, found by tracing it once with them all."""
    used = trace(function, Wiring(schema, PARTS), dim, Net(hidden, {}, {}, weights=jnp.ones(2), seed=0))
    return [part for part in PARTS if part in used]


def trace(function: Function, wiring: Wiring, dim: int, net: Net) -> set[str]:
    """Run a function on shapes alone, and return the optional inputs that it read."""
    used: set[str] = set()
    arrays = empty_arrays(wiring, dim, 2, wiring.longest)
    scores = jax.eval_shape(
        lambda arrays: function(Inputs(arrays, wiring.names, wiring.items, used, wiring.paired), net), arrays
    )
    if getattr(scores, "shape", None) != (2,):
        got = getattr(scores, "shape", type(scores).__name__)
        raise LongtailError(f"The model function must return one score for each row: shape (2,), got {got}.")
    return used


@functools.lru_cache(8)
def dense_half(function: Function, fields: Fields, hidden: tuple[int, ...], is_binary: bool) -> "Dense":
    """Shared by models of one shape, so that a new version of one compiles nothing."""
    return Dense(function, fields, hidden, is_binary)


class Dense:
    def __init__(self, function: Function, fields: Fields, hidden: Sequence[int], is_binary: bool) -> None:
        self._function, self._fields, self._hidden, self._is_binary = function, fields, hidden, is_binary
        self.step = jax.jit(self._step, donate_argnums=0)
        self.scores = jax.jit(self._scores)

    def _call(self, arrays: Arrays, net: Net, offset: jax.Array) -> jax.Array:
        names, items, paired = self._fields
        return offset + self._function(Inputs(arrays, names, items, set(), paired), net)

    def _scores(self, params: Tree, averages: Tree, arrays: Arrays, offset: jax.Array) -> jax.Array:
        return self._call(arrays, Net(self._hidden, params, averages), offset).astype(jnp.float32)

    def _step(
        self, state: State, arrays: Arrays, targets: jax.Array, settings: jax.Array
    ) -> tuple[State, jax.Array, tuple[jax.Array, ...]]:
        """The new state, the scores from before the step, and the gradients of the sparse half's inputs."""
        of_params, of_sparse, scores, averages = self.gradients(state, arrays, targets, settings)
        return self.stepped(state, of_params, averages, settings), scores, of_sparse

    def gradients(
        self, state: State, arrays: Arrays, targets: jax.Array, settings: jax.Array, *, total: Total = alone
    ) -> tuple[Tree, tuple[jax.Array, ...], jax.Array, Tree]:
        """Those of the parameters and of the sparse half's inputs; the scores; and the new averages."""
        (labels, weights), (offset, _, l2) = targets, settings

        @functools.partial(jax.grad, argnums=(0, 1), has_aux=True)
        def gradients(params: Tree, sparse: tuple[jax.Array, ...]) -> tuple[jax.Array, Any]:
            net = Net(
                self._hidden, params, state.averages, weights=weights, count=state.adam.count, total=total
            )
            scores = self._call(Arrays._make((*sparse, *arrays[3:])), net, offset).astype(jnp.float32)
            loss = optax.sigmoid_binary_cross_entropy if self._is_binary else optax.l2_loss
            penalties = [l2 * l2_loss(each) for each in params.values() if each.ndim > 1]
            losses = add_n([loss(scores, labels), *net.losses]) + add_n([jnp.float32(0), *penalties])
            return weights @ losses, (scores, net.averages)

        (of_params, of_sparse), (scores, averages) = gradients(state.params, arrays[:3])
        return of_params, of_sparse, scores, averages

    def stepped(self, state: State, of_params: Tree, averages: Tree, settings: jax.Array) -> State:
        changes, adam = _ADAM.update(of_params, state.adam)
        params = jax.tree.map(lambda param, change: param - settings[1] * change, state.params, changes)
        share = jnp.maximum(4 / (adam.count + 3), _LEAST_SHARE)  # About the last fifth of the steps count.
        return State(params, averages, adam, optax.incremental_update(params, state.smoothed, share))
