"""Reading the label: one of two classes, or a number."""

import collections
import math
import re
import shlex
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from longtail._arrow import to_arrow
from longtail.data.keys import BadValue, all_shown, as_text, column_keys, shown
from longtail.data.numbers import strict_numbers
from longtail.errors import LongtailError
from longtail.table.distinct import distinct, first_places

_POSITIVE_WORDS = ("1", "true", "yes", "t", "y")
_MISSING = ("", "nan", "null")
_NEITHER, _FEW = -1.0, 8


def _number(value: str) -> float:
    try:
        return float(value)
    except ValueError:
        return math.nan


def canonical(value: str) -> str:
    """One spelling for Yes and yes, and for 1, +1 and 1.0."""
    number = _number(value)
    return str(int(number)) if number.is_integer() and abs(number) < 2**53 else value.strip().casefold()


def _distinct(column: Any) -> tuple[list[str], np.ndarray]:
    """The column's values in order of appearance, and which of them each row holds."""
    column = column if pa.types.is_integer(column.type) else as_text(column)
    keys, codes = distinct(column_keys(column)[0][0])
    firsts = first_places(codes, len(keys))
    if len(firsts) <= _FEW:  # `take` would load all of Arrow's functions.
        return [shown(column, row) for row in firsts.tolist()], codes
    return all_shown(column.take(to_arrow(firsts))), codes


def _negative_then_positive(commoner: str, rarer: str) -> tuple[str, str]:
    """The positive class is the larger number, else a word like "yes", else the rarer value."""
    if math.isfinite(_number(commoner)) and math.isfinite(_number(rarer)):
        return (commoner, rarer) if _number(commoner) < _number(rarer) else (rarer, commoner)
    return (rarer, commoner) if commoner in _POSITIVE_WORDS else (commoner, rarer)


@dataclass
class Classes:
    """The values that mean each class. A class that has none yet takes the first new value."""

    positive: list[str] = field(default_factory=list)
    negative: list[str] = field(default_factory=list)

    def extend(self, positive: list[str], negative: list[str]) -> None:
        for values, own, other in (
            (positive, self.positive, self.negative),
            (negative, self.negative, self.positive),
        ):
            for value in values:
                if canonical(value) in map(canonical, other):
                    raise LongtailError(
                        f"The label {value!r} cannot be both --positive and --negative, "
                        "nor change sides in a saved model."
                    )
                if canonical(value) not in map(canonical, own):
                    own.append(value)

    def complete(self, sample: Any) -> None:
        """Settle from the first rows what the user has not."""
        if self.positive or self.negative:
            return
        found, codes = _distinct(sample)
        values = found[:100]  # More can only end in an error.
        counts: collections.Counter[str] = collections.Counter()
        for value, count in zip(values, np.bincount(codes).tolist(), strict=False):
            if canonical(value) not in _MISSING:
                counts[canonical(value)] += count
        spelled = {canonical(value): value for value in reversed(values)}
        common = sorted(counts, key=lambda value: (-counts[value], value))[:2]
        negative, positive = _negative_then_positive(*[*common, "", ""][:2])
        self.negative = [spelled[negative]] if negative else []
        self.positive = [spelled[positive]] if positive else []

    def read(self, name: str, column: Any) -> np.ndarray:
        """1 or 0 for each row, and NaN where the label is missing."""
        values, codes = _distinct(column)
        labels = np.array(list(map(self._meaning, values)), np.float32).take(codes)
        if len(rows := np.flatnonzero(labels == _NEITHER)):
            raise BadValue(name, rows, self._third_value(shown(column, rows[0])))
        return labels

    def _meaning(self, value: str) -> float:
        key = canonical(value)
        if key in _MISSING:
            return math.nan
        sides = ((1.0, self.positive), (0.0, self.negative))
        for meaning, known in sides:
            if key in map(canonical, known):
                return meaning
        for meaning, known in sides:
            if not known:
                known.append(value)
                return meaning
        return _NEITHER

    def _third_value(self, value: str) -> str:
        positive, negative = (", ".join(map(repr, values)) for values in (self.positive, self.negative))
        cause = f"{value!r} is a third label value, beside {positive} (positive) and {negative} (negative)"
        if math.isfinite(_number(value)):
            cause += ". To predict a number, pass --task regression"
        elif example := self._respelling(value):
            return f"{cause}. If it is another spelling, pass {example}"
        return f"{cause}. To count it as one of those, list it in --positive or --negative"

    def _respelling(self, value: str) -> str | None:
        """The options for ``y`` beside yes and no; or for ``no.``, which suggests ``yes.`` too."""
        sides = {"--positive": self.positive[0], "--negative": self.negative[0]}
        for flag, known in sides.items():
            if value.startswith(known) and re.fullmatch(r"\W+", ending := value[len(known) :]):
                return " ".join(f"{each} {shlex.quote(own + ending)}" for each, own in sides.items())
            if canonical(known).startswith(canonical(value)):
                return f"{flag} {shlex.quote(f'{known},{value}')}"
        return None


def read_targets(name: str, column: Any) -> np.ndarray:
    return strict_numbers(name, column, ", which --task regression needs")


def read_weights(name: str, column: Any) -> np.ndarray:
    weights = strict_numbers(name, column)
    if len(rows := np.flatnonzero(weights < 0)):
        raise BadValue(name, rows, f"the weight {shown(column, rows[0])} is negative")
    return weights
