"""A table four times its memory budget beside one in memory, and a delta beside a full save. Linux only."""

import argparse
import json
import mmap
import os
import statistics
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
from harness import compared, print_header, print_row, resident, run_json
from peers import common

import longtail as lt

BATCH, DIM, STEPS = 4096 * common.FIELDS, 16, 64
GRADS = np.random.default_rng(0).standard_normal((BATCH, DIM), dtype=np.float32) * np.float32(0.01)


def filled(keys, **settings):
    """In random order, so that the frequent ids do not start in memory."""
    table = lt.Table(DIM, lt.Adagrad(), **settings)
    for start in range(0, keys, BATCH):
        ranks = np.arange(start, min(start + BATCH, keys)) * 7_368_787 % keys
        table.update(common.scramble(ranks), GRADS[: len(ranks)])
    assert len(table) == keys
    return table


def zipf(rng, keys):
    """Zipf(1.05) by its continuous form, which needs no table of chances."""
    low, high = 0.5**-0.05, (keys + 0.5) ** -0.05
    return common.scramble(((low + (high - low) * rng.random(BATCH)) ** -20 - 0.5).astype(np.int64))


def rate(table, batches, before_step=lambda: None):
    seconds = count = 0
    for ids in batches:
        before_step()
        start = time.perf_counter()
        table.lookup(ids)
        table.update(ids, GRADS)
        seconds, count = seconds + time.perf_counter() - start, count + BATCH
    return count / seconds


def footprint(keys, budget, folder):
    """In a process of its own, which has loaded the kernels and their working space before it starts."""
    rng = np.random.default_rng(0)
    rate(filled(300_000, memory="10MB", spill_dir=folder), (zipf(rng, 300_000) for _ in range(9)))
    before, table, peaks = resident()["RssAnon"], filled(keys, memory=budget, spill_dir=folder), []
    rate(table, (zipf(rng, keys) for _ in range(10 * STEPS)), lambda: peaks.append(resident()["RssAnon"]))
    return {"own": max(peaks) - before, "before": before, "mapped": resident()["RssFile"]}


def write_back(folder, *, forget=False):
    for path in Path(folder).rglob("*.pages"):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            if forget:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def empty_page_cache(table, folder):
    """Of this table's files alone."""
    cold = table.store.tiers.all[1]
    for mapping in {pages.base.obj for pages in (*cold.records._slabs, *cold.index.segments)}:
        mapping.madvise(mmap.MADV_DONTNEED)
    write_back(folder, forget=True)


def time_tier(plain, keys, folder, rounds):
    budget, rng = plain.nbytes // 4, np.random.default_rng(1)
    sizes = run_json(sys.executable, __file__, "--keys", keys, "--child", budget, folder)
    spilled, rates = filled(keys, memory=budget, spill_dir=folder), ([], [])
    flushed = 0
    for _ in range(rounds):
        # As often as Linux does by default, counting this table's turns alone.
        if sum(STEPS * BATCH / each for each in rates[0]) > 30 * flushed:
            threading.Thread(target=write_back, args=[folder]).start()
            flushed += 1
        batches = [zipf(rng, keys) for _ in range(STEPS)]
        for table, own in zip((spilled, plain), rates, strict=True):
            own.append(rate(table, batches))
    assert np.array_equal(spilled.lookup(batches[0]), plain.lookup(batches[0]))
    print(f"In memory the table takes {plain.nbytes / 1e6:.0f} MB, and the budget is {budget / 1e6:.0f} MB.")
    print(
        f"Anonymous memory peaks at {sizes['own'] / 1e6:.0f} MB, {sizes['own'] / budget:.2f}x the budget,\n"
        f"on top of {sizes['before'] / 1e6:.0f} MB.\n"
        f"Mapped files, libraries included: {sizes['mapped'] / 1e6:.0f} MB.\n"
    )
    print_header("Page cache", "With the budget", "In memory", "Ratio")
    print_row("Holds the files: the median round", *compared(*rates, 1e6))
    means = [statistics.harmonic_mean(own) / 1e6 for own in rates]
    print_row(
        "Holds the files: the whole run", *(f"{each:.1f}" for each in means), f"{means[0] / means[1]:.2f}x"
    )
    cold = [rate(spilled, [zipf(rng, keys)], lambda: empty_page_cache(spilled, folder)) for _ in range(5)]
    print_row("Emptied before each step", *compared(cold, rates[1][-5:], 1e6))


def time_deltas(table, folder):
    def timed(incremental):
        before, start = set(folder.glob("*.arrow")), time.perf_counter()
        table.save(folder, incremental=incremental)
        seconds = time.perf_counter() - start
        return seconds, sum(path.stat().st_size for path in set(folder.glob("*")) - before)

    rng, ids, found = np.random.default_rng(0), table.ids(), []
    for _ in range(5):
        full = timed(False)
        changed = rng.choice(ids, len(ids) // 100, replace=False)
        table.update(changed, np.ones((len(changed), DIM), np.float32))
        found.append((*full, *timed(True)))
    full_time, full_size, delta_time, delta_size = map(statistics.median, zip(*found, strict=True))
    print_header("Save", "Seconds", "MB")
    print_row("Full", f"{full_time:.2f}", f"{full_size / 1e6:.0f}")
    print_row("1% of rows changed", f"{delta_time:.3f}", f"{delta_size / 1e6:.1f}")
    shares = (statistics.median(each[i + 2] / each[i] for each in found) for i in (0, 1))
    print_row("Share", *(f"{share:.1%}" for share in shares))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--keys", type=int, default=10_000_000)
parser.add_argument("--rounds", type=int, default=201)
parser.add_argument("--folder", help="on a real disk; by default the temporary one")
parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
options = parser.parse_args()
lt.set_num_threads(2)
if options.child:
    sys.exit(print(json.dumps(footprint(options.keys, int(options.child[0]), options.child[1]))))
with tempfile.TemporaryDirectory(dir=options.folder) as scratch:
    in_memory = filled(options.keys)
    time_tier(in_memory, options.keys, scratch, options.rounds)
    print()
    time_deltas(in_memory, Path(scratch) / "saved")
