"""Autodiff against finite differences, and the ops under each framework's compiler."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from jax.test_util import check_grads
from torch.autograd import forward_ad

from longtail import ops
from longtail.ops import TensorList

INDICES, IDS = [[0, 0], [0, 1], [0, 2], [2, 0], [3, 1]], [1, 4, 1, 0, 2]
UNSORTED, GAPPY = [[3, 0], [0, 1], [0, 2], [2, 0], [0, 0]], [1, 4, -1, -1, 2]


def through_a_list(x, w):
    own = TensorList.from_tensor(x).set_item(1, w[:3]).scatter(x[:3] * x[2:], [6, 2, 6]).push_back(w[2:])
    own = ops.concat_lists(own.pop_back()[0], own)
    return (
        ops.add_n([own, own]).gather([1, 6, 14, 1, 5, 2]) + TensorList.from_split(x, [2, 3]).concat()[0].sum()
    )


# Each takes a matrix x of 5 by 3 and a vector w of 5 positive numbers.
FUNCTIONS = {
    "add_n": lambda x, w: ops.add_n([x[:, 0], w, w * w]),
    "l2_loss": lambda x, w: ops.l2_loss(x * w[0]),
    "sparse fill": lambda x, w: (
        ops.sparse_fill_empty_rows(UNSORTED, w, (6, 3), x[0, 0], capacity=10).values ** 2
    ),
    "ragged fill": lambda x, w: (
        ops.ragged_fill_empty_rows([4, 0, 0, 2, 0], w, 6, x[0, 0], capacity=8).values ** 2
    ),
    "fill grad": lambda x, w: ops.add_n(
        [part.sum() ** 2 for part in ops.sparse_fill_empty_rows_grad([3, 0], w)]
    ),
    "list": through_a_list,
    **{
        f"lookup {combiner}": lambda x, w, combiner=combiner: ops.embedding_lookup_sparse(
            x, INDICES, IDS, (5, 3), w, combiner=combiner, max_norm=1.2
        )
        for combiner in ("sum", "mean", "sqrtn")
    },
    "safe lookup": lambda x, w: ops.safe_embedding_lookup_sparse(
        x, UNSORTED, GAPPY, (5, 3), w, combiner="sqrtn", default_id=4, max_norm=1.2
    ),
}
each_function = pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
X, W = np.random.default_rng(0).normal(size=(5, 3)), np.linspace(0.5, 2, 5)


def tensors():
    return [torch.tensor(each, requires_grad=True) for each in (X, W)]


@each_function
def test_torch_gradients_match_finite_differences(function):
    assert torch.autograd.gradcheck(function, tensors(), check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, tensors())
    with forward_ad.dual_level():  # The portable kernels.
        assert torch.autograd.gradcheck(function, tensors())


@each_function
def test_jax_gradients_match_finite_differences(function):
    with jax.enable_x64():
        check_grads(jax.jit(function), (jnp.array(X), jnp.array(W)), order=1)


def test_the_gradient_through_a_loop_over_a_list():
    def states(x):
        def step(own, row):
            return own.push_back(jnp.tanh(row + own[own.length - 1])), None

        return jax.lax.scan(step, TensorList.from_tensor(x[:1], max_num_elements=7), x)[0].stack()

    with jax.enable_x64():
        check_grads(jax.jit(states), (jnp.array(X),), order=2)


def step(x, w):
    return ops.sparse_apply_ftrl(x, x * x, x + 1, x, [0, 1, 1, 2, 0], w[0]).var


@pytest.mark.parametrize("function", [*FUNCTIONS.values(), step], ids=[*FUNCTIONS, "step"])
def test_xla_needs_no_call_to_the_host(function):
    arguments = jnp.array(X, jnp.float32), jnp.array(W, jnp.float32)
    assert "callback" not in jax.jit(function).lower(*arguments).as_text()
    batched = jax.vmap(function, (0, None))(arguments[0][None], arguments[1])
    np.testing.assert_allclose(batched[0], function(X.copy(), W), rtol=1e-4, atol=1e-5)


@each_function
def test_torch_compile_and_torch_func_agree_with_eager(function):
    def loss(x, w):
        return function(x, w).sum()

    inputs = tensors()
    wanted = torch.autograd.grad(loss(*inputs), inputs, materialize_grads=True)
    torch.compiler.reset()
    compiled = torch.autograd.grad(
        torch.compile(loss, backend="aot_eager")(*inputs), inputs, materialize_grads=True
    )
    torch.testing.assert_close(compiled, wanted)
    torch.testing.assert_close(torch.func.grad(loss, (0, 1))(*inputs), wanted)


def test_weights_that_depend_on_the_params_are_counted_once():
    x, _ = tensors()
    pooled = ops.embedding_lookup_sparse(x, INDICES, IDS, (5, 3), x[IDS].sum(1), combiner="sum").sum()
    plain = torch.autograd.grad(pooled, x, retain_graph=True)
    torch.testing.assert_close(torch.autograd.grad(pooled, x, create_graph=True), plain)


@each_function
def test_a_vectorized_jacobian(function):
    inputs, jacobian = tuple(tensors()), torch.autograd.functional.jacobian
    torch.testing.assert_close(jacobian(function, inputs, vectorize=True), jacobian(function, inputs))


def test_gradients_for_each_example_under_torch_vmap():
    def loss(x, ids):
        filled = ops.ragged_fill_empty_rows(ids, x[0, :2], 5, 1.0, capacity=6).values
        gathered = TensorList.from_tensor(x).gather(torch.tensor([0, 0]))
        return (
            ops.l2_loss(ops.embedding_lookup_sparse(x, INDICES[:2], ids, (1, 2))) + filled[1] + gathered.sum()
        )

    x, batch = torch.tensor(X), torch.tensor([[0, 1], [4, 4]])
    per_example = torch.vmap(torch.func.grad(loss), (None, 0))
    torch.testing.assert_close(per_example(x, batch)[1], torch.func.grad(loss)(x, batch[1]))
    with pytest.raises(ValueError, match="out of range"):
        per_example(x, batch + 1)
    with pytest.raises(ValueError, match=r"value_rowids\[0\] must"):
        torch.func.grad(loss)(x, batch[1] + 1)


def test_the_gradient_of_a_frequent_id_is_not_summed_in_16_bits(backend):
    count = 4096
    sparse = (np.stack([np.arange(count), np.zeros(count, int)], 1), [0] * count, (count, 1))
    inputs, dy = {"params": np.ones((2, 1), "bfloat16")}, np.ones((count, 1), "bfloat16")
    grads = backend.gradients(
        lambda params: ops.embedding_lookup_sparse(params, *sparse), inputs, ["params"], dy
    )
    if grads is None:
        grads = [ops.embedding_lookup_sparse_grad(inputs["params"], *sparse, grad=dy).rows.astype("f").sum(0)]
    assert grads[0][0] == count


def test_a_push_after_a_sum_of_unequal_lists_overwrites():
    def pushed(x):
        x = jnp.asarray(x)
        short, long = (TensorList.from_tensor(rows, max_num_elements=4) for rows in (x[:1], x[1:4]))
        return jax.jit(lambda *lists: ops.add_n(lists).push_back(x[4]).stack()[:2])(short, long)

    with jax.enable_x64():
        np.testing.assert_array_equal(pushed(jnp.array(X)), [X[0] + X[1], X[4]])
        check_grads(pushed, (jnp.array(X),), order=1)
