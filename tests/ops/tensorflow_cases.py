"""Makes random cases, asks the installed TensorFlow for their results, and pickles them.

It runs as a program of its own, with a seed and a file, so that TensorFlow stays out of the tests' process.
"""

import os
import pickle
import sys

os.environ |= {"TF_ENABLE_ONEDNN_OPTS": "0", "TF_CPP_MIN_LOG_LEVEL": "3", "CUDA_VISIBLE_DEVICES": ""}

import numpy as np
import tensorflow as tf
from conformance.cases import Case

tf.config.threading.set_intra_op_parallelism_threads(1)  # On several, its repeated indices race.
random, raw = np.random.default_rng(int(sys.argv[1])), tf.raw_ops
NUMBERS = ["int8", "uint16", "int32", "int64", "float16", "bfloat16", "float32", "float64", "complex64"]
CLOSE = {"float32": {"rtol": 2e-4, "atol": 2e-4}, "float64": {"rtol": 1e-9, "atol": 1e-9}}


def pick(*choices):
    return choices[random.integers(len(choices))]


def values(shape, dtype="float32"):
    if "int" in dtype:
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
    return np.asarray(
        random.normal(size=shape) + (1j * random.normal(size=shape) if "complex" in dtype else 0)
    ).astype(dtype)


def rarely_spoilt(indices, size):
    if indices.size and random.random() < 0.1:
        indices[(random.integers(len(indices)), *[0] * (indices.ndim - 1))] = pick(-1, size, 2**30)
    return indices


def recorded(op, inputs, attrs, run, tolerance=None):
    try:
        outputs = {name: np.array(tf.convert_to_tensor(value).numpy()) for name, value in run().items()}
    except tf.errors.InvalidArgumentError:
        outputs = None
    return Case(op, "random", inputs, attrs, outputs, tolerance or {})


def add_n():
    shape, dtype = pick((), (1,), (7, 9), (2, 3, 67), (4099,), (150_001,)), pick(*NUMBERS)
    inputs = {f"x{i}": values(shape, dtype) for i in range(random.integers(1, 10))}
    terms = list(map(tf.constant, inputs.values()))
    return recorded("AddN", inputs, {}, lambda: {"sum": raw.AddN(inputs=terms)})


def l2_loss():
    x = values(pick((), (31,), (5, 13), (300_007,)), pick(*CLOSE))
    return recorded("L2Loss", {"t": x}, {}, lambda: {"output": raw.L2Loss(t=x)}, CLOSE[x.dtype.name])


def coordinates(shape, count, *, ordered):
    indices = random.integers(0, shape, (count, len(shape)))
    return indices[np.argsort(indices[:, 0], kind="stable")] if ordered else indices


def fill():
    shape, dtype = (pick(1, 6, 300, 50_000), *random.integers(1, 5, pick(0, 1, 1, 3))), pick(*NUMBERS)
    indices = rarely_spoilt(coordinates(shape, pick(0, 5, 400, 70_000), ordered=pick(True, False)), shape[0])
    inputs = {"values": values(len(indices), dtype), "default_value": values((), dtype)}
    if len(shape) > 1 or pick(True, False):
        op, inputs = "SparseFillEmptyRows", {"indices": indices, "dense_shape": np.array(shape)} | inputs
    else:
        op, inputs = (
            "RaggedFillEmptyRows",
            {"value_rowids": indices[:, 0], "nrows": np.array(shape[0])} | inputs,
        )
    return recorded(op, inputs, {}, lambda: getattr(raw, op)(**inputs)._asdict())


def fill_grad():
    grads, op = (
        values(pick(1, 40, 1000, 200_000), pick(*NUMBERS[2:])),
        pick("Sparse", "Ragged") + "FillEmptyRowsGrad",
    )
    reverse = rarely_spoilt(random.permutation(len(grads))[: len(grads) * pick(0, 3, 4) // 4], len(grads))
    inputs = {"reverse_index_map": reverse, "grad_values": grads}
    return recorded(op, inputs, {}, lambda: getattr(raw, op)(**inputs)._asdict())


def apply():
    op = "ResourceSparseApply" + pick("Adagrad", "AdagradV2", "Ftrl", "FtrlV2")
    (rows, count), dtype = (
        pick((3, 9), (50, 20), (4000, 6), (5000, 9000)),
        pick("float32", "float32", "float64"),
    )
    shape = (rows, *pick((), (1,), (3,), (16,), (37,), (2, 9)))
    state = {"var": values(shape, dtype), "accum": np.abs(values(shape, dtype)) + 0.1}
    settings, attrs = {"lr": pick(0.03, 0.7)}, {"update_slots": pick(True, True, False)}
    if "Ftrl" in op:
        state["linear"], attrs = values(shape, dtype), {"multiply_linear_by_lr": pick(True, False)}
        settings |= {"l1": pick(0, 0.5), "l2": pick(0, 0.3), "lr_power": pick(-0.5, -0.5, 0, -0.8)}
    if "V2" in op:
        settings["l2_shrinkage" if "Ftrl" in op else "epsilon"] = 0.2
    settings = {name: np.array(value, dtype) for name, value in settings.items()}
    indices, grad = rarely_spoilt(random.integers(0, rows, count), rows), values((count, *shape[1:]), dtype)

    def run():
        variables = {name: tf.Variable(value) for name, value in state.items()}
        handles = {name: variable.handle for name, variable in variables.items()}
        getattr(raw, op)(**handles, **settings, **attrs, indices=indices, grad=grad)
        return {f"{name}_0": variable for name, variable in variables.items()}

    inputs = state | settings | {"indices_0": indices, "grad_0": grad}
    return recorded(op.replace("AdagradV2", "Adagrad"), inputs, attrs | {"steps": 1}, run, CLOSE[dtype])


def look_up():
    is_safe, dtype = pick(True, False), pick("float32", "float32", "float64")
    params, (rows, count) = (
        values((pick(5, 900), pick(1, 4, 16, 35)), dtype),
        pick((4, 3), (9, 30), (3000, 9000)),
    )
    shape = (rows, *(pick((7,), (2, 7)) if is_safe else (7,)))
    indices = coordinates(shape, count, ordered=not is_safe or pick(True, False))
    if not is_safe:
        indices[-1, 0] = rows - 1  # TensorFlow would leave out empty rows at the end.
    ids = rarely_spoilt(random.integers(-is_safe, len(params), count), len(params))
    inputs = {"params": params, "indices": indices, "ids": ids, "dense_shape": np.array(shape)}
    inputs["dy"] = values((*shape[:-1], params.shape[1]), dtype) / np.array(count**0.5, dtype)
    if pick(True, False):
        inputs["weights"] = random.choice([0.5, 1, 1.5, 3, *([0, -1] if is_safe else [])], count).astype(
            dtype
        )
    attrs = {"combiner": pick("sum", "mean", "sqrtn")} | pick({}, {"max_norm": params.shape[1] ** 0.5})
    attrs |= pick({}, {"default_id": 3}) if is_safe else {}
    op = "safe_embedding_lookup_sparse" if is_safe else "embedding_lookup_sparse"

    def run():
        leaves = {name: tf.constant(inputs[name]) for name in ("params", "weights") if name in inputs}
        with tf.GradientTape() as tape:
            tape.watch(leaves)
            weights = tf.SparseTensor(indices, leaves["weights"], shape) if "weights" in leaves else None
            y = getattr(tf.nn, op)(leaves["params"], tf.SparseTensor(indices, ids, shape), weights, **attrs)
        grads = tape.gradient(y, leaves, output_gradients=tf.constant(inputs["dy"]))
        return {"y": y} | {f"d_{name}": grad for name, grad in grads.items()}

    return recorded(op, inputs, attrs, run, CLOSE[dtype])


def list_step(length, inputs):
    """An op on the list, its arguments and how many results it has. Now and then it is one that must fail."""

    def new(*leading):
        inputs[f"x{len(inputs)}"] = values((*leading, 3 if random.random() < 0.97 else 4))
        return f"x{len(inputs) - 1}"

    def index():
        return int(random.integers(length)) if length and random.random() < 0.97 else pick(-1, length)

    reads = {"element_shape": -1}
    return pick(
        lambda: ("PushBack", {"tensor": new()}, {}),
        lambda: ("SetItem", {"index": index(), "item": new()}, {}),
        lambda: (
            "SetItem",
            {"index": length + pick(0, 70), "item": new()},
            {"resize_if_index_out_of_bounds": True},
        ),
        lambda: ("Resize", {"size": max(length + pick(-2, 1, 60), 0)}, {}),
        lambda: ("PopBack", reads, {"element_dtype": "float32"}),
        lambda: ("GetItem", reads | {"index": index()}, {"element_dtype": "float32"}),
        lambda: ("Gather", reads | {"indices": [index(), index(), index()]}, {"element_dtype": "float32"}),
        lambda: ("Stack", reads, {"element_dtype": "float32"}),
        lambda: ("ConcatV2", reads | {"leading_dims": []}, {"element_dtype": "float32"}),
    )()


def list_program():
    inputs = {"start": values((pick(1, 4, 64), 3))}
    arguments = {"tensor": "start", "element_shape": pick([3], [3], [-1], -1)}
    program, outputs = [{"op": "TensorListFromTensor", "args": arguments, "out": ["list0"]}], {}
    name, handle = "list0", raw.TensorListFromTensor(**arguments | {"tensor": inputs["start"]})
    for i in range(1, 9):
        op, arguments, attrs = list_step(int(raw.TensorListLength(input_handle=handle)), inputs)
        writes = op in ("PushBack", "SetItem", "Resize", "PopBack")
        out = [f"list{i}"] * writes + {"PopBack": [f"y{i}"], "ConcatV2": [f"y{i}", f"lengths{i}"]}.get(
            op, [f"y{i}"] * (not writes)
        )
        program.append(
            {"op": f"TensorList{op}", "args": arguments | {"input_handle": name}, "attrs": attrs, "out": out}
        )
        given = {key: inputs[value] if isinstance(value, str) else value for key, value in arguments.items()}
        try:
            results = getattr(raw, f"TensorList{op}")(input_handle=handle, **given, **attrs)
        except tf.errors.InvalidArgumentError:
            return Case("TensorListProgram", "random", inputs, {"program": program}, None)
        results = dict(zip(out, results if len(out) > 1 else [results], strict=True))
        name, handle = (out[0], results.pop(out[0])) if writes else (name, handle)
        outputs |= {key: np.array(value.numpy()) for key, value in results.items()}
    return Case("TensorListProgram", "random", inputs, {"program": program}, outputs)


MAKERS = [add_n, l2_loss, fill, fill_grad, apply, look_up, list_program]
with open(sys.argv[2], "wb") as file:
    pickle.dump({make.__name__: [make() for _ in range(40)] for make in MAKERS}, file)
