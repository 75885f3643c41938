import copy
import io
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import longtail as lt
from longtail.optimizers import OPTIMIZERS

from .twins import IDS, Model, assert_close, train


@given(
    st.lists(st.lists(st.integers(0, 5), max_size=4), min_size=1, max_size=5),
    st.sampled_from(["sum", "mean", "max"]),
    st.sampled_from([None, 2]),
    st.sampled_from(["offsets", "last offset", "matrix", "nested"]),
    st.sampled_from([torch.int32, torch.int64]),
)
def test_bags_are_called_like_pytorchs(bags, mode, padding, form, dtype):
    table = lt.Table(3, lt.Sgd(1))
    options = {"mode": mode, "padding_idx": padding, "include_last_offset": form == "last offset"}
    ours = lt.torch.EmbeddingBag(table, **options)
    theirs = nn.EmbeddingBag.from_pretrained(torch.from_numpy(table.lookup(range(6))), False, **options)
    ids = torch.tensor([each for bag in bags for each in bag], dtype=dtype)
    bounds = torch.tensor(np.cumsum([0, *map(len, bags)]), dtype=dtype)
    if form == "matrix":
        ids = torch.tensor([[*bag, 2, 2][:2] for bag in bags], dtype=dtype)
    results = []
    for module in (ours, theirs):
        weights = torch.linspace(-1, 2, ids.numel()).reshape(ids.shape).requires_grad_()
        arguments = [ids, {"matrix": None, "last offset": bounds}.get(form, bounds[:-1]), weights]
        if form == "nested" and module is ours:
            nested = [torch.nested.nested_tensor_from_jagged(each, bounds) for each in (ids, weights)]
            arguments = [nested[0], None, nested[1]]
        pooled = module(*arguments[: 3 if mode == "sum" else 2])
        (pooled * torch.arange(pooled.numel()).view_as(pooled)).sum().backward()
        results.append(
            torch.cat([pooled.detach().flatten(), *([weights.grad.flatten()] if mode == "sum" else [])])
        )
    lt.torch.Optimizer(ours).step()
    assert_close(*results)
    assert_close(table.lookup(range(6)), (theirs.weight - theirs.weight.grad).detach())


@pytest.mark.parametrize("mode", ["mean", "sqrtn"])
def test_the_gradient_of_weights_that_also_divide(mode):
    bag, ids = lt.torch.EmbeddingBag(lt.Table(2), mode), torch.tensor([[1, 2, 3], [4, 4, 5]])
    weights = torch.tensor([[1, 2, 0.5], [3, 1, 1]], requires_grad=True)
    divisors = weights.sum(1, True) if mode == "mean" else weights.norm(dim=1, keepdim=True)
    expected = (torch.from_numpy(bag.table.lookup(ids)) * weights[..., None]).sum(1) / divisors
    assert_close(*(torch.autograd.grad(out.sum(), weights)[0] for out in (bag(ids, None, weights), expected)))


def test_every_id_any_shape_and_the_models_dtype():
    embedding = lt.torch.Embedding(lt.Table(4), padding_idx=-1).to(torch.bfloat16)
    ids = torch.tensor([[-(2**63), 2**63 - 1], [0, -1]]).T
    rows = embedding(ids)
    rows.sum().backward()
    lt.torch.Optimizer(embedding).step()
    assert rows.dtype == torch.bfloat16 and rows.shape == (2, 2, 4) and not rows[1, 1].any()
    assert embedding.table.ids().tolist() == [-(2**63), 0, 2**63 - 1]
    assert embedding(ids[0, 0]).shape == (4,) and embedding(ids[:0]).shape == (0, 2, 4)


def test_a_collection_steps_a_shared_table_once():
    users, items = lt.Table(2), lt.Table(1, lt.Sgd(1), initializer=lt.Zeros())
    features = lt.torch.Collection(
        {"type": users, "item": items, "seen": lt.torch.EmbeddingBag(items, "sum")}
    )
    ids = torch.tensor([7, 8])
    rows = features({"label": 1, "seen": (ids, torch.tensor([0, 2])), "item": ids[[0, 0]], "type": ids})
    assert {name: each.shape[1] for name, each in rows.items()} == {"type": 2, "item": 1, "seen": 1}
    torch.cat(list(rows.values()), 1).sum().backward()
    lt.torch.Optimizer(features).step()
    assert items.lookup([7, 8]).tolist() == [[-3], [-1]] and items.step == 1
    with pytest.raises(ValueError, match="lacks the features"):
        features({"user": ids})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda bag: bag(torch.zeros(2, 2)), "integer ids"),
        (lambda bag: bag(torch.tensor([1])), "vector of offsets"),
        (lambda bag: bag(torch.tensor([1, 2]), torch.tensor([0, 3])), "offsets must rise"),
        (lambda bag: bag(torch.tensor([[1]]), None, torch.ones(2)), "input's shape"),
        (lambda bag: lt.torch.Embedding(1000, 16), "takes a table"),
        (lambda bag: lt.torch.EmbeddingBag(bag.table, "median"), "mode must be"),
        (lambda bag: lt.torch.Optimizer(nn.Linear(1, 1)), "no table"),
        (lambda bag: setattr(bag.link, "grad", torch.ones(1)), "in place"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(lt.torch.EmbeddingBag(lt.Table(2), "sum"))


def through_a_file(value):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


def by_state_dicts(model, optimizers):
    new = Model(True, "adam")
    made = new.optimizers()
    new.item.table.assign([999], np.ones((1, 6)))  # It must not survive.
    for own, saved in zip([new, *made], [model, *optimizers], strict=True):
        own.load_state_dict(through_a_file(saved.state_dict()))
    return new, made


@pytest.mark.parametrize(
    "move", [by_state_dicts, lambda *all: copy.deepcopy(all), lambda *all: pickle.loads(pickle.dumps(all))]
)
def test_a_copy_goes_on_exactly_as_its_source(move):
    model = Model(True, "adam")
    optimizers = model.optimizers()
    optimizers[1].param_groups[1]["lr"] = 0.2
    halfway = train(model, range(5), optimizers)
    other, its_optimizers = move(model, optimizers)
    end = train(other, range(5, 10), its_optimizers)
    assert np.array_equal(model.weights(), halfway)
    assert np.array_equal(train(model, range(5, 10), optimizers), end)
    assert other.item.table is other.seen.table and len(other.item.table) == len(model.item.table)


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_a_state_dict_holds_all_of_a_table(kind):
    source = lt.Table(3, kind(), initializer=lt.Uniform(), seed=5)
    source.update([-4, 9], np.ones((2, 3)))
    target = lt.Table(3, kind())
    lt.torch.Embedding(target).load_state_dict(through_a_file(lt.torch.Embedding(source).state_dict()))
    ids = np.array([-4, 9, 100])
    assert target.describe() == source.describe()
    assert np.array_equal(target.read_records(ids), source.read_records(ids))


def test_a_shared_table_is_saved_once_and_an_earlier_save_stays_as_it_was():
    model = Model(True)
    earlier = model.state_dict()
    train(model, range(2))
    saved = model.state_dict()
    assert saved["item.weight"] is saved["seen.weight"] and len(saved["item.ids"]) > len(earlier["item.ids"])


def test_pytorchs_own_weights_load():
    ours, theirs = Model(True), Model(False)
    trained = train(theirs, range(3))
    ours.load_state_dict(theirs.state_dict())
    assert np.array_equal(ours.weights(), trained) and np.array_equal(ours.item.table.ids(), IDS)


@pytest.mark.parametrize(
    ("source", "spoil", "message"),
    [
        (lt.Table(2, lt.Ftrl()), lambda saved: None, "state of Ftrl"),
        (lt.Table(3), lambda saved: None, "weight must have shape"),
        (lt.Table(2), lambda saved: saved.pop("accumulator"), "Missing key"),
        (lt.Table(2), lambda saved: saved["weight"].fill_(torch.nan), "finite"),
    ],
)
def test_a_state_that_does_not_fit_leaves_the_table_alone(source, spoil, message):
    source.update([1], np.ones((1, source.dim)))
    saved, table = lt.torch.Embedding(source).state_dict(), lt.Table(2)
    table.assign([5], [[1, 2]])
    spoil(saved)
    with pytest.raises(RuntimeError, match=message):
        lt.torch.Embedding(table).load_state_dict(saved)
    assert table.ids().tolist() == [5]


class Rows(torch.utils.data.Dataset):
    def __init__(self, embedding):
        self.embedding = embedding

    def __len__(self):
        return 4

    def __getitem__(self, index):
        ids = torch.from_numpy(lt.hash_ids([f"item-{index}"] * 20_000))
        return self.embedding(ids).detach()[-1]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_data_loader_workers_read_tables(context):
    table, ids = lt.Table(2), lt.hash_ids([f"item-{i}" for i in range(4)])
    table.update(np.tile(ids, 9000), np.ones((36_000, 2)))
    rows = Rows(lt.torch.Embedding(table))
    loader = torch.utils.data.DataLoader(rows, 2, num_workers=1, multiprocessing_context=context, timeout=120)
    assert np.array_equal(torch.cat(list(loader)), table.lookup(ids))
