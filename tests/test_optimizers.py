import numpy as np
import pytest
from helpers import OPTIMIZERS, train_steps

import longtail as lt


def reference_step(o, w, state, g, t):
    """The published formulas in float64, with FTRL's z not scaled by the rate."""
    n = state.setdefault("n", np.float64(getattr(o, "initial_accumulator", 0)))
    if isinstance(o, lt.Sgd):
        return w - o.lr * g
    if isinstance(o, lt.Adam):
        m = state["m"] = o.beta1 * state.get("m", 0) + (1 - o.beta1) * g
        v = state["v"] = o.beta2 * state.get("v", 0) + (1 - o.beta2) * g**2
        rate = o.lr * np.sqrt(1 - o.beta2**t) / (1 - o.beta1**t)
        return w - rate * m / (np.sqrt(v) + o.eps) - getattr(o, "weight_decay", 0) * w
    if isinstance(o, lt.Adagrad):
        if isinstance(o, lt.AdagradDecay) and t // o.decay_steps > state.setdefault("c", 0):
            n, state["c"] = np.maximum(n * o.decay_rate, o.initial_accumulator), state["c"] + 1
        n = state["n"] = n + (np.mean(g**2) if isinstance(o, lt.RowwiseAdagrad) else g**2)
        return w - o.lr * g / (np.sqrt(n) + o.eps)
    p, h = -o.lr_power, g + 2 * o.l2_shrinkage * w
    m = n + (h if isinstance(o, lt.GroupFtrl) else g) ** 2
    z = state.get("z", -(n**p / o.lr + 2 * o.l2) * w)
    z = state["z"] = z + h - (m**p - n**p) / o.lr * w
    q, state["n"] = m**p / o.lr + 2 * o.l2, n + g**2
    if isinstance(o, lt.GroupFtrl):
        return -max(0, 1 - o.l1 / np.linalg.norm(z)) * z / q
    return (np.clip(z, -o.l1, o.l1) - z) / q


@pytest.mark.parametrize("dim", [1, 3, 10, 16, 33])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_matches_a_float64_reference(name, dim):
    optimizer, rng = OPTIMIZERS[name](), np.random.default_rng(dim)
    table = lt.Table(dim, optimizer)
    rows, states = table.lookup(np.arange(30)).astype(np.float64), [{} for _ in range(30)]
    for step in range(1, 21):
        if step == 12:
            optimizer.lr /= 2
            for state in (state for state in states if "z" in state):  # The table keeps lr·z.
                state["z"] = state["z"] * 2
        ids, grads = rng.integers(0, 30, 20), rng.normal(size=(20, dim)).astype(np.float32)
        table.update(ids, grads)
        for key in set(ids):
            summed = grads[ids == key].sum(axis=0, dtype=np.float64)
            rows[key] = reference_step(optimizer, rows[key], states[key], summed, step)
        np.testing.assert_allclose(table.lookup(np.arange(30)), rows, rtol=2e-4, atol=2e-6)


@pytest.mark.parametrize(
    ("kind", "threshold", "shrinkage"), [(lt.Ftrl, [0, 0], -1 / 3), (lt.GroupFtrl, [-0.2, -0.2], 0)]
)
def test_the_two_ftrl_rules_differ_as_tensorflow_and_deeprec_do(kind, threshold, shrinkage):
    table = lt.Table(2, kind(lr=1, l1=4, initial_accumulator=0), initializer=lt.Zeros())
    table.update([1], [[3, 4]])
    assert table.lookup(1) == pytest.approx(threshold)
    table = lt.Table(1, kind(lr=1, l2_shrinkage=0.5))
    table.assign([1], [[1]], slots={"accumulator": [[0]], "linear": [[0]]})
    table.update([1], [[3]])
    assert table.lookup(1) == pytest.approx([shrinkage])


@pytest.mark.parametrize("kind", [lt.Ftrl, lt.GroupFtrl])
@pytest.mark.parametrize("settings", [{}, {"l1": 2, "l2": 3}, {"initial_accumulator": 0}, {"lr_power": -0.8}])
def test_ftrl_keeps_an_assigned_row(kind, settings):
    table = train_steps(lt.Table(4, kind(0.1, **settings)), seed=0)
    rows = np.array([[0.5, -2, 0, 1e-3], [1, 2, 3, -4], [0, 0, 0, 0]])
    table.assign([1, 500, 501], rows)
    table.update([1, 500, 501], np.zeros((3, 4)))
    np.testing.assert_allclose(table.lookup([1, 500, 501]), rows, rtol=1e-4)


@pytest.mark.parametrize("kind", [lt.Ftrl, lt.GroupFtrl])
def test_ftrl_keeps_a_new_row_unless_l1_prunes_it(kind):
    kept, pruned = lt.Table(4, kind(l2=1)), lt.Table(4, kind(l1=5))
    initial = kept.lookup([1])
    for table in (kept, pruned):
        table.update([1], np.zeros((1, 4)))
    np.testing.assert_allclose(kept.lookup([1]), initial, rtol=1e-6)
    assert pruned.lookup([1]).tobytes() == bytes(16)


@pytest.mark.parametrize("kind", [lt.Ftrl, lt.GroupFtrl])
def test_changing_the_ftrl_rate_moves_no_weight(kind):
    table = train_steps(lt.Table(4, kind(0.1)), seed=0)
    ids = table.ids()
    before = table.lookup(ids)
    for rate, grad in ((5.0, 0), (0.0, 1)):
        table.optimizer.lr = rate
        table.update(ids, np.full((len(ids), 4), grad))
        np.testing.assert_allclose(table.lookup(ids), before, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize(
    "optimizer",
    [
        lt.Adagrad(initial_accumulator=0),
        lt.RowwiseAdagrad(initial_accumulator=0),
        lt.Adam(eps=0),
        lt.Ftrl(initial_accumulator=0),
    ],
)
def test_zero_over_zero_is_no_step(optimizer):
    table = lt.Table(3, optimizer)
    before = table.lookup([1])
    table.update([1], np.zeros((1, 3)))
    np.testing.assert_allclose(table.lookup([1]), before, rtol=1e-6)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_rows_and_slots_are_all_of_a_row_s_state(name):
    source = train_steps(lt.Table(5, OPTIMIZERS[name]()), seed=0)
    target = train_steps(lt.Table(5, OPTIMIZERS[name]()), seed=9)
    target.remove(target.ids())
    target.assign(source.ids(), source.lookup(source.ids()), slots=source.slots(source.ids()))
    ids = np.arange(-20, 20)
    assert np.array_equal(train_steps(source, seed=1).lookup(ids), train_steps(target, seed=1).lookup(ids))
