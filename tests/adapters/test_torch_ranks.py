import contextlib
import datetime

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch import nn

import longtail as lt

from .twins import Model, assert_close, batch

STEPS = 12


def joined(first, second):
    second[3] += len(first[2])  # The offsets.
    return [torch.cat(pair) for pair in zip(first, second, strict=True)]


def fit(model, forward, optimizers, batch_of):
    for step in range(STEPS):
        model.zero_grad()
        with getattr(forward, "no_sync", contextlib.nullcontext)():
            forward(*batch_of(2 * step)).backward()
        forward(*batch_of(2 * step + 1)).backward()
        if step % 2:
            nn.utils.clip_grad_norm_(model.parameters(), 0.2)
        elif dist.is_initialized() and dist.get_rank() == 0:  # As for a log, on one rank only.
            model.item.link.grad.norm()
        for optimizer in optimizers:
            optimizer.step()
    return model.weights()


def drift(model, sparse, rank, change):
    """What a step says after one rank's table was changed."""
    saved = [each.state_dict() for each in (model, sparse)]
    if rank:
        change(model.item.table)
    model.item(torch.tensor([1 + rank])).sum().backward()
    with pytest.raises(RuntimeError) as raised:
        sparse.step()
    sparse.zero_grad(), model.load_state_dict(saved[0]), sparse.load_state_dict(saved[1])
    return str(raised.value)


def work(rank, folder):
    timeout = datetime.timedelta(seconds=120)
    dist.init_process_group("gloo", f"file://{folder}/store", timeout, world_size=2, rank=rank)
    model = Model(True)
    if rank:  # Rank 0's tables are where all start.
        model.item.table.assign([1, 999], np.ones((2, 6)))
    parallel = nn.parallel.DistributedDataParallel(model)
    with pytest.raises(RuntimeError, match="does not keep tables equal"):
        nn.parallel.DistributedDataParallel(Model(True))(*batch(0))
    dense, sparse = model.optimizers()
    found = {"weights": torch.from_numpy(fit(model, parallel, [dense, sparse], lambda n: batch([n, rank])))}
    found["rows"] = drift(model, sparse, rank, lambda table: table.assign([1], np.ones((1, 6))))
    found["size"] = drift(model, sparse, rank, lambda table: table.remove([30]))
    found["optimizer"] = drift(model, sparse, rank, lambda table: setattr(table.optimizer, "lr", 0.5))
    if rank:  # The other rank does not use the table in this step.
        model.user(torch.tensor([12345])).sum().backward()
    sparse.step()
    counted = lt.Table(1, admission=lt.CountFilter(4))
    counted.update([5 + rank], [[1]])
    module = lt.torch.Embedding(counted)
    optimizer = lt.torch.Optimizer(module)
    module(torch.tensor([1, 1, 2 + rank])).sum().backward()
    optimizer.step()
    assert (counted.counts([1, 2, 3, 5, 6]).tolist(), counted.ids().tolist()) == ([4, 1, 1, 1, 0], [1])
    torch.save(found | {"state": model.state_dict()}, f"{folder}/{rank}.pt")
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        torch.multiprocessing.spawn(work, (folder,), nprocs=2)
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)]


@pytest.mark.parametrize("ours", [True, False])
def test_two_ranks_equal_one_process_on_the_joined_batch(ranks, ours):
    model = Model(ours)
    alone = fit(model, model, model.optimizers(), lambda n: joined(batch([n, 0]), batch([n, 1])))
    assert_close(ranks[0]["weights"], alone)


def test_ranks_hold_the_same_bits(ranks):
    first, second = (rank["state"] for rank in ranks)
    assert all(torch.equal(first[name], second[name]) for name in first)
    assert 12345 in first["user.ids"] and 999 not in first["item.ids"]


@pytest.mark.parametrize("what", ["rows", "size", "optimizer"])
def test_every_rank_refuses_to_go_on_from_tables_that_differ(ranks, what):
    assert all(f"differs between ranks 0 and 1 in its {what}" in rank[what] for rank in ranks)
