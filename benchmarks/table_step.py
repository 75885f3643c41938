"""Lookup and update beside FBGEMM and TensorFlow, in millions of ids a second."""

import argparse
import sys

from harness import HERE, compared, print_header, print_row, run_json, run_peer

PEER_SCRIPTS = {"adagrad": "table_fbgemm.py", "rowwise": "table_fbgemm.py", "ftrl": "table_tf.py"}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rounds", type=int, default=5)
parser.add_argument("--dims", type=int, nargs="+", default=[16, 64])
parser.add_argument("--opts", choices=PEER_SCRIPTS, nargs="+", default=list(PEER_SCRIPTS))
options = parser.parse_args()

print_header("Step", "Dim", "Peer", "longtail", "Peer's", "Ratio")
for dim in options.dims:
    for optimizer in options.opts:
        arguments = ["--opt", optimizer, "--dim", dim, "--seconds", 2]
        ours, theirs = [], []
        adapted = {through: [] for through in ("EmbeddingBag", "Embedding", "jax") if optimizer == "adagrad"}
        for _ in range(options.rounds):
            theirs.append(run_peer(PEER_SCRIPTS[optimizer], *arguments))
            for through, results in (adapted | {"numpy": ours}).items():
                script = HERE / "peers/table_longtail.py"
                results.append(run_json(sys.executable, script, *arguments, "--through", through))
        figures = {optimizer: "ids_per_s"} | (
            {"adagrad, first pass": "first_pass_ids_per_s"} if optimizer == "adagrad" else {}
        )
        for title, figure in figures.items():
            sides = ([result[figure] for result in side] for side in (ours, theirs))
            print_row(title, dim, theirs[0]["peer"], *compared(*sides, 1e6))
        for through, results in adapted.items():
            sides = ([result["ids_per_s"] for result in side] for side in (results, theirs))
            print_row(f"{optimizer} through {through}", dim, theirs[0]["peer"], *compared(*sides, 1e6))
