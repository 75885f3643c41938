import csv
from pathlib import Path

import numpy as np

import longtail as lt
from longtail import checkpoint
from longtail.table import contents as sections

# Each with every setting in play.
OPTIMIZERS = {
    "sgd": lambda: lt.Sgd(0.1),
    "adagrad": lambda: lt.Adagrad(0.1, eps=1e-3),
    "rowwise": lambda: lt.RowwiseAdagrad(0.1, initial_accumulator=0.2, eps=1e-3),
    "decay": lambda: lt.AdagradDecay(0.1, decay_steps=3, decay_rate=0.5),
    "adam": lambda: lt.Adam(0.01, beta1=0.8, beta2=0.9),
    "adamw": lambda: lt.AdamW(0.01, weight_decay=0.02),
    "ftrl": lambda: lt.Ftrl(0.1, l1=0.5, l2=0.3, l2_shrinkage=0.1),
    "ftrl-power": lambda: lt.Ftrl(0.1, l1=0.1, lr_power=-0.3),
    "ftrl-constant": lambda: lt.Ftrl(0.1, l2=0.1, lr_power=0),
    "group-ftrl": lambda: lt.GroupFtrl(0.1, l1=1.5, l2=0.3, l2_shrinkage=0.1),
    "group-ftrl-power": lambda: lt.GroupFtrl(0.1, l1=0.1, lr_power=-0.7),
}


def contents(table):
    """All of a table's state, bit for bit."""
    ids = table.ids()
    slots = {name: values.tobytes() for name, values in table.slots(ids).items()}
    others = {}
    for section, piece in sections.everything(table):
        for name in piece.keys() - table.store.layout.parts.keys():
            others.setdefault((section, name), []).extend(piece[name].tolist())
    return ids.tolist(), table.lookup(ids).tobytes(), slots, table.describe(), others


def model_contents(folder):
    state = checkpoint.load(Path(folder), "model")
    vectors = {name: vector.tobytes() for name, vector in state.vectors.items()}
    return {name: contents(table) for name, table in state.tables.items()} | vectors


def files_in(folder):
    return {
        path: path.read_bytes()
        for path in Path(folder).rglob("*")
        if path.is_file() and path.suffix != ".lock"
    }


def train_steps(table, seed, steps=3, size=50, vocabulary=40):
    rng = np.random.default_rng(seed)
    for _ in range(steps):
        ids = rng.integers(-vocabulary // 2, vocabulary // 2, size)
        table.update(ids, rng.normal(size=(size, table.dim)))
    return table


def clicks(rows, seed=0):
    """Columns of a click log in which every feature matters."""
    world, rng = np.random.default_rng(99), np.random.default_rng(seed)
    user, site = rng.integers(0, 60, rows), rng.integers(0, 8, rows)
    price = rng.normal(10, 3, rows).round(2)
    logits = world.normal(0, 1.2, 60)[user] + world.normal(0, 1, 8)[site] + 0.2 * (price - 10)
    return {
        "label": (rng.random(rows) < 1 / (1 + np.exp(-logits))).astype(int).tolist(),
        "user": (user * 7919 % 1009).tolist(),
        "site": [None if each == 0 else f"site-{each}" for each in site],
        "price": [None if i % 17 == 0 else each for i, each in enumerate(price.tolist())],
    }


def part(columns, start, stop=None):
    return {name: values[start:stop] for name, values in columns.items()}


def write_csv(path, columns, *, header=True, **dialect):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, **{"lineterminator": "\n", **dialect})
        writer.writerows([list(columns)] * header)
        writer.writerows(zip(*columns.values(), strict=True))
    return Path(path)
