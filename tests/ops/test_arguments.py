"""Refusals name the op, the argument and what arrived. The golden vectors hold TensorFlow's own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import longtail as lt
from longtail import ops
from longtail.ops import TensorList

X, INTS, PAIR = np.ones((2, 2), np.float32), np.arange(2), [[0, 0], [1, 0]]
LIST = TensorList.from_tensor(X)
FROZEN = np.broadcast_to(X, X.shape)


class OnSomeDevice:
    shape, dtype = (2,), X.dtype

    def __array__(self, *arguments, **options):
        raise AssertionError("This would be a silent copy.")


def step(var=None, accum=None, grad=X, indices=INTS, lr=1, **options):
    state = (X.copy() if each is None else each for each in (var, accum))
    return ops.sparse_apply_adagrad(*state, grad, indices, lr, **options)


def look_up(params=X, indices=PAIR, ids=INTS, shape=(2, 1), weights=None, **options):
    return ops.safe_embedding_lookup_sparse(params, indices, ids, shape, weights, **options)


def fill(rows=INTS, values=INTS, count=3, default=0):
    return ops.ragged_fill_empty_rows(rows, values, count, default)


REFUSALS = {
    "add_n: inputs must hold at least one": lambda: ops.add_n([]),
    "add_n: inputs must be a list .* got a numpy array": lambda: ops.add_n(X),
    r"add_n: inputs\[1\] must be a NumPy array .* got a torch": lambda: ops.add_n([X, torch.ones(2, 2)]),
    r"add_n: inputs\[1\] must be a JAX array .* got a numpy": lambda: ops.add_n([jnp.ones((2, 2)), X]),
    r"add_n: inputs\[1\] must be on cpu .* got meta": lambda: ops.add_n(
        [torch.ones(1), torch.ones(1, device="meta")]
    ),
    r"add_n: inputs\[1\] must be a TensorList": lambda: ops.add_n([LIST, X]),
    r"add_n: inputs\[0\] has dtype bool": lambda: ops.add_n([TensorList.reserve((), bool, 1)]),
    r"add_n: under JAX a list needs a known element shape": lambda: jax.jit(
        lambda x: ops.add_n([TensorList([x]), TensorList.reserve(None, x.dtype, 1)])
    )(X),
    r"add_n: .* got a list of lists": lambda: jax.jit(lambda x: ops.add_n([TensorList([TensorList([x])])]))(
        X
    ),
    "l2_loss: x must be a NumPy, JAX or PyTorch array": lambda: ops.l2_loss(OnSomeDevice()),
    "l2_loss: x cannot be a Table": lambda: ops.l2_loss(lt.Table(1)),
    "l2_loss: x cannot be a masked": lambda: ops.l2_loss(np.ma.array(X)),
    "l2_loss: x has dtype >f4": lambda: ops.l2_loss(X.astype(">f4")),
    "l2_loss: x is not an array": lambda: ops.l2_loss([[1.0], [1.0, 2.0]]),
    "l2_loss: x must be a dense tensor": lambda: ops.l2_loss(torch.ones(2).to_sparse()),
    "rows: value_rowids must hold integers, got dtype float32": lambda: fill(X[0]),
    r"rows: value_rowids\[1\] must be at least 0 and below 3, .* got 3": lambda: fill([0, 3]),
    "rows: value_rowids must fit in int32 .* got 4294967296": lambda: fill([0, 2**32], jnp.ones(2)),
    "rows: value_rowids must be a NumPy array": lambda: fill(torch.arange(2)),
    "rows: nrows must be from 0 to 2,147,483,647": lambda: fill(count=2**40),
    "rows: nrows must be static": lambda: jax.jit(lambda count: fill(count=count))(3),
    "rows: default_value must fit dtype int64, got 0.5": lambda: fill(default=0.5),
    "rows: default_value must fit dtype uint8, got -1": lambda: fill(values=INTS.astype("u1"), default=-1),
    "rows: default_value must fit dtype string, got 0": lambda: fill(values=["a", "b"]),
    "rows: default_value must fit dtype .S1": lambda: fill(values=np.array([b"a", b"b"]), default="é"),
    "push_back: tensor must have dtype int8": lambda: jax.jit(
        lambda x: TensorList.empty((), jnp.int8).push_back(x)
    )(300),
    "get_item: each element must fit in int32": lambda: jax.jit(lambda i: TensorList.from_tensor([2**40])[i])(
        0
    ),
    r"sparse: ids\[1\] must be at least": lambda: jax.grad(
        lambda w: look_up(jnp.ones(2), ids=[0, 2], weights=w).sum()
    )(jnp.ones(2)),
    "ftrl: lr times l1 or l2": lambda: ops.kv_sparse_apply_ftrl(
        lt.Table(2, lt.Ftrl()), X, INTS, 1e20, l2=1e20
    ),
    "adagrad: var must be an array": lambda: step(X.tolist()),
    "adagrad: accum must be writable": lambda: step(accum=FROZEN),
    "adagrad: var must have memory of its own": lambda: step(X, X[::-1]),
    "adagrad: accum must have memory": lambda: step(
        torch.ones(2, 2), torch.ones(1).expand(2, 2), torch.ones(2, 2)
    ),
    "adagrad: grad must have dtype float32, got float64": lambda: step(grad=np.ones((2, 2))),
    "adagrad: lr must be finite in float32, got inf": lambda: step(lr=np.inf),
    "adagrad: lr must be a real number, got '1'": lambda: step(lr="1"),
    "adagrad: update_slots must be True or False": lambda: step(update_slots="no"),
    "ftrl: table must have the slots of Ftrl": lambda: ops.kv_sparse_apply_ftrl(lt.Table(2), X, INTS, 1),
    "ftrl: table cannot be a NumPy array": lambda: ops.kv_sparse_apply_ftrl(X, X, INTS, 1),
    "ftrl: indices cannot be used. A table takes integer ids": lambda: ops.kv_sparse_apply_ftrl(
        lt.Table(2), X, X[0], 1
    ),
    r"sparse: ids\[1\] must be at least 0 and below 2, .* got 2": lambda: look_up(ids=[-1, 2]),
    "sparse: ids must fit in int64": lambda: look_up(ids=np.array([0, 2**63], "u8")),
    r"sparse: ids\[0\] must be": lambda: look_up(
        torch.ones(2, 2), ids=torch.tensor([2**63, 0], dtype=torch.uint64)
    ),
    r"sparse: indices\[1, 0\] must be at least 0 and below 1": lambda: look_up(shape=(1, 1)),
    r"sparse: weights must have shape \(2,\), got shape \(3,\)": lambda: look_up(weights=[1, 2, 3]),
    "sparse: weights must be a NumPy array": lambda: look_up(lt.Table(2), weights=torch.ones(2)),
    "sparse: max_norm must be at least 0, got nan": lambda: look_up(max_norm=np.nan),
    "sparse: the number of rows in dense_shape must be": lambda: look_up(
        indices=[[0] * 3] * 2, shape=(2**30, 2**30, 1)
    ),
    "sparse_grad: params cannot be a PyTorch": lambda: ops.embedding_lookup_sparse_grad(
        torch.ones(2), PAIR, INTS, (2, 1), grad=X
    ),
    "push_back: tensor must be a NumPy array": lambda: LIST.push_back(torch.ones(2)),
    "push_back: tensor must have dtype string": lambda: TensorList.empty((), str).push_back(jnp.ones(())),
    "get_item: index must be a whole number, got 0.0": lambda: LIST[0.0],
    "reserve: num_elements must be from 0 to 100,000,000": lambda: TensorList.reserve((), float, 10**12),
    "set_item: the list would have 2,000,000,001": lambda: LIST.set_item(
        2 * 10**9, X[0], resize_if_index_out_of_bounds=True
    ),
    "empty: element_dtype must be a dtype, got None": lambda: TensorList.empty((), None),
    "concat_lists: each element of input_b must be a NumPy": lambda: ops.concat_lists(
        LIST, TensorList.from_tensor(torch.ones(1, 2))
    ),
    "concat_lists: input_b must be a TensorList or a batch of them, got None": lambda: ops.concat_lists(
        [LIST], [None]
    ),
    "push_back: under JAX the list needs room": lambda: jax.jit(TensorList.push_back)(
        TensorList.empty((), "f"), 1.0
    ),
}


@pytest.mark.parametrize(("message", "call"), REFUSALS.items(), ids=REFUSALS)
def test_refusal(message, call):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_the_command_lists_each_op_with_the_dtypes_that_it_takes(cli):
    listing = cli("ops --json").json["ops"]
    assert set(listing) == set(ops.__all__) - {"concat_lists", "push_back_batch"}
    floats = ["float16", "bfloat16", "float32", "float64"]
    assert listing["l2_loss"] == {
        "numpy": floats,
        "table": [],
        "torch": floats,
        "jax": floats,
        "cuda": floats,
    }
    assert any(
        line.split() == ["l2_loss", "floats", "-", *["floats"] * 3] for line in cli("ops").out.splitlines()
    )
