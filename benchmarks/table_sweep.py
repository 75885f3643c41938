"""Every call of a table on shapes that nothing was tuned to, worst first.

A call's floor is the time that copying its rows and records would take. Its growth is the time for ten times
the ids over ten times its own.
"""

import argparse
import itertools
import statistics
import tempfile
import time

import numpy as np
from harness import print_header, print_row

import longtail as lt

PATTERNS = {
    "uniform": lambda count: np.random.default_rng(0).integers(-(2**63), 2**63, count),
    "sequential": np.arange,
    "strided": lambda count: np.arange(count) << 32,
    "equal": lambda count: np.full(count, 7),
}


def seconds(call, prepare=tuple):
    """The median of some calls, after one that may compile."""
    times = []
    while len(times) < 3 or (sum(times[1:]) < 0.02 and len(times) < 200):
        prepare()
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def calls(dim, ids, folder):
    """Each with its seconds, and the floats that it must move for each id, and for each distinct one."""
    table, grads = lt.Table(dim, eviction=lt.SmallWeight(1e-12)), np.full((len(ids), dim), 0.1, np.float32)
    lengths = np.random.default_rng(1).integers(0, 1001, len(ids) // 400 + 1)
    offsets = np.append(0, lengths.cumsum().clip(max=len(ids)))
    offsets[-1], pooled = len(ids), np.ones((len(lengths), dim), np.float32)

    def update():
        table.update(ids, grads)

    yield "lookup of unseen ids", seconds(lambda: table.lookup(ids)), dim, 0
    yield "update of new ids", seconds(update, lambda: table.remove(ids)), dim, 2 * dim
    yield "update", seconds(update), dim, 4 * dim
    yield "lookup", seconds(lambda: table.lookup(ids)), dim, dim
    yield "lookup_pooled", seconds(lambda: table.lookup_pooled(ids, offsets, combiner="mean")), 0, dim
    yield (
        "update_pooled",
        seconds(lambda: table.update_pooled(ids, offsets, pooled, combiner="mean")),
        0,
        4 * dim,
    )
    yield "assign", seconds(lambda: table.assign(ids, grads)), 0, 2 * dim
    yield "evict", seconds(table.evict), 0, dim
    yield "save", seconds(lambda: table.save(f"{folder}/saved")), 0, 4 * dim
    yield "load", seconds(lambda: lt.Table.load(f"{folder}/saved")), 0, 4 * dim
    yield "export", seconds(lambda: table.export(f"{folder}/export")), 0, 2 * dim
    yield "remove", seconds(lambda: table.remove(ids), update), 0, 0


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--dims", type=int, nargs="+", default=[1, 10, 48, 256])
parser.add_argument("--most", type=int, default=1_000_000)
parser.add_argument("--worst", type=int, default=20)
options = parser.parse_args()

source = np.ones(1 << 26, np.float32)
target = source.copy()
float_seconds = seconds(lambda: np.copyto(target, source)) / (2 * len(source))
found = {}
with tempfile.TemporaryDirectory() as folder:
    for dim, pattern, count in itertools.product(
        options.dims, PATTERNS, (1, 100, options.most // 10, options.most)
    ):
        ids = PATTERNS[pattern](count)
        distinct = len(np.unique(ids))
        for name, took, each, once in calls(dim, ids, folder):
            floats = (2 + each) * count + (16 + once) * distinct  # The id, and a cache line of the index.
            found.setdefault((name, dim, pattern), []).append((took, floats * float_seconds))

print(f"One thread copies {8e-9 / (2 * float_seconds):.0f} GB/s, counting both directions.\n")
print_header("Call", "Dim", "Ids", "One id, µs", "100", f"{options.most:,}, ms", "Times its floor", "Growth")
for case, own in sorted(found.items(), key=lambda each: -each[1][-1][0] / each[1][-1][1])[: options.worst]:
    (one, _), (hundred, _), (tenth, _), (whole, floor) = own
    figures = 1e6 * one, 1e6 * hundred, 1e3 * whole, whole / floor, whole / tenth / 10
    print_row(*case, *(f"{each:.1f}" for each in figures))
