"""Made-up clicks with effects that only some models can learn. All seeds draw from one world."""

import numpy as np
import pyarrow as pa
from helpers import clicks


def _with_labels(columns, logits, draws):
    labels = draws.random(len(logits)) < 1 / (1 + np.exp(-logits))
    return pa.table({"label": labels.astype(np.int8), **columns})


def pairs(rows, seed, values=100):
    """Weak effects of single ids, and strong ones of user with item and of item with site."""
    world, draws = np.random.default_rng(0), np.random.default_rng([1, seed])
    ids = {name: draws.integers(0, values, rows) for name in ("user", "item", "site", "noise")}
    user, item, site = (world.normal(size=(values, 3))[ids[name]] for name in ("user", "item", "site"))
    logits = 0.7 * (item * (user + site)).sum(axis=1) + world.normal(0, 0.4, values)[ids["item"]] - 0.5
    return _with_labels(
        {name: np.char.add(name, own.astype(str)) for name, own in ids.items()}, logits, draws
    )


def sequences(rows, seed, items=300, longest=30):
    """A click is likely if the item is in the history, and the likelier the later it is there."""
    draws = np.random.default_rng([2, seed])
    lengths, past = draws.integers(longest // 2, longest + 1, rows), draws.integers(0, items, (rows, longest))
    seen = past[np.arange(rows), draws.integers(0, lengths)]
    item = np.where(draws.random(rows) < 0.45, seen, draws.integers(0, items, rows))
    lateness = (np.arange(longest) + 1) / lengths[:, None]
    latest = np.where((past == item[:, None]) & (lateness <= 1), lateness, 0).max(axis=1)
    history = [own[:length] for own, length in zip(past, lengths, strict=True)]
    return _with_labels({"item": item, "history": history}, np.where(latest, 0.5 + 2.5 * latest, -2), draws)


def mixed(rows):
    """Every kind of column."""
    past = sequences(rows, 0, items=40, longest=8).drop_columns("label").to_pydict()
    past["history"][::7] = [[]] * len(past["history"][::7])
    return pa.table(clicks(rows) | past | {"tags": [["a", "b", "c"][: i % 4] for i in range(rows)]})
