"""Test AUC with default flags on public data, beside a tuned logistic regression. Needs LONGTAIL_DATA."""

import os
import sys
import tempfile
from pathlib import Path

from harness import HERE, LONGTAIL, print_header, print_row, run, run_json

sys.path.append(str(HERE.parent / "tests"))
from public_data import SETS, SPARSE_SETS, write_split

print_header("Data", "longtail", "Over 5 seeds", "Tuned logistic regression")
for name, data_set in (SETS | SPARSE_SETS).items():
    with tempfile.TemporaryDirectory() as scratch:
        train, test = write_split(name, Path(os.environ["LONGTAIL_DATA"]), Path(scratch))
        model, scores = Path(scratch, "model"), []
        for seed in range(5):
            run(
                LONGTAIL,
                "train",
                train,
                "--label",
                data_set.label,
                "--seed",
                seed,
                "--out",
                model,
                "--overwrite",
            )
            scores.append(run_json(LONGTAIL, "evaluate", model, test, "--json")["auc"])
    print_row(name, f"{scores[0]:.4f}", f"{min(scores):.4f} to {max(scores):.4f}", data_set.baseline)
