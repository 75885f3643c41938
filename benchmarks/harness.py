"""Running longtail and its peers in turn, each in a process of its own."""

import json
import os
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).parent
PEERS = HERE.parent / ".peers"
LONGTAIL = str(Path(sys.executable).with_name("longtail"))
# Huge pages and no heap trimming, so that page faults on temporaries are not charged to the peers.
PEER_TUNING = (
    "glibc.malloc.hugetlb=1:glibc.malloc.mmap_threshold=33554432:glibc.malloc.trim_threshold=4294967296"
)


def run(*command, **environment):
    """The command's output, and the seconds that it took from start to exit."""
    start = time.perf_counter()
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=os.environ | environment
    )
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stderr}")
    return done, time.perf_counter() - start


def run_json(*command, **environment):
    return json.loads(run(*command, **environment)[0].stdout.splitlines()[-1])


def run_peer(script, *arguments, folder=PEERS):
    return run_json(folder / "bin/python", HERE / "peers" / script, *arguments, GLIBC_TUNABLES=PEER_TUNING)


def resident():
    """This process's memory in bytes, by the names in Linux's /proc/self/status."""
    status = Path("/proc/self/status").read_text()
    return {name: int(size) * 1024 for name, size in re.findall(r"(\w+):\s+(\d+) kB", status)}


def compared(ours, theirs, unit):
    """Table cells: both medians, and the median and range of the ratios within each round."""
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    medians = [f"{statistics.median(values) / unit:.1f}" for values in (ours, theirs)]
    return [*medians, f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"]


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*titles):
    print_row(*titles)
    print_row(*["---"] * len(titles))
