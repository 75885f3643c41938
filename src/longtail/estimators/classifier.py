"""The estimator for two classes."""

import contextlib
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets

from longtail.data.labels import Classes, canonical
from longtail.errors import DataError
from longtail.estimators.base import Estimator
from longtail.training.settings import Settings
from longtail.training.trained import Trained


@dataclass(eq=False, repr=False, kw_only=True)
class Classifier(ClassifierMixin, Estimator):
    """Predicts one of two classes. The parameters are the options of ``longtail train``."""

    positive: Any = None
    negative: Any = None

    _task = "binary"

    def partial_fit(self, X: Any, y: Any = None, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn these rows once, in order. The first call settles the schema and the rates.

        That call needs ``classes`` unless its rows have both.
        """
        return self._fit(X, y, sample_weight, is_part=True, classes=classes)

    def predict_proba(self, X: Any) -> np.ndarray:
        """A column for each of ``classes_``."""
        positive, classes = self._predictions(X), self.trained_.model.schema.classes
        assert classes is not None
        is_last = canonical(str(self.classes_[1])) in map(canonical, classes.positive)
        return np.stack([1 - positive, positive] if is_last else [positive, 1 - positive], axis=1)

    def predict(self, X: Any) -> np.ndarray:
        likelier = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likelier]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _classes(
        self, labels: np.ndarray | None, settings: Settings, trained: Trained | None, classes: Any = None
    ) -> list[Any]:
        values = labels if classes is None else np.asarray(classes)
        if trained or values is None or (settings.positive and settings.negative):
            return []
        try:
            if values.dtype == object:  # Sorting fails on a mix, where NumPy would make "nan" of a NaN.
                values = np.array(sorted(set(values.tolist())))
            check_classification_targets(found := np.unique(values))
        except TypeError:
            raise DataError("y has missing labels, or labels of several types.") from None
        if len(found) != 2:
            needed = "Only binary classification is supported." if len(found) > 2 else "A model needs both."
            advice = " Name them in classes." * (len(found) == 1 and classes is None)
            raise DataError(f"y has {len(found)} class{'es' * (len(found) != 1)}. {needed}{advice}")
        if classes is not None and not (settings.positive or settings.negative):
            (sides := Classes()).complete(pa.array(list(map(str, found))))
            settings.positive, settings.negative = sides.positive, sides.negative
        return found.tolist() if found.dtype.kind in "biufU" else []

    def _adopt(self, trained: Trained, X: Any = None, width: int | None = None) -> None:
        super()._adopt(trained, X, width)
        classes = trained.model.schema.classes
        assert classes is not None
        texts = [*classes.negative[:1], *classes.positive[:1]]
        keys = list(map(canonical, texts))
        self.classes_: np.ndarray = np.sort(
            np.array([False, True] if set(keys) == {"false", "true"} else texts)
        )
        with contextlib.suppress(ValueError):
            self.classes_ = np.sort(list(map(int, keys)))
        self.classes_ = np.array(trained.classes) if trained.classes else self.classes_
