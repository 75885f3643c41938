"""Formats whose rows name their own fields, and columns that hold records."""

import gzip
import json
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import clicks, model_contents, write_csv

ROWS = clicks(1200)
RECORDS = pa.table(ROWS).to_pylist()


def write_jsonl(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def test_a_record_s_fields_are_columns(cli):
    nested = [
        {"label": row["label"], "ad": {"site": row["site"], "cost": {"price": row["price"]}}}
        for row in RECORDS
    ]
    write_csv("flat.csv", {"label": ROWS["label"], "ad.site": ROWS["site"], "ad.cost.price": ROWS["price"]})
    pq.write_table(pa.Table.from_pylist(nested), "rows.parquet")
    cli("train flat.csv --out flat")
    for path in ("rows.parquet", write_jsonl("rows.jsonl", nested)):
        cli("train --overwrite", path)
        assert model_contents("model") == model_contents("flat")


@pytest.mark.parametrize("spell", [list, lambda tags: [str(tags[0]), *tags[1:]] if tags else None])
def test_arrays_are_lists(cli, small_chunks, spell):
    tags = [list(range(user % 4)) for user in ROWS["user"]]
    pq.write_table(pa.table(ROWS | {"tags": tags}), "rows.parquet")
    write_jsonl("rows.jsonl", [row | {"tags": spell(own)} for row, own in zip(RECORDS, tags, strict=True)])
    cli("train rows.parquet --out lists"), cli("train rows.jsonl")
    assert model_contents("model") == model_contents("lists")


def test_a_field_that_comes_late_is_used_or_named(cli, refused, small_chunks, monkeypatch):
    write_jsonl("rows.jsonl", [*RECORDS[:1100], *(row | {"promo": "x"} for row in RECORDS[1100:])])
    assert "promo" in cli("train rows.jsonl").err
    monkeypatch.setattr("longtail.data.files._SURVEYED_BYTES", 5000)
    message = refused("train rows.jsonl --out other --skip-bad-rows")
    assert "row 1101, column 'promo'" in message and "--ignore promo" in message
    cli("train rows.jsonl --out other --categorical promo")
    assert len(cli("predict other rows.jsonl").numbers) == 1200
    assert "no column 'promo'" in refused("predict other", write_jsonl("early.jsonl", RECORDS))


def test_keys_match_in_any_case_and_any_part_may_lack_one(cli):
    Path("parts").mkdir()
    write_jsonl("parts/0.jsonl", RECORDS[:600])
    write_jsonl(
        "parts/1.jsonl",
        [{name.upper(): row[name] for name in row if name != "site"} for row in RECORDS[600:]],
    )
    (
        cli("train parts"),
        cli("train --out clean", write_csv("rows.csv", ROWS | {"site": ROWS["site"][:600] + [""] * 600})),
    )
    assert model_contents("model") == model_contents("clean")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('{"label": 1, "user": ', "one JSON object a line"),
        ("[1, 2]", "not an object"),
        ("null", "not an object"),
        ('{"label": 1} {"label": 0}', "Extra data"),
        ('{"label": 1, "user": ' + "[" * 100_000, "too deep"),
        ('{"label": 1, "user": ' + "[" * 100_000 + "]" * 100_000 + "}", "too deep"),
        ('{"label": 1, "user": [1, 2]}', "column 'user': it holds a list"),
        ('{"label": 1, "site": "\\ud800"}', "column 'site': the text is not valid Unicode"),
        ('{"label": 1, "price": Infinity}', "column 'price'"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_line_is_named_or_skipped(cli, refused, line, words):
    cli("train", write_jsonl("good.jsonl", RECORDS))
    lines = Path("good.jsonl").read_text().splitlines()
    Path("bad.jsonl").write_text("\n".join([*lines[:7], line, *lines[7:]]))
    message = refused("predict model bad.jsonl")
    assert "row 8" in message and words in message
    found = cli("predict model bad.jsonl --skip-bad-rows").out.splitlines()
    assert found.pop(7) == "nan" and found == cli("predict model good.jsonl").out.splitlines()


def test_a_null_record_s_fields_are_missing(cli):
    rows = [{"label": row["label"], "ad": {"site": row["site"]} if row["site"] else None} for row in RECORDS]
    cli("train", write_jsonl("rows.jsonl", rows))
    assert cli("inspect model --json").json["schema"]["columns"] == {"ad.site": "id"}
    alone = [
        cli("predict model", write_jsonl("one.jsonl", [{"ad": ad}])).out for ad in (None, {}, {"site": None})
    ]
    assert len(set(alone)) == 1


@pytest.mark.parametrize("value", ["a", [0.5], [["a"]], [{"a": 1}]])
def test_what_is_no_list_of_ids_is_named(cli, refused, value):
    write_jsonl(
        "rows.jsonl", [row | {"tags": value if i == 9 else ["a", 1]} for i, row in enumerate(RECORDS)]
    )
    assert "row 10, column 'tags'" in refused("train rows.jsonl")
    assert cli("train rows.jsonl --skip-bad-rows --json").json["skipped"] == 1


def test_too_many_fields_are_refused(refused):
    assert "the limit is 20,000" in refused(
        "train", write_jsonl("rows.jsonl", ({f"k{i}": 1} for i in range(25_000)))
    )


@pytest.mark.parametrize(
    "ids", [[1, 2.5, 1234567890123], [1, True, [1, 2], "=x", {"b64": "eA=="}, None, 2**70]]
)
def test_kept_json_is_verbatim(cli, ids):
    cli("train", write_jsonl("rows.jsonl", RECORDS))
    write_jsonl("new.jsonl", [RECORDS[1] | {"id": each} for each in ids])
    (
        cli("predict model new.jsonl --keep id --out out.json.gz"),
        cli("predict model new.jsonl --keep id --out out.pq"),
    )
    lines = gzip.decompress(Path("out.json.gz").read_bytes()).splitlines()
    assert json.dumps([json.loads(line)["id"] for line in lines]) == json.dumps(ids)
    assert [each and json.loads(each) for each in pq.read_table("out.pq")["id"].to_pylist()] == ids
    assert ("'=x" if "=x" in ids else "\n1234567890123,") in cli("predict model new.jsonl --keep id").out


def test_keeping_a_feature_changes_no_prediction(cli):
    cli("train", write_jsonl("rows.jsonl", [row | {"site": row["site"] or 7} for row in RECORDS]))
    kept = cli("predict model rows.jsonl --keep site,price --out-format jsonl").out.splitlines()
    assert [json.loads(line)["prediction"] for line in kept] == cli("predict model rows.jsonl").numbers


def test_other_json_is_named(refused):
    Path("rows.json").write_text(json.dumps(RECORDS, indent=1))
    assert "one JSON object a line" in refused("train rows.json")


def test_a_model_of_partitions_reads_one_of_them(cli, refused):
    pq.write_to_dataset(pa.table(ROWS), "data", partition_cols=["site"])
    assert "site" in cli("train data").err
    write_csv(
        "one.csv", pa.Table.from_pylist([row for row in RECORDS if row["site"] == "site-3"]).to_pydict()
    )
    assert cli("predict model data/site=site-3").out == cli("predict model one.csv").out
    Path("data/_delta_log").mkdir()
    assert "Delta table" in refused("predict model data")


def test_tfrecord(tmp_path):
    """In a process of its own, as it loads TensorFlow."""
    program = Path(__file__).with_name("tfrecord_checks.py")
    done = subprocess.run([sys.executable, program], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
