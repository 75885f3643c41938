import numpy as np
import pytest
import torch
import torch.utils.checkpoint
from torch import nn

import longtail as lt

from .twins import RULES, Model, assert_close, batch, train

pytestmark = pytest.mark.filterwarnings("ignore:Sparse invariant checks")


@pytest.mark.parametrize("padding", [None, 3])
@pytest.mark.parametrize(
    ("rule", "mode"), [*((rule, "sum") for rule in RULES), ("adagrad", "mean"), ("adagrad", "max")]
)
def test_a_hundred_steps_equal_pytorchs(rule, mode, padding):
    ours, theirs = (Model(own, rule, mode, padding, sparse=rule == "adam") for own in (True, False))
    start = ours.weights()
    assert_close(train(ours, range(100)), train(theirs, range(100)))
    assert np.abs(ours.weights() - start).max() > 0.05
    assert ours.item.table.step == 100 and (3 in ours.item.table) == (padding is None)


@pytest.mark.parametrize(
    "change",
    [
        lambda own: nn.utils.clip_grad_norm_(own, 0.05),
        lambda own: nn.utils.clip_grad_norm_(own, 0.05, foreach=True),
        lambda own: nn.utils.clip_grad_norm_(own, 0.02, norm_type="inf"),
        lambda own: nn.utils.clip_grad_value_(own, 0.01),
        lambda own: nn.utils.clip_grad_value_(own, 0.01, foreach=True),
        lambda own: sum(each.grad.data.div_(3).norm() ** 2 for each in own),
    ],
)
def test_pytorchs_own_clipping_reaches_the_tables(change):
    def run(model):
        norms = []
        weights = train(model, range(20), before_step=lambda: norms.append(change(model.parameters()) or 0))
        return np.append(weights, norms)

    assert_close(run(Model(True)), run(Model(False)))


def test_schedulers_and_direct_changes_both_set_the_rate():
    def run(model):
        dense, sparse = model.optimizers()
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(sparse, 12)
        return train(model, range(12), [dense, sparse, scheduler]), sparse

    model = Model(True)
    weights, sparse = run(model)
    assert_close(weights, run(Model(False))[0])
    sparse.step()
    model.item.table.optimizer.lr = 0.25
    sparse.step()
    assert [group["lr"] for group in sparse.param_groups] == [0, 0.25]
    sparse.param_groups[0]["lr"] = -1
    with pytest.raises(ValueError, match="lr must be"):
        sparse.step()


@pytest.mark.parametrize("set_to_none", [True, False])
@pytest.mark.parametrize("owner", ["model", "sparse", "dense"])
def test_zero_grad_drops_what_waits(owner, set_to_none):
    model = Model(True)
    owners = {
        "model": model,
        "sparse": lt.torch.Optimizer(model),
        "dense": torch.optim.SGD(model.parameters()),
    }
    model(*batch(0)).backward()
    owners[owner].zero_grad(set_to_none)
    owners["sparse"].step()
    assert model.item.link.grad is None and len(model.item.table) == model.item.table.step == 0


@pytest.mark.parametrize(
    "make",
    [
        lambda own: torch.optim.SGD(own, 0.05, momentum=0.9, nesterov=True, weight_decay=0.1, foreach=True),
        lambda own: torch.optim.AdamW(own, 0.01, fused=True),
        lambda own: torch.optim.Adagrad(own, 0.01, weight_decay=0.1, foreach=True),
        lambda own: torch.optim.Adafactor(own),
    ],
)
def test_a_dense_optimizer_may_list_all_parameters_and_zero_them_first(make):
    model, reference = Model(True), Model(False)
    optimizers = make(model.parameters()), lt.torch.Optimizer(model)
    theirs = make([*reference.top.parameters(), reference.gain]), reference.optimizers()[1]
    for step in range(10):
        for each, own in ((model, optimizers), (reference, theirs)):
            each(*batch(step)).backward()
            for optimizer in own:
                optimizer.step()
                optimizer.zero_grad()
    assert_close(model.weights(), reference.weights())


def test_forgetting_the_sparse_optimizer_is_an_error_unless_tables_are_frozen():
    model = Model(True)
    with pytest.raises(RuntimeError, match=r"longtail\.torch\.Optimizer"):
        train(model, range(2), [torch.optim.Adam(model.parameters())])
    model.user.requires_grad_(False), model.item.requires_grad_(False)
    train(model, range(3))
    assert len(model.item.table) == 0 and model.gain != 1


def test_autocast_and_a_gradient_scaler():
    def run(model):
        scaler, (dense, sparse) = torch.amp.GradScaler("cpu", init_scale=1024), model.optimizers()
        if model.ours:
            dense.add_param_group({"params": [model.item.link]})  # It must be unscaled only once.
        for step in range(6):
            model.zero_grad()
            with torch.autocast("cpu", torch.bfloat16):
                loss = model(*batch(step)) * (torch.inf if step == 2 else 1)
            scaler.scale(loss).backward()
            scaler.step(dense), scaler.step(sparse), scaler.update()
        return np.append(model.weights(), scaler.get_scale())

    model = Model(True)
    assert_close(run(model), run(Model(False)))
    assert model.item.table.step == 5


def test_bad_gradients_change_no_table():
    model = Model(True)
    sparse = lt.torch.Optimizer(model)
    (model.user(torch.tensor([1])).sum() + model.item(torch.tensor([1])).sum() * torch.nan).backward()
    with pytest.raises(ValueError, match="finite"):
        sparse.step()
    assert len(model.user.table) == len(model.item.table) == 0


def test_gradients_belong_to_ids_and_not_to_the_callers_buffers(monkeypatch):
    monkeypatch.setattr("longtail.table.pending._MERGE_FROM", 8)
    table = lt.Table(2, lt.Sgd(1), initializer=lt.Zeros())
    embedding, ids, grad = lt.torch.Embedding(table), torch.zeros(3, dtype=torch.int64), torch.zeros(3, 2)
    sparse = lt.torch.Optimizer(embedding)
    for value in range(1, 11):
        embedding(ids.fill_(value % 2)).backward(grad.fill_(value))
    table.assign(range(1, 5000), np.ones((4999, 2)))
    sparse.step()
    assert table.lookup([0, 1, 2])[:, 0].tolist() == [-90, -74, 1]


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_compiling_as_one_graph(backend):
    model = Model(True, padding=3)
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=backend)
    clip = lambda own: lambda: nn.utils.clip_grad_norm_(own.parameters(), 0.1)  # noqa: E731
    reference = Model(False, padding=3)
    assert_close(
        train(model, range(6), forward=compiled, before_step=clip(model)),
        train(reference, range(6), before_step=clip(reference)),
    )


def test_compiled_twin_lookups_each_give_a_gradient():
    table = lt.Table(1, lt.Sgd(1), initializer=lt.Zeros())
    embedding = lt.torch.Embedding(table)
    sparse = lt.torch.Optimizer(embedding)
    twice = torch.compile(lambda ids: embedding(ids) + embedding(ids), fullgraph=True, backend="aot_eager")
    for _ in range(2):
        twice(torch.tensor([5, 6])).sum().backward()
        sparse.step()
    assert twice(torch.tensor([5, 7])).tolist() == [[-8], [0]]


def test_compiling_the_whole_step():
    def run(model, wrap):
        optimizers = model.optimizers()

        @wrap
        def step(*inputs):
            model.zero_grad()
            model(*inputs).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.05)
            for optimizer in optimizers:
                optimizer.step()

        for seed in range(4):
            step(*batch(seed))
        return model.weights()

    assert_close(run(Model(True), torch.compile(backend="aot_eager")), run(Model(False), lambda step: step))


def one_weight():
    table = lt.Table(1, lt.Sgd(0.25), initializer=lt.Constant(1))
    return table, lt.torch.EmbeddingBag(table, "sum"), torch.tensor([[7]])


def test_a_fused_dense_optimizer_leaves_the_unscaling_to_ours():
    table, bag, ids = one_weight()
    scaler, sparse = torch.amp.GradScaler("cpu"), lt.torch.Optimizer(bag)
    scaler.scale(bag(ids).sum()).backward()
    scaler.step(torch.optim.Adam(bag.parameters(), fused=True)), scaler.step(sparse)
    assert table.lookup(7) == 0.75


@pytest.mark.parametrize("reentrant", [True, False])
def test_only_backward_leaves_gradients_and_checkpointing_counts_once(reentrant):
    table, bag, ids = one_weight()
    sparse, weights = lt.torch.Optimizer(bag), torch.ones(1, 1, requires_grad=True)
    torch.autograd.grad(bag(ids, None, weights).sum(), [weights, bag.link])
    bag(ids, None, weights).sum().backward(inputs=[weights])
    again = torch.utils.checkpoint.checkpoint(bag, ids, None, weights, use_reentrant=reentrant)
    (again + bag(ids)).sum().backward()
    sparse.step()
    assert table.lookup(7) == 0.5 and not bag.link.staged


def test_a_skipped_step_is_not_taken_later():
    (first, a, ids), (second, b, _) = one_weight(), one_weight()
    model = nn.ModuleList([a, b])
    sparse = lt.torch.Optimizer(model)
    (a(ids) + b(ids)).sum().backward()
    torch.optim.SGD(model.parameters()).step(), model.zero_grad()
    a(ids).sum().backward()
    sparse.step()
    assert (first.lookup(7), second.lookup(7)) == (0.75, 1)


def test_groups_set_their_tables_rates():
    (first, a, ids), (second, b, _) = one_weight(), one_weight()
    sparse = lt.torch.Optimizer([{"params": a.parameters(), "lr": 1}, {"params": b.parameters()}])
    (a(ids) + b(ids)).sum().backward()
    sparse.step()
    assert (first.lookup(7), second.lookup(7)) == (0, 0.75)
    with pytest.raises(ValueError, match="share one optimizer"):
        sparse.add_param_group({"params": lt.torch.Embedding(lt.Table(1, first.optimizer)).parameters()})
