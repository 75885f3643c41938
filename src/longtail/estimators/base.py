"""What the classifier and the regressor share."""

import contextlib
import copy
import dataclasses
import logging
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.utils.validation import check_is_fitted

from longtail import checkpoint
from longtail.checkpoint import folder as folders
from longtail.data.files import Files, Given, Named
from longtail.data.frames import has_names
from longtail.data.schema import SPARSE, Schema
from longtail.data.source import CATCH_ALL, Expected
from longtail.errors import DataError, LongtailError
from longtail.estimators.parameters import Parameters, dialect_of, parameters_of, settings_of
from longtail.estimators.rows import free_name, paths_in, table_of, vector_of, with_column
from longtail.kernels.threads import get_num_threads, set_num_threads
from longtail.table.budget import budget_of
from longtail.training import scoring, structure
from longtail.training.fitting import Job, change_settings, fit
from longtail.training.progress import Keeper
from longtail.training.reporter import Reporter
from longtail.training.settings import Settings
from longtail.training.summary import summarize
from longtail.training.trained import UNFINISHED, Trained

_log = logging.getLogger("longtail")
_FITTED = ("trained_", "metrics_", "classes_", "n_features_in_", "feature_names_in_")


class _Warnings(Reporter):
    def note(self, message: str) -> None:
        warnings.warn(message, stacklevel=1)

    def progress(self, stage: str, share: float, rows: int, loss: float | None = None) -> None:
        _log.info("%s %.0f%%, %d rows", stage, 100 * share, rows)


class Estimator(Parameters):
    _task: str

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, valid: Any = None) -> Self:
        """Train a new model, as ``longtail train`` does. ``valid`` is a pair like ``(X, y)``, or like ``X``.

        Without ``y``, the labels are the column ``label``. ``X`` may then also be the path of some files.
        """
        return self._fit(X, y, sample_weight, valid=valid)

    def save(
        self, path: str | os.PathLike[str], *, overwrite: bool = False, incremental: bool = False
    ) -> None:
        """Write a folder that ``longtail.load`` and the command line open.

        With ``incremental``, a model that this one saved or loaded there gets only what has changed.
        """
        check_is_fitted(self)
        folder, state = Path(path), self.trained_.to_state()
        if any(table.is_read_only for table in state.tables.values()):
            raise LongtailError("The model is a read-only export. Copy its folder instead.")
        with folders.writing(folder, wait=False):
            version = folders.version_of(folder)
            is_ours = incremental and all(
                each.writable.changes.knows(version) for each in state.tables.values()
            )
            if not overwrite and ((version and not is_ours) or folders.is_published(folder / UNFINISHED)):
                raise LongtailError(
                    f"{folder} already holds a checkpoint. Pass overwrite=True to replace it."
                )
            checkpoint.save(state, folder, incremental=incremental)
            folders.delete(folder / UNFINISHED)

    def inspect(self, top: int = 20) -> dict[str, Any]:
        """What ``longtail inspect --json`` shows."""
        check_is_fitted(self)
        return summarize(self.trained_, top)

    @classmethod
    def from_trained(cls, trained: Trained, function: str | None, **process: Any) -> Self:
        given, schema = parameters_of(trained.settings), trained.model.schema
        named: dict[str, Any] = {"model": function or given.get("model", "lr"), "label": schema.label}
        estimator = cls(**(given | named | process))
        estimator._adopt(trained)
        return estimator

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "trained_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.sparse = inputs.allow_nan = inputs.categorical = inputs.string = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        return state | ({"trained_": self.trained_.to_state()} if "trained_" in state else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if saved := state.get("trained_"):
            self.trained_: Trained = Trained.from_state(saved, saved.details["settings"].get("model"))

    def _fit(
        self, X: Any, y: Any, weights: Any, *, valid: Any = None, is_part: bool = False, **more: Any
    ) -> Self:
        trained = getattr(self, "trained_", None) if is_part else None
        dialect = dialect_of(self.reading, self.skip_bad_rows)
        settings = settings_of(self.get_params() | {"task": self._task})
        if trained:
            if any(table.is_read_only for table in trained.model.tables.values()):
                raise LongtailError("The model is an export, which cannot learn. Load what it was made from.")
            change_settings(trained, settings)
        else:
            settings.check_model()
        schema = trained.model.schema if trained else None
        expected = schema.expected(dialect) if schema else structure.expected(settings, dialect)
        given, width, labels = self._labelled(X, y, weights, settings, schema, expected)
        classes = self._classes(labels, settings, trained, **more)
        files = Files(given, expected if schema else structure.expected(settings, dialect))
        if valid is not None:
            rows, targets = valid if isinstance(valid, tuple) else (valid, None)
            valid, _, _ = self._labelled(rows, targets, None, copy.copy(settings), schema, expected, "valid")
        embeddings = [[column, os.fspath(folder)] for column, folder in (self.embeddings or {}).items()]
        job = Job(
            files,
            settings,
            valid or (),
            dialect,
            budget_of(self.memory, self.spill_dir),
            embeddings,
            is_part,
            self.device,
        )
        with self._threads(), _weighted(schema, settings, files):
            if is_part or (scale := (self.workers, self.shards, self.ray_address)) == (None, None, None):
                result = fit(job, trained, None, Keeper(), _Warnings())
            else:
                from longtail.distributed import training

                result = training.fit_and_gather(job, training.Scale(*scale, self.threads), _Warnings())
        if not trained:
            for name in _FITTED:
                self.__dict__.pop(name, None)
            result.classes = classes
            self._adopt(result, X, width)
        self.metrics_ = result.last_run
        return self

    def _labelled(
        self,
        X: Any,
        y: Any,
        weights: Any,
        settings: Settings,
        schema: Schema | None,
        expected: Expected,
        title: str = "X",
    ) -> tuple[Given, int | None, np.ndarray | None]:
        """The input, its width and ``y``. Notes in ``settings`` the label's and the weight's columns."""
        if isinstance(y, str):
            settings.label, y = y, None
        if paths := paths_in(X):
            if y is not None or weights is not None:
                raise LongtailError("Files hold their own labels and weights: name them in label and weight.")
            return paths, None, None
        if y is None and not has_names(X):
            raise DataError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        table, width = self._table(X, expected, schema)
        labels = None if y is None else vector_of(y, "y", len(table))
        if labels is not None:
            name = schema.label if schema else settings.label
            settings.label = name or free_name(table, getattr(y, "name", None), "label", labels)
            table = with_column(table, settings.label, labels)
        if weights is not None:
            weights, name = (
                vector_of(weights, "sample_weight", len(table)),
                schema.weight if schema else settings.weight,
            )
            settings.weight = name or free_name(table, None, "sample_weight", weights)
            table = with_column(table, settings.weight, weights)
        return [Named(title, table)], width, labels

    def _table(self, X: Any, expected: Expected, schema: Schema | None) -> tuple[Any, int]:
        is_matrix = schema is not None and schema.kinds == {CATCH_ALL: SPARSE}
        if is_matrix and not has_names(X) and not scipy.sparse.issparse(X):
            X = scipy.sparse.csr_array(np.asarray(X, np.float64))
        known = _features_of(schema) if schema else None
        ignored = (self.trained_.settings if schema else settings_of({"ignore": self.ignore})).ignore
        table, width = table_of(X, expected, ignored or (), known, type(self).__name__)
        if schema and scipy.sparse.issparse(X):
            if not is_matrix:
                return self._table(X.toarray(), expected, schema)
            if width != getattr(self, "n_features_in_", width):
                counts = f"{width} features, but {type(self).__name__} is expecting {self.n_features_in_}"
                raise DataError(f"X has {counts} features as input.")
        return table, width

    def _classes(self, labels: np.ndarray | None, settings: Settings, trained: Trained | None) -> list[Any]:
        """Check the labels, and return a new model's classes, if they say what those are."""
        return []

    def _adopt(self, trained: Trained, X: Any = None, width: int | None = None) -> None:
        self.trained_, self.metrics_, schema = trained, trained.last_run, trained.model.schema
        names = _features_of(schema)
        if width is None or has_names(X):
            self.feature_names_in_ = np.array(names, object)
        if width is not None or schema.kinds != {CATCH_ALL: SPARSE}:
            self.n_features_in_ = len(names) if width is None or has_names(X) else width

    def _predictions(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        model = self.trained_.model
        structure.add_spellings(model.schema, settings_of({"lists": self.lists, "dates": self.dates}))
        expected = model.schema.expected(dialect_of(self.reading, skip_bad_rows=False))
        given: Given = paths_in(X) or [Named("X", self._table(X, expected, model.schema)[0])]
        if isinstance(given[0], Named) and not len(given[0].table):
            return np.empty(0)
        with self._threads():
            return np.concatenate(
                [each.values for each in scoring.predict(model, Files(given, expected), _Warnings())]
            )

    @contextlib.contextmanager
    def _threads(self) -> Iterator[None]:
        earlier = get_num_threads()
        set_num_threads(earlier if self.threads is None else self.threads)
        try:
            yield
        finally:
            set_num_threads(earlier)


def _features_of(schema: Schema) -> list[str]:
    return [name for name in schema.names if name and name not in schema.targets]


@contextlib.contextmanager
def _weighted(schema: Schema | None, settings: Settings, files: Files) -> Iterator[None]:
    """Each part may come with weights or without."""
    if schema is None:
        yield
        return
    earlier = dataclasses.replace(schema)
    schema.weight = settings.weight or schema.weight
    if schema.weight and files.first.names.find(schema.weight) is None:
        schema.weight, schema.weight_mean = None, 1.0
    try:
        yield
    finally:
        schema.weight, schema.weight_mean = earlier.weight, earlier.weight_mean
