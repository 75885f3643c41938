"""A sparse column in a deep model, beside the textbook factorization machine."""

import itertools

import jax
import numpy as np
import optax
import pytest
import scipy.sparse

import longtail as lt
from longtail.data.batches import Batch
from longtail.data.labels import Classes
from longtail.data.ragged import Ragged
from longtail.data.schema import Column, Schema
from longtail.models.deep import Deep
from longtail.models.features import make_block
from longtail.models.nets.fm import fm
from longtail.training.settings import MODELS

rng = np.random.default_rng(0)


def test_fm_s_scores_and_step_are_the_textbook_s():
    matrix = scipy.sparse.random_array((30, 6), density=0.4, rng=rng, format="csr", dtype=np.float32)
    users, labels, start = rng.integers(0, 3, 30), np.float32(rng.random(30) < 0.5), rng.normal(size=(9, 5))
    columns = [Column("user", "id"), Column("words", "sparse", length=4, unit=0.5)]
    schema = Schema([], True, "label", Classes(), None, columns, [], label_mean=0.5)
    model = Deep.untrained(schema, fm, 5, [], 0, lambda each: {"optimizer": lt.Sgd(0.1 * each.is_embedded)})
    tables = model.tables["embedded values:['user']"], model.tables["embedded sparse:['words']"]
    tables[0].assign(range(3), start[:3]), tables[1].assign(range(6), start[3:])
    words = Ragged(matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64), matrix.data)
    block = make_block(
        schema, [Batch(users[None], np.empty((0, 30)), labels, np.ones(30, np.float32), [words])]
    )
    values = np.hstack([np.eye(3)[users], matrix.toarray() / 0.5 / 4**0.5])

    def scores(vectors):
        pairs = itertools.combinations(range(9), 2)
        return sum(vectors[i] @ vectors[j] * values[:, i] * values[:, j] for i, j in pairs)

    assert model.learn(block, np.array([0, 30])) == pytest.approx(scores(start), abs=1e-5)
    grads = jax.grad(lambda vectors: optax.sigmoid_binary_cross_entropy(scores(vectors), labels).sum())(start)
    found = np.vstack([tables[0].lookup(range(3)), tables[1].lookup(range(6))])
    assert found == pytest.approx(start - 0.1 * np.asarray(grads), abs=1e-5)


@pytest.mark.parametrize("model", [name for name in MODELS if name not in ("din", "dien")])
def test_libfm_s_users_and_items_interact(model):
    draws = np.random.default_rng(1)
    users, items = draws.integers(0, 20, (2, 6000))
    matrix = scipy.sparse.csr_array(np.hstack([np.eye(20)[users], np.eye(20)[items]]))
    labels = (users + items) % 2
    fitted = lt.Classifier(model, epochs=4, **({} if model in ("lr", "fm") else {"hidden": [32]}))
    accuracy = fitted.fit(matrix[:5000], labels[:5000]).score(matrix[5000:], labels[5000:])
    assert accuracy < 0.6 if model == "lr" else accuracy > 0.9
