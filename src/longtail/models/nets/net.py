"""A model function's parameters, and the layers that the models share."""

import math
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from longtail.errors import LongtailError

Tree = dict[str, Any]
Total = Callable[[Any], Any]  # Sums some arrays over the workers that share a batch.
MOST_PARAMETERS = 100_000_000
_AVERAGING = 0.02  # The newest batch's share in a running average.


@jax.custom_vjp
def relu(x: jax.Array) -> jax.Array:
    """Its gradient reads the result, which the next layer keeps anyway, and not the sum that led to it."""
    return jnp.maximum(x, 0)


relu.defvjp(lambda x: (relu(x),) * 2, lambda y, grad: (jnp.where(y > 0, grad, 0),))


def alone(terms: Any) -> Any:
    return terms


class Net:
    """Hands out parameters by name. The first call of a model function makes them, from the seed."""

    def __init__(
        self,
        hidden: Sequence[int],
        params: Tree,
        averages: Tree,
        *,
        weights: Any = None,
        count: Any = 0,
        seed: int | None = None,
        total: Total = alone,
    ) -> None:
        self.hidden = tuple(hidden)  # The widths of `--hidden`.
        self.training = weights is not None
        self.params, self.averages, self.losses = params, dict(averages), list[jax.Array]()
        self._weights, self._count, self._seed, self._total = weights, count, seed, total

    def param(self, name: str, shape: Sequence[int], *, std: float = 0.0, mean: ArrayLike = 0.0) -> jax.Array:
        """A parameter that starts as a normal draw. The same name gives the same parameter."""
        if name not in self.params and self._seed is not None:
            if math.prod(shape) + sum(each.size for each in self.params.values()) > MOST_PARAMETERS:
                raise LongtailError(
                    f"With {name!r} of shape {tuple(shape)}, the dense part would pass the limit of "
                    f"{MOST_PARAMETERS:,} parameters. Use fewer columns, a smaller --dim or --hidden."
                )
            draws = np.random.default_rng([self._seed, zlib.crc32(name.encode())])
            self.params[name] = draws.normal(np.asarray(mean), std, shape).astype(np.float32)
        if name not in self.params or self.params[name].shape != tuple(shape):
            raise LongtailError(
                f"The model function asks for a parameter {name!r} of shape {tuple(shape)}, which the model "
                "lacks. Give each layer a name of its own, and a saved model the function that it had."
            )
        return jnp.asarray(self.params[name])

    def dense(self, name: str, x: jax.Array | Sequence[jax.Array], units: int) -> jax.Array:
        """``x·W + b`` on the last axis. A list stands for its arrays, flattened to rows and side by side."""
        # A product for each is faster than joining them first.
        parts = [x] if isinstance(x, jax.Array) else [each.reshape(len(each), -1) for each in x if each.size]
        std = 1 / math.sqrt(max(sum(part.shape[-1] for part in parts), 1))
        result = self.param(f"{name}/bias", (units,))
        for i, part in enumerate(parts):
            result += part @ self.param(f"{name}/weights{i or ''}", (part.shape[-1], units), std=std)
        return result

    def mlp(
        self,
        name: str,
        x: jax.Array | Sequence[jax.Array],
        widths: Sequence[int] | None = None,
        activation: Callable[[str, jax.Array], jax.Array] = lambda name, x: relu(x),
    ) -> Any:
        """Dense layers of these widths, or those of ``--hidden``, each followed by ReLU."""
        for i, units in enumerate(self.hidden if widths is None else widths):
            x = activation(f"{name}/{i}", self.dense(f"{name}/{i}", x, units))
        return x

    def score(self, name: str, x: jax.Array | Sequence[jax.Array]) -> jax.Array:
        """A last layer, with one number for each row."""
        return self.dense(name, x, 1)[..., 0]

    def prelu(self, name: str, x: jax.Array) -> jax.Array:
        return jnp.where(x > 0, x, self.param(f"{name}/slope", x.shape[-1:], mean=0.25) * x)

    def dice(self, name: str, x: jax.Array) -> jax.Array:
        """PReLU with a soft corner at the mean of its input (Zhou et al., 2018)."""
        mean = self.mean(f"{name}/mean", x)
        variance = self.mean(f"{name}/variance", jnp.square(x - mean))
        gate = jax.nn.sigmoid((x - mean) * jax.lax.rsqrt(variance + 1e-8))
        return x * (gate + (1 - gate) * self.param(f"{name}/slope", x.shape[-1:]))

    def mean(self, name: str, x: jax.Array) -> jax.Array:
        """The mean over the batch in training. Elsewhere it is a running average, so rows stay apart."""
        if self._seed is not None:
            self.averages.setdefault(name, np.zeros(x.shape[1:], np.float32))
        if self._weights is None:
            return jnp.asarray(self.averages[name])
        present = (self._weights > 0).astype(x.dtype)
        summed, rows = self._total((jnp.tensordot(present, x, 1), present.sum()))
        mean = summed / jnp.maximum(rows, 1)
        share = jnp.maximum(1 / (self._count + 1), _AVERAGING) * jnp.minimum(rows, 1)
        self.averages[name] += share * (jax.lax.stop_gradient(mean) - self.averages[name])
        return mean

    def add_loss(self, losses: jax.Array) -> None:
        """Train on one more loss for each row. A single number counts for every row."""
        if self.training:
            self.losses.append(jnp.broadcast_to(jnp.asarray(losses, jnp.float32), self._weights.shape))
