"""Running a case through longtail's public functions. Each runner returns the outputs by their names."""

import functools

import jax
import numpy as np
import pytest

import longtail as lt
from conformance.backends import ReportedInResult
from conformance.cases import Listed, assert_same, dtype_name
from conformance.programs import run_program
from longtail import ops


def _add_n(case, backend):
    def add(**inputs):
        return {"sum": ops.add_n([inputs[f"x{i}"] for i in range(len(inputs))])}

    if not (backend.is_traced and isinstance(case.inputs.get("x0"), Listed)):
        return backend.call(add, case.inputs)
    lists = {name: backend.put(value) for name, value in case.inputs.items()}
    buffer = np.array(jax.jit(lambda lists: add(**lists)["sum"].stack())(lists))
    return {"sum": Listed(dtype_name(buffer.dtype), buffer.shape[1:], [np.array(row) for row in buffer])}


def _l2_loss(case, backend):
    inputs = {"t": case.inputs["t"]}
    results = backend.call(lambda t: {"output": ops.l2_loss(t)}, inputs)
    if "dy" in case.inputs:
        grads = backend.gradients(lambda t: ops.l2_loss(t), inputs, ["t"], case.inputs["dy"])
        results["d_t"] = grads[0] if grads else NO_AUTODIFF
    return results


def _fill(case, backend):
    is_sparse, inputs = "indices" in case.inputs, dict(case.inputs)
    size = inputs.pop("dense_shape" if is_sparse else "nrows")
    options = (
        {"capacity": inputs["values"].size + int(size.flat[0] if size.size else 0)}
        if backend.is_traced
        else {}
    )
    names = ["output_indices" if is_sparse else "output_value_rowids", "output_values"]

    def fill(values, default_value, **indices):
        op = ops.sparse_fill_empty_rows if is_sparse else ops.ragged_fill_empty_rows
        filled = op(*indices.values(), values, size, default_value, **options)
        return dict(zip([*names, "empty_row_indicator", "reverse_index_map", "count"], filled, strict=False))

    results = backend.call(fill, inputs)
    if backend.is_traced:
        count = results.pop("count")
        if count == -1:
            raise ReportedInResult
        results |= {name: results[name][:count] for name in names}
    return results


def _fill_grad(case, backend):
    op = ops.sparse_fill_empty_rows_grad if case.op.startswith("Sparse") else ops.ragged_fill_empty_rows_grad
    results = backend.call(
        lambda **inputs: dict(zip(["d_values", "d_default_value"], op(**inputs), strict=True)), case.inputs
    )
    _report_nan(case, backend, results["d_default_value"])
    return results


def _report_nan(case, backend, result):
    if backend.is_traced and case.outputs is None and np.isnan(result).all():
        raise ReportedInResult


def _concat_lists(case, backend):
    dtype = backend.dtype(case.attrs["element_dtype"])
    return backend.call(
        lambda **lists: {"output": ops.concat_lists(**lists, element_dtype=dtype)}, case.inputs
    )


def _program(case, backend):
    inputs = {name: value for name, value in case.inputs.items() if name != "dy"}
    run = functools.partial(run_program, case.attrs["program"], backend)
    results = backend.call(run, inputs)
    if names := case.attrs.get("gradient_wrt"):
        grads = backend.gradients(lambda **values: run(**values)["y"], inputs, names, case.inputs["dy"])
        results |= {f"d_{name}": grads[i] if grads else NO_AUTODIFF for i, name in enumerate(names)}
    return results


_SETTINGS = ("lr", "l1", "l2", "l2_shrinkage", "lr_power", "epsilon")


def _steps(case):
    settings = {name: case.inputs[name] for name in _SETTINGS if name in case.inputs}
    for i in range(case.attrs["steps"]):
        yield i, settings | {name: case.inputs[f"{name}_{i}"] for name in ("indices", "grad")}


def _apply(case, backend):
    op = ops.sparse_apply_adagrad if "Adagrad" in case.op else ops.sparse_apply_ftrl
    attrs = {name: value for name, value in case.attrs.items() if name != "steps"}
    state, results = (
        {name: case.inputs[name] for name in ("var", "accum", "linear") if name in case.inputs},
        {},
    )

    def step(**inputs):
        try:
            return op(**inputs, **attrs)._asdict()
        except (ValueError, TypeError):
            for name in () if backend.is_traced else state:
                assert_same(backend.get(inputs[name]), state[name], {}, f"{name} after a refusal")
            raise

    for i, inputs in _steps(case):
        after = backend.call(step, state | inputs)
        if not after.pop("applied"):
            for name in state:
                assert_same(after[name], state[name], {}, f"{name} after a refusal")
            raise ReportedInResult
        state = after
        results |= {f"{name}_{i}": value for name, value in state.items()}
    return results


def _kv_apply(case, backend):
    first, second = (_kv_steps(case, scaled) for scaled in (True, False))
    for name, value in first.items():
        assert_same(
            value, second[name], {"rtol": 1e-4, "atol": 1e-5}, f"{name} with and without lr in the slot"
        )
    return first


def _kv_steps(case, is_scaled):
    keys, inputs, results = case.inputs["keys"], case.inputs, {}
    scale = float(inputs["lr"]) if is_scaled and case.outputs else 1.0
    table = lt.Table(inputs["var"].shape[1], lt.Ftrl())
    table.assign(keys, inputs["var"], {"accumulator": inputs["accum"], "linear": scale * inputs["linear"]})
    for i, arguments in _steps(case):
        options = {"sum_duplicates": case.attrs["sum_duplicates"]} | (
            {} if is_scaled else {"multiply_linear_by_lr": False}
        )
        before = table.lookup(keys)
        try:
            ops.kv_sparse_apply_ftrl(table, **arguments, **options)
        except (ValueError, TypeError):
            assert (table.lookup(keys) == before).all() and (len(table), table.step) == (len(keys), i)
            raise
        slots = table.slots(keys)
        state = {"var": table.lookup(keys), "accum": slots["accumulator"], "linear": slots["linear"] / scale}
        results |= {f"{name}_{i}": value.astype(np.float64) for name, value in state.items()}
    return results


def _look_up(case, backend):
    inputs = {name: value for name, value in case.inputs.items() if name not in ("dy", "dense_shape")}
    options = case.attrs | {"dense_shape": case.inputs["dense_shape"]}
    op, names = (
        functools.partial(getattr(ops, case.op), **options),
        [name for name in ("params", "weights") if name in inputs],
    )
    if backend.name in ("numpy", "table", "cupy"):
        return _look_up_and_back(
            case, op, functools.partial(getattr(ops, f"{case.op}_grad"), **options), inputs, backend
        )
    results = backend.call(lambda **values: {"y": op(**values)}, inputs)
    _report_nan(case, backend, results["y"])
    grads = backend.gradients(op, inputs, names, case.inputs["dy"])
    return results | {f"d_{name}": grad for name, grad in zip(names, grads, strict=True)}


def _look_up_and_back(case, op, grad_op, inputs, backend):
    params, kept = inputs["params"], np.ones(len(inputs["ids"]), bool)
    if backend.name == "table":
        table, kept = lt.Table(params.shape[1]), inputs["ids"] >= 0  # A table would not drop the others.
        table.assign(np.arange(len(params)), params)
        inputs = {name: value[kept] for name, value in inputs.items() if name != "params"} | {"params": table}
    inputs = {
        name: value if isinstance(value, lt.Table) else backend.put(value) for name, value in inputs.items()
    }
    results = {"y": backend.get(op(**inputs)), "d_params": np.zeros_like(params)}
    grads = grad_op(**inputs, grad=backend.put(case.inputs["dy"]))
    grads = grads._make(map(backend.get, grads))
    np.add.at(results["d_params"], grads.ids, grads.rows)
    if "weights" in inputs:
        results["d_weights"] = np.zeros_like(case.inputs["weights"])
        results["d_weights"][kept] = grads.weights
    return results


NO_AUTODIFF = object()
RUNNERS = {
    "AddN": _add_n,
    "L2Loss": _l2_loss,
    "TensorListConcatLists": _concat_lists,
    "TensorListProgram": _program,
    **dict.fromkeys(["SparseFillEmptyRows", "RaggedFillEmptyRows"], _fill),
    **dict.fromkeys(["SparseFillEmptyRowsGrad", "RaggedFillEmptyRowsGrad"], _fill_grad),
    **dict.fromkeys(
        ["ResourceSparseApplyAdagrad", "ResourceSparseApplyFtrl", "ResourceSparseApplyFtrlV2"], _apply
    ),
    **dict.fromkeys(["KvResourceSparseApplyFtrl", "KvResourceSparseApplyFtrlV2"], _kv_apply),
    **dict.fromkeys(["embedding_lookup_sparse", "safe_embedding_lookup_sparse"], _look_up),
}
_NAMES_AN_OP = rf"^({'|'.join(ops.__all__)})(\.\w+)?: "


def check(case, backend):
    with backend.context(case):
        if case.outputs is None:
            with pytest.raises((ValueError, TypeError)) as refusal:
                RUNNERS[case.op](case, backend)
            assert refusal.type is ReportedInResult or refusal.match(_NAMES_AN_OP)
            return
        results = RUNNERS[case.op](case, backend)
    for name, want in case.outputs.items():
        got, tolerance = results[name], case.tolerance
        if got is NO_AUTODIFF:
            continue
        if (
            backend.name.startswith("jax")
            and isinstance(got, np.ndarray)
            and (got.dtype, want.dtype) == ("int32", "int64")
        ):
            got = got.astype(np.int64)  # JAX's indices.
        if backend.is_gpu and name == "d_default_value":  # A GPU adds in an order of its own.
            tolerance = {"atol": 0.1 if want.itemsize == 2 else 1e-5}
        assert_same(got, want, tolerance, name)
