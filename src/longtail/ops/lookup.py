"""Pooled lookups of a sparse array of ids, in a dense array or a table."""

import math
from typing import Any, NamedTuple

import numpy as np

from longtail.kernels.pooling import COMBINERS
from longtail.ops import dtypes
from longtail.ops.backends.base import Backend
from longtail.ops.checks import changed_meanwhile, check_inside, coordinates, real, whole, wrong_shape
from longtail.ops.registry import select

LOOKUPS = ("embedding_lookup_sparse", "safe_embedding_lookup_sparse")
LOOKUP_GRADS = tuple(f"{op}_grad" for op in LOOKUPS)


class Lookup(NamedTuple):
    """All that is static in a call."""

    sizes: tuple[int, ...]  # Of the axes that number the bags.
    row: tuple[int, ...]  # The shape of one embedding.
    combiner: str
    max_norm: float
    is_safe: bool
    drops_weights: bool  # Those that are not above 0.
    default_id: int | None


class LookupGrads(NamedTuple):
    ids: Any  # Those that were used, with repeats.
    rows: Any  # A gradient for each of them.
    weights: Any  # A gradient for each weight that was passed, or None.


def embedding_lookup_sparse(
    params: Any,
    indices: Any,
    ids: Any,
    dense_shape: Any,
    weights: Any = None,
    *,
    combiner: str = "mean",
    max_norm: float | None = None,
) -> Any:
    """Combine the embeddings of each row of a sparse array of ids. The rows must be in order.

    With embeddings ``e`` and weights ``a``, ``"sum"`` is ``Σa·e``, ``"mean"`` divides that by ``Σa`` and
    ``"sqrtn"`` by ``√Σa²``. An empty row or a zero divisor gives zeros. An embedding longer than
    ``max_norm`` is scaled down first. Under ``jax.jit``, a bad index or id makes the whole result NaN.

    >>> params = np.array([[1.0], [2.0], [4.0]])
    >>> embedding_lookup_sparse(params, [[0, 0], [0, 1], [1, 0]], [1, 2, 0], (3, 2)).tolist()
    [[3.0], [1.0], [0.0]]
    """
    sparse = (indices, ids, dense_shape, weights)
    return _look_up("embedding_lookup_sparse", params, sparse, combiner, max_norm, False, None)


def safe_embedding_lookup_sparse(
    params: Any,
    indices: Any,
    ids: Any,
    dense_shape: Any,
    weights: Any = None,
    *,
    combiner: str = "mean",
    default_id: int | None = None,
    max_norm: float | None = None,
) -> Any:
    """``embedding_lookup_sparse`` over the last axis, for entries in any order and with gaps.

    It drops negative ids, except in a table, where they are ids like any other. Unless the combiner is
    ``"sum"``, it also drops weights that are not above 0. A row left empty gets ``default_id``, or zeros.

    >>> params = np.array([[1.0], [2.0], [4.0]])
    >>> safe_embedding_lookup_sparse(params, [[1, 0], [0, 0]], [-1, 1], (2, 1), default_id=2).tolist()
    [[2.0], [4.0]]
    """
    sparse = (indices, ids, dense_shape, weights)
    return _look_up("safe_embedding_lookup_sparse", params, sparse, combiner, max_norm, True, default_id)


def embedding_lookup_sparse_grad(
    params: Any,
    indices: Any,
    ids: Any,
    dense_shape: Any,
    weights: Any = None,
    *,
    grad: Any,
    combiner: str = "mean",
    max_norm: float | None = None,
) -> LookupGrads:
    """The gradients of ``embedding_lookup_sparse`` in a NumPy array or a table, given that of its result.

    ``table.update(grads.ids, grads.rows)`` takes the step. JAX and PyTorch differentiate the op itself.
    """
    sparse = (indices, ids, dense_shape, weights)
    return LookupGrads(
        *_look_up("embedding_lookup_sparse_grad", params, sparse, combiner, max_norm, False, None, grad)
    )


def safe_embedding_lookup_sparse_grad(
    params: Any,
    indices: Any,
    ids: Any,
    dense_shape: Any,
    weights: Any = None,
    *,
    grad: Any,
    combiner: str = "mean",
    default_id: int | None = None,
    max_norm: float | None = None,
) -> LookupGrads:
    """The same for ``safe_embedding_lookup_sparse``. Neither dropped entries nor empty rows list an id.

    >>> grads = safe_embedding_lookup_sparse_grad(np.ones((9, 1)), [[1, 0]], [7], (2, 1), grad=[[3], [5]])
    >>> grads.ids.tolist(), grads.rows.tolist()
    ([7], [[5.0]])
    """
    op, sparse = "safe_embedding_lookup_sparse_grad", (indices, ids, dense_shape, weights)
    return LookupGrads(*_look_up(op, params, sparse, combiner, max_norm, True, default_id, grad))


def _look_up(
    op: str,
    params: Any,
    sparse: tuple[Any, Any, Any, Any],
    combiner: str,
    max_norm: Any,
    is_safe: bool,
    default_id: Any,
    *grad: Any,
) -> Any:
    backend, params, dtype, kernel = select(op, "params", params)
    count, row = backend.rows(op, params)
    device = backend.device(params)
    indices, ids, shape, weights = _sparse_ids(op, backend, sparse, dtypes.working(dtype), device)
    if not isinstance(combiner, str) or combiner not in COMBINERS:
        raise ValueError(f"{op}: combiner must be one of {', '.join(COMBINERS)}, got {combiner!r}.")
    max_norm = math.inf if max_norm is None else real(op, "max_norm", max_norm)
    if not max_norm >= 0:
        raise ValueError(f"{op}: max_norm must be at least 0, got {max_norm}.")
    if default_id is not None:
        default_id = whole(
            op, "default_id", default_id, *((-(2**63), 2**64 - 1) if count is None else (0, count - 1))
        )
    if count == 0 and len(ids):
        raise wrong_shape(op, "params", params, "have rows to look up")
    sizes = shape[:-1] if is_safe else shape[:1]
    drops_weights = is_safe and combiner != "sum" and weights is not None
    how = Lookup(sizes, row, combiner, max_norm, is_safe, drops_weights, default_id)
    if not whole(op, "the number of rows in dense_shape", math.prod(how.sizes)) and len(ids):
        raise wrong_shape(op, "indices", indices, f"be empty, as dense_shape is {shape}")
    if grad:
        grad = (backend.values(op, "grad", grad[0], dtype, device),)
        if grad[0].shape != how.sizes + row:
            raise wrong_shape(op, "grad", grad[0], how.sizes + row)
    result = kernel(params, indices, ids, weights, how, *grad)
    if result is None:
        kept = backend.host(weights) > 0 if drops_weights else True
        _explain(op, backend.host(indices), backend.host(ids), kept, how, count)
    return result


def _sparse_ids(op: str, backend: Backend, sparse: Any, dtype: np.dtype, device: Any) -> tuple[Any, ...]:
    indices, ids, shape, weights = sparse
    indices, shape = coordinates(op, backend, indices, shape, device)
    ids = backend.ids(op, "ids", ids, device)
    if ids.shape != indices.shape[:1]:
        raise wrong_shape(op, "ids", ids, f"be a vector with one id for each of {len(indices)} entries")
    if weights is not None:
        weights, given = backend.array(op, "weights", weights, dtype, device)
        if given != dtype:
            if given not in dtypes.FLOATS and given not in dtypes.INTEGERS:
                raise TypeError(f"{op}: weights must hold real numbers, got dtype {dtypes.named(given)}.")
            weights = backend.cast(weights, dtype)
        if weights.shape != ids.shape:
            raise wrong_shape(op, "weights", weights, ids.shape)
    return indices, ids, shape, weights


def _explain(op: str, indices: Any, ids: np.ndarray, kept: Any, how: Lookup, count: int | None) -> None:
    check_inside(op, "indices", indices[:, : len(how.sizes)], how.sizes, "the size of its axis")
    if how.is_safe:
        ids = np.where((ids >= 0) & kept, ids, 0)
    else:
        for at in np.flatnonzero(np.diff(indices[:, 0]) < 0)[:1]:
            raise ValueError(
                f"{op}: indices must be in order of row, got row {indices[at + 1, 0]} after row "
                f"{indices[at, 0]} at entry {at + 1}. safe_embedding_lookup_sparse takes any order."
            )
    if count is not None:
        check_inside(op, "ids", ids, count, "the number of rows in params")
    raise changed_meanwhile(op)
