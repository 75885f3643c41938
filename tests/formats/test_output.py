"""Skipping bad rows, and what ``predict`` writes."""

import csv
import io
import json
import math
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import clicks, model_contents, write_csv

ROWS = clicks(3000)
MALFORMED = {5: "1,5", 6: "1,5,x,1.5,9,9", 1200: "0", 2999: "1,2,3"}
BAD_VALUES = {1000: "1,5,x,cheap", 1001: "1,inf,x,2", 2500: "0,5,x,1e99"}
BAD_LABELS = {700: "maybe,5,x,1.5", 2100: ",5,x,1.5"}


def write_bad(bad):
    header, *lines = write_csv("good.csv", ROWS).read_text().splitlines()
    for row in sorted(bad):
        lines.insert(row, bad[row])
    lines.insert(3, " ")
    Path("bad.csv").write_text("\n".join([header, *lines]))


def test_skipped_rows_are_counted_and_leave_no_trace(cli, small_chunks):
    write_bad(MALFORMED | BAD_VALUES | BAD_LABELS)
    cli("train good.csv --out good")
    done = cli("train bad.csv --skip-bad-rows --json")
    assert (done.json["rows"], done.json["skipped"]) == (3000, 9)
    for words in ("9 of 3,009", "4 like bad.csv, row 6 (line 8): expected 4", "2 like bad.csv, row 701"):
        assert words in done.err
    assert model_contents("model") == model_contents("good")
    expected = cli("evaluate model good.csv --json --group user").json | {"skipped": 9}
    assert cli("evaluate model bad.csv --skip-bad-rows --json --group user").json == pytest.approx(expected)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_skipped_row_keeps_its_place_among_predictions(cli, small_chunks, threads):
    write_bad(MALFORMED | BAD_VALUES)
    cli("train good.csv")
    done = cli(f"predict model bad.csv --skip-bad-rows --keep site --out-format jsonl --threads {threads}")
    rows = list(map(json.loads, done.out.splitlines()))
    assert [i for i, row in enumerate(rows) if row["prediction"] is None] == sorted(MALFORMED | BAD_VALUES)
    assert [rows[i]["site"] for i in (5, 1000)] == [None, "x"] and "Skipped 7 of 3,007" in done.err
    found = cli("predict model bad.csv --skip-bad-rows").numbers
    assert [each for each in found if not math.isnan(each)] == cli("predict model good.csv").numbers


def test_a_respelled_label_names_its_options_and_is_too_common_to_skip(cli, refused):
    write_csv("train.csv", ROWS | {"label": [["<=50K", ">50K"][each] for each in ROWS["label"]]})
    write_csv("test.csv", ROWS | {"label": [["<=50K.", ">50K."][each] for each in ROWS["label"]]})
    cli("train train.csv --positive >50K")
    assert "pass --positive '>50K.' --negative '<=50K.'" in refused("evaluate model test.csv")
    assert "too many to skip" in refused("evaluate model test.csv --skip-bad-rows")
    expected = cli("evaluate model train.csv --json").json
    assert cli("evaluate model test.csv --json --positive >50K. --negative <=50K.").json == pytest.approx(
        expected
    )


FORMULAS = ["=1+1", "+cmd|x", "-2+3", "@SUM(A1)", "\t=1", "\r1", " =1", '=HYPERLINK("a","b")', "-"]
HARMLESS = ["-123", "+1.5", "-1e-7", "007", "a=b", "1,50", 'say "hi"\nthere', "é", "x;=1", ""]


@pytest.fixture
def notes(cli):
    cli("train", write_csv("rows.csv", ROWS))
    values = FORMULAS + HARMLESS
    rows = {name: own[: len(values)] for name, own in ROWS.items()} | {
        "=note": values,
        "id": range(len(values)),
    }
    write_csv("new.csv", rows, quoting=csv.QUOTE_ALL), pq.write_table(pa.table(rows), "new.parquet")
    return values


@pytest.mark.parametrize("source", ["new.csv", "new.parquet"])
@pytest.mark.parametrize(("out", "delimiter"), [("out.csv", ","), ("out.tsv", "\t")])
def test_formulas_are_escaped_and_counted(cli, notes, source, out, delimiter):
    assert f"run {len(FORMULAS) + 1} of" in cli(f"predict model {source} --keep ID,=note --out {out}").err
    header, *rows = csv.reader(io.StringIO(Path(out).read_bytes().decode(), newline=""), delimiter=delimiter)
    assert header == ["ID", "'=note", "prediction"]
    ids, written, predictions = zip(*rows, strict=True)
    assert list(written) == ["'" + each for each in FORMULAS] + HARMLESS and ids == tuple(
        map(str, range(len(notes)))
    )
    assert list(map(float, predictions)) == cli(f"predict model {source}").numbers


@pytest.mark.parametrize(("source", "first_id"), [("new.csv", "0"), ("new.parquet", 0)])
def test_parquet_and_json_lines_are_verbatim(cli, notes, source, first_id):
    for out in ("out.parquet", "out.jsonl"):
        assert not cli(f"predict model {source} --keep id,=note --out {out}").err
    rows = pq.read_table("out.parquet").to_pylist()
    assert rows == list(map(json.loads, Path("out.jsonl").read_text().splitlines()))
    assert [row["=note"] for row in rows] == notes and rows[0]["id"] == first_id
    assert [row["prediction"] for row in rows] == cli(f"predict model {source}").numbers


def test_a_kept_feature_is_as_it_was_written(cli, refused, notes):
    Path("new.csv").write_text("user;site;price\n7;x;1,50\n")
    assert cli("predict model new.csv --keep price").out.startswith('price,prediction\n"1,50",0.')
    assert "no column 'id' to keep" in refused("predict model new.csv --keep id")
