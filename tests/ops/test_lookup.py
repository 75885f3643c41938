import numpy as np
import pytest

import longtail as lt
from longtail import ops

INDICES, SHAPE = [[3, 0], [0, 0], [0, 1], [1, 0]], (5, 2)


def test_in_a_table_every_id_is_ordinary_and_nothing_is_written():
    table, ids = lt.Table(3, seed=1), [2**63 - 1, -1, -(2**63), 0]
    rows = table.lookup(ids)
    pooled = ops.safe_embedding_lookup_sparse(
        table, INDICES, ids, SHAPE, combiner="sum", default_id=2**64 - 1
    )
    np.testing.assert_allclose(pooled, [rows[1] + rows[2], rows[3], rows[1], rows[0], rows[1]])
    assert len(table) == 0


@pytest.mark.parametrize(("default_id", "trained"), [(None, [-5, 6]), (9, [-5, 6, 9]), (0, [-5, 0, 6])])
def test_an_empty_row_trains_the_default_id_or_none(default_id, trained):
    table = lt.Table(2, lt.Ftrl())
    sparse = (INDICES, [6, -5, 6, 8], SHAPE, [1, 2, 1, 0])  # The last weight drops its id, and empties a row.
    grads = ops.safe_embedding_lookup_sparse_grad(table, *sparse, grad=np.ones((5, 2)), default_id=default_id)
    table.update(grads.ids, grads.rows)
    assert table.ids().tolist() == trained and grads.weights[3] == 0


def test_a_dropped_entry_passes_on_no_nan(backend):
    params = backend.put(np.array([[np.nan], [2], [np.inf]], np.float32))
    weights = backend.put(np.array([np.nan, 1, 0, 1], np.float32))
    pooled = ops.safe_embedding_lookup_sparse(params, INDICES, [1, 1, 2, -1], SHAPE, weights, max_norm=5)
    assert backend.get(pooled).tolist() == [[2], [0], [0], [0], [0]]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_16_bit_rows_are_summed_in_float32(backend, dtype):
    params, count = backend.put(np.ones((1, 17), dtype)), 4096
    pooled = ops.embedding_lookup_sparse(
        params, np.zeros((count, 2), int), [0] * count, (1, 1), combiner="sum"
    )
    assert backend.get(pooled).dtype == dtype and (backend.get(pooled) == count).all()


@pytest.mark.parametrize("row", [(), (2, 3)])
def test_rows_and_bags_of_any_rank(backend, row):
    params = np.random.default_rng(0).normal(size=(4, *row)).astype("f")
    unit = params[3] / np.linalg.norm(params[3])
    look_up = ops.safe_embedding_lookup_sparse
    one_bag = backend.get(look_up(backend.put(params), [[1]], [3], (2,), max_norm=0.01))
    np.testing.assert_allclose(one_bag, unit / 100, rtol=1e-5)
    nested = backend.get(look_up(backend.put(params), [[1, 0, 2, 0]], [3], (2, 1, 3, 1)))
    assert nested.shape == (2, 1, 3, *row) and np.array_equal(nested[1, 0, 2], params[3])
    assert backend.get(look_up(backend.put(params), [], [], (0, 3))).shape == (0, *row)


def test_params_may_be_a_view():
    params = np.arange(40.0).reshape(4, 10).T[::2]
    arguments = ([[0, 0], [0, 1]], [4, 1], (1, 2))
    assert np.array_equal(ops.embedding_lookup_sparse(params, *arguments), [(params[4] + params[1]) / 2])
    assert ops.embedding_lookup_sparse_grad(params, *arguments, grad=np.ones((1, 4))).ids.tolist() == [4, 1]
