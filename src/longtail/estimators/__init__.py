"""scikit-learn estimators on the trainer of the command line."""

import os
from pathlib import Path

from longtail.estimators.classifier import Classifier
from longtail.estimators.regressor import Regressor
from longtail.table.budget import budget_of
from longtail.training.trained import Trained

__all__ = ["Classifier", "Regressor", "load"]


def load(
    path: str | os.PathLike[str],
    *,
    model: str | None = None,
    memory: int | str | None = None,
    spill_dir: str | os.PathLike[str] | None = None,
) -> Classifier | Regressor:
    """Open a saved or exported model as a fitted estimator.

    ``model`` names the function of a model of your own, as in ``"file.py:function"``.
    """
    trained = Trained.load(Path(path), model, budget_of(memory, spill_dir))
    kind = Classifier if trained.model.schema.classes else Regressor
    return kind.from_trained(trained, model, memory=memory, spill_dir=spill_dir)
