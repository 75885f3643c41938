import numpy as np
import pytest

import longtail as lt


def pooling_matrix(offsets, weights, combiner):
    matrix = np.zeros((len(offsets) - 1, len(weights)))
    for bag, row in enumerate(matrix):
        own = weights[offsets[bag] : offsets[bag + 1]]
        divisor = {"sum": 1, "mean": own.sum(), "sqrtn": np.sqrt((own**2).sum())}[combiner]
        row[offsets[bag] : offsets[bag + 1]] = own / divisor if divisor else 0
    return matrix


def make_bags(bags, dim):
    rng = np.random.default_rng(0)
    offsets = np.cumsum([0, 0, *rng.integers(0, 9, bags), 0])
    table = lt.Table(dim, lt.Sgd(1.0), initializer=lt.Normal(std=1))
    table.assign(np.arange(20), rng.normal(size=(20, dim)))
    ids, weights = rng.integers(0, 40, offsets[-1]), rng.uniform(0.2, 2, offsets[-1])
    return table, ids, offsets, weights, rng.normal(size=(len(offsets) - 1, dim))


@pytest.mark.parametrize("combiner", ["sum", "mean", "sqrtn"])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("bags", "dim"), [(10, 1), (10, 21), (2500, 16)])
def test_pooling_and_its_gradient_are_a_matrix_and_its_transpose(combiner, weighted, bags, dim):
    table, ids, offsets, weights, grads = make_bags(bags, dim)
    options = {"weights": weights if weighted else None, "combiner": combiner}
    matrix = pooling_matrix(offsets, weights if weighted else np.ones(len(ids)), combiner)
    rows = table.lookup(np.arange(40)).astype(np.float64)
    np.testing.assert_allclose(table.lookup_pooled(ids, offsets, **options), matrix @ rows[ids], atol=1e-5)
    table.update_pooled(ids, offsets, grads, **options)
    np.subtract.at(rows, ids, matrix.T @ grads)
    np.testing.assert_allclose(table.lookup(np.arange(40)), rows, atol=1e-4)


@pytest.mark.parametrize("combiner", ["sum", "mean", "sqrtn"])
def test_weight_gradients_match_finite_differences(combiner):
    table, ids, offsets, weights, grads = make_bags(8, 5)

    def loss(weights):
        return (pooling_matrix(offsets, weights, combiner) @ table.lookup(ids) * grads).sum()

    expected = [(loss(weights + step) - loss(weights - step)) / 2e-6 for step in np.eye(len(ids)) * 1e-6]
    found = table.pooled_weight_grads(ids, offsets, grads, weights=weights, combiner=combiner)
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_sqrtn_does_not_depend_on_the_weights_unit(unit):
    table = lt.Table(2, initializer=lt.Constant(1))
    assert table.lookup_pooled([1, 2], [0, 2], weights=[3 * unit, 4 * unit], combiner="sqrtn")[
        0
    ] == pytest.approx(1.4)


def test_empty_bags_read_zeros_and_train_nothing():
    table = lt.Table(2)
    assert not table.lookup_pooled([], [0, 0, 0], combiner="mean").any()
    assert not table.lookup_pooled([1, 2], [0, 2], weights=[1, -1], combiner="mean").any()
    assert table.lookup_pooled([], [0]).shape == (0, 2)
    table.update_pooled([], [0, 0], [[1, 1]])
    assert len(table) == 0
