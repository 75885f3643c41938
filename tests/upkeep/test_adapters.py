"""Policies and exports under PyTorch and JAX."""

import json

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from helpers import contents, train_steps

import longtail as lt


def test_torch_counts_occurrences_through_accumulation_and_clipping():
    table = lt.Table(2, admission=lt.CountFilter(4))
    model = torch.nn.ModuleList([lt.torch.Embedding(table, padding_idx=0), lt.torch.EmbeddingBag(table)])
    sparse = lt.torch.Optimizer(model)
    for _ in range(2):
        (model[0](torch.tensor([1, 2, 0])).sum() + model[1](torch.tensor([[1, 3]])).sum()).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    sparse.step()
    assert (table.counts([0, 1, 2, 3]).tolist(), table.ids().tolist()) == ([0, 4, 2, 2], [1])


def test_jax_counts_occurrences():
    table = lt.Table(2, admission=lt.CountFilter(3))
    pulled = lt.jax.pull(table, {"a": [1, 1, 0, 2], "b": lt.jax.Bags([1, 3], [0, 2])}, padding_id=0)
    assert not pulled.rows.any()
    lt.jax.push(pulled, jnp.ones_like(pulled.rows))
    assert (table.counts([0, 1, 2, 3]).tolist(), table.ids().tolist()) == ([0, 3, 1, 1], [1])


@pytest.mark.parametrize("admission", [lt.CountFilter(4), lt.BloomFilter(4, ids=500)])
def test_a_state_dict_holds_counts_and_ages(admission, tmp_path):
    settings = {"admission": admission, "eviction": lt.Expiry(2), "dtype": "bfloat16"}
    source = train_steps(lt.Table(3, **settings), 0)
    target = lt.Table(3, **settings, memory="8KB", spill_dir=tmp_path)
    lt.torch.Embedding(target).load_state_dict(lt.torch.Embedding(source).state_dict())
    assert contents(train_steps(target, 1)) == contents(train_steps(source, 1))
    assert target.memory == 8000


def test_the_policies_of_the_code_outlast_a_state_dict():
    source, target = train_steps(lt.Table(3), 0), lt.Table(3, eviction=lt.Expiry(0))
    lt.torch.Embedding(target).load_state_dict(lt.torch.Embedding(source).state_dict())
    assert contents(target)[:3] == contents(source)[:3]
    target.update([1], np.ones((1, 3)))
    assert target.evict() == len(source) - (1 in source)


def test_an_export_serves_as_a_frozen_embedding(tmp_path):
    source = train_steps(lt.Table(3), 0)
    source.export(tmp_path)
    module = lt.torch.Embedding(lt.Table.load(tmp_path)).requires_grad_(False)
    module.load_state_dict(module.state_dict())
    assert np.array_equal(module(torch.tensor([1, 999])), source.lookup([1, 999]))


def test_a_state_dict_of_format_1_still_loads():
    source, target = train_steps(lt.Table(3), 0), lt.Table(3)
    names = ("dim", "optimizer", "initializer", "seed", "step", "size")
    settings = json.dumps({"format": 1} | {name: source.describe()[name] for name in names})
    saved = lt.torch.Embedding(source).state_dict() | {"settings": torch.tensor(list(settings.encode()))}
    lt.torch.Embedding(target).load_state_dict(saved)
    assert contents(target) == contents(source)
