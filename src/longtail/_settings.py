"""Dataclasses of numeric settings that check themselves and can be saved as JSON."""

import dataclasses
import math
import numbers
from typing import Any

from longtail.errors import LongtailError

_LARGEST = 1e30  # Kernels work in float32.


def setting(default: Any, low: float = -_LARGEST, high: float = _LARGEST, *, whole: bool = False) -> Any:
    """A dataclass field that must lie from ``low`` to ``high``, both included."""
    return dataclasses.field(default=default, metadata={"range": (low, high, whole)})


BELOW_ONE = math.nextafter(1, 0)


class Settings:
    """Checks each ``setting`` whenever it is set, so a change between steps is checked too."""

    __dataclass_fields__: Any

    def __setattr__(self, name: str, value: Any) -> None:
        owner = type(self).__name__
        if name not in self.__dataclass_fields__:
            raise AttributeError(f"{owner} has no setting {name!r}, only {list(self.__dataclass_fields__)}.")
        low, high, whole = self.__dataclass_fields__[name].metadata["range"]
        kind = "a whole number" if whole else "a finite number"
        if isinstance(value, bool) or not isinstance(value, numbers.Integral if whole else numbers.Real):
            raise TypeError(f"{owner}: {name} must be {kind}, got {value!r}.")
        if not low <= value <= high:
            limits = [f"at least {low:.12g}"] if low > -_LARGEST else []
            limits += ["below 1" if high == BELOW_ONE else f"at most {high:.12g}"] if high < _LARGEST else []
            raise LongtailError(f"{owner}: {name} must be {', '.join([kind, *limits])}, got {value!r}.")
        object.__setattr__(self, name, math.trunc(value) if whole else float(value))

    def to_json(self) -> dict[str, Any]:
        return {"kind": type(self).__name__, **vars(self)}


def from_json(kinds: Any, saved: dict[str, Any]) -> Any:
    """Rebuild what ``to_json`` described, as one of the classes ``kinds``."""
    settings = dict(saved)
    name = settings.pop("kind")
    return {kind.__name__: kind for kind in kinds}[name](**settings)
