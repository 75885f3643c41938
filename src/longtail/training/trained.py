"""A model with all that is stored beside its tables."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import longtail
from longtail import checkpoint
from longtail.checkpoint import folder as folders
from longtail.errors import CheckpointError
from longtail.models.base import Model
from longtail.table.budget import Budget
from longtail.table.parts import Parts
from longtail.training.building import saved_model, store_dense
from longtail.training.curve import Curve
from longtail.training.settings import Settings

UNFINISHED = "longtail-unfinished"  # The subfolder for a run's progress.


@dataclass
class Trained:
    model: Model
    settings: Settings  # As the user gave them. The rates in force are those of the tables' optimizers.
    rows_seen: int = 0  # Over all epochs and runs.
    spellings: dict[str, dict[str, str]] = field(
        default_factory=dict
    )  # Of strong keys, by table: see `strongest`.
    last_run: dict[str, Any] = field(default_factory=dict)
    curve: Curve = field(default_factory=Curve)
    classes: list[Any] = field(default_factory=list)  # With their types, if an estimator was given them.

    def to_state(self, kind: str = "model") -> checkpoint.State:
        details = {
            "written_by": longtail.__version__,
            "settings": self.settings.given(),
            "schema": self.model.schema.to_json(),
            "rows_seen": self.rows_seen,
            "spellings": self.spellings,
            "last_run": self.last_run,
            "classes": self.classes,
            "curve": dataclasses.asdict(self.curve),
        }
        state = checkpoint.State(kind, self.model.tables, details)
        if self.settings.is_deep:
            store_dense(self.model, state)
        return state

    @staticmethod
    def from_state(state: checkpoint.State, function: str | None, *, runs: bool = True) -> "Trained":
        """``function`` is the user's ``--model``, which a model of their own needs if it ``runs``."""
        saved = state.details
        settings = Settings(**saved["settings"])
        model = saved_model(state, settings, function, runs=runs)
        curve = Curve(**saved.get("curve", {}))
        return Trained(
            model,
            settings,
            saved["rows_seen"],
            saved["spellings"],
            saved["last_run"],
            curve,
            saved.get("classes", []),
        )

    @staticmethod
    def load(
        folder: Path,
        function: str | None = None,
        budget: Budget | None = None,
        shards: Parts | None = None,
        *,
        runs: bool = True,
    ) -> "Trained":
        require_published(folder)
        return Trained.from_state(
            checkpoint.load(folder, "model", budget, device=shards), function, runs=runs
        )


def require_published(folder: Path) -> None:
    if not folders.is_published(folder) and folders.is_published(folder / UNFINISHED):
        raise CheckpointError(f"{folder} holds only an unfinished run. Finish it with train --resume.")
