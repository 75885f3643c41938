"""The trainer's steps beside the same ones taken plainly: whole tables' lookups and updates, and Optax."""

import copy

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import OPTIMIZERS

import longtail as lt
from longtail.data.batches import Batch
from longtail.data.labels import Classes
from longtail.data.ragged import Ragged
from longtail.data.schema import Column, Scale, Schema
from longtail.models.deep import Deep
from longtail.models.features import make_block
from longtail.training.rates import even_bounds

MISSING = int(lt.hash_ids([None])[0])
COLUMNS = [
    Column("item", "id"),
    Column("x", "number", [0.0], [Scale(False, -9, 9, 0, 1)]),
    Column("past", "list", item="item", longest=4),
    Column("tags", "list"),
]
SCHEMA = Schema([], True, "label", Classes(), None, COLUMNS, [], label_mean=0.5)
DIM, ROWS, BATCH = 5, 100, 16
ORDER = np.arange(1.0, 5)[:, None]


def formula(weights, linear, item, tags, bins, past, number):
    return (
        linear
        + jnp.tanh(jnp.hstack([item, tags, bins, item * (ORDER * past).sum(-2), number]) @ weights)[..., 0]
    )


def function(inputs, net):
    (history,), fields = inputs.histories, inputs.fields
    assert inputs.names == ["item", "tags"]
    past = jnp.where(history.mask[..., None], history.rows, 1)  # So that the mask matters.
    weights = net.param("weights", (4 * DIM + 1, 1), std=1)
    return formula(
        weights, inputs.linear, history.item, fields[:, 1], inputs.bins[:, 0], past, 4 * inputs.numbers
    )


def plain_step(tables, weights, rows, l2):
    """Returns the scores and the gradient of the weights."""
    uses, scores, of_weights = {name: [] for name in tables}, [], 0
    for item, x, past, tags, label, weight in rows:
        past, tags, place = past or [MISSING], tags or [MISSING], [1 + (x >= 0)]
        terms = {
            "values:['item']": ([item], [1]),
            "bins:['x']": (place, [1]),
            "list:['past']": (past, [len(past) ** -0.5] * len(past)),
            "list:['tags']": (tags, [len(tags) ** -0.5] * len(tags)),
            "slopes:[]": ([0, 1], [1, x]),
        }
        read = [
            ("values:['item']", [item]),
            ("list:['tags']", tags),
            ("bins:['x']", place),
            ("values:['item']", past),
        ]
        linear = sum(tables[name].lookup(ids)[:, 0] @ values for name, (ids, values) in terms.items())
        found = [tables[f"embedded {name}"].lookup(ids) for name, ids in read]
        (of_own, of_linear, of_found), score = row_grads(weights, linear, found, x, label, weight, l2)
        scores.append(score)
        of_weights += of_own
        for name, (ids, values) in terms.items():
            uses[name].append((ids, of_linear * np.array(values)[:, None]))
        for (name, ids), grads in zip(read, of_found, strict=True):
            uses[f"embedded {name}"].append((ids, grads))
    for name, own in uses.items():
        tables[name].update(*map(np.concatenate, zip(*own, strict=True)))
    return scores, of_weights


def row_loss(weights, linear, found, x, label, weight, l2):
    item, tags, bins, past = found
    past = jnp.vstack([past, jnp.ones((4 - len(past), DIM))])
    score = formula(weights, linear, item[0], tags.mean(0), bins[0], past, x)
    return weight * (jnp.logaddexp(0, score) - label * score + l2 * (weights**2).sum() / 2), score


row_grads = jax.jit(jax.grad(row_loss, (0, 1, 2), has_aux=True))


@pytest.mark.parametrize("name", ["ftrl", "adam", "rowwise"])
def test_a_deep_model_takes_the_steps_that_its_tables_would(name):
    draws = np.random.default_rng(0)
    item, x, labels = draws.integers(0, 12, ROWS), draws.normal(size=ROWS), draws.integers(0, 2, ROWS)
    lists = [[draws.integers(5, 20, draws.integers(0, most)).tolist() for _ in item] for most in (5, 3)]
    ragged = [Ragged.from_lengths(np.concatenate(own).astype(np.int64), list(map(len, own))) for own in lists]
    batch = Batch(item[None], x[None], labels.astype(np.float32), draws.uniform(0.5, 2, ROWS), ragged)
    rows = list(zip(item.tolist(), x, *lists, labels, batch.weights, strict=True))

    model = Deep.untrained(
        SCHEMA,
        function,
        DIM,
        (),
        0,
        lambda own: {"optimizer": OPTIMIZERS[name]() if own.is_embedded else lt.Ftrl(0.1)},
    )
    model.dense_lr, model.dense_l2 = 0.01, 0.02
    tables, weights, adam = copy.deepcopy(model.tables), model.state.params["weights"], optax.adam(0.01)
    state = adam.init(weights)
    for start, end in ((0, 3 * BATCH), (3 * BATCH, ROWS)):  # The last batch is short.
        scores = model.learn(make_block(SCHEMA, [batch[start:end]]), even_bounds(end - start, BATCH))
        for first in range(start, end, BATCH):
            expected, grads = plain_step(tables, weights, rows[first : first + BATCH], 0.02)
            np.testing.assert_allclose(scores[first - start :][:BATCH], expected, atol=2e-5)
            updates, state = adam.update(grads, state)
            weights = optax.apply_updates(weights, updates)
    np.testing.assert_allclose(model.state.params["weights"], weights, atol=1e-5)
    for found, expected in ((model.tables[own], tables[own]) for own in tables):
        assert found.step == expected.step == 7
        np.testing.assert_allclose(*(each.lookup(expected.ids()) for each in (found, expected)), atol=2e-5)
