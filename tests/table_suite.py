"""The plain table's tests that every other kind of store must pass too."""

# ruff: noqa: F401
from test_optimizers import (
    test_changing_the_ftrl_rate_moves_no_weight,
    test_ftrl_keeps_a_new_row_unless_l1_prunes_it,
    test_ftrl_keeps_an_assigned_row,
    test_matches_a_float64_reference,
    test_rows_and_slots_are_all_of_a_row_s_state,
    test_the_two_ftrl_rules_differ_as_tensorflow_and_deeprec_do,
    test_zero_over_zero_is_no_step,
)
from test_pooling import (
    test_empty_bags_read_zeros_and_train_nothing,
    test_pooling_and_its_gradient_are_a_matrix_and_its_transpose,
    test_sqrtn_does_not_depend_on_the_weights_unit,
    test_weight_gradients_match_finite_differences,
)
from test_table import (
    test_a_copy_is_whole_and_separate,
    test_a_large_lookup_equals_small_ones,
    test_a_refused_call_changes_nothing,
    test_behaves_like_a_dict,
    test_every_spelling_of_an_id_is_one_row,
    test_initial_rows_depend_on_seed_and_id_alone,
    test_initial_rows_follow_their_distribution,
    test_items_skips_ids_removed_meanwhile,
    test_keeps_every_row_through_growth_and_removal,
    test_lookup_writes_nothing_and_takes_any_shape,
    test_one_bad_gradient_in_a_large_batch_changes_nothing,
)
