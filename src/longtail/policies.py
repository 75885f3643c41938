"""Which ids get a row, and which lose it again. A policy cannot change, but a table's may be replaced."""

from dataclasses import MISSING, dataclass
from typing import Any, NamedTuple

from longtail._settings import Settings, from_json, setting
from longtail.kernels.bloom import MOST_COUNTED
from longtail.kernels.ledger import MOST_COUNT

__all__ = ["BloomFilter", "CountFilter", "Expiry", "LfuCap", "LruCap", "SmallWeight"]


class Policy(Settings):
    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self):
            raise AttributeError(
                f"A {type(self).__name__} cannot change. Give table.admission or table.eviction a new one."
            )
        super().__setattr__(name, value)


@dataclass
class CountFilter(Policy):
    """An id reads as zeros and has no row until it has occurred ``n`` times in updates."""

    n: int = setting(MISSING, low=1, high=MOST_COUNT, whole=True)


@dataclass
class BloomFilter(Policy):
    """``CountFilter`` with approximate counts, in fixed memory: 14 bytes for each of ``ids`` by default.

    With that many ids waiting, a count is too high at about ``error_rate``. Then all counts are halved.
    """

    n: int = setting(MISSING, low=1, high=MOST_COUNTED, whole=True)
    ids: int = setting(1_000_000, low=1, high=2_000_000_000, whole=True)
    error_rate: float = setting(0.01, low=1e-4, high=0.5)


@dataclass
class Expiry(Policy):
    """``evict`` forgets the ids that were not updated for more than ``steps`` steps."""

    steps: int = setting(MISSING, low=0, whole=True)


@dataclass
class SmallWeight(Policy):
    """``evict`` forgets the rows whose ``l2_loss``, ``Σw²/2``, is below ``threshold``."""

    threshold: float = setting(MISSING, low=0)


@dataclass
class LruCap(Policy):
    """A call that leaves more than ``keys`` rows evicts the least recently updated, down to 95% of that."""

    keys: int = setting(MISSING, low=1, whole=True)


@dataclass
class LfuCap(Policy):
    """A call that leaves more than ``keys`` rows evicts those with the lowest counts, down to 95% of that."""

    keys: int = setting(MISSING, low=1, whole=True)


Admission = CountFilter | BloomFilter
Eviction = Expiry | SmallWeight | LruCap | LfuCap
_KINDS = (CountFilter, BloomFilter, Expiry, SmallWeight, LruCap, LfuCap)


class Policies(NamedTuple):
    admission: Admission | None = None
    eviction: tuple[Eviction, ...] = ()
    counting: bool = False  # Each id has a count and an age.

    @staticmethod
    def checked(admission: Any, eviction: Any, counting: bool) -> "Policies":
        if admission is not None and type(admission) not in _KINDS[:2]:
            raise TypeError(f"admission must be one such as longtail.CountFilter(3), got {admission!r}.")
        listed = () if eviction is None else eviction if isinstance(eviction, list | tuple) else (eviction,)
        if any(type(each) not in _KINDS[2:] for each in listed):
            raise TypeError(
                f"eviction must be one such as longtail.Expiry(steps=1000), or a list, got {eviction!r}."
            )
        if len({LruCap if type(each) is LfuCap else type(each) for each in listed}) < len(listed):
            raise ValueError(f"eviction takes one Expiry, one SmallWeight and one cap at most, got {listed}.")
        needed = admission is not None or any(type(each) is not SmallWeight for each in listed)
        return Policies(admission, tuple(listed), bool(counting) or needed)

    def of_kind(self, *kinds: type) -> Any:
        return next((each for each in (self.admission, *self.eviction) if type(each) in kinds), None)

    def to_json(self) -> dict[str, Any]:
        return {
            "admission": self.admission and self.admission.to_json(),
            "eviction": [each.to_json() for each in self.eviction],
            "counting": self.counting,
        }

    @staticmethod
    def from_json(saved: dict[str, Any]) -> "Policies":
        admission = saved["admission"] and from_json(_KINDS, saved["admission"])
        eviction = tuple(from_json(_KINDS, each) for each in saved["eviction"])
        return Policies(admission, eviction, saved["counting"])
