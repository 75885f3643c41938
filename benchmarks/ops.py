"""The ops beside TensorFlow's eager kernels: microseconds a call, and how many times as fast longtail is."""

import argparse
import os
import statistics
import sys
import timeit
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from harness import HERE, print_header, print_row, run_json, run_peer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rounds", type=int, default=5)
parser.add_argument("--backends", nargs="+", default=["numpy", "torch", "jax"])
parser.add_argument("--only", default="", help="a pattern for the jobs' names, which end in small or large")
options = parser.parse_args()

theirs, ours = {"0": [], "1": []}, {backend: [] for backend in options.backends}
for _ in range(options.rounds):
    for onednn, rounds in theirs.items():
        rounds.append(run_peer("ops_tf.py", "--only", options.only, "--onednn", onednn))
    for backend, rounds in ours.items():
        rounds.append(
            run_json(
                sys.executable, HERE / "peers/ops_longtail.py", "--only", options.only, "--backend", backend
            )
        )


def microseconds(rounds, job):
    return 1e6 * statistics.median(each[job] for each in rounds)


for size in ("small", "large"):
    print_header(f"Job, {size}", "TensorFlow", *ours)
    for job in [job for job in theirs["0"][0] if job.endswith(size)]:
        peer = min(microseconds(rounds, job) for rounds in theirs.values())  # With or without oneDNN.
        times = [job in rounds[0] and microseconds(rounds, job) for rounds in ours.values()]
        digits = 1 if size == "small" else 0
        cells = [f"{time:,.{digits}f} ({peer / time:.1f}x)" if time else "-" for time in times]
        print_row(job.removesuffix(f" {size}"), f"{peer:,.{digits}f}", *cells)

# For scale: how fast all cores together read an array that no cache holds.
parts = np.split(np.ones(os.cpu_count() << 25, np.float32), os.cpu_count())
with ThreadPoolExecutor(len(parts)) as pool:
    seconds = statistics.median(timeit.repeat(lambda: list(pool.map(np.max, parts)), number=1, repeat=50))
print(f"NumPy's max on every core reads {sum(part.nbytes for part in parts) / seconds / 1e9:.0f} GB/s.")
