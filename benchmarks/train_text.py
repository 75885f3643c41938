"""The whole `train --epochs 1` command beside Vowpal Wabbit's FTRL, on Criteo-shaped rows."""

import argparse
import json
import tempfile
from pathlib import Path

from harness import LONGTAIL, PEERS, compared, print_header, print_row, run, run_peer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, default=4_000_000)
parser.add_argument("--rounds", type=int, default=5)
options = parser.parse_args()

prefix = PEERS / f"criteo-shaped-{options.rows}"
if not prefix.with_suffix(".vw").exists():
    run_peer("gen_criteo.py", prefix, "--rows", options.rows)

with tempfile.TemporaryDirectory() as scratch:
    train = [LONGTAIL, "train", prefix.with_suffix(".tsv"), "--out", Path(scratch), "--overwrite", "--json"]
    train += ["--epochs", 1, "--threads", 2]
    run(*train)  # Compiles, and warms the page cache.
    ours, theirs = [], []
    for _ in range(options.rounds):
        theirs.append(run_peer("linear_vw.py", prefix))
        done, seconds = run(*train)
        ours.append(options.rows / seconds)

print_header("Against", "longtail, k rows/s", "Vowpal Wabbit", "Ratio")
for title, figure in (("text", "rows_per_s"), ("its cache", "cached_rows_per_s")):
    print_row(title, *compared(ours, [result[figure] for result in theirs], 1e3))
loss = json.loads(done.stdout)["log_loss"]
print(f"\nProgressive log loss: {loss:.4f} against {theirs[0]['progressive_logloss']}")
