"""The estimator for ``--task regression``."""

from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin

from longtail.estimators.base import Estimator


class Regressor(RegressorMixin, Estimator):
    """Predicts a number. The parameters are the options of ``longtail train``."""

    _task = "regression"

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn these rows once, in order. The first call settles the schema and the rates."""
        return self._fit(X, y, sample_weight, is_part=True)

    def predict(self, X: Any) -> np.ndarray:
        return self._predictions(X)
