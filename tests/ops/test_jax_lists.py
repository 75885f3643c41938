"""A TensorList as a pytree: under jit, scan, while_loop, vmap and grad."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from longtail import ops
from longtail.ops import TensorList

ROWS = jnp.arange(1.0, 9.0).reshape(4, 2)


def pushed(rows, capacity):
    empty = TensorList.empty(rows.shape[1:], rows.dtype, capacity)
    return lax.scan(lambda result, row: (result.push_back(row), None), empty, rows)[0]


def pushed_until(count, capacity=3):
    empty = TensorList.empty((), jnp.float32, capacity)
    return lax.while_loop(
        lambda result: result.length != count, lambda result: result.push_back(1.0 + result.length), empty
    )


EDITS = {
    "push": lambda own, i: own.push_back(ROWS[0]),
    "pop": lambda own, i: own.pop_back()[0].push_back(2 * own.pop_back()[1]).pop_back()[0].resize(3),
    "set": lambda own, i: own.set_item(i, own[0]),
    "grow": lambda own, i: own.set_item(i + 4, own[i], resize_if_index_out_of_bounds=True),
    "resize": lambda own, i: own.resize(i).resize(5),
    "scatter": lambda own, i: own.scatter(ROWS[:3], jnp.array([i, 4, i])),
    "gather": lambda own, i: own.scatter(own.gather(jnp.array([2, i])), [0, 1]),
    "concat_lists": lambda own, i: ops.concat_lists(own, own.resize(i)),
    "add_n": lambda own, i: ops.add_n([own, own.zeros_like(), own]),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
@pytest.mark.parametrize("is_passed", [True, False], ids=["traced length", "known length"])
def test_jit_gives_what_an_eager_list_gives(edit, is_passed):
    start = TensorList.from_tensor(ROWS[:3], max_num_elements=6)
    want, got = edit(start, 1), jax.jit(edit)(start, 1) if is_passed else jax.jit(lambda i: edit(start, i))(1)
    assert len(got) == len(want) and np.array_equal(got.stack(), want.stack())
    assert np.array_equal(jax.jit(TensorList.stack)(got), want.resize(6).stack())


def test_the_pytree_is_a_buffer_and_a_position():
    buffer, position = jax.tree.leaves(TensorList([np.ones(2, "f"), None], max_num_elements=3))
    assert buffer.tolist() == [[1, 1], [0, 0], [0, 0]] and position == 2


def test_a_list_from_jit_goes_on_as_an_eager_one():
    result = jax.jit(lambda own: own.pop_back()[0])(TensorList.from_tensor(ROWS))
    assert result.push_back(ROWS[3]).push_back(ROWS[0]).stack().tolist() == [*ROWS.tolist(), [1, 2]]


def test_loops_and_batches():
    assert np.array_equal(pushed(ROWS, 6).stack(), ROWS)
    batch = jax.jit(jax.vmap(pushed_until))(jnp.array([3, 0, 2]))  # The full list goes on looping, unseen.
    assert jax.vmap(TensorList.stack)(batch).tolist() == [[1, 2, 3], [0, 0, 0], [1, 2, 0]]
    assert (
        jax.vmap(lambda own: ops.concat_lists(own.resize(1), own.resize(2)).length)(batch).tolist() == [3] * 3
    )
    with pytest.raises(ValueError, match=r"a batch of shape \(3,\)"):
        batch.stack()


def test_lists_without_a_cap_are_joined_into_a_larger_buffer():
    joined = jax.jit(lambda own: ops.concat_lists(own.pop_back()[0], own))(TensorList.from_tensor(ROWS))
    values, lengths = jax.jit(TensorList.concat)(joined)
    assert values.tolist() == [*range(1, 7), *range(1, 9), 0, 0] and lengths.tolist() == [2] * 7 + [0]


def test_the_gradient_of_a_list_is_a_list():
    gradient = jax.grad(lambda own: ops.l2_loss(own.stack()), allow_int=True)(TensorList.from_tensor(ROWS))
    assert np.array_equal(gradient.stack(), ROWS)


FAILURES = {
    "overflowed its buffer of 4": lambda own, i: own.push_back(own[0]),
    "overflowed": lambda own, i: ops.concat_lists(own, own).resize(i),
    "popped while empty": lambda own, i: own.resize(i - 1).pop_back()[0],
    "out of range": lambda own, i: ops.add_n([own, own.set_item(-i, own[0])]),
}


@pytest.mark.parametrize(("cause", "edit"), FAILURES.items(), ids=FAILURES)
def test_a_failed_write_is_reported(cause, edit):
    floats, ints = (TensorList.from_tensor(rows, max_num_elements=4) for rows in (ROWS, ROWS.astype(int)))
    with pytest.raises(ValueError, match=cause):
        jax.jit(edit)(floats, 1).stack()
    stacked, length = jax.jit(lambda *given: (edit(*given).stack(), edit(*given).length))(floats, 1)
    assert np.isnan(stacked).all() and length < 0
    with pytest.raises(Exception, match=cause):
        jax.jit(lambda *given: edit(*given).stack())(ints, 1).block_until_ready()


def test_an_overflow_spoils_the_gradient_too():
    assert np.isnan(jax.jit(jax.grad(lambda rows: pushed(rows, 3).stack().sum()))(ROWS)).any()


def test_a_read_out_of_range_gives_nan():
    read = jax.jit(jax.vmap(TensorList.get_item, (None, 0)))
    assert np.isnan(read(pushed(ROWS[:2], 4), jnp.array([-1, 0, 1, 2, 9]))[:, 0]).tolist() == [1, 0, 0, 1, 1]


def test_a_known_overflow_raises_while_tracing():
    with pytest.raises(ValueError, match="more than max_num_elements=4"):
        jax.jit(lambda rows: TensorList.from_tensor(rows, max_num_elements=4).push_back(rows[0]))(ROWS)
