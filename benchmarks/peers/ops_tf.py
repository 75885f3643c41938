"""TensorFlow's eager kernels, called as raw ops on tensors that are made beforehand."""

import os

from ops_jobs import FTRL, parse, time_jobs

options = parse(onednn=["0", "1"])
os.environ |= {"TF_ENABLE_ONEDNN_OPTS": options.onednn, "TF_CPP_MIN_LOG_LEVEL": "3"}

import tensorflow as tf  # noqa: E402

raw, ANY, ZERO = tf.raw_ops, tf.constant(-1), tf.constant(0.0)


def sparse_job(op, inputs):
    indices, values = tf.constant(inputs["indices"]), tf.constant(inputs["values"])
    shape = tf.constant(inputs["shape"], tf.int64)
    if "lookup" in op:
        params, ids = tf.constant(inputs["params"]), tf.SparseTensor(indices, inputs["ids"], shape)
        look_up = tf.nn.embedding_lookup_sparse if op == "lookup" else tf.nn.safe_embedding_lookup_sparse
        return lambda: look_up(params, ids, None, combiner="mean")
    rows, count = indices[:, 0], shape[0]

    def fill():
        return raw.SparseFillEmptyRows(indices=indices, values=values, dense_shape=shape, default_value=ZERO)

    _, filled, _, reverse = fill()
    return {
        "sparse_fill": fill,
        "ragged_fill": lambda: raw.RaggedFillEmptyRows(
            value_rowids=rows, values=values, nrows=count, default_value=ZERO
        ),
        "fill_grad": lambda: raw.SparseFillEmptyRowsGrad(reverse_index_map=reverse, grad_values=filled),
    }[op]


def step_job(op, inputs):
    op = op.removeprefix("kv_")  # TensorFlow has no table. Its dense op is the nearest thing.
    state = [tf.Variable(array) for array in inputs["state"]]
    given = {
        name: tf.constant(value) for name, value in (FTRL if op == "ftrl" else {"lr": FTRL["lr"]}).items()
    }
    given |= {name: tf.constant(inputs[name]) for name in ("grad", "indices")}
    given |= dict(
        zip(["var", "accum", "linear"][: 2 + (op == "ftrl")], [each.handle for each in state], strict=False)
    )
    apply = raw.ResourceSparseApplyFtrl if op == "ftrl" else raw.ResourceSparseApplyAdagrad
    return lambda kept=state: apply(**given)


def list_job(op, inputs):
    tensor = tf.constant(inputs["rows"])
    rows, shape, length = list(tensor), tf.constant(tensor.shape[1:]), tf.constant(len(tensor))
    positions, order = list(tf.range(length)), tf.range(length)[::-1]
    whole = raw.TensorListFromTensor(tensor=tensor, element_shape=shape)

    def stack(handle):
        return raw.TensorListStack(input_handle=handle, element_shape=ANY, element_dtype=tf.float32)

    def push():
        handle = raw.EmptyTensorList(element_shape=shape, max_num_elements=ANY, element_dtype=tf.float32)
        for row in rows:
            handle = raw.TensorListPushBack(input_handle=handle, tensor=row)
        return stack(handle)

    def set_all():
        handle = raw.TensorListReserve(element_shape=shape, num_elements=length, element_dtype=tf.float32)
        for position, row in zip(positions, rows, strict=True):
            handle = raw.TensorListSetItem(input_handle=handle, index=position, item=row)
        return stack(handle)

    def gather():
        handle = raw.TensorListFromTensor(tensor=tensor, element_shape=shape)
        return raw.TensorListGather(
            input_handle=handle, indices=order, element_shape=ANY, element_dtype=tf.float32
        )

    return {
        "push": push,
        "set": set_all,
        "stack": lambda: stack(whole),
        "gather": gather,
        "concat_lists": lambda: raw.TensorListConcatLists(
            input_a=whole, input_b=whole, element_dtype=tf.float32
        ),
        "add_lists": lambda: raw.AddN(inputs=[whole, whole]),
    }[op]


def prepare(op, inputs):
    if "inputs" not in inputs:
        return (list_job if "rows" in inputs else step_job if "state" in inputs else sparse_job)(op, inputs)
    tensors = list(map(tf.constant, inputs["inputs"]))
    return (lambda: raw.AddN(inputs=tensors)) if op == "add_n" else lambda: raw.L2Loss(t=tensors[0])


time_jobs(options, prepare)
