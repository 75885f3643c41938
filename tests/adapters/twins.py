"""One model, built on tables or on PyTorch's own embeddings with the same start."""

import numpy as np
import torch
from torch import nn

import longtail as lt

ROWS, DIM = 40, 6
IDS = np.arange(ROWS)
RULES = {
    "sgd": (lambda: lt.Sgd(0.05), lambda own: torch.optim.SGD(own, 0.05)),
    "adagrad": (
        lambda: lt.Adagrad(0.05),
        lambda own: torch.optim.Adagrad(own, 0.05, initial_accumulator_value=0.1, eps=0),
    ),
    "adam": (lambda: lt.Adam(0.01), lambda own: torch.optim.SparseAdam(own, 0.01)),
}


class Model(nn.Module):
    """Items are read by two modules, and users have another dim."""

    def __init__(self, ours, rule="adagrad", mode="sum", padding=None, sparse=False):
        super().__init__()
        users, items = (lt.Table(dim, RULES[rule][0](), seed=dim) for dim in (3, DIM))
        if ours:
            self.user, self.item = lt.torch.Embedding(users), lt.torch.Embedding(items, padding)
            self.seen = lt.torch.EmbeddingBag(items, mode, padding_idx=padding)
        else:
            start = [torch.from_numpy(table.lookup(IDS)) for table in (users, items)]
            if padding is not None:
                start[1][padding] = 0
            self.user = nn.Embedding.from_pretrained(start[0], False, sparse=sparse)
            self.item = nn.Embedding.from_pretrained(start[1], False, padding, sparse=sparse)
            self.seen = nn.EmbeddingBag(ROWS, DIM, mode=mode, padding_idx=padding, sparse=sparse)
            self.seen.weight = self.item.weight
        torch.manual_seed(0)
        self.top, self.gain = nn.Linear(3 + 2 * DIM, 1), nn.Parameter(torch.ones(()))
        self.ours, self.rule, self.weighted = ours, rule, mode == "sum"

    def forward(self, user, item, seen, offsets, weights, label):
        pooled = self.seen(seen, offsets, weights * self.gain if self.weighted else None)
        rows = torch.cat([self.user(user), self.item(item), pooled], dim=1)
        return (self.top(torch.tanh(4 * rows))[:, 0] - label).square().mean()

    def optimizers(self):
        dense = torch.optim.SGD([*self.top.parameters(), self.gain], 0.05)
        if self.ours:
            return dense, lt.torch.Optimizer(self)
        return dense, RULES[self.rule][1]([self.user.weight, self.item.weight])

    def weights(self):
        with torch.no_grad():
            ids = torch.arange(ROWS)
            parts = [self.user(ids), self.item(ids), self.top.weight, self.gain]
            return torch.cat([part.flatten() for part in parts]).numpy()


def batch(seed, size=16):
    draws = np.random.default_rng(seed)
    lengths = draws.integers(0, 5, size)
    ids = [draws.integers(0, ROWS, count) for count in (size, size, lengths.sum())]
    floats = [draws.random(count, np.float32) for count in (lengths.sum(), size)]
    return [torch.from_numpy(array) for array in (*ids, lengths.cumsum() - lengths, *floats)]


def train(model, steps, optimizers=None, before_step=lambda: None, forward=None):
    """Each step sums the gradients of one, two or three batches."""
    optimizers = optimizers or model.optimizers()
    for step in steps:
        model.zero_grad()
        for part in range(1 + step % 3):
            (model if forward is None else forward)(*batch([step, part])).backward()
        before_step()
        for optimizer in optimizers:
            optimizer.step()
    return model.weights()


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=2e-5, atol=2e-6)
