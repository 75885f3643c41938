"""Every test here has the mark ``cuda``. It runs on the GPU if there is one, and else on stand-ins."""

import os
import sys
from pathlib import Path

import jax
import pytest
import torch
from torch.autograd.function import BackwardCFunction

import longtail as lt
from longtail._devices import gpu_named
from longtail.table.described import Described

HAS_GPU = bool(torch.version.cuda and torch.cuda.is_available())
needs_stand_ins = pytest.mark.skipif(HAS_GPU, reason="it looks inside the simulated GPU")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker("cuda")


@pytest.fixture
def gpu(monkeypatch):
    if HAS_GPU:
        yield gpu_named("cuda")
        return
    from .pretending import placed, pretending
    from .simulating import SimulatedGpu

    simulated, from_dlpack = SimulatedGpu(), torch.from_dlpack
    monkeypatch.setattr("longtail.kernels.cuda.gpu.find", lambda number: simulated)
    monkeypatch.setattr(
        "longtail.ops.backends.torch.kernels._gpu_at", lambda at: at.type == "cuda" and simulated
    )
    monkeypatch.setattr("longtail.models.cuda.sparse.xla_device", lambda gpu: jax.devices("cpu")[0])
    monkeypatch.setattr(torch, "from_dlpack", lambda array: placed(from_dlpack(array)))
    # Autograd calls a function's backward with no mode set.
    monkeypatch.setattr(BackwardCFunction, "apply", pretending()(BackwardCFunction.apply))
    with pretending():
        yield simulated


@pytest.fixture
def cupy(gpu, monkeypatch):
    if HAS_GPU:
        return pytest.importorskip("cupy")
    from . import fake_cupy

    monkeypatch.setitem(sys.modules, "cupy", fake_cupy)
    return fake_cupy


@pytest.fixture
def jax_on_gpu(gpu):
    if HAS_GPU and jax.default_backend() == "cpu":
        pytest.skip("JAX has no CUDA build here")


@pytest.fixture
def tables_on_gpu(gpu, monkeypatch):
    """Every table that names no device is made on the GPU, so that other tests can be run again."""
    made, create = [], Described.__init__

    def create_on_gpu(table, *arguments, device=None, **options):
        create(table, *arguments, device=device or "cuda", **options)
        made.append(table.device)

    monkeypatch.setattr(lt.Table, "__init__", create_on_gpu)
    yield
    assert gpu.name in made
