"""Dates and times that are spelled out, as minutes since 1970."""

import datetime
import functools
import re

import numpy as np
import pyarrow as pa

from longtail._arrow import to_numpy
from longtail.data.keys import BadValue, all_shown, floats, shown

ORDERS = DAY_FIRST, MONTH_FIRST, YEAR_FIRST = "day-first", "month-first", "year-first"
_EPOCH, _MINUTE = datetime.datetime(1970, 1, 1), datetime.timedelta(minutes=1)
_LONGEST = 96
_MONTH = r"(?<![a-z])(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}(?![a-z])"
_IN_DIGITS = r"\d\d?[-/.] ?\d\d?[-/.] ?\d{4}|\d\d?/\d\d?/\d\d|\d\d([-.]\d\d){2}"  # But not version 1.2.10.
# What dateutil may see. It would also make a date of "may" or "12".
_SPELLINGS = re.compile(
    rf"(?i)(\d{{4}}[-/.]\d\d?[-/.]\d\d?|([a-z]+,? )?({_IN_DIGITS}))([ T,].*)?"
    rf"|\d\d?:\d\d(:\d\d(\.\d+)?)? ?([ap]m)?|(?=.*\d\D+\d|.*\d{{4}}).*{_MONTH}.*"
)
_ANY_ORDER = re.compile(
    r"([A-Za-z]+,? )?(?P<first>\d\d?)(?P<mark>[/.-]) ?(?P<second>\d\d?)(?P=mark) ?"
    r"(?P<last>\d{4}|\d\d)(?![\d./])"
)
_CLOCK = r"^(?P<before>.*?\d:)(?P<minute>[0-5]\d)(?::\d\d(?:[.,]\d+)?)?(?P<after>.*)$"
_TIDYING = {
    r"(\d{4}):(\d\d:\d\d:\d\d)": r"\1 \2",  # Web servers write 31/Jan/2030:12:00:00.
    r"^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)?(\.\d+)?": r"\1-\2-\3 \4:\5",
    r"(GMT|UTC) ?([-+])": r"\2",  # dateutil would reverse the sign, as POSIX does.
    r"([-+]\d\d:?\d\d|Z)( [A-Z]{3,5}| \([A-Za-z ]+\)|\[.*\])$": r"\1",  # The zone's name, after its offset.
}


def count_dates(texts: list[str]) -> int:
    """How many are dates or times, in some order."""
    texts = [text for text in texts if len(text) <= _LONGEST]
    if not any(_SPELLINGS.fullmatch(_tidied(text)) for text in texts[:32]):
        return 0
    return sum(any(_minutes(text, order) is not None for order in ORDERS) for text in map(_tidied, texts))


def order_among(texts: pa.Array) -> str | None:
    """The order that these dates show."""
    import pyarrow.compute as pc  # Slow to load.

    dates = list(filter(None, map(_ANY_ORDER.match, all_shown(pc.unique(pc.binary_slice(texts, 0, 24))))))
    if dates and all(map(_may_start_with_year, dates)):  # Then only the number of distinct values tells.
        firsts, lasts = ({each[part] for each in dates} for part in ("first", "last"))
        if len(lasts) >= max(20, 3 * len(firsts)):
            return YEAR_FIRST
        return DAY_FIRST if len(firsts) >= max(20, 3 * len(lasts)) else None
    return next(filter(None, map(_order_shown, dates)), None)


def read_dates(texts: pa.Array, order: str | None) -> np.ndarray:
    """NaN for what is none. Without minutes and seconds few differ, so dateutil can take its time."""
    import pyarrow.compute as pc

    tidy = functools.reduce(
        lambda own, change: pc.replace_substring_regex(own, *change), _TIDYING.items(), texts
    )
    before, minute, after = pc.extract_regex(tidy, _CLOCK).flatten()
    hours = pc.coalesce(pc.binary_join_element_wise(before, after, b"00"), tidy).dictionary_encode()
    places, minutes = to_numpy(hours.indices, np.int32), []
    for i, text in enumerate(all_shown(hours.dictionary)):
        try:
            minutes.append(_minutes(text, _order_for(text, order)))
        except ValueError as doubt:
            row, choices = int((places == i).argmax()), f"{DAY_FIRST}, {MONTH_FIRST} or {YEAR_FIRST}"
            raise BadValue("", row, f"{shown(texts, row)!r} {doubt}. Pass --dates {choices}") from None
    return np.array(minutes, np.float64)[places] + np.nan_to_num(floats(minute.view(pa.string())))


def _tidied(text: str) -> str:
    for pattern, replacement in _TIDYING.items():
        text = re.sub(pattern, replacement, text)
    return text


def _order_shown(date: re.Match[str]) -> str | None:
    is_first_large, is_second_large = int(date["first"]) > 12, int(date["second"]) > 12
    return None if is_first_large == is_second_large else DAY_FIRST if is_first_large else MONTH_FIRST


def _may_start_with_year(date: re.Match[str]) -> bool:
    is_padded = all(len(date[part]) == 2 for part in ("first", "second", "last"))
    return is_padded and date["mark"] != "." and int(date["second"]) <= 12 and 1 <= int(date["last"]) <= 31


def _order_for(text: str, known: str | None) -> str | None:
    """It follows from the model's order and the text alone, and never from other rows."""
    if not (date := _ANY_ORDER.match(text)):
        return None
    if known == YEAR_FIRST and len(date["last"]) == 2:
        return known
    own, known = _order_shown(date), None if known == YEAR_FIRST else known
    known = known or (DAY_FIRST if date["mark"] == "." else None)
    if known and own not in (None, known):
        raise ValueError(f"is {own}, unlike other dates")
    if not known and _may_start_with_year(date):
        raise ValueError("may have its day, its month or its year first")
    if not (known or own or int(date["first"]) == int(date["second"])):
        raise ValueError("may have its day or its month first")
    return known or own


@functools.lru_cache(1 << 17)
def _minutes(text: str, order: str | None) -> int | None:
    if len(text) > _LONGEST or not _SPELLINGS.fullmatch(text):
        return None
    from dateutil import parser

    firsts = {"dayfirst": order == DAY_FIRST, "yearfirst": order == YEAR_FIRST}
    try:  # A zone's name without an offset is left out, as it may stand for several.
        time = parser.parse(text, default=_EPOCH, tzinfos=lambda _, offset: offset or 0, **firsts)
        return (time.replace(tzinfo=None) - _EPOCH - (time.utcoffset() or 0 * _MINUTE)) // _MINUTE
    except (ValueError, OverflowError):
        return None
