import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import model_contents, write_csv
from hypothesis import given
from hypothesis import strategies as st

import longtail as lt
from longtail.data.lists import read_lists
from longtail.data.ragged import Ragged
from longtail.data.schema import Column

draws = np.random.default_rng(0)
WORDS = np.array(["red", "7", "007", "it's", "blue", "é", "-3"])
TAGS = [draws.choice(WORDS, draws.integers(0, 4)).tolist() for _ in range(600)]
ROWS = {
    "label": [int(("red" in tags) != (draws.random() < 0.1)) for tags in TAGS],
    "item": draws.integers(0, 9, 600).tolist(),
    "tags": TAGS,
}


def write_parquet(path="rows.parquet", **changes):
    pq.write_table(pa.table(ROWS | changes), path, row_group_size=250)


@given(st.lists(st.lists(st.integers(0, 9), max_size=5), max_size=6), st.data())
def test_ragged_behaves_like_a_list_of_lists(lists, data):
    def plain(ragged):
        return [each.tolist() for each in np.split(ragged.values, ragged.offsets[1:])[:-1]]

    ragged = Ragged.from_lengths(np.array([x for each in lists for x in each], int), list(map(len, lists)))
    part, rows = data.draw(st.slices(len(lists))), data.draw(st.permutations(range(len(lists))))
    assert plain(ragged[part]) == lists[part] and plain(ragged[np.array(rows, int)]) == [
        lists[i] for i in rows
    ]
    assert plain(ragged.last(2)) == [each[-2:] for each in lists]
    assert plain(ragged.keeping(ragged.values > 4)) == [[x for x in each if x > 4] for each in lists]
    assert plain(Ragged.joined([ragged[1:], ragged], int)) == lists[1:] + lists


@pytest.mark.parametrize(
    ("separator", "spell"),
    [
        ("|", "|".join),
        ("|", lambda tags: " | ".join(tags) + "|"),
        ("::", "::".join),
        ("space", lambda tags: "  ".join(tags)),
        (",", ", ".join),
        (",", repr),  # As pandas saves a list,
        ("space", lambda tags: str(np.array(tags))),  # and an array.
    ],
)
def test_joined_text_gives_the_model_of_parquets_lists(cli, small_chunks, separator, spell):
    write_parquet()
    write_csv("rows.csv", ROWS | {"tags": list(map(spell, TAGS))})
    cli("train rows.parquet --out lists")
    cli(f"train rows.csv --list tags={separator}")
    assert model_contents("model") == model_contents("lists")
    expected = cli("predict lists rows.parquet").numbers
    assert cli("predict model rows.csv").numbers == cli("predict model rows.parquet").numbers == expected
    assert cli(f"predict lists rows.csv --list Tags={separator}").numbers == expected


@pytest.mark.parametrize(
    ("separator", "cells", "lists"),
    [
        ("space", ["['a b' 'c']", "[1. 7.]", "x y", "[]"], [["a b", "c"], [1, 7], ["x", "y"], []]),
        (
            ",",
            ["['a, b', None, 'c']", "[np.int64(1), np.str_('d')]", "[a b, 2.]"],
            [["a, b", "c"], [1, "d"], ["a b", 2]],
        ),
    ],
)
def test_lists_as_python_prints_them(separator, cells, lists):
    column = Column("tags", "list", separator=separator.replace("space", " "))
    found = read_lists(column, pa.array(cells))
    assert found.lengths.tolist() == list(map(len, lists))
    assert found.values.tolist() == lt.hash_ids([each for own in lists for each in own]).tolist()


def test_the_latest_separator_is_kept_and_another_is_noticed(cli, refused):
    for name, separator in (("bars.csv", "|"), ("commas.csv", ",")):
        write_csv(name, ROWS | {"tags": [separator.join([*tags, "x"]) for tags in TAGS]})
    cli("train bars.csv --list tags=|"), cli("train commas.csv --resume --list tags=,")
    assert "--list 'tags=|'" in refused("predict model bars.csv")
    assert cli("predict model commas.csv").out == cli("predict model bars.csv --list tags=|").out


@pytest.mark.parametrize(
    "tags",
    [
        pa.array([each or None for each in TAGS]),
        pa.array([[None, *each, ""] for each in TAGS], pa.large_list(pa.large_string())),
        pa.array(TAGS, pa.list_(pa.dictionary(pa.int32(), pa.string()))),
    ],
)
def test_nulls_and_arrow_types_change_nothing(cli, tags):
    write_parquet(), write_parquet("other.parquet", tags=tags)
    cli("train rows.parquet --out plain"), cli("train other.parquet")
    assert model_contents("model") == model_contents("plain")


def test_the_linear_model_finds_the_tag_that_matters(cli):
    write_parquet()
    assert cli("train rows.parquet --json").json["auc"] > 0.78
    strongest = cli("inspect model --json").json["strongest"][0]
    assert (strongest["feature"], strongest["value"]) == ("tags", "red")


def test_a_history_keeps_its_last_items(cli):
    write_parquet(), write_parquet("cut.parquet", tags=[each[-2:] for each in TAGS])
    cli("train rows.parquet --history tags:item --history-length 2")
    cli("train cut.parquet --history tags:item --out cut")
    assert model_contents("model") == model_contents("cut")


def test_long_lists_of_common_keys_stay_calibrated(cli):
    lists = draws.integers(0, 40, (3000, 300))
    labels = draws.random(3000) < 1 / (1 + np.exp(7.5 - (lists == 0).sum(axis=1)))
    pq.write_table(pa.table({"label": labels, "words": list(lists)}), "rows.parquet")
    result = cli("train rows.parquet --json").json
    assert result["auc"] > 0.8 and result["calibration"] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("changes", "options", "cause"),
    [
        ({"tags": [[1.0]] * 599 + [[2.0, 0.5]]}, "", "column 'tags': a list holds 0.5"),
        ({"tags": [[[1]]] * 600}, "", "--ignore tags"),
        ({"tags": ["a b"] * 600}, "--history tags:item", "--list 'tags=|'"),
        ({"tags": ["0.5 -1.25"] * 600}, "--list tags=space", "a list holds 0.5"),
        ({"tags": ["[[1, 2], [3]]"] * 600}, "--list tags=,", "only lists of ids"),
        ({}, "--label tags", "holds lists"),
        ({}, "--numeric tags", "holds lists"),
        ({}, "--cross tags,item", "holds lists"),
        ({}, "--history tags:label", "one id a row"),
        ({}, "--history tags:itme", "Did you mean 'item'"),
        ({}, "--history-length 3", "needs --history"),
    ],
)
def test_bad_lists_are_named(refused, changes, options, cause):
    write_parquet(**changes)
    assert cause in refused(f"train rows.parquet {options}")


def test_a_column_that_changes_its_kind_is_named(cli, refused):
    (
        write_parquet(),
        write_parquet("listed.parquet", item=TAGS),
        write_parquet("text.parquet", tags=["a|b"] * 600),
    )
    cli("train rows.parquet")
    assert "column 'item': it holds lists" in refused("predict model listed.parquet")
    assert "row 1, column 'tags': expected a list" in refused("predict model text.parquet")
    assert "does not read as a list" in refused("predict model rows.parquet --list item=,")
