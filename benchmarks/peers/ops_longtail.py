"""longtail's ops on one backend. Under JAX each job is compiled whole, and waited for."""

import functools

import numpy as np
from ops_jobs import DIM, FTRL, parse, time_jobs

from longtail import GroupFtrl, Table, ops

options = parse(backend=["numpy", "torch", "jax"])
IS_JAX = options.backend == "jax"
if IS_JAX:
    import jax

    put = jax.numpy.array
elif options.backend == "torch":
    from torch import from_numpy as put
else:
    put = np.asarray


def timed(function, *arguments):
    if not IS_JAX:
        return functools.partial(function, *arguments)
    compiled = jax.jit(function)
    return lambda: jax.block_until_ready(compiled(*arguments))


def sparse_job(op, inputs):
    indices, values, shape = put(inputs["indices"]), put(inputs["values"]), inputs["shape"]
    if "lookup" in op:
        look_up = ops.embedding_lookup_sparse if op == "lookup" else ops.safe_embedding_lookup_sparse
        return timed(
            lambda *arrays: look_up(*arrays, shape), put(inputs["params"]), indices, put(inputs["ids"])
        )
    _, filled, _, reverse = ops.sparse_fill_empty_rows(indices, values, shape, 0.0)
    if op == "fill_grad":
        return timed(ops.sparse_fill_empty_rows_grad, reverse, filled)
    capacity = len(filled) if IS_JAX else None
    if op == "sparse_fill":
        return timed(
            lambda i, v: ops.sparse_fill_empty_rows(i, v, shape, 0.0, capacity=capacity), indices, values
        )
    rows = put(inputs["indices"][:, 0].copy())
    return timed(
        lambda r, v: ops.ragged_fill_empty_rows(r, v, shape[0], 0.0, capacity=capacity), rows, values
    )


def table_job(inputs):
    table = Table(DIM, GroupFtrl())
    table.assign(np.arange(len(inputs["state"][0])), inputs["state"][0])
    return functools.partial(ops.kv_sparse_apply_ftrl, table, inputs["grad"], inputs["indices"], **FTRL)


def step_job(op, inputs):
    if op == "kv_ftrl":
        return table_job(inputs) if options.backend == "numpy" else None
    state = [put(array) for array in inputs["state"][: 2 + (op == "ftrl")]]
    grad, indices = put(inputs["grad"]), put(inputs["indices"])
    apply, settings = (
        (ops.sparse_apply_ftrl, FTRL) if op == "ftrl" else (ops.sparse_apply_adagrad, {"lr": FTRL["lr"]})
    )
    if not IS_JAX:
        return functools.partial(apply, *state, grad, indices, **settings)
    compiled = jax.jit(lambda state, *more: apply(*state, *more, **settings)[:-1], donate_argnums=0)

    def step():
        state[:] = jax.block_until_ready(compiled(state, grad, indices))

    return step


def list_job(op, inputs):
    tensor, shape, length = put(inputs["rows"]), inputs["rows"].shape[1:], len(inputs["rows"])
    rows, order = tensor if IS_JAX else list(tensor), put(np.arange(length)[::-1].copy())
    whole = ops.TensorList(list(tensor), shape)  # Of separate arrays, as TensorFlow's is.
    whole = jax.jit(lambda same: same)(whole) if IS_JAX else whole

    def push(rows):
        result = ops.TensorList.empty(shape, tensor.dtype, length)
        if IS_JAX:
            return jax.lax.scan(lambda result, row: (result.push_back(row), None), result, rows)[0].stack()
        for row in rows:
            result = result.push_back(row)
        return result.stack()

    def set_all(rows):
        result = ops.TensorList.reserve(shape, tensor.dtype, length)
        if IS_JAX:
            return jax.lax.fori_loop(0, length, lambda i, result: result.set_item(i, rows[i]), result).stack()
        for i, row in enumerate(rows):
            result = result.set_item(i, row)
        return result.stack()

    return {
        "push": timed(push, rows),
        "set": timed(set_all, rows),
        "stack": timed(ops.TensorList.stack, whole),
        "gather": timed(
            lambda tensor, order: ops.TensorList.from_tensor(tensor).gather(order), tensor, order
        ),
        "concat_lists": timed(ops.concat_lists, whole, whole),
        "add_lists": timed(ops.add_n, [whole, whole]),
    }[op]


def prepare(op, inputs):
    if "inputs" not in inputs:
        return (list_job if "rows" in inputs else step_job if "state" in inputs else sparse_job)(op, inputs)
    arrays = list(map(put, inputs["inputs"]))
    return timed(ops.add_n, arrays) if op == "add_n" else timed(ops.l2_loss, arrays[0])


time_jobs(options, prepare)
