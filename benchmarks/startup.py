"""Seconds from typing a command to its end, for --help and for a tiny file."""

import statistics
import tempfile
from pathlib import Path

from harness import LONGTAIL, print_header, print_row, run

from longtail.data.synthetic import write_click_log

with tempfile.TemporaryDirectory() as scratch:
    write_click_log(Path(scratch, "tiny.csv"), 1000, seed=0)
    train = [LONGTAIL, "train", Path(scratch, "tiny.csv"), "--out", Path(scratch, "model"), "--overwrite"]
    firsts = [run(*train, NUMBA_CACHE_DIR=f"{scratch}/cache{i}") for i in range(3)]
    assert all("Compiling" in done.stderr for done, _ in firsts)
    timings = {
        "`--help`": [run(LONGTAIL, "--help")[1] for _ in range(9)],
        "`train`, 1,000 rows": [run(*train, NUMBA_CACHE_DIR=f"{scratch}/cache0")[1] for _ in range(9)],
        "the same, on the very first run": [seconds for _, seconds in firsts],
    }
print_header("Command", "Median seconds", "Longest")
for title, seconds in timings.items():
    print_row(title, f"{statistics.median(seconds):.2f}", f"{max(seconds):.2f}")
