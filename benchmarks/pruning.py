"""Keys kept against test AUC on real Criteo rows, for each way to a smaller model. Needs LONGTAIL_DATA."""

import os
import sys
import tempfile
from pathlib import Path

from harness import HERE, LONGTAIL, print_header, print_row, run, run_json

sys.path.append(str(HERE.parent / "tests"))
from public_data import write_split

DEEP, GROUPS = "--model dcnv2", "--model dcnv2 --optimizer group-ftrl"
OPTIONS = [
    "",
    *(f"--min-count {count}" for count in (2, 5, 20)),
    "--min-count 5 --bloom 30000",
    *(f"--l1 {l1}" for l1 in (1, 3, 10)),
    "--max-keys 200",
    DEEP,
    f"{DEEP} --dtype bfloat16",
    f"{DEEP} --min-count 5",
    *(f"{GROUPS} --l1 {l1}" for l1 in (0.3, 1, 3)),
    "--model deepfm",
]

print_header("Options", "Keys", "AUC", "Checkpoint, KB", "Export, KB", "int8, KB", "int8's AUC, less that")
with tempfile.TemporaryDirectory() as scratch:
    train, test = write_split("Criteo", Path(os.environ["LONGTAIL_DATA"]), Path(scratch))
    model, served = Path(scratch, "model"), Path(scratch, "served")
    for options in OPTIONS:
        run(LONGTAIL, "train", train, "--out", model, "--overwrite", *options.split())
        sizes, scores = [], []
        for quantized in ([], ["--int8"]):
            sizes.append(run_json(LONGTAIL, "export", model, "--out", served, "--json", *quantized))
            scores.append(run_json(LONGTAIL, "evaluate", served, test, "--json")["auc"])
        kilobytes = (
            f"{size // 1000:,}" for size in (sizes[0]["source_bytes"], *(each["bytes"] for each in sizes))
        )
        title = f"`{options}`" if options else "None"
        print_row(
            title, f"{sizes[0]['keys']:,}", f"{scores[0]:.4f}", *kilobytes, f"{scores[1] - scores[0]:+.5f}"
        )
