import datetime as dt

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import model_contents, write_csv
from hypothesis import given
from hypothesis import strategies as st

from longtail.data.keys import BadValue
from longtail.data.schema import Time
from longtail.data.times import part_of, read_times

EPOCH = dt.datetime(1970, 1, 1)
rng = np.random.default_rng(0)
TIMES = [
    dt.datetime(2024, 1, 1) + dt.timedelta(minutes=each) for each in rng.integers(0, 99_999, 1500).tolist()
]
LABELS = [int(rng.random() < 0.1 + 0.4 * (time.hour >= 18) + 0.4 * (time.weekday() >= 5)) for time in TIMES]
EAST = dt.timezone(dt.timedelta(hours=5, minutes=30))
FORMATS = [
    "%Y-%m-%d %H:%M:%S",
    "%Y-%m-%dT%H:%M:%S.%fZ",
    "%Y/%m/%d %H:%M",
    "%d.%m.%Y %H:%M",
    "%d/%m/%Y %H:%M:%S",
    "%-m/%-d/%y %-I:%M %p",
    "%d-%b-%Y %H:%M",
    "%B %d, %Y %I:%M:%S %p",
    "%a, %d %b %Y %H:%M:%S GMT",
    "%d/%b/%Y:%H:%M:%S +0000",
    "%Y-%m-%d %H:%M:%S UTC",
    "%Y%m%dT%H%M%S",
    "%Y%m%d%H%M%S",
    "%y-%m-%d %H:%M",
    "%d/%m/%y %H:%M",
    "%d%b%Y:%H:%M:%S",
    "%Y-%m-%d %H:%M:%S +0000 UTC",
]
SPELLINGS = {form: lambda time, form=form: time.strftime(form) for form in FORMATS} | {
    "another zone": lambda time: time.replace(tzinfo=dt.UTC).astimezone(EAST).isoformat(),
    "another zone, in words": lambda time: (
        f"{time.replace(tzinfo=dt.UTC).astimezone(EAST):%d %b %Y %H:%M %z}"
    ),
    "javascript": lambda time: (
        f"{time + dt.timedelta(hours=1):%a %b %d %Y %T} GMT+0100 (Central European Time)"
    ),
    "an offset from GMT": lambda time: f"{time - dt.timedelta(hours=5):%F %T} GMT-5",
    "java": lambda time: f"{time + dt.timedelta(hours=1):%FT%T}+01:00[Europe/Paris]",
    "compact, with an offset": lambda time: f"{time + dt.timedelta(minutes=330):%Y%m%dT%H%M%S}+05:30",
    "seconds": lambda time: int((time - EPOCH).total_seconds()),
    "milliseconds": lambda time: int((time - EPOCH).total_seconds()) * 1000 + 999,
    "nanoseconds": lambda time: int((time - EPOCH).total_seconds()) * 10**9,
}


def rows_with(spell, name="seen_at"):
    return {"label": LABELS, name: [spell(time) if i % 50 else None for i, time in enumerate(TIMES)]}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_model_of_timestamps(cli, spelling):
    pq.write_table(pa.table(rows_with(lambda time: time)), "rows.parquet")
    assert cli("train rows.parquet --out typed --json").json["auc"] > 0.75
    cli("train", write_csv("rows.csv", rows_with(SPELLINGS[spelling])))
    assert model_contents("model") == model_contents("typed")
    order = {"%d/%m": "day-first", "%-m/%": "month-first", "%y-%m": "year-first"}.get(
        spelling[:5], "day-first"
    )
    assert cli(f"predict typed rows.csv --dates {order}").out == cli("predict model rows.parquet").out


@given(
    st.datetimes(dt.datetime(1900, 1, 1), dt.datetime(2200, 1, 1)), st.sampled_from(["%F %T", "%d %B %Y %T"])
)
def test_the_parts_are_the_calendar_s(time, form):
    minutes = read_times("", pa.array([time.strftime(form)]), Time())
    assert minutes.tolist() == [(time - EPOCH) // dt.timedelta(minutes=1)]
    parts = [part_of(minutes, part)[0].as_py() for part in ("hour", "weekday", "day", "month")]
    assert parts == [time.hour, time.isoweekday(), time.day, time.month]


def test_dates_that_fit_either_order_are_not_guessed(cli, refused):
    def early(form):
        return rows_with(lambda time: time.replace(day=time.day % 12 + 1).strftime(form))

    cli("train --out iso", write_csv("iso.csv", early("%Y-%m-%d")))
    (
        write_csv("days.csv", early("%d/%m/%Y")),
        write_csv("months.csv", rows_with(lambda time: f"{time:%m/%d/%Y}")),
    )
    assert "--dates day-first" in refused("train days.csv")
    assert "may have its day or its month first" in refused("predict iso days.csv --skip-bad-rows")
    cli("train days.csv --dates day-first")
    assert model_contents("model") == model_contents("iso")
    assert cli("predict iso days.csv --dates day-first").out == cli("predict model days.csv").out
    assert "is month-first, unlike other dates" in refused("predict model months.csv")


@pytest.mark.parametrize(
    ("texts", "order", "doubt"),
    [
        (["13/02/2030", "01/02/2030"], None, "its day or its month"),
        (["13.02.2030", "02.13.2030"], None, "is month-first"),
        (["02.01.2030", "02.13.2030"], "day-first", "is month-first"),
        (["1/13/30", "24-01-15"], None, "or its year first"),
    ],
)
def test_no_date_is_read_by_its_neighbours(texts, order, doubt):
    with pytest.raises(BadValue, match=doubt) as raised:
        read_times("", pa.array(texts), Time(order))
    assert raised.value.rows.tolist() == [1]


@pytest.mark.parametrize(
    ("name", "spell", "options", "kind"),
    [
        ("hour", lambda time: f"{time:%y%m%d%H}", "", "time"),
        ("day", lambda time: f"{time:%Y%m%d}", "", "time"),
        ("clock", lambda time: f"{time:%H:%M}", "", "time"),
        ("x", SPELLINGS["seconds"], "", "number+id"),
        ("x", SPELLINGS["seconds"], "--time x", "time"),
        ("x", lambda time: (time - dt.datetime(1899, 12, 30)).days, "--time x", "time"),
        ("date", lambda time: (time - dt.datetime(1899, 12, 30)).days, "", "time"),
        ("x", lambda time: f"{time:%F}", "--categorical x", "id"),
        ("hour", lambda time: time.hour, "", "number+id"),
        ("watch_time", lambda time: 30_000 + time.minute, "", "number+id"),
        ("month", lambda time: f"{time:%b}", "", "id"),
        ("version", lambda time: f"{time.month}.{time.day}.{10 + time.hour}", "", "id"),
        ("title", lambda time: f"May Day {time.hour} ({1950 + time.minute})", "", "id"),
    ],
)
def test_what_counts_as_a_time(cli, name, spell, options, kind):
    cli(f"train {options}", write_csv("rows.csv", rows_with(spell, name)))
    assert cli("inspect model --json").json["schema"]["columns"] == {name: kind}


def test_a_bad_time_is_named_and_a_part_can_be_crossed(cli, refused):
    rows = rows_with(dt.datetime.isoformat) | {"user": [i % 3 for i in range(1500)]}
    rows["seen_at"][8] = "2024-02-30T10:00:00"
    write_csv("rows.csv", rows)
    assert "row 9 (line 10), column 'seen_at': '2024-02-30T10:00:00' is not a date" in refused(
        "train rows.csv"
    )
    cli("train rows.csv --skip-bad-rows --cross user,Seen_At:hour")
    features = {each["name"]: each["keys"] for each in cli("inspect model --json").json["features"]}
    assert features["seen_at:hour & user"] == 3 * 25 and features["seen_at:weekday"] == 8
