"""The plain table's own tests, and the adapters', on three shards."""

# ruff: noqa: F401
import pytest
from adapters.test_jax import (
    test_batches_pushed_together_are_one_step_or_none,
    test_training_equals_optax_on_a_fixed_matrix,
)
from adapters.test_torch_modules import (
    test_a_collection_steps_a_shared_table_once,
    test_a_copy_goes_on_exactly_as_its_source,
    test_a_state_dict_holds_all_of_a_table,
    test_the_gradient_of_weights_that_also_divide,
)
from adapters.test_torch_training import (
    test_a_hundred_steps_equal_pytorchs,
    test_bad_gradients_change_no_table,
    test_pytorchs_own_clipping_reaches_the_tables,
    test_schedulers_and_direct_changes_both_set_the_rate,
)
from hypothesis import Phase, settings
from hypothesis.stateful import run_state_machine_as_test
from ops.test_apply import (
    test_a_new_row_is_not_wiped_whatever_the_settings,
    test_a_refused_step_creates_no_id,
    test_summing_repeats_is_the_tables_own_step,
)
from ops.test_lookup import (
    test_an_empty_row_trains_the_default_id_or_none,
    test_in_a_table_every_id_is_ordinary_and_nothing_is_written,
)
from table_suite import *  # noqa: F403
from test_concurrency import test_threads_lose_no_update_and_see_no_half_step
from upkeep.test_adapters import (
    test_a_state_dict_holds_counts_and_ages,
    test_jax_counts_occurrences,
    test_torch_counts_occurrences_through_accumulation_and_clipping,
)
from upkeep.test_against_dicts import POLICIES, machine
from upkeep.test_deltas import (
    test_of_two_writers_the_second_is_refused,
    test_without_changes_nothing_is_published,
)
from upkeep.test_policies import (
    test_a_bloom_filter_never_fills_up,
    test_a_large_cap_takes_exactly_the_least_used,
    test_a_refused_step_counts_nothing,
    test_bags_and_the_raw_op_count_each_occurrence,
    test_policies_can_be_replaced,
)

pytestmark = pytest.mark.usefixtures("tables_on_shards")


@pytest.mark.parametrize(
    ("policy", "dtype", "memory"),
    [*((name, "float32", None) for name in POLICIES), ("all", "bfloat16", None), ("all", "float32", 2000)],
)
def test_a_table_does_what_dicts_do(tmp_path, policy, dtype, memory):
    made = machine(tmp_path, POLICIES[policy], memory, dtype)
    run_state_machine_as_test(
        made, settings=settings(max_examples=3, stateful_step_count=30, phases=[Phase.generate])
    )
