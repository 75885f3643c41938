"""Move a trained PyTorch model from nn.Embedding to growing tables, and go on training with new ids.

Needs the torch extra. Run: python examples/move_from_nn_embedding.py
"""

import tempfile
from pathlib import Path

import torch
from torch import nn

import longtail as lt

USERS, ITEMS, DIM = 300, 200, 8


class Ratings(nn.Module):
    def __init__(self, users, items):
        super().__init__()
        self.users, self.items, self.head = users, items, nn.Linear(DIM, 1)

    def forward(self, user, item):
        return self.head(self.users(user) * self.items(item))[:, 0]


torch.manual_seed(0)
tastes, traits = torch.randn(2 * USERS, 2), torch.randn(ITEMS, 2)


def batch(new_users):
    """Made-up ratings. New users have ids far past the end of any fixed table."""
    user, item = torch.randint(USERS * (1 + new_users), (512,)), torch.randint(ITEMS, (512,))
    return torch.where(user < USERS, user, user << 40), item, (tastes[user] * traits[item]).sum(1)


def loss_of(model, user, item, rating):
    return nn.functional.mse_loss(model(user, item), rating)


def train(model, optimizers, new_users):
    for _ in range(400):
        model.zero_grad()
        loss_of(model, *batch(new_users)).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 5.0)  # It counts and clips the tables' gradients too.
        for optimizer in optimizers:
            optimizer.step()


def on_tables():
    users, items = (lt.Table(DIM, lt.Adam(lr=0.05), seed=seed) for seed in (1, 2))
    return Ratings(lt.torch.Embedding(users), lt.torch.Embedding(items))


# Before: fixed tables.
old = Ratings(nn.Embedding(USERS, DIM), nn.Embedding(ITEMS, DIM))
train(old, [torch.optim.Adam(old.parameters(), 0.05)], new_users=False)

# 1. Swap the modules. The old state loads as it is: row i becomes id i.
model = on_tables()
model.load_state_dict(old.state_dict())
known, mixed = batch(new_users=False), batch(new_users=True)
print(f"Known users: loss {loss_of(old, *known):.3f} before the move, {loss_of(model, *known):.3f} after")

# 2. Add the tables' optimizer beside your own.
before = loss_of(model, *mixed)
train(model, [torch.optim.Adam(model.parameters(), 0.01), lt.torch.Optimizer(model)], new_users=True)
after = loss_of(model, *mixed)
print(f"With new users: loss {before:.3f}, then {after:.3f}; the table grew to {len(model.users.table)} ids")

# 3. Save and load as ever. Rows and their optimizer state are in the state_dict.
with tempfile.TemporaryDirectory() as folder:
    torch.save(model.state_dict(), Path(folder, "model.pt"))
    loaded = on_tables()
    loaded.load_state_dict(torch.load(Path(folder, "model.pt")))
print(f"Loaded again: loss {loss_of(loaded, *mixed):.3f}")
