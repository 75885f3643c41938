"""Reading dates and times, as minutes since 1970. One with a zone is moved to UTC."""

import contextlib
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from longtail._arrow import to_arrow, to_mask, to_numpy
from longtail.data.dates import count_dates, order_among, read_dates
from longtail.data.keys import BadValue, all_shown, as_text, column_keys, shown, whole
from longtail.data.numbers import MISSING_TEXT, NUMBER_TEXT, is_numeric, read_numbers
from longtail.data.schema import Time
from longtail.kernels.text import MISSING

DAY = 24 * 60
UNITS = ("s", "ms", "us", "ns")
_FIRST_YEAR, _LAST_YEAR = 1973, 2099  # Of times that are written as numbers.
_SAYS_TIME = re.compile(r"(?i)(?<![a-z])(ts|dt|day|hour|time|date)(?![a-z])|time_?stamp|(time|date|_at)$")
_SAYS_DATE = re.compile(r"(?i)^(day|dt|datetime|timestamp)$|date$|_at$")  # A "time" may be a duration.
_LEAST_SHARE = 0.9  # Of a column's values that must be times.
_TRIED_FIRST = 256


def infer_time(name: str, values: pa.Array, is_declared: bool) -> Time | None:
    """Numbers are taken for times only if the column's name says so too."""
    if _is_typed(values.type):
        return Time()
    first = []
    if not is_numeric(values.type):
        start = int((column_keys(values)[1][0] != MISSING).argmax())
        first = [
            text
            for text in all_shown(values.slice(start, _TRIED_FIRST))
            if text and not MISSING_TEXT.match(text)
        ]
    texts = [text for text in first if not NUMBER_TEXT.match(text)]
    if not texts and (is_declared or _SAYS_TIME.search(name)):
        numbers = read_numbers(values)[0]
        form = _form_of(numbers[numbers > 0], _LEAST_SHARE if is_declared else 1)
        is_likely = form is not None and (form != "spreadsheet" or _SAYS_DATE.search(name))
        return Time(form=form) if is_declared or is_likely else None
    if is_declared or (texts and count_dates(texts) >= _LEAST_SHARE * len(first)):
        return Time(order=order_among(as_text(values)))
    return None


def read_times(name: str, column: Any, time: Time) -> np.ndarray:
    """NaN where there is none."""
    values = whole(column)
    if _is_typed(values.type):
        return _from_typed(values)
    if not is_numeric(values.type):
        values = as_text(values)
        texts = values.take(pa.array(np.arange(len(values)), mask=column_keys(values)[1][0] == MISSING))
        for zone in (None, "UTC"):
            with contextlib.suppress(pa.ArrowInvalid):  # ISO 8601, which is commonest and fastest.
                texts[:_TRIED_FIRST].view(pa.string()).cast(pa.timestamp("ns", zone))
                return _from_typed(texts.view(pa.string()).cast(pa.timestamp("ns", zone)))
    numbers, others = read_numbers(values)
    minutes, is_number = np.full(len(values), np.nan), numbers > 0
    for form in [time.form, *_FORMS] if time.form else _FORMS:
        if len(left := np.flatnonzero(is_number & np.isnan(minutes))):
            minutes[left] = _FORMS[form](numbers[left])
    if len(others):
        try:
            minutes[others] = read_dates(values.take(to_arrow(others)), time.order)
        except BadValue as fault:
            raise fault.moved(name, others[fault.rows]) from None
    is_number[others] = True
    if len(rows := np.flatnonzero(is_number & np.isnan(minutes))):
        advice = f"if the column holds ids, train with --categorical {name}"
        raise BadValue(
            name, rows, f"{shown(values, rows[0])!r} is not a date or a time. Correct it; {advice}"
        )
    return minutes


def part_of(minutes: np.ndarray, part: str) -> pa.Array:
    """As floats, for a missing time has none. Monday is 1."""
    known = np.nan_to_num(minutes).astype(np.int64)
    days = known // DAY
    if part in ("hour", "weekday"):
        found = known % DAY // 60 if part == "hour" else (days + 3) % 7 + 1
    else:
        months = days.astype("datetime64[D]").astype("datetime64[M]")
        starts = months.astype("datetime64[D]").view(np.int64)
        found = 1 + (months.view(np.int64) % 12 if part == "month" else days - starts)
    return to_arrow(np.where(np.isnan(minutes), np.nan, found))


def _is_typed(kind: pa.DataType) -> bool:
    return pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_time(kind)


def _from_typed(values: pa.Array) -> np.ndarray:
    kind = values.type
    counts = to_numpy(values, np.int64 if kind.bit_width == 64 else np.int32).astype(np.int64)
    unit = getattr(kind, "unit", "ms" if kind.bit_width == 64 else None)
    minutes = counts * DAY if unit is None else counts // (60 * 1000 ** UNITS.index(unit))
    return np.where(to_mask(values.is_null()), np.nan, minutes)


def _counted(per_minute: float, zero: int = 0) -> Callable[[np.ndarray], np.ndarray]:
    def read(numbers: np.ndarray) -> np.ndarray:
        minutes = np.floor(numbers / per_minute + 1e-4) + zero
        years = 1970 + minutes / (365.25 * DAY)
        return np.where((years >= _FIRST_YEAR) & (years <= _LAST_YEAR), minutes, np.nan)

    return read


def _run_together(clock_fields: int, century: int = 0) -> Callable[[np.ndarray], np.ndarray]:
    def read(numbers: np.ndarray) -> np.ndarray:
        digits = np.minimum(numbers, 1e15).astype(np.int64) * 100 ** (3 - clock_fields)
        _, minute, hour, day, month = (digits // 100**i % 100 for i in range(5))
        year = digits // 100**5
        fits = (year >= 10) & (year < 100) if century else (year >= _FIRST_YEAR) & (year <= _LAST_YEAR)
        fits &= (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31) & (hour < 24) & (minute < 60)
        months = ((year + century - 1970) * 12 + month - 1).astype("datetime64[M]")
        days = months.astype("datetime64[D]").view(np.int64) + day - 1
        return np.where(fits, days * DAY + hour * 60 + minute, np.nan)

    return read


_FORMS = {
    "YYYYMMDD": _run_together(0),
    "YYMMDDhh": _run_together(1, century=2000),
    "YYYYMMDDhh": _run_together(1),
    "YYYYMMDDhhmm": _run_together(2),
    "YYYYMMDDhhmmss": _run_together(3),
    "seconds": _counted(60),
    "milliseconds": _counted(60e3),
    "microseconds": _counted(60e6),
    "nanoseconds": _counted(60e9),
    "spreadsheet": _counted(1 / DAY, -25_569 * DAY),  # Days since the end of 1899.
}


def _form_of(numbers: np.ndarray, least_share: float) -> str | None:
    fitting = (form for form, read in _FORMS.items() if np.isfinite(read(numbers)).mean() >= least_share)
    return next(fitting, None) if len(numbers) else None
