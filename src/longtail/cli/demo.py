"""``longtail demo``: train on a made-up click log, and compare with the best that any model could do."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from longtail.data.source import Dialect
from longtail.data.synthetic import write_click_log
from longtail.kernels.metrics import BINS, add_binary
from longtail.training.metrics import auc
from longtail.training.reporter import Reporter
from longtail.training.run import Request, train
from longtail.training.scoring import evaluate
from longtail.training.settings import Settings
from longtail.training.trained import Trained

_TEST_ROWS = 100_000


def run_demo(rows: int, out: Path | None, reporter: Reporter) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        clicks, test = Path(scratch, "clicks.csv"), Path(scratch, "test.csv")
        out = out or Path(scratch, "model")
        reporter.note(f"Making a click log of {rows:,} rows, and {_TEST_ROWS:,} more to test on.")
        write_click_log(clicks, rows, seed=0)
        logits, labels = write_click_log(test, _TEST_ROWS, seed=1)
        train(Request([clicks], out, Settings()), reporter)
        metrics = evaluate(Trained.load(out).model, [test], Dialect(), reporter).metrics
    by_score = np.zeros(2 * BINS)
    add_binary(
        logits.astype(np.float32), labels.astype(np.float32), np.ones(_TEST_ROWS, np.float32), by_score
    )
    return {**metrics, "best_possible_auc": auc(by_score)}
