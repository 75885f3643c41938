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
parser.add_argument("--rounds", type=int, default=5)
parser.add_argument("--batches", type=int, default=2048)
options = parser.parse_args()
BATCH, FEW = 2048, 64


def written(batches):
    """The peers' inputs, with 64-bit ids for row numbers. No row comes twice."""
    path = PEERS / f"deep-{batches}.parquet"
    if not path.exists():
        _, ranks, dense, labels = common.deep_inputs(
            argparse.Namespace(batch=BATCH, batches=batches, max_keys=10**6)
        )
        columns = {f"C{i}": ids for i, ids in enumerate(common.field_ids(ranks).T)}
        pq.write_table(
            pa.table({"label": labels, **columns, **{f"I{i}": x for i, x in enumerate(dense.T)}}), path
        )
    return path


def seconds(path):
    with tempfile.TemporaryDirectory() as scratch:
        flags = [
            "--model",
            "deepfm",
            "--optimizer",
            "adagrad",
            "--batch-size",
            BATCH,
            "--epochs",
            1,
            "--threads",
            2,
        ]
        return run(LONGTAIL, "train", path, "--out", Path(scratch), *flags)[1]


short, long = written(FEW), written(options.batches)
seconds(short)  # Compiles the kernels.
peers = {
    "PyTorch and FBGEMM": lambda: run_peer("deep_fbgemm.py", "--conv"),
    "TFRA": lambda: run_peer("deep_tfra.py", folder=PEERS / "tfra"),
    "TFRA with XLA": lambda: run_peer("deep_tfra.py", "--xla", folder=PEERS / "tfra"),
}
after_start, whole, theirs = [], [], {name: [] for name in peers}
for _ in range(options.rounds):
    for name, peer in reversed(peers.items()):
        theirs[name].append(peer()["examples_per_s"])
    total, start = seconds(long), seconds(short)
    after_start.append((options.batches - FEW) * BATCH / (total - start))
    whole.append(options.batches * BATCH / total)

print_header("Against", "longtail is timed", "longtail", "The peer", "Ratio")
for name, rates in theirs.items():
    for title, ours in (("After start-up", after_start), ("As a whole", whole)):
        print_row(name, title, *compared(ours, rates, 1e3))
