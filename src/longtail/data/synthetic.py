"""A made-up click log, whose true click probabilities are known."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv as pcsv

from longtail._arrow import bytes_to_arrow, to_arrow

_SIZES = {"user": 20_000, "ad": 5_000, "site": 300, "device": 4}
_SPREADS = {"user": 0.5, "ad": 0.7, "site": 0.6, "device": 0.3}  # Of each value's effect on the logit.


def write_click_log(path: Path, rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Write a CSV, and return each row's true logit and its click. All seeds draw from one world."""
    world, draws = np.random.default_rng(0), np.random.default_rng([1, seed])
    columns, logits = {}, np.full(rows, -1.6)
    for name, size in _SIZES.items():
        popularity = 1 / np.arange(1, size + 1)
        chosen = draws.choice(size, rows, p=popularity / popularity.sum())
        logits += world.normal(0, _SPREADS[name], size)[chosen]
        if name == "user":
            columns[name] = to_arrow(world.integers(0, 2**63, size)[chosen])
        else:
            columns[name] = bytes_to_arrow(np.array([f"{name}-{i}" for i in range(size)], "S")[chosen])
    views, price = draws.geometric(0.1, rows), draws.lognormal(3, 0.6, rows).round(2)
    logits += 0.3 * (np.log(views) - 2) - 0.4 * (np.log(price) - 3)
    clicks = (draws.random(rows) < 1 / (1 + np.exp(-logits))).astype(np.int8)
    table = pa.table(
        {"label": to_arrow(clicks), **columns, "views": to_arrow(views), "price": to_arrow(price)}
    )
    pcsv.write_csv(table, path)
    return logits, clicks
