"""Pure functions from pulled rows to embeddings. A place is a row's number, or -1 for padding."""

import dataclasses
import math

import jax
import jax.numpy as jnp

from longtail.ops import embedding_lookup_sparse


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class BagPlaces:
    """The places of ragged bags, padded to a length that seldom changes."""

    places: jax.Array
    bags: jax.Array  # The bag of each place. Padding is in the one after the last.
    weights: jax.Array | None
    count: int = dataclasses.field(metadata={"static": True})


def gather(rows: jax.Array, places: jax.Array) -> jax.Array:
    """A row for each id, in shape ``places.shape + (dim,)``. Padding gives zeros and no gradient."""
    return jnp.asarray(rows).at[places].get(mode="fill", fill_value=0, wrap_negative_indices=False)


def pool(
    rows: jax.Array, places: jax.Array | BagPlaces, combiner: str = "mean", weights: jax.Array | None = None
) -> jax.Array:
    """One row for each bag: each of ``Bags``, or the last axis of an array of ids.

    With rows ``e`` and weights ``a``, ``"sum"`` is ``Σa·e``, ``"mean"`` divides that by ``Σa`` and
    ``"sqrtn"`` by ``√Σa²``. An empty bag gives zeros. ``weights`` has the shape of the places.

    >>> pool(jnp.array([[1.0], [3.0]]), jnp.array([[0, 1], [1, -1], [-1, -1]])).tolist()
    [[2.0], [3.0], [0.0]]
    """
    shape: tuple[int, ...]
    if isinstance(places, BagPlaces):
        shape, bags, weights = (places.count,), places.bags, places.weights if weights is None else weights
        places = places.places
    else:
        shape = places.shape[:-1]
        bags = jnp.repeat(jnp.arange(math.prod(shape)), places.shape[-1])
    if weights is not None and weights.shape != places.shape:
        raise ValueError(f"weights must have the places' shape {places.shape}, got {weights.shape}.")
    weights = jnp.where(places >= 0, 1.0 if weights is None else weights, 0).ravel()
    indices, ids = jnp.stack([bags, jnp.zeros_like(bags)], axis=1), jnp.maximum(places, 0).ravel()
    size = (math.prod(shape) + 1, 1)
    pooled = embedding_lookup_sparse(jnp.asarray(rows), indices, ids, size, weights, combiner=combiner)
    return pooled[:-1].reshape(*shape, rows.shape[1])
