"""Each model's test AUC with default flags, and in brackets plain PyTorch's. Needs LONGTAIL_DATA."""

import argparse
import functools
import os
import sys
import tempfile
from pathlib import Path

from harness import HERE, LONGTAIL, print_header, print_row, run, run_json

sys.path.append(str(HERE.parent / "tests"))
import planted
from public_data import SETS, write_beauty, write_movie_histories, write_parquet, write_split

MODELS = ["lr", "fm", "wdl", "deepfm", "dcnv2", "dlrm", "din", "dien"]
HISTORIES = {
    "MovieLens histories": write_movie_histories,
    "Amazon Beauty": write_beauty,
    "Planted sequences": lambda _, to: write_parquet(
        to, planted.sequences(60_000, 0), planted.sequences(20_000, 1)
    ),
}
WRITERS = {name: functools.partial(write_split, name) for name in SETS} | HISTORIES
WRITERS["Planted pairs"] = lambda _, to: write_parquet(to, planted.pairs(60_000, 0), planted.pairs(20_000, 1))

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--sets", nargs="+", choices=WRITERS, default=list(WRITERS))
parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--alone", action="store_true", help="without PyTorch")
options = parser.parse_args()


def cell(model, name, train, test):
    if model in ("din", "dien") and name not in HISTORIES:
        return ""
    label, out = SETS[name].label if name in SETS else "label", train.with_name(model)
    flags = ["--label", label, "--seed", options.seed, *["--history", "history:item"] * (name in HISTORIES)]
    run(LONGTAIL, "train", train, "--model", model, "--out", out, *flags)
    ours = f"{run_json(LONGTAIL, 'evaluate', out, test, '--json')['auc']:.4f}"
    if model == "lr" or options.alone:
        return ours
    theirs = run_json(sys.executable, HERE / "peers/deep_torch.py", model, train, test, label)
    return f"{ours} ({theirs['auc']:.4f})"


print_header("Data", *options.models)
for name in options.sets:
    with tempfile.TemporaryDirectory() as scratch:
        files = WRITERS[name](Path(os.environ["LONGTAIL_DATA"]), Path(scratch))
        print_row(name, *(cell(model, name, *files) for model in options.models))
