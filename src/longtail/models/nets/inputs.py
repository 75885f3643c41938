"""What a model function is given of a batch."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

PARTS = ("linear", "bins", "histories", "pairs")  # A model has these only if its function reads them.
_NUMBER_SPREAD = 0.25  # At 1, numbers would drown young embeddings, and the layers would fit their noise.


class Arrays(NamedTuple):
    """A batch as it goes into XLA. The first three have gradients."""

    linear: jax.Array  # [row]
    fields: jax.Array  # [row, field, dim], then the squares of paired fields, then the bins.
    sequences: jax.Array  # [history, row, position, dim]
    lengths: jax.Array  # [history, row]
    numbers: jax.Array  # [row, number]


class History(NamedTuple):
    rows: jax.Array  # [row, position, dim], oldest first, and then zeros. An empty one holds the missing id.
    mask: jax.Array  # [row, position]: true up to the history's end.
    item: jax.Array  # [row, dim]: the candidate, from the same table.


class Inputs:
    def __init__(
        self,
        arrays: Arrays,
        names: Sequence[str],
        items: Sequence[str],
        used: set[str],
        paired: Sequence[int] = (),
    ) -> None:
        self._arrays, self._items, self._used, self._paired = arrays, items, used, paired
        self.names = list(names)  # Of the fields.

    @property
    def fields(self) -> jax.Array:
        """[row, field, dim]: an embedding for each id and cross, and one pooled for each other column."""
        return self._arrays.fields[:, : len(self.names)]

    @property
    def numbers(self) -> jax.Array:
        """[row, number], with mean 0 and standard deviation 0.25. A missing one is 0."""
        return self._arrays.numbers * _NUMBER_SPREAD

    @property
    def bins(self) -> jax.Array:
        """[row, column, dim]: an embedding for each number's bin."""
        self._used.add("bins")
        return self._arrays.fields[:, len(self.names) + len(self._paired) :]

    @property
    def pairs(self) -> jax.Array | int:
        """[row]: the sum of the dot products of all pairs within each sparse column, which pooling hides."""
        if not self._paired:
            return 0
        self._used.add("pairs")
        squares = self._arrays.fields[:, len(self.names) : len(self.names) + len(self._paired)]
        return (jnp.square(self.fields[:, jnp.array(self._paired)]) - squares).sum(axis=(1, 2)) / 2

    @property
    def linear(self) -> jax.Array:
        """[row]: the score of a model like ``lr``, trained by FTRL. It takes the crosses from ``fields``."""
        self._used.add("linear")
        return self._arrays.linear

    @property
    def histories(self) -> list[History]:
        """Each ``--history`` as a sequence, which takes its mean out of ``fields``."""
        self._used.add("histories")
        positions = jnp.arange(self._arrays.sequences.shape[2])
        return [
            History(rows, positions < lengths[:, None], self._arrays.fields[:, self.names.index(item)])
            for rows, lengths, item in zip(
                self._arrays.sequences, self._arrays.lengths, self._items, strict=True
            )
        ]
