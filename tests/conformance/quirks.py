"""What longtail gives where TensorFlow's result looks unintended. Each is worked out without longtail."""

import dataclasses
import functools

import numpy as np

from conformance.cases import Listed, dtype_name, is_batch


def _add_n(case):
    terms = [case.inputs[f"x{i}"] for i in range(len(case.inputs))]
    if isinstance(terms[0], Listed):
        return case.outputs  # XLA adds whole buffers, and so does longtail.
    with np.errstate(all="ignore"):
        return {"sum": np.asarray(functools.reduce(np.add, terms))}


def _l2_loss(case):
    with np.errstate(over="ignore"):
        return case.outputs | {"output": np.array(float(case.float64_value)).astype(case.inputs["t"].dtype)}


def _sparse_fill(case):
    indices = case.inputs["indices"]
    assert ((indices < 0) | (indices >= case.inputs["dense_shape"])).any(), "a quirk that is not known"


def _ragged_fill(case):
    return case.outputs | {"output_value_rowids": case.outputs["output_value_rowids"].reshape(0)}


def _fits(element, listed):
    if element is None or listed.dtype == "variant":
        return True
    shape = element.shape if listed.shape is None else listed.shape
    fits = len(shape) == element.ndim and all(
        size in (own, -1) for size, own in zip(shape, element.shape, strict=True)
    )
    return fits and dtype_name(element.dtype) == listed.dtype


def _breaks_its_declaration(value):
    if not isinstance(value, Listed):
        return is_batch(value) and any(map(_breaks_its_declaration, value.flat))
    is_too_long = value.cap is not None and len(value.elements) > value.cap
    return is_too_long or not all(_fits(each, value) for each in value.elements)


def _with_gaps_unset(case):
    """When ScatterIntoExistingList grows a list, it leaves float32 arrays of shape (0,) in the gaps.

    They are C++'s default tensor, which need not fit the list. No vector marks this as a quirk.
    """
    outputs = dict(case.outputs)
    for step in case.attrs["program"]:
        if step["op"] == "TensorListScatterIntoExistingList":
            grown = outputs[step["out"][0]]
            gaps = [
                each is not None and each.shape == (0,) and not _fits(each, grown) for each in grown.elements
            ]
            elements = [None if is_gap else each for each, is_gap in zip(grown.elements, gaps, strict=True)]
            outputs[step["out"][0]] = dataclasses.replace(grown, elements=elements)
    return dataclasses.replace(case, outputs=outputs)


def _lists(case):
    if "gradient_wrt" not in case.attrs:
        assert any(map(_breaks_its_declaration, case.outputs.values())), "a quirk that is not known"
        return None
    return case.outputs | {f"d_{name}": _true_gradient(case, name) for name in case.attrs["gradient_wrt"]}


def _true_gradient(case, name):
    """The program only moves rows, so each row of the result hands its gradient to the row that it equals."""
    rows, y = case.inputs[name], case.outputs["y"]
    assert len(np.unique(rows, axis=0)) == len(rows)
    gradient = np.zeros_like(rows)
    for row, grad in zip(y, case.inputs["dy"], strict=True):
        gradient[(rows == row).reshape(len(rows), -1).all(1)] += grad
    return gradient


def _apply(case):
    return {name: np.where(np.isnan(value), 0, value) for name, value in case.outputs.items()}


def _padded(rows, case):
    return np.pad(rows, [(0, case.inputs["dense_shape"][0] - len(rows))] + [(0, 0)] * (rows.ndim - 1))


_OUTPUTS = {
    "AddN": _add_n,
    "L2Loss": _l2_loss,
    "SparseFillEmptyRows": _sparse_fill,
    "RaggedFillEmptyRows": _ragged_fill,
    "TensorListConcatLists": _lists,
    "TensorListProgram": _lists,
    "ResourceSparseApplyAdagrad": _apply,
    "ResourceSparseApplyFtrl": _apply,
    "ResourceSparseApplyFtrlV2": _apply,
    "embedding_lookup_sparse": lambda case: case.outputs | {"y": _padded(case.outputs["y"], case)},
}


def corrected(case):
    if case.op == "TensorListProgram" and case.outputs:
        case = _with_gaps_unset(case)
    if not case.quirk:
        return case
    inputs = case.inputs
    if case.op == "embedding_lookup_sparse":
        inputs = inputs | {"dy": _padded(inputs["dy"], case)}
    return dataclasses.replace(case, inputs=inputs, outputs=_OUTPUTS[case.op](case))
