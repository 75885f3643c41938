"""Every kernel compiles for real GPUs, runs in the simulator, and is launched with the right arguments."""

import importlib
import os
import pkgutil
import re
import subprocess
import sys
import types

import numpy as np
import pytest
import torch
from numba import cuda

import longtail as lt
from longtail import ops
from longtail.kernels import cuda as package
from longtail.kernels.cuda import rows, steps
from longtail.kernels.cuda.gpu import Gpu
from longtail.kernels.cuda.jit import KERNELS

from .conftest import needs_stand_ins
from .test_tables import assert_close, twins

for module in pkgutil.iter_modules(package.__path__):
    importlib.import_module(f"{package.__name__}.{module.name}")


@pytest.fixture
def compiling_for(monkeypatch):
    """numba-cuda asks the current device what to compile a kernel's callees for."""

    def choose(capability):
        context = types.SimpleNamespace(device=types.SimpleNamespace(compute_capability=capability))
        monkeypatch.setattr("numba.cuda.cudadrv.devices.get_context", lambda: context)
        monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: context.device)

    return choose


@pytest.mark.parametrize("capability", [(8, 0), (9, 0)], ids=["sm_80", "sm_90"])
@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.function.__name__)
def test_it_compiles_to_ptx(kernel, capability, compiling_for):
    compiling_for(capability)
    for dtype in kernel.dtypes:
        ptx, _ = cuda.compile_ptx(kernel.function, kernel.signature(dtype), cc=capability)
        assert f".target sm_{capability[0]}0" in ptx and ".entry" in ptx and ".extern" not in ptx
        if kernel in (steps.step_weights, steps.find_factors):  # Most GPUs are slow in float64.
            assert not re.search(r"(add|mul|fma|div|sqrt)[.\w]*\.f64", ptx)
        if kernel in (rows.gather, rows.create):  # A fused product would change the initial rows.
            assert "mul.rn.f32" in ptx


@needs_stand_ins
def test_every_kernel_runs_in_the_simulator(gpu):
    gpu.most_simulated = np.inf
    tables, rng = (
        twins(3, lambda: lt.GroupFtrl(l1=0.1), admission=lt.BloomFilter(2, ids=50)),
        np.random.default_rng(0),
    )
    ids, grads = np.append(rng.integers(0, 30, 40), [5] * 140), rng.normal(size=(180, 3)).astype(np.float32)
    pooled = []
    for table in tables:
        table.assign([1, 2], grads[:2])
        table.update(ids, grads)
        table.update_pooled(ids, [0, 9, 180], grads[:2], combiner="mean")
        ops.kv_sparse_apply_ftrl(table, grads[:9], ids[:9], 0.1)
        bags = ids[:9], [0, 4, 9]
        pooled.append(
            [*table.lookup_pooled(*bags), table.pooled_weight_grads(*bags, grads[:2], combiner="mean")]
        )
    assert_close(*tables)
    np.testing.assert_allclose(*map(np.concatenate, pooled), atol=1e-5)
    var, accum = torch.zeros(3).cuda(), torch.full((3,), 9.0).cuda()
    filled = ops.ragged_fill_empty_rows(
        [2, 0, 2], ops.sparse_apply_adagrad(var, accum, [4], [2], 5).var, 3, 1
    )
    assert filled.values.tolist() == [0, 1, 0, -4]
    assert ops.ragged_fill_empty_rows_grad(filled.reverse_index_map, filled.values).default_value == 1
    assert gpu.simulated == set(KERNELS)


@needs_stand_ins
def test_a_launch_reaches_the_driver_with_pointers_and_the_stream(compiling_for, monkeypatch):
    """All of the real ``Gpu.launch`` and of numba-cuda's runs, but for the calls that need a driver."""
    compiling_for((9, 0))
    launches, stream = [], cuda.cudadrv.driver.Stream(cuda.cudadrv.driver.binding.CUstream(77), external=True)
    monkeypatch.setattr("numba.cuda.dispatcher._Kernel.bind", lambda kernel: kernel.library.get_cubin())
    monkeypatch.setattr(
        "numba.cuda.codegen.CUDACodeLibrary.get_cufunc", lambda _: types.SimpleNamespace(kernel=0)
    )
    monkeypatch.setattr("numba.cuda.dispatcher.launch", lambda *arguments: launches.append(arguments))
    monkeypatch.setattr(cuda, "external_stream", {77: stream}.get)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: types.SimpleNamespace(cuda_stream=77))
    ids, out = torch.zeros(3, dtype=torch.int64), torch.zeros(3)
    Gpu(0).launch(rows.gather, None, (48, (-5, *range(7)), ids, None, 1, out))
    ((used, config, _, *values),) = launches
    assert (int(used.handle), config.grid, config.block) == (77, (128, 1, 1), (256, 1, 1))
    assert [getattr(each, "value", each) for each in values] == [
        48,
        -5,
        *range(7),
        ids.data_ptr(),
        0,
        1,
        out.data_ptr(),
    ]


def test_a_tensor_that_does_not_fit_is_never_launched(gpu):
    ids = gpu.zeros(4)
    for wrong in (ids.int(), ids[::2], ids.cpu()):
        with pytest.raises(TypeError, match="gather got"):
            rows.gather(gpu, 1, (0,) * 8, wrong, ids, 1, ids.float())


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("lt.Table(2, device='cuda')", "No CUDA GPU"),
        ("sys.argv[1:] = ['train', 'none.csv', '--device', 'cuda']; main()", "Error: No CUDA GPU"),
        ("sys.modules['numba_cuda'] = None; lt.Table(2).to('cuda')", "pip install 'longtail[cuda]'"),
    ],
)
def test_asking_for_a_gpu_that_is_not_there_says_so(code, words, tmp_path):
    command = [sys.executable, "-c", f"import sys, longtail as lt; from longtail.cli import main; {code}"]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env=environment)
    assert done.returncode == 1 and words in done.stderr.splitlines()[-1] and not list(tmp_path.iterdir())
