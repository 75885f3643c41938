import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from helpers import contents

import longtail as lt
from longtail import ops
from longtail.ops.backends.jax import apply as on_jax

FTRL = {"lr": 0.25, "l1": 0.5, "l2": 0.25, "l2_shrinkage": 0.125}


def step_inputs(rows, count, dim, dtype="float32"):
    random = np.random.default_rng(0)
    state = [(random.random((rows, dim)) + 0.1).astype(dtype) for _ in range(3)]
    return state, random.normal(size=(count, dim)).astype(dtype), random.integers(0, rows, count)


@pytest.mark.parametrize("dim", [1, 20])
def test_dense_steps_are_the_tables_steps_to_the_bit(dim):
    (var, accum, linear), grad, _ = step_inputs(50, 50, dim)
    ids, table = np.arange(50), lt.Table(dim, lt.Ftrl(**FTRL))
    table.assign(ids, var, {"accumulator": accum, "linear": linear})
    table.update(ids, grad)
    ops.sparse_apply_ftrl(var, accum, linear, grad, ids, **FTRL, multiply_linear_by_lr=True)
    assert np.array_equal(var, table.lookup(ids)) and np.array_equal(linear, table.slots(ids)["linear"])


def test_threads_change_no_bit_of_a_step_with_repeats():
    results = set()
    for threads in (1, 2, 7):
        lt.set_num_threads(threads)
        state, grad, indices = step_inputs(3000, 40_000, 3)
        results.add(np.array(ops.sparse_apply_ftrl(*state, grad, indices, **FTRL)[:3]).tobytes())
    assert len(results) == 1


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_16_bit_steps_are_taken_in_float32(backend, dtype):
    state, grad, _ = step_inputs(9, 4, 19, dtype)
    wide = ops.sparse_apply_ftrl(*(each.astype("f") for each in (*state, grad)), [7, 0, 3, 8], **FTRL)
    narrow = ops.sparse_apply_ftrl(*map(backend.put, (*state, grad)), [7, 0, 3, 8], **FTRL)
    for got, want in zip(map(backend.get, narrow[:3]), wide, strict=False):
        assert got.dtype == dtype
        np.testing.assert_allclose(
            got.astype("f"), want, rtol=2.0 ** -(11 if dtype == "float16" else 8), atol=1e-6
        )


def test_views_of_one_array_are_stepped_in_place():
    state, grad, indices = step_inputs(9, 30, 4)
    records = np.stack(state, 1)
    ops.sparse_apply_ftrl(*state, grad, indices, **FTRL)
    ops.sparse_apply_ftrl(
        records[:, 0], records[:, 1], records[:, 2], np.asfortranarray(grad), indices, **FTRL
    )
    assert np.array_equal(records, np.stack(state, 1))


@pytest.mark.parametrize(
    "spoil", [lambda grad, indices: grad.put(-1, np.nan), lambda grad, indices: indices.put(-1, 9)]
)
def test_a_fault_in_the_last_entry_changes_nothing(backend, spoil):
    state, grad, indices = step_inputs(9, 70_000, 4)
    spoil(grad, indices)
    arrays = list(map(backend.put, state))
    with pytest.raises(ValueError, match=r"sparse_apply_ftrl: (grad\[69999, 3\]|indices\[69999\]) must"):
        ops.sparse_apply_ftrl(*arrays, backend.put(grad), backend.put(indices), **FTRL)
    assert np.array_equal(list(map(backend.get, arrays)), state)


def test_concurrent_callers_lose_no_update():
    first, second = np.zeros((50, 8), np.float32), np.zeros((50, 8), np.float32)
    table = lt.Table(8, lt.Ftrl(initial_accumulator=0))
    indices, ones = np.arange(10_000) % 50, np.ones((10_000, 8), np.float32)

    def work(number):
        arrays = (
            (first, second) if number % 2 else (second[:], first[:])
        )  # In both orders, and through views.
        given = (*arrays, ones, indices)
        ops.sparse_apply_adagrad(*(map(torch.from_numpy, given) if number % 3 else given), lr=0)
        ops.kv_sparse_apply_ftrl(table, ones, indices, lr=0.1)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(60), timeout=100))
    assert (first == 30 * 200).all() and (second == 30 * 200).all()
    assert (table.slots(indices[:50])["accumulator"] == 60 * 200).all() and table.step == 60


def test_autograd_notices_a_step_on_what_it_saved():
    var = torch.nn.Parameter(torch.ones(3))
    loss = (var * var).sum()
    ops.sparse_apply_adagrad(var, torch.ones(3), torch.ones(1), [0], lr=1)
    assert var[0] < 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("way", [on_jax.one_by_one, on_jax.turn_by_turn])
@pytest.mark.parametrize("rows", [6, 20_000])
def test_both_ways_under_xla_take_repeats_in_order(way, rows):
    state, grad, indices = step_inputs(rows, 40, 3)
    indices[20:] = indices[:20]
    arrays = (tuple(map(jnp.array, state)), jnp.array(grad), jnp.array(indices))
    got = jax.jit(way, static_argnums=0)((*FTRL.values(), -0.5, FTRL["lr"]), *arrays, True)
    np.testing.assert_allclose(
        got, ops.sparse_apply_ftrl(*state, grad, indices, **FTRL)[:3], rtol=1e-4, atol=1e-5
    )


# The table's op.


def test_a_repeated_id_takes_its_steps_in_order_on_any_number_of_threads():
    random = np.random.default_rng(0)
    ids, grad = random.integers(-4000, 4000, 30_000), random.normal(size=(30_000, 5)).astype("f")
    in_turns, left = lt.Table(5, lt.GroupFtrl(**FTRL)), np.arange(len(ids))
    while len(left):
        first = np.unique(ids[left], return_index=True)[1]
        in_turns.update(ids[left[first]], grad[left[first]])
        left = np.delete(left, first)
    for threads in (1, 3):
        lt.set_num_threads(threads)
        table = lt.Table(5, lt.Ftrl())
        ops.kv_sparse_apply_ftrl(table, grad, ids, **FTRL)
        assert contents(table)[:3] == contents(in_turns)[:3]


def test_summing_repeats_is_the_tables_own_step():
    table, twin = (lt.Table(3, lt.GroupFtrl(**FTRL)) for _ in range(2))
    ids, grad = np.array([2**64 - 1, 0, 2**64 - 1], np.uint64), np.arange(9.0).reshape(3, 3)
    ops.kv_sparse_apply_ftrl(table, grad, ids, **FTRL, sum_duplicates=True)
    twin.update(ids, grad)
    assert contents(table) == contents(twin)


@pytest.mark.parametrize("is_scaled", [True, False])
def test_a_new_row_is_not_wiped_whatever_the_settings(is_scaled):
    table = lt.Table(4, lt.Ftrl(lr=0.01))
    initial, other = table.lookup([7]), table.slots([8])
    for _ in range(2):
        ops.kv_sparse_apply_ftrl(
            table, np.zeros((1, 4)), [7], 0.9, l2=3, lr_power=-0.2, multiply_linear_by_lr=is_scaled
        )
        np.testing.assert_allclose(table.lookup([7]), initial, rtol=1e-5)
    assert np.array_equal(table.slots([8])["linear"], other["linear"])


@pytest.mark.parametrize(("is_scaled", "factor"), [(True, 1), (False, 2)])
def test_what_a_change_of_lr_does(is_scaled, factor):
    table = lt.Table(1, lt.Ftrl(), initializer=lt.Zeros())
    ops.kv_sparse_apply_ftrl(table, [[1]], [7], lr=0.1, multiply_linear_by_lr=is_scaled)
    before = table.lookup(7)
    ops.kv_sparse_apply_ftrl(table, [[0]], [7], lr=0.2, multiply_linear_by_lr=is_scaled)
    assert before != 0 and table.lookup(7) == pytest.approx(factor * before)


@pytest.mark.parametrize("sums", [False, True])
@pytest.mark.parametrize(("bad", "message"), [(np.inf, r"grad\[1, 0\] must be finite"), (1e20, "too large")])
def test_a_refused_step_creates_no_id(sums, bad, message):
    table = lt.Table(1, lt.Ftrl())
    with pytest.raises(ValueError, match=message):
        ops.kv_sparse_apply_ftrl(table, [[1], [bad]], [1, 2], lr=1, sum_duplicates=sums)
    assert (len(table), table.step) == (0, 0)


def test_the_gradient_may_be_a_view_of_the_weights(backend):
    var, twin = (backend.put(np.array([1, 2, 3], np.float32)) for _ in range(2))
    want = ops.sparse_apply_adagrad(twin, twin * 1, twin * 1, [2, 2, 0], lr=1).var
    got = ops.sparse_apply_adagrad(var, var * 1, var, [2, 2, 0], lr=1).var
    assert np.array_equal(backend.get(got), backend.get(want))


def test_a_negative_accumulator_gives_nan_and_not_a_huge_step(backend):
    var, accum = (backend.put(np.array([value], np.float32)) for value in (1, -5))
    assert np.isnan(backend.get(ops.sparse_apply_adagrad(var, accum, [1], [0], lr=1).var))


def test_a_traced_16_bit_setting_is_checked():
    step = jax.jit(lambda x, lr: ops.sparse_apply_ftrl(x, x, x, x, [0], lr).applied)
    assert [bool(step(jnp.ones(1), jnp.float16(lr))) for lr in (0, 1, np.inf)] == [False, True, False]


FORKING = """
import os, signal, threading, numpy as np
from longtail import ops
var, accum, ones, rows = np.zeros((50, 8)), np.zeros((50, 8)), np.ones((20_000, 8)), np.arange(20_000) % 50
def step():
    ops.sparse_apply_adagrad(var, accum, ones, rows, lr=0)
def forever():
    while True:
        step()
step()
threading.Thread(target=forever, daemon=True).start()
for _ in range(20):
    if not os.fork():
        signal.alarm(60)
        step()
        os._exit(int((accum != accum[0, 0]).any()))
    assert os.wait()[1] == 0
os._exit(0)
"""


def test_a_child_forked_during_steps_gets_whole_arrays_and_can_step():
    subprocess.run([sys.executable, "-c", FORKING], check=True, timeout=200)
