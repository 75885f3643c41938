"""`train --model deepfm` from Parquet beside PyTorch with FBGEMM and TFRA, in thousands of rows a second."""

import argparse
import sys
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from harness import HERE, LONGTAIL, PEERS, compared, print_header, print_row, run, run_peer

sys.path.append(str(HERE / "peers"))
import common

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rounds", type=int, default=3)
options = parser.parse_args()
BATCH, FEW, MANY = 2048, 64, 1024
FLAGS = ["--model", "deepfm", "--optimizer", "adagrad", "--batch-size", BATCH, "--epochs", 1, "--threads", 2]


def written(batches, times=1):
    """The peers' inputs, with 64-bit ids for row numbers."""
    path = PEERS / f"deep-{batches}x{times}.parquet"
    if not path.exists():
        sizes = argparse.Namespace(batch=BATCH, batches=batches, max_keys=10**6)
        _, ranks, dense, labels = common.deep_inputs(sizes)
        columns = {f"C{i}": ids for i, ids in enumerate(common.field_ids(ranks).T)}
        rows = pa.table({"label": labels, **columns, **{f"I{i}": x for i, x in enumerate(dense.T)}})
        pq.write_table(pa.concat_tables([rows] * times), path)
    return path


def seconds(path):
    with tempfile.TemporaryDirectory() as scratch:
        return run(LONGTAIL, "train", path, "--out", Path(scratch), *FLAGS)[1]


short, files = written(FEW), {"The peers', repeated": written(FEW, MANY // FEW), "All new": written(MANY)}
seconds(short)  # Compiles the kernels.
ours, theirs = {name: [] for name in files}, {"PyTorch and FBGEMM": [], "TFRA": []}
for _ in range(options.rounds):
    theirs["TFRA"].append(run_peer("deep_tfra.py", folder=PEERS / "tfra")["examples_per_s"])
    theirs["PyTorch and FBGEMM"].append(run_peer("deep_fbgemm.py", "--conv")["examples_per_s"])
    start_up = seconds(short)
    for name, path in files.items():
        ours[name].append((MANY - FEW) * BATCH / (seconds(path) - start_up))

print_header("longtail's rows", "Against", "longtail", "The peer", "Ratio")
for rows, rates in ours.items():
    for peer, its_rates in theirs.items():
        print_row(rows, peer, *compared(rates, its_rates, 1e3))
print(f"\nThe run on {FEW} batches, which counts as start-up, took {start_up:.1f} s.")
