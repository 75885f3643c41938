"""Reading dates and times, as minutes since 1970. One with a zone is moved to UTC."""

import contextlib
import datetime
import functools
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from longtail._arrow import to_arrow, to_mask, to_numpy
from longtail.data.keys import BadValue, all_shown, as_text, column_keys, floats, shown, whole
from longtail.data.numbers import MISSING_TEXT, NUMBER_TEXT, is_numeric, read_numbers
from longtail.data.schema import Time
from longtail.kernels.text import MISSING

DAY = 24 * 60
DAY_FIRST, MONTH_FIRST = "day-first", "month-first"
_EPOCH = datetime.datetime(1970, 1, 1)
_FIRST_YEAR, _LAST_YEAR = 1973, 2099  # Of times that are written as numbers.
_MONTH = r"(?<![a-z])(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}(?![a-z])"
_EITHER_ORDER = re.compile(r"([A-Za-z]+,? )?(\d\d?)([/.-]) ?(\d\d?)\3 ?(\d{4}|\d\d)(?![\d./])")
_IN_DIGITS = r"\d\d?[-/.] ?\d\d?[-/.] ?\d{4}|\d\d?/\d\d?/\d\d|\d\d([-.]\d\d){2}"  # But not version 1.2.10.
# What dateutil may see. It would also make a date of "may" or "12".
_SPELLINGS = re.compile(
    rf"(?i)(\d{{4}}[-/.]\d\d?[-/.]\d\d?|([a-z]+,? )?({_IN_DIGITS}))([ T,].*)?|\d{{8}}T\d{{4}}.*"
    rf"|\d\d?:\d\d(:\d\d(\.\d+)?)? ?([ap]m)?|(?=.*\d\D+\d|.*\d{{4}}).*{_MONTH}.*"
)
_CLOCK = r"^(?P<before>.*?\d:)(?P<minute>[0-5]\d)(?::\d\d(?:[.,]\d+)?)?(?P<after>.*)$"
_LOGGED = r"(/\d{4}):", r"\1 "  # Web servers write 31/Jan/2030:12:00:00.
_SAYS_TIME = re.compile(r"(?i)(?<![a-z])(ts|dt|day|hour|time|date)(?![a-z])|time_?stamp|(time|date|_at)$")
_SAYS_DATE = re.compile(
    r"(?i)^(day|dt|datetime|timestamp)$|date$|_at$"
)  # A time of 45,000 may be a duration.
_LEAST_SHARE = 0.9  # Of a column's values that must be times.
_TRIED_FIRST, _LONGEST = 256, 64


def infer_time(name: str, values: pa.Array, is_declared: bool) -> Time | None:
    """Numbers are taken for times only if the column's name says so too."""
    if _is_typed(values.type):
        return Time()
    present, first = np.flatnonzero(column_keys(values)[1][0] != MISSING), []
    if len(present) and not is_numeric(values.type):
        first = all_shown(values.slice(present[0], _TRIED_FIRST))
        first = [re.sub(*_LOGGED, text) for text in first if text and not MISSING_TEXT.match(text)]
    texts = [text for text in first if not NUMBER_TEXT.match(text)]
    if not texts and (is_declared or _SAYS_TIME.search(name)):
        numbers = read_numbers(values)[0]
        form = _form_of(numbers[numbers > 0], _LEAST_SHARE if is_declared else 1)
        is_likely = form is not None and (form != "spreadsheet" or _SAYS_DATE.search(name))
        return Time(form=form) if is_declared or is_likely else None
    if not (is_declared or any(map(_SPELLINGS.fullmatch, [text[:_LONGEST] for text in texts[:32]]))):
        return None
    fitting = sum(
        any(_minutes(text, order) is not None for order in (DAY_FIRST, MONTH_FIRST)) for text in texts
    )
    if not is_declared and fitting < _LEAST_SHARE * len(first):
        return None
    import pyarrow.compute as pc  # Slow to load.

    return Time(order=_order_shown(all_shown(pc.unique(pc.binary_slice(as_text(values), 0, 24)))))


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
    if is_number.any():
        form = _form_of(numbers[is_number], 0.5, time.form) or "seconds"
        minutes[is_number] = _FORMS[form](numbers[is_number])
    if len(others):
        try:
            minutes[others] = _from_spelled(values.take(to_arrow(others)), time.order)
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
        found = (
            months.view(np.int64) % 12
            if part == "month"
            else days - months.astype("datetime64[D]").view(np.int64)
        )
        found = found + 1
    return to_arrow(np.where(np.isnan(minutes), np.nan, found))


def _is_typed(kind: pa.DataType) -> bool:
    return pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_time(kind)


def _from_typed(values: pa.Array) -> np.ndarray:
    kind = values.type
    counts = to_numpy(values, np.int64 if kind.bit_width == 64 else np.int32).astype(np.int64)
    unit = getattr(kind, "unit", "ms" if kind.bit_width == 64 else None)
    minutes = counts * DAY if unit is None else counts // (60 * 1000 ** ("s", "ms", "us", "ns").index(unit))
    return np.where(to_mask(values.is_null()), np.nan, minutes)


def _from_spelled(texts: pa.Array, order: str | None) -> np.ndarray:
    """Without their minutes and seconds, few of them differ, and dateutil can take its time."""
    import pyarrow.compute as pc

    texts = pc.replace_substring_regex(texts, *_LOGGED)
    before, minute, after = pc.extract_regex(texts, _CLOCK).flatten()
    hours = pc.coalesce(pc.binary_join_element_wise(before, after, b"00"), texts).dictionary_encode()
    spelled = all_shown(hours.dictionary)
    places, found = to_numpy(hours.indices, np.int32), _order_shown(spelled)
    for i, text in enumerate(spelled):
        parts, own = _EITHER_ORDER.match(text), _order_shown([text])
        is_unclear = parts and not (order or found) and int(parts[2]) != int(parts[4])
        if is_unclear or (parts and parts[3] != "." and own not in (None, order or found)):
            row = int((places == i).argmax())
            doubt = f"is {own}, unlike other dates" if own else "may have its day or its month first"
            raise BadValue(
                "", row, f"{shown(texts, row)!r} {doubt}. Pass --dates {DAY_FIRST} or {MONTH_FIRST}"
            )
    minutes = np.array([_minutes(text, order or found) for text in spelled], np.float64)
    return minutes[places] + np.nan_to_num(floats(minute.view(pa.string())))


def _order_shown(texts: list[str]) -> str | None:
    """That of the first date with a day above 12. Failing one, points mean that the day is first."""
    order = None
    for parts in filter(None, map(_EITHER_ORDER.match, texts)):
        if (int(parts[2]) > 12) != (int(parts[4]) > 12):
            return DAY_FIRST if int(parts[2]) > 12 else MONTH_FIRST
        order = DAY_FIRST if parts[3] == "." else order
    return order


@functools.lru_cache(1 << 17)
def _minutes(text: str, order: str | None) -> float | None:
    if len(text) > _LONGEST or not _SPELLINGS.fullmatch(text):
        return None
    from dateutil import parser

    day_first = order == DAY_FIRST and bool(_EITHER_ORDER.match(text))
    try:  # A zone's name without an offset is left out, as it may stand for several.
        time = parser.parse(text, default=_EPOCH, dayfirst=day_first, tzinfos=lambda _, offset: offset or 0)
        return (
            time.replace(tzinfo=None) - _EPOCH - (time.utcoffset() or datetime.timedelta())
        ).total_seconds() // 60
    except (ValueError, OverflowError):
        return None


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


def _form_of(numbers: np.ndarray, least_share: float, likeliest: str | None = None) -> str | None:
    forms = [likeliest, *_FORMS] if likeliest else _FORMS
    fitting = (form for form in forms if np.isfinite(_FORMS[form](numbers)).mean() >= least_share)
    return next(fitting, None) if len(numbers) else None
