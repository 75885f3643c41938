import functools
import math
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

import longtail as lt
from longtail import ops
from longtail.kernels import objects, sums
from longtail.ops.dtypes import BFLOAT16, FLOAT16, NUMBERS


def left_to_right(terms):
    with np.errstate(all="ignore"):
        return functools.reduce(np.add, terms)


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_add_n_adds_left_to_right_at_any_length_and_count(dtype):
    random = np.random.default_rng(0)
    for size, count in [(1, 2), (15, 9), (64, 10), (2049, 18), (70_001, 27)]:
        terms = [(random.random(size) * 120).astype(dtype) for _ in range(count)]
        assert ops.add_n(terms).tobytes() == left_to_right(terms).tobytes()
        assert ops.add_n(terms[:1]).tobytes() == terms[0].tobytes()


@pytest.mark.parametrize("dtype", ["int8", "float16", "float64"])
def test_a_sum_too_large_for_the_caches(dtype):
    term = np.resize(np.arange(101).astype(dtype), (17 << 20) // np.dtype(dtype).itemsize + 3)
    assert np.array_equal(ops.add_n([term, term, term]), left_to_right([term] * 3))


def test_add_n_takes_any_layout_and_returns_an_array_of_its_own():
    base = np.arange(48, dtype=np.float32).reshape(6, 8)
    frozen = np.broadcast_to(base[0, :4], (3, 4))
    unaligned = np.frombuffer(b"x" + base[:3, :4].tobytes(), np.float32, offset=1).reshape(3, 4)
    terms = [
        base[::2, ::2],
        np.asfortranarray(base[:3, :4]),
        frozen,
        unaligned,
        base[2::-1, :4],
        base[:3, :4].tolist(),
    ]
    total = ops.add_n(iter(terms))
    assert total.dtype == np.float32 and np.array_equal(total, left_to_right(terms))
    assert not np.shares_memory(ops.add_n([base]), base)


CONVERSIONS = """
import numpy as np, ml_dtypes
from longtail import ops
for dtype in (np.float16, ml_dtypes.bfloat16):
    every = np.arange(65536, dtype=np.uint16).view(dtype)
    for other in (np.zeros_like(every), np.random.default_rng(0).permutation(every), np.roll(every, 1)):
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(ops.add_n([every, other]).astype("f"), (every + other).astype("f"))
"""


@pytest.mark.parametrize("cpu", [{}, {"NUMBA_CPU_NAME": "generic"}], ids=["this CPU", "without F16C"])
def test_every_16_bit_value_is_converted_and_rounded_right(cpu):
    subprocess.run([sys.executable, "-c", CONVERSIONS], env=os.environ | cpu, check=True)


def test_long_float32_sums_stay_accurate(backend):
    x = np.random.default_rng(0).random(6_000_011, np.float32)
    loss = backend.get(ops.l2_loss(backend.put(x)))
    assert loss.dtype == np.float32 and loss == pytest.approx(
        math.fsum(np.square(x, dtype=float)) / 2, rel=1e-6
    )


@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16], ids=str)
def test_16_bit_losses_are_rounded_once(backend, dtype):
    x = (np.random.default_rng(0).random(1_100_003) / 8).astype(dtype)
    assert backend.get(ops.l2_loss(backend.put(x))) == dtype.type(np.square(x.astype(float)).sum() / 2)


def test_l2_loss_does_not_depend_on_threads_or_warn_of_overflow(recwarn):
    x = np.random.default_rng(0).normal(size=(700, 1001))
    losses = {ops.l2_loss(x) for threads in (1, 2, 5) if not lt.set_num_threads(threads)}
    assert len(losses) == 1 and ops.l2_loss(x[::-1, ::3].T) == pytest.approx((x[:, ::3] ** 2).sum() / 2)
    assert ops.l2_loss(np.full(9, 300, np.float16)) == np.inf and not recwarn


def test_large_tensors_are_added_with_their_gradients():
    a, b = torch.randn(50_000, requires_grad=True), torch.randn(100_000)[::2]
    total = ops.add_n([a, b, a])
    total.backward(b)
    assert torch.equal(total, a + b + a) and torch.equal(a.grad, 2 * b)


def test_a_helper_that_wakes_after_the_call_does_not_read_its_arguments():
    finished, freed = (np.array([1, 2, 2]), 2, False), 0  # Reading at address 0 would end the process.
    assert sums.add_arrays(finished, freed, 1, 64, np.empty(0, np.float32))
    objects.copy_pieces(finished, freed, np.zeros(1, int), np.ones(1, int))


def test_large_integers_in_a_python_list_are_not_rounded():
    numbers = [2**63 + 1, 2**53 + 1]
    assert ops.add_n([np.zeros(2, np.uint64), numbers]).tolist() == ops.add_n([numbers]).tolist() == numbers
