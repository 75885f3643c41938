"""The golden cases of the ops that have CUDA kernels, on PyTorch's tensors, CuPy's arrays and a table."""

import numpy as np
import pytest
from conformance.backends import Numpy, OnTable, TorchCuda
from conformance.quirks import corrected
from conformance.runners import check
from conformance.test_vectors import CASES


class Cupy(Numpy):
    name, is_gpu, cupy = "cupy", True, None

    def exclusion(self, case):
        if "bfloat16" in case.dtypes():
            return "CuPy has no bfloat16"
        return (
            "TensorList does not take CuPy's arrays"
            if not self.holds_arrays(case)
            else super().exclusion(case)
        )

    def array(self, value):
        return self.cupy.asarray(value)

    def to_numpy(self, value):
        assert isinstance(value, self.cupy.ndarray)
        return value.get()


def cases_of(backend, *ops):
    chosen = [case for case in CASES if any(op in case.op for op in ops) and not backend.exclusion(case)]
    return pytest.mark.parametrize("case", chosen, ids=lambda case: f"{case.op}/{case.name}")


@pytest.fixture(autouse=True)
def all_in_the_simulator(gpu, monkeypatch):
    monkeypatch.setattr(gpu, "most_simulated", np.inf, raising=False)


@cases_of(TorchCuda(), "Fill", "Apply", "lookup")
def test_pytorch(case):
    check(corrected(case), TorchCuda())


@cases_of(Cupy(), "Fill", "Apply", "lookup", "AddN", "L2Loss")
def test_cupy(case, cupy, monkeypatch):
    monkeypatch.setattr(Cupy, "cupy", cupy)
    check(corrected(case), Cupy())


@cases_of(OnTable(), "Kv", "lookup")
def test_a_table(case, tables_on_gpu):
    check(corrected(case), OnTable())
