import copy
import pickle

import numpy as np
import pytest
from helpers import contents, train_steps
from hypothesis import given
from hypothesis import strategies as st

import longtail as lt

IDS = st.lists(st.integers(-6, 6) | st.sampled_from([-(2**63), 2**63 - 1, 2**32]), max_size=8)


@given(st.lists(st.tuples(st.sampled_from(["assign", "update", "remove"]), IDS)))
def test_behaves_like_a_dict(steps):
    table, model = lt.Table(1, lt.Sgd(1.0), initializer=lt.Constant(5)), {}
    for number, (action, ids) in enumerate(steps):
        values = np.arange(len(ids)).reshape(-1, 1) + number
        if action == "assign":
            table.assign(ids, values)
            model.update(zip(ids, values[:, 0], strict=True))
        elif action == "update":
            table.update(ids, values)
            for key, value in zip(ids, values[:, 0], strict=True):
                model[key] = model.get(key, 5) - value
        else:
            assert table.remove(ids) == sum(model.pop(key, None) is not None for key in set(ids))
        assert list(table) == sorted(model)
        assert table.lookup([*model, 77])[:, 0].tolist() == [*model.values(), 5]
        assert table.contains(ids).tolist() == [key in model for key in ids]


@pytest.mark.parametrize("stride", [1, 2**20, 0x9E3779B97F4A7C1])
def test_keeps_every_row_through_growth_and_removal(stride):
    rng, table = np.random.default_rng(0), lt.Table(3, lt.Sgd(), initializer=lt.Zeros())
    universe = np.arange(700_000) * stride
    expected = np.zeros(len(universe), np.float32)
    for step in range(1, 13):
        added, removed = rng.integers(0, len(universe), 120_000), rng.integers(0, len(universe), 50_000)
        table.assign(universe[added], np.full((len(added), 3), step))
        table.remove(universe[removed])
        expected[added], expected[removed] = step, 0
        assert len(table) == np.count_nonzero(expected)
    assert (table.lookup(universe) == expected[:, None]).all()
    assert np.array_equal(table.ids(), np.sort(universe[expected != 0]))


def test_removed_records_are_reused_and_start_afresh():
    table = train_steps(lt.Table(4, lt.Ftrl()), seed=0)
    ids, slabs = table.ids(), len(table.store.tiers.all[0].records._slabs)
    for turn in range(1, 200):
        table.remove(table.ids())
        table.update(ids + 1000 * turn, np.ones((len(ids), 4)))
    new = lt.Table(4, lt.Ftrl())
    new.update(table.ids(), np.ones((len(ids), 4)))
    assert contents(table)[:3] == contents(new)[:3]
    assert len(table.store.tiers.all[0].records._slabs) == slabs


def test_lookup_writes_nothing_and_takes_any_shape():
    table = lt.Table(5)
    ids = np.arange(24).reshape(2, 3, 4)
    rows = table.lookup(ids)
    assert rows.shape == (2, 3, 4, 5)
    assert np.array_equal(table.lookup(ids.T[::2]), rows.transpose(2, 1, 0, 3)[::2])
    assert np.array_equal(table.lookup(7), rows[0, 1, 3])
    assert table.lookup([]).shape == (0, 5)
    assert (len(table), table.step, 7 in table) == (0, 0, False)


def test_a_large_lookup_equals_small_ones():
    table = train_steps(lt.Table(64), seed=0)
    ids = np.arange(80_000) % 90 - 45
    assert np.array_equal(table.lookup(ids), table.lookup(np.arange(-45, 45))[ids + 45])


def test_every_spelling_of_an_id_is_one_row():
    table = lt.Table(1)
    table.assign(np.array([2**64 - 1, 200], np.uint64), [[1], [2]])
    assert table.lookup([-1, 2**64 - 1, 200]).tolist() == [[1], [1], [2]]
    assert table.lookup(np.array([200], np.uint8)).tolist() == [[2]]
    assert table.lookup(np.array([2**64 - 1], ">u8")).tolist() == [[1]]


def test_items_skips_ids_removed_meanwhile():
    table = lt.Table(1)
    table.assign(range(5), np.arange(5)[:, None])
    batches = table.items(batch_size=2)
    assert next(batches)[1].tolist() == [[0], [1]]
    table.remove([2])
    assert [ids.tolist() for ids, _ in batches] == [[3], [4]]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda table: pickle.loads(pickle.dumps(table))])
def test_a_copy_is_whole_and_separate(clone):
    table = train_steps(lt.Table(3, lt.Adam(), seed=4), seed=0)
    other, before = clone(table), contents(table)
    assert contents(other) == before
    train_steps(other, seed=1).optimizer.lr = 0.5
    assert contents(table) == before


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda t: t.lookup([1.0]), TypeError, "integer ids"),
        (lambda t: t.lookup(["a"]), TypeError, "hash_ids"),
        (lambda t: t.lookup([True]), TypeError, "integer ids"),
        (lambda t: t.remove([1, 2**64]), ValueError, "64 bits"),
        (lambda t: t.update([1, 99], np.ones((2, 3))), ValueError, r"\(2, 2\).*\(2, 3\)"),
        (lambda t: t.update([1], [["a", "b"]]), TypeError, "real numbers"),
        (lambda t: t.update([1, 99], [[1, 1], [1, np.nan]]), ValueError, "finite"),
        (lambda t: t.update([99, 99], [[np.inf, 1], [-np.inf, 1]]), ValueError, "finite"),
        (lambda t: t.update([1, 99], [[1, 1], [1, 1e25]]), ValueError, "1e\\+25"),
        (lambda t: t.assign([1, 99], [[1, 1], [1, 1e300]]), ValueError, "finite"),
        (lambda t: t.assign([99], [[1, 1]], slots={"n": [[1, 1]]}), ValueError, "accumulator"),
        (lambda t: t.assign([99], [[1, 1]], slots={"accumulator": [[1, -1]]}), ValueError, "negative"),
        (lambda t: t.update_pooled([1, 99], [0, 3], [[1, 1]]), ValueError, "offsets"),
        (lambda t: t.update_pooled([1, 99], [0, 2, 1, 2], np.ones((3, 2))), ValueError, "offsets"),
        (lambda t: t.update_pooled([99], [0, 1], [[1, 1]], weights=[np.nan]), ValueError, "weights"),
        (lambda t: t.lookup_pooled([1], [0, 1], combiner="max"), ValueError, "sum, mean, sqrtn"),
        (lambda t: setattr(t.optimizer, "lr", -1), ValueError, "lr must be"),
        (lambda t: setattr(t.optimizer, "learning_rate", 1), AttributeError, "lr"),
        (lambda t: lt.Table(0), ValueError, "dim"),
        (lambda t: lt.Table(2, "adam"), TypeError, "optimizer"),
        (lambda t: lt.Ftrl(lr_power=-2), ValueError, "at least -1"),
        (lambda t: lt.Ftrl(lr_power=0.5), ValueError, "at most 0"),
        (lambda t: lt.Adam(beta1=1), ValueError, "below 1"),
        (lambda t: lt.Sgd(float("nan")), ValueError, "finite"),
        (lambda t: lt.set_num_threads(0), ValueError, "threads"),
    ],
)
def test_a_refused_call_changes_nothing(call, error, words):
    table = train_steps(lt.Table(2), seed=0)
    before = contents(table)
    with pytest.raises(error, match=words):
        call(table)
    assert contents(table) == before


@pytest.mark.parametrize("dim", [4, 40])
def test_one_bad_gradient_in_a_large_batch_changes_nothing(dim):
    table, grads = lt.Table(dim), np.ones((100_000, dim))
    grads[-1, -1] = np.inf
    with pytest.raises(ValueError, match="finite"):
        table.update(np.arange(100_000), grads)
    assert (len(table), table.step) == (0, 0)


@pytest.mark.parametrize(
    ("initializer", "mean", "std", "limit"),
    [
        (lt.Normal(1, 2), 1, 2, 8.5),
        (lt.TruncatedNormal(std=1), 0, 0.8796, 2),
        (lt.Uniform(-1, 3), 1, 4 / 12**0.5, 3),
        (lt.Constant(2), 2, 0, 2),
    ],
)
def test_initial_rows_follow_their_distribution(initializer, mean, std, limit):
    rows = lt.Table(20, initializer=initializer).lookup(np.arange(20_000))
    assert (rows.mean(), rows.std()) == pytest.approx((mean, std), abs=0.01)
    assert rows.max() <= limit
    if std:
        assert np.abs(np.corrcoef(np.hstack([rows[:-1], rows[1:]]).T) - np.eye(40)).max() < 0.04


def test_initial_rows_depend_on_seed_and_id_alone():
    row = lt.Table(3, seed=1).lookup(1234)
    assert np.array_equal(train_steps(lt.Table(3, lt.Ftrl(), seed=1), seed=0).lookup(1234), row)
    assert not np.isin(lt.Table(3, seed=2).lookup(1234), row).any()
    # Saved tables leave unseen ids out, so these values can never change.
    assert row.tolist() == pytest.approx([-0.007106387, -0.045517296, -0.073562942], abs=1e-8)
