"""What ``longtail import-deeprec`` does with its options."""

from pathlib import Path
from typing import Any

from longtail.checkpoint import folder as folders
from longtail.checkpoint.deeprec import import_deeprec
from longtail.errors import LongtailError
from longtail.table.budget import Budget
from longtail.training.settings import Settings


def import_table(
    checkpoint: Path, variable: str, out: Path, settings: Settings, slots: bool, budget: Budget | None
) -> dict[str, Any]:
    if folders.is_published(out):
        raise LongtailError(f"{out} already holds a checkpoint. Use another --out, or delete it.")
    if (settings.optimizer is None) != (settings.lr is None):
        raise LongtailError("--optimizer and --lr go together: a DeepRec checkpoint holds no settings.")
    optimizer = settings.new_optimizer(False) if settings.optimizer else None
    if optimizer:
        settings.check_penalties([optimizer])
        settings.apply_rates(optimizer, False)
    admission, _ = settings.policies()
    table = import_deeprec(checkpoint, variable, optimizer, slots=slots, admission=admission, memory=budget)
    table.save(out)
    return {"keys": len(table), "waiting": table.waiting, "dim": table.dim, "step": table.step}
