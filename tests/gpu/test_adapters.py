"""PyTorch and JAX models on the GPU."""

import copy
import io
import itertools
import re
from pathlib import Path

import jax
import numpy as np
import pytest
import torch
from helpers import contents
from torch import nn

import longtail as lt

from .conftest import HAS_GPU, needs_stand_ins
from .test_tables import assert_close, failing_after, twins

pytestmark = pytest.mark.usefixtures("gpu")


class Model(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.items, self.users = lt.Table(4, lt.Ftrl(0.1), counting=True), lt.Table(4, lt.Adam(0.1), seed=1)
        self.item = lt.torch.Embedding(self.items, padding_idx=0, **options)
        self.seen = lt.torch.EmbeddingBag(self.items, "sqrtn", padding_idx=0)
        self.user = lt.torch.EmbeddingBag(self.users, "mean", **options)
        self.best = lt.torch.EmbeddingBag(self.users, "max")
        self.weights = nn.Parameter(torch.linspace(0.5, 2, 18))

    def forward(self, ids):
        offsets = torch.tensor([0, 0, 4, 5, 9, 15], device=ids.device)
        seen = self.seen(ids.flatten(), offsets, self.weights)
        return ((self.item(ids[:, 0]) + 1) * (seen + 2) * (self.user(ids) + self.best(ids) + 3)).sum()


def train(model, devices):
    """A step on each pair of devices, with a micro-batch on each."""
    rng, sparse, dense = (
        np.random.default_rng(0),
        lt.torch.Optimizer(model),
        torch.optim.SGD(model.parameters(), 0.1),
    )
    for pair in devices:
        for device in pair:
            loss = model.to(device)(torch.tensor(rng.integers(0, 9, (6, 3))).to(device))
            assert loss.device.type == device
            loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 5.0)
        sparse.step(), dense.step(), model.zero_grad()
    return model


@pytest.mark.parametrize(
    ("options", "devices", "place"),
    [
        ({}, [("cuda", "cuda")] * 3, "cuda:0"),
        ({"move_table": False}, [("cuda", "cuda")] * 3, "cpu"),
        ({}, [("cpu", "cuda"), ("cuda", "cpu"), ("cuda", "cuda")], "cuda:0"),
    ],
    ids=["moved", "fed from the CPU", "moved with gradients waiting"],
)
def test_training_matches_the_cpu_s(options, devices, place):
    expected, model = train(Model(), [("cpu", "cpu")] * 3), train(Model(**options), devices)
    assert (model.items.device, model.users.device) == (place, place)
    assert_close(expected.items, model.items, 1e-3)
    assert_close(expected.users, model.users, 1e-3)
    np.testing.assert_allclose(model.weights.detach().cpu(), expected.weights.detach(), rtol=1e-4)


def test_a_module_starts_where_its_table_is_and_a_cast_moves_nothing():
    embedding = lt.torch.Embedding(lt.Table(2, device="cuda"))
    assert embedding(torch.tensor([1])).is_cuda
    embedding.table.to("cpu")
    rows = embedding.half()(torch.tensor([1]))
    assert (rows.is_cuda, rows.dtype, embedding.table.device) == (True, torch.float16, "cpu")


def test_exports_and_tables_that_spill_stay_on_the_cpu(tmp_path):
    lt.Table(2).export(tmp_path / "export")
    for table in (lt.Table.load(tmp_path / "export"), lt.Table(2, memory="1MB", spill_dir=tmp_path)):
        assert lt.torch.Embedding(table).cuda()(torch.tensor([1]).cuda()).is_cuda and table.device == "cpu"


def test_state_dicts_and_copies_carry_the_tables():
    model = train(Model(), [("cuda",)])
    torch.save({name: each.cpu() for name, each in model.state_dict().items()}, file := io.BytesIO())
    others = [Model(), Model().cuda()]
    for other in others:
        other.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    tables = [each.items for each in others] + [copy.deepcopy(model.item).table]
    assert [table.device for table in tables] == ["cpu", "cuda:0", "cuda:0"]
    assert list(map(contents, tables)) == [contents(model.items)] * 3


def test_a_gradient_that_is_not_finite_changes_no_table():
    tables = [lt.Table(2, device="cuda") for _ in range(2)]
    modules = nn.ModuleList(map(lt.torch.Embedding, tables))
    sum(
        each(torch.tensor([1])).sum() * scale for each, scale in zip(modules, (1, np.inf), strict=True)
    ).backward()
    with pytest.raises(ValueError, match="finite"):
        lt.torch.Optimizer(modules).step()
    assert [table.step for table in tables] == [0, 0]


def test_rows_can_be_changed_in_place():
    embedding = lt.torch.Embedding(lt.Table(1, lt.Sgd(1.0), initializer=lt.Zeros(), device="cuda"))
    embedding(torch.tensor([[5]])).mul_(2).sum().backward()
    lt.torch.Optimizer(embedding).step()
    assert embedding.table.lookup(5) == -2


@needs_stand_ins
def test_whichever_allocation_fails_no_table_steps_and_no_gradient_is_lost():
    modules = nn.ModuleList(
        lt.torch.EmbeddingBag(lt.Table(1, lt.Sgd(1.0), initializer=lt.Zeros()), "sum") for _ in "ab"
    )
    sparse = lt.torch.Optimizer(modules.cuda())
    sum(each(torch.arange(9)[None]).sum() for each in modules).backward()
    for call in (modules[1].link.waiting.merged, sparse.step):
        for allowed in itertools.count():
            assert [each.table.step for each in modules] == [0, 0]
            with failing_after(allowed):
                call()
                break
        assert allowed > 5
    assert [each.table.lookup(np.arange(9)).tolist() for each in modules] == [[[-1]] * 9] * 2


@pytest.mark.skipif(not HAS_GPU, reason="the compiler needs a real device")
def test_a_compiled_model_trains_alike():
    expected, model = train(Model(), [("cuda",)] * 2), Model().cuda()
    model.compile(backend="aot_eager")
    assert_close(expected.items, train(model, [("cuda",)] * 2).items, 1e-3)


@pytest.mark.usefixtures("jax_on_gpu")
def test_jax_pulls_and_pushes():
    tables = twins(3, counting=True)
    for table in tables:
        for _ in range(2):
            pulled = lt.jax.pull(table, [[7, 2**63 - 1], [7, 0]], padding_id=0)
            grads = jax.grad(lambda rows, at: ((lt.jax.pool(rows, at) - 1) ** 2).sum())(
                pulled.rows, pulled.places
            )
            lt.jax.push(pulled, grads)
    assert_close(*tables)


def test_the_python_in_the_docs_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page, names = (Path(__file__).parents[2] / "docs/gpu.md").read_text(), {}
    for sample in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(sample, names)
    assert names["rows"].is_cuda and "large" in names
