"""Resident memory and the longest step of a table that grows to 10 million keys. Linux only.

Memory is the whole process's, the interpreter and the libraries included.
"""

import argparse
import json
import sys
import tempfile
import time

import numpy as np
from harness import print_header, print_row, resident, run, run_json

import longtail as lt

BATCH = 106_496


def measured(keys, start, **more):
    now, peak = resident()["VmRSS"], resident()["VmHWM"]
    return {"resident": now / keys, "peak": peak / keys, "seconds": time.perf_counter() - start, **more}


def grow_and_save(keys, folder):
    table, grads, steps = lt.Table(16, lt.Ftrl()), np.full((BATCH, 16), 0.01, np.float32), []
    start = time.perf_counter()
    for first in range(0, keys, BATCH):
        ids, before = np.arange(first, min(first + BATCH, keys)) * 0x5851F42D4C957F2D, time.perf_counter()
        table.lookup(ids)
        table.update(ids, grads[: len(ids)])
        steps.append(time.perf_counter() - before)
    assert len(table) == keys
    growing = measured(keys, start, longest_step=max(steps[1:]))  # The first loads the kernels.
    start = time.perf_counter()
    table.save(folder)
    return {"growing": growing, "saving": measured(keys, start)}


def load(keys, folder):
    start = time.perf_counter()
    table = lt.Table.load(folder)
    assert len(table) == keys
    return {"loading": measured(keys, start)}


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--keys", type=int, default=10_000_000)
parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
options = parser.parse_args()
lt.set_num_threads(2)
if options.child:
    print(json.dumps(globals()[options.child[0]](options.keys, options.child[1])))
else:
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        for job in ("grow_and_save", "load"):  # Compiles.
            run(sys.executable, __file__, "--keys", 500_000, "--child", job, scratch)
        for job in ("grow_and_save", "load"):
            results |= run_json(sys.executable, __file__, "--keys", options.keys, "--child", job, scratch)
    print_header("After", "Resident, bytes a key", "Peak", "Seconds")
    for stage, result in results.items():
        print_row(stage, f"{result['resident']:.0f}", f"{result['peak']:.0f}", f"{result['seconds']:.1f}")
    print(f"\nLongest step of {BATCH:,} new ids: {results['growing']['longest_step'] * 1e3:.0f} ms")
