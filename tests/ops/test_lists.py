import copy
import pickle
import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from longtail import ops
from longtail.ops import TensorList


def values_of(tensor_list):
    return [each if each is None else int(each) for each in tensor_list.elements()]


def edited(op, number, value, ours, model, other):
    """The same edit on a TensorList and on a plain list. ``other`` is one more such pair."""
    at = number % len(model) if model else None
    if op == "set" and model:
        return ours.set_item(at, value), [*model[:at], value, *model[at + 1 :]]
    if op == "pop" and model:
        rest, last = ours.pop_back()
        assert last == (model[-1] or 0)
        return rest, model[:-1]
    if op == "resize":
        return ours.resize(number), (model + [None] * number)[:number]
    if op == "scatter":
        grown = model + [None] * (number + 1 - len(model))
        return ours.scatter([0, value], [number, number]), [*grown[:number], value, *grown[number + 1 :]]
    if op == "concat" and len(model) < 5000:
        return ops.concat_lists(ours, other[0]), model + other[1]
    return ours.push_back(value), [*model, value]


SIZES = st.integers(0, 5) | st.sampled_from([63, 64, 65, 128, 4095, 4096, 4097])


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["push", "pop", "set", "resize", "scatter", "concat"]), SIZES, st.integers(0, 3)
        )
    )
)
def test_no_holder_of_an_older_list_sees_a_change(edits):
    versions = [
        (TensorList.from_tensor(np.arange(1, 64)), list(range(1, 64))),
        (TensorList.empty((), int), []),
    ]
    for value, (op, number, age) in enumerate(edits, 100):
        versions.append(
            edited(op, number, value, *versions[-1 - age % len(versions)], versions[number % len(versions)])
        )
    for ours, model in versions:
        assert values_of(ours) == model and ours.stack().tolist() == [each or 0 for each in model]
        assert [int(ours[i]) for i in range(0, len(model), 61)] == [each or 0 for each in model[::61]]


@pytest.mark.parametrize("write", ["push", "set", "append", "pop"])
@pytest.mark.parametrize("is_reserved", [True, False])
def test_a_write_reuses_the_storage_however_long_the_list(write, is_reserved):
    def bytes_per_write(length):
        item, tail = np.zeros(3), TensorList.from_tensor(np.zeros((2, 3)))
        versions = [
            TensorList.reserve((3,), float, length)
            if is_reserved
            else TensorList.from_tensor(np.ones((length, 3)))
        ]
        edit = {
            "push": lambda last: last.push_back(item),
            "set": lambda last: last.set_item(len(versions), item),
            "append": lambda last: ops.concat_lists(last, tail),
            "pop": lambda last: last.pop_back()[0],
        }[write]
        tracemalloc.start()
        for _ in range(200):  # All versions stay alive, so a copy could not hide.
            versions.append(edit(versions[-1]))
        allocated = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return allocated / 200

    assert bytes_per_write(200_000) < 3000  # A copy would take 1,600,000.


def test_elements_are_shared_between_versions():
    first = TensorList.empty(None, float).push_back(np.zeros(5))
    later = ops.concat_lists(first.push_back(1.0), first).set_item(1, 2.0)
    assert np.shares_memory(first[0], later[0]) and np.shares_memory(first[0], later[2])


@pytest.mark.parametrize("library", [np, torch])
def test_arrays_that_go_in_or_come_out_cannot_change_a_list(library):
    source = library.ones((2, 2))
    lists = [
        TensorList(source),
        TensorList.from_tensor(source),
        TensorList.from_scatter(source, [1, 0]),
        TensorList.empty((2,), source.dtype).push_back(source[0]).resize(2).set_item(1, source[1]),
        ops.add_n([TensorList.from_tensor(source)]),
        ops.push_back_batch([TensorList(source[:1])], source[1:])[0],
    ]
    source += 1
    for each in lists:
        for out in [
            each[0],
            each.pop_back()[1],
            each.stack(),
            each.gather([0, 1]),
            each.concat()[0],
            *each,
            *each.elements(),
        ]:
            if library is torch or out.flags.writeable:
                out += 1
        assert each.stack().tolist() == [[1, 1], [1, 1]]


def test_large_lists_are_copied_right_on_threads():
    rows = np.random.default_rng(0).normal(size=(700, 1001)).astype("f")
    whole, order = TensorList.from_tensor(rows), np.random.default_rng(1).integers(0, 700, 900)
    blocks = TensorList.from_split(rows, [0, 1, 0, 400, 299, 0])
    assert np.array_equal(whole.gather(order), rows[order]) and np.array_equal(blocks.concat()[0], rows)
    apart = whole.set_item(0, rows[0])
    with pytest.raises(ValueError, match="WRITEABLE"):
        ops.add_n([whole] * 3)[0].setflags(write=True)
    assert np.array_equal(apart.stack(), rows) and np.array_equal(
        ops.add_n([apart, whole, apart]).stack(), rows + rows + rows
    )


def test_a_list_takes_the_library_of_its_dtype_or_its_first_element():
    blank = TensorList.reserve((1,), np.float32, 2)
    assert isinstance(blank.stack(), np.ndarray) and isinstance(
        blank.set_item(0, torch.ones(1))[1], torch.Tensor
    )
    assert isinstance(TensorList.reserve((1,), torch.float32, 2).stack(), torch.Tensor)
    assert TensorList.reserve((1,), torch.float32, 2, device="meta").stack().is_meta


def test_lists_are_pickled_and_copied(backend):
    inner = TensorList([backend.put(np.ones(2, np.float32)), None], (-1,), max_num_elements=5)
    for clone in (copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))):
        again = clone(TensorList([inner]))[0]
        assert (again.element_shape, again.max_num_elements, again.elements()[1]) == ((-1,), 5, None)
        assert backend.get(again.stack()).tolist() == [[1, 1], [0, 0]]


def test_batches_may_be_nested_lists_or_empty():
    one = TensorList.from_tensor(np.ones(1))
    assert np.vectorize(len)(
        ops.concat_lists([[one, one]], np.array([[one, one.push_back(2)]]))
    ).tolist() == [[2, 3]]
    assert ops.concat_lists(np.empty((0, 3), object), np.empty((0, 3), object)).shape == (0, 3)
