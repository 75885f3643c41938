import equinox
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen
from hypothesis import given, settings
from hypothesis import strategies as st

import longtail as lt
from longtail.jax import Bags, gather, pool, pull, push

IDS = st.sampled_from([-(2**63), -1, 0, 1, 2, 2**32 + 1, 2**63 - 1])


@settings(max_examples=40)
@given(
    st.lists(st.lists(IDS, max_size=3), min_size=3, max_size=3),
    st.sampled_from(["sum", "mean", "sqrtn"]),
    st.booleans(),
    st.booleans(),
)
def test_pooling_and_pushing_equal_the_tables_own(bags, combiner, weighted, padded):
    ours, theirs = (lt.Table(3, lt.Ftrl(0.5)) for _ in range(2))
    ids, offsets = np.array(sum(bags, []), np.int64), np.cumsum([0, *map(len, bags)])  # noqa: RUF017
    weights = np.concatenate([[1, 2, 3][: len(bag)] for bag in bags]) if weighted else None
    if padded:
        pulled = pull(ours, [[*bag, 9, 9, 9][:3] for bag in bags], padding_id=9)
    else:
        pulled = pull(ours, Bags(ids, offsets, weights))
    more = jnp.tile(jnp.arange(1.0, 4), (3, 1)) if padded and weighted else None
    pooled, backward = jax.vjp(lambda rows: pool(rows, pulled.places, combiner, more), pulled.rows)
    grads, how = np.arange(9, dtype=np.float32).reshape(3, 3), {"weights": weights, "combiner": combiner}
    np.testing.assert_allclose(pooled, theirs.lookup_pooled(ids, offsets, **how), atol=1e-6)
    push(pulled, *backward(grads))
    theirs.update_pooled(ids, offsets, grads, **how)
    assert np.array_equal(ours.ids(), theirs.ids())
    np.testing.assert_allclose(ours.lookup(ids), theirs.lookup(ids), atol=1e-6)


def flax_model():
    layer = linen.Dense(1)
    return layer.init(jax.random.key(0), jnp.zeros(8)), layer.apply


def equinox_model():
    return equinox.nn.Linear(8, 1, key=jax.random.key(0)), lambda layer, x: jax.vmap(layer)(x)


@pytest.mark.parametrize("make", [flax_model, equinox_model])
def test_training_equals_optax_on_a_fixed_matrix(make):
    table, (params, apply) = lt.Table(4, lt.Adagrad(0.1)), make()
    optimizer = optax.adagrad(0.1, initial_accumulator_value=0.1, eps=0)
    whole = params, jnp.asarray(table.lookup(range(30)))
    state, whole_state = optimizer.init(params), optimizer.init(whole)

    def loss(params, item, seen, labels):
        return jnp.square(apply(params, jnp.hstack([item, seen]))[:, 0] - labels).mean()

    @jax.jit
    def step(params, state, rows, places, labels):
        grads, of_rows = jax.grad(
            lambda own, rows: loss(own, gather(rows, places["item"]), pool(rows, places["seen"]), labels),
            (0, 1),
        )(params, rows)
        updates, state = optimizer.update(grads, state)
        return optax.apply_updates(params, updates), state, of_rows

    @jax.jit
    def whole_step(whole, state, item, seen, labels):
        grads = jax.grad(lambda own: loss(own[0], own[1][item], own[1][seen].mean(1), labels))(whole)
        updates, state = optimizer.update(grads, state)
        return optax.apply_updates(whole, updates), state

    draws = np.random.default_rng(0)
    for _ in range(100):
        item, seen, labels = draws.integers(0, 30, 16), draws.integers(0, 30, (16, 3)), draws.normal(size=16)
        pulled = pull(table, {"item": item, "seen": seen})
        params, state, grads = step(params, state, pulled.rows, pulled.places, labels)
        push(pulled, grads)
        whole, whole_state = whole_step(whole, whole_state, item, seen, labels)
    np.testing.assert_allclose(table.lookup(range(30)), whole[1], atol=2e-6)
    assert table.step == 100 and np.abs(whole[1]).max() > 0.1


def test_changing_batches_compile_a_handful_of_times():
    tables, draws, traces = [lt.Table(2) for _ in range(3)], np.random.default_rng(0), []

    @jax.jit
    def total(rows, places):
        traces.append(1)
        return sum(pool(*each).sum() for each in zip(rows, places, strict=True))

    for _ in range(300):
        offsets = np.append(0, draws.geometric(0.1, 100).cumsum())
        pulls = [pull(table, Bags(draws.zipf(1.3, offsets[-1]), offsets)) for table in tables]
        total([each.rows for each in pulls], [each.places for each in pulls])
    assert len(traces) <= 5


def test_batches_pushed_together_are_one_step_or_none():
    first, second, alone = (lt.Table(1, lt.Adam()) for _ in range(3))
    pulls = [pull(first, [1, 2]), pull(first, [2, 3]), pull(second, [1])]
    grads = [jnp.ones_like(each.rows) for each in pulls]
    with pytest.raises(ValueError, match="finite"):
        push(pulls, [*grads[:2], grads[2] * jnp.nan])
    assert len(first) == 0
    push(pulls, grads)
    alone.update([1, 2, 3], [[1], [2], [1]])
    assert first.step == 1 and np.array_equal(first.slots([1, 2, 3])["m"], alone.slots([1, 2, 3])["m"])


def test_pulled_rows_stay_as_they_were_and_padding_takes_no_gradient():
    table = lt.Table(1, lt.Sgd(1), initializer=lt.Constant(2))
    pulled = pull(table, np.array([5, 0, 5], np.uint64), padding_id=0)
    push(pulled, jax.grad(lambda rows: gather(rows, pulled.places).sum())(pulled.rows))
    pull(table, [5, 6, 7])
    assert gather(pulled.rows, pulled.places).tolist() == [[2], [0], [2]]
    assert table.ids().tolist() == [5] and table.lookup(5) == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda table: jax.jit(lambda ids: pull(table, ids))(jnp.arange(2)), "outside jit"),
        (lambda table: jax.jit(lambda grads: push(pull(table, [1]), grads))(1.0), "outside jit"),
        (lambda table: pull(table, np.zeros(2)), "integer ids"),
        (lambda table: pull(table, Bags([1, 2], [0, 1])), "offsets must rise"),
        (lambda table: push(pull(table, [1]), jnp.ones((1, 2))), "must have shape"),
        (lambda table: push(table, jnp.ones((1, 2))), "what pull returned"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(lt.Table(2))
