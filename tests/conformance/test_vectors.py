"""Every golden case on every backend that can represent it."""

import os
from pathlib import Path

import pytest

from conformance.backends import BACKENDS
from conformance.cases import read_cases
from conformance.quirks import corrected
from conformance.runners import check

FOLDER = Path(os.environ.get("LONGTAIL_VECTORS") or Path(__file__).parent / "vectors")
CASES = list(read_cases(FOLDER))


def _tests():
    for case in CASES:
        for backend in BACKENDS:
            if not backend.exclusion(case):
                yield pytest.param(case, backend, id=f"{case.op}/{case.name}/{backend.name}")


@pytest.mark.parametrize(("case", "backend"), list(_tests()))
def test_case(case, backend):
    check(corrected(case), backend)


def test_no_case_is_left_out():
    assert CASES, f"{FOLDER} holds no cases"
    assert not [case.name for case in CASES if all(backend.exclusion(case) for backend in BACKENDS)]
