import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from longtail import ops


def by_definition(rows, count):
    """For each entry of the output, its row and which entry of the input it is, or None."""
    return [
        (row, i) for row in range(count) for i in [i for i, own in enumerate(rows) if own == row] or [None]
    ]


@given(
    st.lists(st.integers(0, 9), max_size=20), st.integers(10, 12), st.booleans(), st.sampled_from([1, 10**6])
)
def test_fill_agrees_with_its_definition(rows, count, is_sorted, per_task):
    rows = sorted(rows) if is_sorted else rows
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("longtail.ops.backends.numpy.fill._ENTRIES_PER_TASK", per_task)
        filled = ops.ragged_fill_empty_rows(rows, np.arange(len(rows)), count, -1)
        grads = ops.ragged_fill_empty_rows_grad(filled.reverse_index_map, filled.values)
    wanted = by_definition(rows, count)
    assert list(zip(filled.indices, filled.values, strict=True)) == [
        (row, -1 if i is None else i) for row, i in wanted
    ]
    assert filled.empty_row_indicator.tolist() == [row not in rows for row in range(count)]
    assert grads.values.tolist() == list(range(len(rows))) and grads.default_value == len(rows) - len(wanted)


@pytest.mark.parametrize(
    ("values", "default", "padding"),
    [
        (np.array(["a", "b"]), "longer than those", ""),
        (np.array([b"a", b"b"]), b"bytes", b""),
        (np.array([b"a", b"b"], object), b"bytes", b""),
        (np.array(["a", "b"], np.dtypes.StringDType()), "東京", ""),
    ],
)
def test_strings_keep_their_kind_and_are_not_cut(values, default, padding):
    filled = ops.ragged_fill_empty_rows([2, 0], values, 3, default, capacity=4)
    assert filled.values.tolist() == [values[1], default, values[0], padding]
    assert filled.values.dtype.kind == values.dtype.kind


def test_capacity_pads_alike_on_every_backend(backend):
    indices, values = backend.put(np.array([[2, 1], [0, 3]])), backend.put(np.array([7, 5], np.float32))
    filled = ops.sparse_fill_empty_rows(indices, values, (3, 4), -1, capacity=5)
    assert backend.get(filled.indices).tolist() == [[0, 3], [1, 0], [2, 1], [3, 0], [3, 0]]
    assert backend.get(filled.values).tolist() == [5, -1, 7, 0, 0] and filled.count == 3
    with pytest.raises(ValueError, match="capacity must be at least the 3 entries, got 2"):
        ops.sparse_fill_empty_rows(indices, values, (3, 4), -1, capacity=2)


def test_under_jit_the_count_is_the_true_one_for_each_of_a_batch():
    def fill(rows, default, capacity=4):
        return ops.ragged_fill_empty_rows(
            rows, jnp.array([1, 2, 3], jnp.bfloat16), 3, default, capacity=capacity
        )

    filled = jax.jit(jax.vmap(fill, (0, None)))(jnp.array([[2, 1, 0], [1, 1, 0], [0, 0, 0], [0, 1, 3]]), 0.5)
    assert filled.count.tolist() == [3, 4, 5, -1]
    assert filled.values[:3].tolist() == [[3, 2, 1, 0], [3, 1, 2, 0.5], [1, 2, 3, 0.5]]
    with pytest.raises(TypeError, match=r"capacity is needed under jax\.jit"):
        jax.jit(lambda rows: fill(rows, 0, None))(jnp.array([0, 1, 2]))
