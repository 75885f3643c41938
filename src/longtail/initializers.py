"""How the row of an unseen id starts. It depends on the table's seed and the id alone."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from longtail._settings import Settings, setting
from longtail.errors import LongtailError
from longtail.kernels.fresh import QUANTILE_BITS

__all__ = ["Constant", "Normal", "TruncatedNormal", "Uniform", "Zeros"]

_KNOTS = 2**QUANTILE_BITS + 1


def _normal_quantiles(cut: float) -> np.ndarray:
    normal = NormalDist()
    return np.array([normal.inv_cdf(p) for p in np.linspace(cut, 1 - cut, _KNOTS).tolist()])


class Initializer(Settings):
    def quantiles(self) -> np.ndarray:
        """Evenly spaced quantiles of the distribution, or the one value of a constant."""
        raise NotImplementedError


@dataclass
class Zeros(Initializer):
    def quantiles(self) -> np.ndarray:
        return np.zeros(1)


@dataclass
class Constant(Initializer):
    value: float = setting(0.0)

    def quantiles(self) -> np.ndarray:
        return np.full(1, self.value)


@dataclass
class Uniform(Initializer):
    low: float = setting(-0.05)
    high: float = setting(0.05)

    def quantiles(self) -> np.ndarray:
        if self.low > self.high:
            raise LongtailError(f"Uniform: low must not exceed high, got {self.low} and {self.high}.")
        return np.linspace(self.low, self.high, _KNOTS)


@dataclass
class Normal(Initializer):
    """A normal distribution, whose tails end 3.7 standard deviations from the mean."""

    mean: float = setting(0.0)
    std: float = setting(0.05, low=0)

    def quantiles(self) -> np.ndarray:
        return self.mean + self.std * _normal_quantiles(1e-4)


@dataclass
class TruncatedNormal(Normal):
    """A normal distribution cut off two standard deviations from the mean, as in TensorFlow."""

    def quantiles(self) -> np.ndarray:
        return self.mean + self.std * _normal_quantiles(NormalDist().cdf(-2))


INITIALIZERS = (Zeros, Constant, Uniform, Normal, TruncatedNormal)
