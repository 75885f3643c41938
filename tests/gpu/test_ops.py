"""The CUDA ops on random input, beside NumPy's."""

import contextlib
import warnings

import numpy as np
import pytest
import torch
from conformance.backends import TorchCuda

from longtail import ops
from longtail.ops.dtypes import BOOL, NUMBERS

from .conftest import HAS_GPU
from .pretending import watch

pytestmark = pytest.mark.usefixtures("gpu")
put, get = TorchCuda().array, TorchCuda().to_numpy


def entries(count, rows, is_sorted, rng):
    indices = np.stack([rng.integers(0, rows, count), *rng.integers(0, 5, (2, count))], axis=1)
    return indices[np.argsort(indices[:, 0])] if is_sorted else indices


@pytest.mark.parametrize("is_sorted", [True, False])
@pytest.mark.parametrize("dtype", [BOOL, *NUMBERS], ids=str)
def test_filling_and_its_gradient_match(dtype, is_sorted):
    rng = np.random.default_rng(0)
    for count, rows in ((12, 15), (3000, 2500), (0, 3), (0, 0)):
        indices, values = entries(count, rows or 1, is_sorted, rng), rng.integers(0, 4, count).astype(dtype)
        for capacity in (None, count + rows + 3):
            expected = ops.sparse_fill_empty_rows(indices, values, (rows, 5, 5), 1, capacity=capacity)
            found = ops.sparse_fill_empty_rows(put(indices), put(values), (rows, 5, 5), 1, capacity=capacity)
            assert [get(each).tobytes() for each in found[:4]] == [each.tobytes() for each in expected[:4]]
            assert found[4:] == expected[4:]
        if dtype != BOOL and count < 100:
            grads = ops.sparse_fill_empty_rows_grad(found.reverse_index_map, found.values)
            wanted = ops.sparse_fill_empty_rows_grad(expected.reverse_index_map, expected.values)
            assert [get(each).tobytes() for each in grads] == [each.tobytes() for each in wanted]


@contextlib.contextmanager
def counting_syncs():
    counts, before = [], watch.syncs
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if HAS_GPU:
            torch.cuda.set_sync_debug_mode("warn")
        try:
            yield counts
        finally:
            if HAS_GPU:
                torch.cuda.set_sync_debug_mode("default")
    counts.append(
        watch.syncs - before + sum("called a synchronizing" in str(each.message) for each in caught)
    )


@pytest.mark.parametrize("is_sorted", [True, False])
@pytest.mark.parametrize("capacity", [None, 200])
def test_filling_waits_for_the_device_once(is_sorted, capacity):
    indices, values = put(entries(50, 60, is_sorted, np.random.default_rng(0))), put(np.arange(50))
    rows = indices[:, 0]
    calls = [
        lambda: ops.sparse_fill_empty_rows(indices, values, (60, 5, 5), 7, capacity=capacity),
        lambda: ops.ragged_fill_empty_rows(rows, values, 60, 7, capacity=capacity),
        lambda: ops.sparse_fill_empty_rows_grad(values, values),
    ]
    for call in calls:
        with counting_syncs() as counts:
            call()
        assert counts == [1]


@pytest.mark.parametrize("bad", [[60, 0, 0], [-1, 0, 0], [0, 0, 5]])
def test_a_bad_index_gets_the_cpu_s_message(bad):
    indices, messages = np.array([[3, 0, 0], bad]), []
    for move in (np.array, put):
        with pytest.raises(ValueError, match="indices") as refusal:
            ops.sparse_fill_empty_rows(move(indices), move(np.ones(2)), (60, 5, 5), 0)
        messages.append(str(refusal.value))
    assert messages[0] == messages[1]


def test_filling_has_gradients():
    values, default = (put(np.array(each)).requires_grad_() for each in ([1.0, 2.0], 3.0))
    filled = ops.ragged_fill_empty_rows([2, 0], values, 4, default).values
    filled.mul_(put(np.array([1.0, 10, 100, 1000]))).sum().backward()
    assert (values.grad.tolist(), default.grad.item()) == ([100, 1], 1010)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("op", [ops.sparse_apply_ftrl, ops.sparse_apply_adagrad])
def test_repeated_indices_step_in_order(op, dtype):
    rng = np.random.default_rng(0)
    state = [rng.random((50, 7)).astype(dtype) for _ in range(3 if op is ops.sparse_apply_ftrl else 2)]
    given = [*state, rng.normal(size=(900, 7)).astype(dtype), rng.zipf(1.5, 900) % 50]
    tensors = list(map(put, given))
    op(*given, lr=0.1), op(*tensors, lr=0.1)
    for tensor, array in zip(tensors, state, strict=False):
        np.testing.assert_allclose(get(tensor), array, rtol=1e-3, atol=1e-4)


def test_cupy_s_state_changes_in_place_even_if_reversed(cupy):
    var, accum = cupy.asarray(np.zeros(3)), cupy.asarray(np.full(3, 9.0))
    result = ops.sparse_apply_adagrad(view := var[::-1], accum, [4], [2], lr=5)
    assert result.var is view and (var.get().tolist(), accum.get().tolist()) == ([-4, 0, 0], [9, 9, 25])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("combiner", ["sum", "mean", "sqrtn"])
def test_lookups_in_long_and_unsorted_bags_match(combiner, dtype):
    rng = np.random.default_rng(0)
    indices, params = entries(4000, 3, False, rng), rng.normal(size=(90, 6)).astype(dtype)
    given = params, indices, rng.integers(-5, 90, 4000), (4, 5, 5), rng.normal(1, 1, 4000).astype(np.float32)
    tensors = [each if isinstance(each, tuple) else put(each) for each in given]
    expected = ops.safe_embedding_lookup_sparse(*given, combiner=combiner, default_id=3)
    found = get(ops.safe_embedding_lookup_sparse(*tensors, combiner=combiner, default_id=3))
    np.testing.assert_allclose(found, expected, rtol=2e-3, atol=1e-3)
