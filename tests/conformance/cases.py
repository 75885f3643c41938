"""Cases in NumPy's terms: reading them, and comparing a result with one."""

import dataclasses
import json
from typing import Any

import ml_dtypes  # noqa: F401  (It teaches NumPy the name bfloat16.)
import numpy as np


@dataclasses.dataclass
class Listed:
    """A TensorList. A batch of them is an array of objects."""

    dtype: str
    shape: tuple | None
    elements: list
    cap: int | None = None


@dataclasses.dataclass
class Plain:
    """A result that longtail gives as a Python value, on every backend."""

    value: np.ndarray


@dataclasses.dataclass
class Case:
    op: str
    name: str
    inputs: dict
    attrs: dict
    outputs: dict | None  # None if the op must fail.
    tolerance: dict = dataclasses.field(default_factory=dict)
    quirk: bool = False
    float64_value: Any = None

    def dtypes(self):
        """Those of all arrays and lists in it."""
        return {
            name
            for value in [*self.inputs.values(), *(self.outputs or {}).values()]
            for name in _dtypes(value)
        }


def is_batch(value):
    return (
        isinstance(value, np.ndarray)
        and value.dtype == object
        and (not value.size or not isinstance(value.flat[0], str))
    )


def batch_of(lists, shape):
    return np.fromiter(lists, object).reshape(shape)


def _dtypes(value):
    if isinstance(value, Listed):
        return {value.dtype}.union(*map(_dtypes, value.elements))
    if is_batch(value):
        return set().union(*map(_dtypes, value.flat))
    return set() if value is None else {dtype_name(value.dtype)}


def dtype_name(dtype):
    return "variant" if isinstance(dtype, type) else "string" if dtype.kind in "OUT" else dtype.name


def decode(value):
    if value is None:
        return None
    if "lists" in value:
        return batch_of(map(decode, value["lists"]), value["batch_shape"])
    if "elements" in value:
        shape = value["element_shape"]
        elements = list(map(decode, value["elements"]))
        return Listed(
            value["element_dtype"],
            None if shape is None else tuple(shape),
            elements,
            value.get("max_num_elements"),
        )
    dtype, data = value["dtype"], value["data"]
    if dtype.startswith("complex"):
        data = [complex(float(real), float(imaginary)) for real, imaginary in data]
    elif "float" in dtype:
        data = list(map(float, data))
    return np.array(data, np.dtypes.StringDType() if dtype == "string" else dtype).reshape(value["shape"])


def read_cases(folder):
    for path in sorted(folder.glob("*.jsonl")):
        for line in map(json.loads, filter(str.strip, path.read_text(encoding="utf-8").split("\n"))):
            inputs = {name: decode(value) for name, value in line["inputs"].items()}
            outputs = (
                None if "error" in line else {name: decode(value) for name, value in line["outputs"].items()}
            )
            more = {key: line[key] for key in ("tolerance", "quirk", "float64_value") if key in line}
            yield Case(line["op"], line["name"], inputs, line.get("attrs", {}), outputs, **more)


def assert_same(got, want, tolerance, where):
    if want is None or got is None:
        assert got is want, f"{where}: one is unset"
    elif isinstance(want, Listed):
        declared = [(each.dtype, each.shape, each.cap, len(each.elements)) for each in (got, want)]
        assert declared[0] == declared[1], where
        for i, pair in enumerate(zip(got.elements, want.elements, strict=True)):
            assert_same(*pair, tolerance, f"{where}[{i}]")
    elif is_batch(want):
        assert got.shape == want.shape, where
        for pair in zip(got.flat, want.flat, strict=True):
            assert_same(*pair, tolerance, where)
    else:
        assert (dtype_name(got.dtype), got.shape) == (dtype_name(want.dtype), want.shape), where
        if want.dtype.kind in "fcV":
            wide = complex if want.dtype.kind == "c" else float
            limits = {"rtol": 0, "atol": 0} | tolerance
            np.testing.assert_allclose(got.astype(wide), want.astype(wide), **limits, err_msg=where)
        else:
            assert got.tolist() == want.tolist(), where
