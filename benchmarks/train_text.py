"""The whole `train --epochs 1` and `predict` commands beside Vowpal Wabbit's FTRL, on Criteo-shaped rows."""

import argparse
import json
import os
import random
import statistics
import tempfile
from pathlib import Path

from criteo_formats import criteo_file
from harness import LONGTAIL, compared, print_header, print_row, run, run_peer

SUFFIXES = [".tsv", ".libsvm", ".vw", ".parquet", ".jsonl"]
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, default=4_000_000)
parser.add_argument("--rounds", type=int, default=5)
parser.add_argument("--formats", nargs="+", choices=SUFFIXES, default=SUFFIXES)
options = parser.parse_args()


def cached(suffix):
    """The system may have dropped its pages since the last round."""
    with (path := criteo_file(options.rows, suffix)).open("rb") as file:
        while file.read(1 << 20):
            pass
    return path


def rates(suffix, model):
    """Of training, and of predicting with what that made; and the loss."""
    done, training = run(
        LONGTAIL,
        "train",
        cached(suffix),
        "--out",
        model,
        "--overwrite",
        "--epochs",
        1,
        "--threads",
        2,
        "--json",
    )
    _, predicting = run(LONGTAIL, "predict", model, cached(suffix), "--out", os.devnull, "--threads", 2)
    return options.rows / training, options.rows / predicting, json.loads(done.stdout)["log_loss"]


with tempfile.TemporaryDirectory() as scratch:
    for suffix in options.formats:
        rates(suffix, Path(scratch))  # Compiles.
    ours, theirs = {suffix: [] for suffix in options.formats}, []
    for _ in range(options.rounds):
        theirs.append(run_peer("linear_vw.py", cached(".vw").with_suffix("")))
        for suffix in random.sample(options.formats, len(ours)):
            ours[suffix].append(rates(suffix, Path(scratch)))

text, cache = ([result[figure] for result in theirs] for figure in ("rows_per_s", "cached_rows_per_s"))
against = (
    f"Against its {name}, {statistics.median(own) / 1e3:.0f}"
    for name, own in (("text", text), ("cache", cache))
)
print_header("File", "`train`, k rows/s", *against, "`predict`", "Against `train`", "Log loss")
for suffix, results in ours.items():
    training, predicting, losses = zip(*results, strict=True)
    (speed, _, to_text), to_cache = compared(training, text, 1e3), compared(training, cache, 1e3)[2]
    print_row(suffix, speed, to_text, to_cache, *compared(predicting, training, 1e3)[::2], f"{losses[0]:.4f}")
print(f"\nVowpal Wabbit's progressive log loss: {theirs[0]['progressive_logloss']}")
