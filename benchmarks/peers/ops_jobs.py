"""The inputs on which the ops are timed, the same for every side, and the timing loop."""

import argparse
import json
import re
import statistics
import time

import numpy as np

DIM = 16
FTRL = {"lr": 0.05, "l1": 0.01, "l2": 0.01, "lr_power": -0.5}


def _arrays(count, size, dtype):
    return lambda random: {"inputs": [random.random(size).astype(dtype) for _ in range(count)]}


def _sparse(rows, *, shuffled=False):
    """Two entries a row on average, which leaves a seventh of the rows empty."""

    def make(random):
        chosen = random.integers(0, rows, 2 * rows)
        indices = np.stack([chosen if shuffled else np.sort(chosen), random.integers(0, 8, 2 * rows)], 1)
        return {"indices": indices, "values": random.random(2 * rows, np.float32), "shape": (rows, 8)}

    return make


def _lookup(rows):
    def make(random):
        ids = {
            "ids": random.integers(0, 100_000, 2 * rows),
            "params": random.random((100_000, DIM), np.float32),
        }
        return _sparse(rows)(random) | ids

    return make


def _step(count):
    def make(random):
        state = [random.random((1_000_000, DIM), np.float32) for _ in range(3)]
        grad = random.standard_normal((count, DIM), np.float32)
        return {"state": state, "grad": grad, "indices": random.integers(0, 1_000_000, count)}

    return make


def _list(length, width):
    return lambda random: {"rows": random.random((length, width), np.float32)}


# For each job, its op and what makes its batch-sized input and its large one.
JOBS = {
    "add_n, 4 float32": ("add_n", _arrays(4, 1024, "f4"), _arrays(4, 4_000_000, "f4")),
    "add_n, 4 float16": ("add_n", _arrays(4, 1024, "f2"), _arrays(4, 4_000_000, "f2")),
    "add_n, 24 float32": ("add_n", _arrays(24, 256, "f4"), _arrays(24, 1_000_000, "f4")),
    "l2_loss, float32": ("l2_loss", _arrays(1, 1024, "f4"), _arrays(1, 16_000_000, "f4")),
    "l2_loss, float16": ("l2_loss", _arrays(1, 1024, "f2"), _arrays(1, 16_000_000, "f2")),
    "sparse_fill_empty_rows": ("sparse_fill", _sparse(256), _sparse(1_000_000)),
    "sparse_fill_empty_rows, unsorted": (
        "sparse_fill",
        _sparse(256, shuffled=True),
        _sparse(1_000_000, shuffled=True),
    ),
    "ragged_fill_empty_rows": ("ragged_fill", _sparse(256), _sparse(1_000_000)),
    "sparse_fill_empty_rows_grad": ("fill_grad", _sparse(256), _sparse(1_000_000)),
    "sparse_apply_adagrad": ("adagrad", _step(128), _step(250_000)),
    "sparse_apply_ftrl": ("ftrl", _step(128), _step(250_000)),
    "kv_sparse_apply_ftrl": ("kv_ftrl", _step(128), _step(250_000)),
    "embedding_lookup_sparse": ("lookup", _lookup(256), _lookup(1_000_000)),
    "safe_embedding_lookup_sparse": ("safe_lookup", _lookup(256), _lookup(1_000_000)),
    "TensorList: push_back all, stack": ("push", _list(32, 64), _list(1000, 4096)),
    "TensorList: reserve, set_item all, stack": ("set", _list(32, 64), _list(1000, 4096)),
    "TensorList: stack": ("stack", _list(32, 64), _list(1000, 4096)),
    "TensorList: from_tensor, gather": ("gather", _list(32, 64), _list(1000, 4096)),
    "concat_lists": ("concat_lists", _list(32, 64), _list(1000, 4096)),
    "add_n, 2 lists": ("add_lists", _list(32, 64), _list(1000, 4096)),
}


def median_seconds(call, seconds):
    """The median time of a call, over groups that each last a few milliseconds."""
    call()
    start = time.perf_counter()
    call()
    repeats = range(max(int(0.003 / (time.perf_counter() - start)), 1))
    times, end = [], time.perf_counter() + seconds
    while len(times) < 5 or time.perf_counter() < end:
        start = time.perf_counter()
        for _ in repeats:
            call()
        times.append((time.perf_counter() - start) / len(repeats))
    return statistics.median(times)


def parse(**more):
    parser = argparse.ArgumentParser()
    parser.add_argument("--only", default="", help="a pattern for the jobs' names")
    parser.add_argument("--seconds", type=float, default=0.2)
    for name, choices in more.items():
        parser.add_argument(f"--{name}", choices=choices, default=choices[0])
    return parser.parse_args()


def time_jobs(options, prepare):
    """Print the seconds of each job. ``prepare(op, inputs)`` returns the call to time, or None."""
    time.sleep(1)  # Thread pools spin for a while after their libraries load.
    results = {}
    for name, (op, *makers) in JOBS.items():
        for size, make in zip(("small", "large"), makers, strict=True):
            if re.search(options.only, f"{name} {size}") and (
                call := prepare(op, make(np.random.default_rng(0)))
            ):
                results[f"{name} {size}"] = median_seconds(call, options.seconds)
    print(json.dumps(results))
