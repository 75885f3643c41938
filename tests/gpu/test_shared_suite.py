"""The CPU table's own tests, on the GPU."""

import pytest
from hypothesis import Phase, settings
from hypothesis.stateful import run_state_machine_as_test
from table_suite import *  # noqa: F403
from upkeep.test_against_dicts import POLICIES, machine

pytestmark = pytest.mark.usefixtures("tables_on_gpu")


@pytest.mark.parametrize(
    ("policy", "dtype"), [*((name, "float32") for name in POLICIES), ("all", "bfloat16"), ("none", "float16")]
)
def test_a_table_does_what_dicts_do(tmp_path, monkeypatch, policy, dtype):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    made = machine(tmp_path, POLICIES[policy], None, dtype)
    run_state_machine_as_test(
        made, settings=settings(max_examples=3, stateful_step_count=30, phases=[Phase.generate])
    )
