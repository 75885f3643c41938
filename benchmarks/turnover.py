"""What admission and eviction cost, and whether memory stays flat while ids turn over. Linux only."""

import argparse
import json
import random
import statistics
import sys
import tempfile
import time

import numpy as np
from harness import compared, print_header, print_row, resident, run_json
from peers import common

import longtail as lt

BATCH, DIM, EVICT_EVERY = 4096 * common.FIELDS, 16, 64
GRADS = np.random.default_rng(0).standard_normal((BATCH, DIM), dtype=np.float32) * np.float32(0.01)
VARIANTS = {
    "No policy": {},
    "No policy, after a save": {},
    "`counting=True`": {"counting": True},
    "`CountFilter(3)`, `Expiry(64)`": {"admission": lt.CountFilter(3), "eviction": lt.Expiry(64)},
    "`BloomFilter(3)`, `Expiry(64)`": {"admission": lt.BloomFilter(3), "eviction": lt.Expiry(64)},
    "`CountFilter(3)`, `LfuCap(2_000_000)`": {
        "admission": lt.CountFilter(3),
        "eviction": lt.LfuCap(2_000_000),
    },
    "`Expiry(64)`": {"eviction": lt.Expiry(64)},
    "`LruCap(2_000_000)`": {"eviction": lt.LruCap(2_000_000)},
    "`LfuCap(2_000_000)`": {"eviction": lt.LfuCap(2_000_000)},
    "bfloat16": {"dtype": "bfloat16"},
}


def passes(turns_over):
    """64 Zipf batches at a time. If ids turn over, each pass renames all but the 1,000 most frequent."""
    ranks = common.zipf_ranks(np.random.default_rng(0), 10_000_000, (EVICT_EVERY, BATCH))
    for number in range(10**6):
        yield (common.scramble(batch + (batch >= 1000) * (turns_over * number << 32)) for batch in ranks)


def one_pass(table, batches):
    seconds = 0
    for ids in batches:
        start = time.perf_counter()
        table.lookup(ids)
        table.update(ids, GRADS)
        seconds += time.perf_counter() - start
    start = time.perf_counter()
    table.evict()
    return EVICT_EVERY * BATCH / (seconds + time.perf_counter() - start)


def speeds(turns_over, rounds):
    """The tables take turns, pass by pass and in random order."""
    tables = {name: lt.Table(DIM, lt.Adagrad(), **settings) for name, settings in VARIANTS.items()}
    with tempfile.TemporaryDirectory() as folder:
        tables["No policy, after a save"].save(folder)
    found = {name: [] for name in tables}
    for _, batches in zip(range(3 + rounds), passes(turns_over), strict=False):
        batches = list(batches)
        for name in random.sample(list(tables), len(tables)):
            found[name].append(one_pass(tables[name], batches))
    return {name: compared(own[3:], found["No policy"][3:], 1e6) for name, own in found.items()}


def stream(name, count):
    table, sizes, rates = lt.Table(DIM, lt.Adagrad(), **VARIANTS[name]), [], []
    for _, batches in zip(range(-(-count // (EVICT_EVERY * BATCH))), passes(True), strict=False):
        rates.append(one_pass(table, batches))
        sizes.append(resident()["VmRSS"] // 10**6)
    marks = [sizes[len(sizes) * tenths // 10 - 1] for tenths in (2, 4, 6, 8, 10)]
    return [*marks, f"{len(table):,}", f"{statistics.median(rates) / 1e6:.1f}"]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rounds", type=int, default=11)
parser.add_argument("--ids", type=int, default=200_000_000, help="in the stream; 0 leaves it out")
parser.add_argument("--child", help=argparse.SUPPRESS)
options = parser.parse_args()
lt.set_num_threads(2)
if options.child:
    sys.exit(print(json.dumps(stream(options.child, options.ids))))
if options.rounds:
    repeated, turning = speeds(False, 6 * options.rounds), speeds(True, options.rounds)
    print_header("Table", "Repeated ids", "Ratio", "Ids that turn over", "Ratio")
    for name in VARIANTS:
        print_row(name, *repeated[name][::2], *turning[name][::2])
if options.ids:
    print()
    print_header("Resident MB after", *(f"{tenths}0%" for tenths in (2, 4, 6, 8, 10)), "Rows", "M ids/s")
    for name in (
        name for name, settings in VARIANTS.items() if "eviction" in settings or name == "No policy"
    ):
        print_row(name, *run_json(sys.executable, __file__, "--ids", options.ids, "--child", name))
