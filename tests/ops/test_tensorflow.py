"""Seeded random inputs, beside the installed TensorFlow. LONGTAIL_SEED picks others."""

import importlib.util
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
from conformance.backends import BACKENDS
from conformance.runners import check

KINDS = ["add_n", "l2_loss", "fill", "fill_grad", "apply", "look_up", "list_program"]


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    assert importlib.util.find_spec("tensorflow"), "the dev extra installs TensorFlow"
    path, seed = tmp_path_factory.mktemp("tensorflow") / "cases", os.environ.get("LONGTAIL_SEED", "0")
    command = [sys.executable, "-m", "ops.tensorflow_cases", seed, path]
    subprocess.run(command, cwd=Path(__file__).parent.parent, check=True)
    return pickle.loads(path.read_bytes())


@pytest.mark.parametrize(
    ("kind", "backend"),
    [
        pytest.param(kind, backend, id=f"{kind}/{backend.name}")
        for kind in KINDS
        for backend in BACKENDS
        if backend.name != "table" or kind == "look_up"
    ],
)
def test_random_cases_match(cases, kind, backend):
    chosen = {"jax": cases[kind][:8], "jax-jit": cases[kind][8:20]}.get(
        backend.name, cases[kind]
    )  # XLA is slow to compile.
    chosen = [case for case in chosen if not backend.exclusion(case)]
    assert any(case.outputs for case in chosen)
    for case in chosen:
        check(case, backend)
