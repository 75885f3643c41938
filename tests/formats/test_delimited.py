"""What delimited text leaves open, and the options that settle it."""

import io
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import clicks, model_contents, write_csv

from longtail.data.files import Files
from longtail.data.source import Dialect, Expected

ROWS = clicks(2000)
PLACES = {
    "cp1252": ["Besançon", "München", "São Paulo", "Århus"],
    "cp1251": ["Москва", "Казань", "Самара"],
    "cp932": ["東京", "大阪", "名古屋"],
    "utf-16": ["東京", "München", "😀"],
}


def cells(path, **dialect):
    pieces = Files([Path(path)], Expected(dialect=Dialect(**dialect))).pieces(["x"])
    return [cell.decode() for piece in pieces for cell in piece.table["x"].to_pylist()]


@pytest.mark.parametrize("ascii_rows", [0, 1500])
@pytest.mark.parametrize("encoding", PLACES)
def test_an_encoding_is_found_wherever_it_first_shows(cli, small_chunks, monkeypatch, encoding, ascii_rows):
    monkeypatch.setattr("longtail.data.text.HEAD_BYTES", 2048)
    places = PLACES[encoding]
    sites = ROWS["site"][:ascii_rows] + [places[user % len(places)] for user in ROWS["user"][ascii_rows:]]
    text = write_csv("clean.csv", ROWS | {"site": sites}).read_text(encoding="utf-8")
    Path("other.csv").write_bytes(text.encode(encoding))
    cli("train clean.csv --out clean")
    assert ("--encoding" in cli("train other.csv").err) == (encoding != "utf-16")
    assert model_contents("model") == model_contents("clean")


def test_bytes_that_are_no_text_are_named(cli, refused, small_chunks, monkeypatch):
    monkeypatch.setattr("longtail.data.text.HEAD_BYTES", 2048)
    lines = write_csv("rows.csv", ROWS | {"site": ["Köln"] * 2000}).read_bytes().splitlines()
    lines[1900] = lines[1900].decode().encode("cp1252")
    Path("rows.csv").write_bytes(b"\n".join(lines))
    assert "row 1900 (line 1901): the text is not valid utf-8" in refused("train rows.csv")
    assert cli("train rows.csv --skip-bad-rows --json").json["rows"] == 1999
    assert cli("train rows.csv --encoding latin-1 --json --overwrite").json["rows"] == 2000


@pytest.mark.parametrize(
    ("written", "decimal", "read"),
    [
        (["1,5", "-2,25", "3", "", "NA", "1,5E-3"], None, ["1.5", "-2.25", "3", "", "NA", "1.5E-3"]),
        (["1.234,5", "1.234", "1,234", "12 345,6"], None, ["1234.5", "1234", "1.234", "12345.6"]),
        (["1,234.5", "1,234", "1.234", "1,234,567"], None, ["1234.5", "1234", "1.234", "1234567"]),
        (["1,234", "999"], None, ["1,234", "999"]),
        (["1,234", "999"], ",", ["1.234", "999"]),
        (["1,234", "999"], ".", ["1234", "999"]),
        (["1.234", "999"], None, ["1.234", "999"]),
        (["1.234", "999"], ",", ["1234", "999"]),
        (["Paris, France", "1,5", "Rome"], None, ["Paris, France", "1,5", "Rome"]),
    ],
)
def test_the_decimal_mark(tmp_path, written, decimal, read):
    path = write_csv(tmp_path / "rows.csv", {"label": [1] * len(written), "x": written}, delimiter=";")
    assert cells(path, decimal=decimal) == read


def test_one_column_s_decimal_comma_settles_another_s_thousands(tmp_path):
    (tmp_path / "rows.csv").write_text("label;x;y\n1;1.234;0,5\n0;999;2\n")
    assert cells(tmp_path / "rows.csv") == ["1234", "999"]


def test_ids_and_lists_keep_their_commas(cli):
    rows = ROWS | {"site": [f"{user % 5},{user % 3 + 1}" for user in ROWS["user"]]}
    write_csv("rows.csv", rows, delimiter=";"), pq.write_table(pa.table(rows), "rows.parquet")
    for option in ("--categorical site", "--list site=,"):
        cli(f"train rows.csv --overwrite {option}")
        assert cli("predict model rows.csv").out == cli("predict model rows.parquet").out


def test_inferred_ids_and_times_are_read_alike_in_training_and_after(cli):
    sizes = [
        ["38,5", "40", "41,5", "S", "M"][user % 3 if i % 11 else 3 + i % 2]
        for i, user in enumerate(ROWS["user"])
    ]
    rows = {
        "label": ROWS["label"],
        "size": sizes,
        "date": [f"45{user % 1000:03},25" for user in ROWS["user"]],
    }
    assert "time" in cli("train", write_csv("rows.csv", rows, delimiter=";")).err
    cli("train rows.csv --categorical size --time date --out declared")
    assert model_contents("model") == model_contents("declared")
    assert len(set(cli("predict model rows.csv").numbers)) > 60


def test_a_model_of_decimal_commas_does_not_guess_at_a_lone_point(cli, refused):
    Path("rows.csv").write_text("label;price\n" + "1;3.200,50\n0;5,5\n" * 40)
    Path("new.csv").write_text("price\n3.200\n")
    cli("train rows.csv")
    assert "3.200 (column 'price') may mark thousands" in refused("predict model new.csv")
    for mark, plain in ((",", "3200"), (".", "3.2")):
        Path("plain.csv").write_text(f"price\n{plain}\n")
        assert cli(f"predict model new.csv --decimal {mark}").out == cli("predict model plain.csv").out


def test_a_short_header_is_settled_by_naming_the_columns(cli, refused):
    text = write_csv("rows.csv", {"number": range(2000), **ROWS}).read_text()
    Path("rows.csv").write_text(text.removeprefix("number,"))  # As R writes row names.
    assert "--columns" in refused("train rows.csv")
    assert "3 names" in refused("train rows.csv --columns a,b,c")
    cli("train rows.csv --columns number,label,user,site,price --ignore number")
    cli("train --out clean", write_csv("clean.csv", ROWS))
    assert model_contents("model") == model_contents("clean")
    bare = write_csv("bare.csv", ROWS, header=False)
    assert (
        cli("predict clean --columns label,user,site,price", bare).out == cli("predict clean clean.csv").out
    )


def test_a_title_above_rows_with_no_header(cli):
    Path("titled.csv").write_text("Clicks\n" + write_csv("rows.csv", ROWS, header=False).read_text())
    cli("train titled.csv --skip-lines 1"), cli("train rows.csv --out clean")
    assert model_contents("model") == model_contents("clean")


def test_ids_beyond_int64_stay_apart(cli):
    ids = [2**64 - 1 - user for user in ROWS["user"]]
    write_csv("rows.csv", ROWS | {"user": ids})
    pq.write_table(pa.table(ROWS | {"user": pa.array(ids, pa.uint64())}), "rows.parquet")
    Path("rows.jsonl").write_text("".join(f'{{"user": {each}, "site": "x", "price": 1}}\n' for each in ids))
    cli("train rows.csv"), cli("train rows.parquet --out other")
    assert model_contents("model") == model_contents("other")
    assert len(set(cli("predict model rows.jsonl").numbers)) == len(set(ids))


@pytest.mark.parametrize("late", [["a", "b"], ["0.25", "7.5"], ["0,25", "7,5"]])
def test_a_column_whose_first_values_come_late_is_learned(cli, small_chunks, late):
    labels = np.random.default_rng(0).integers(0, 2, 6000).tolist()
    values = [None] * 3000 + [late[label] for label in labels[3000:]]
    write_csv("rows.csv", {"label": labels, "same": [1] * 6000, "late": values}, delimiter=";")
    write_csv("new.csv", {"same": [1, 1], "late": [each.replace(",", ".") for each in late]})
    cli("train rows.csv")
    low, high = cli("predict model new.csv").numbers
    assert low < 0.2 and high > 0.8


@pytest.fixture
def piped(cli, monkeypatch):
    def run(line, path, **more):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path(path).read_bytes())))
        return cli(line, **more)

    return run


@pytest.mark.parametrize("options", ["", "--epochs 2"])
@pytest.mark.parametrize("name", ["rows.csv", "rows.gz", "rows.parquet", "rows.jsonl", "rows.arrows"])
def test_standard_input_is_like_a_file(cli, piped, small_chunks, monkeypatch, name, options):
    monkeypatch.setattr("longtail.data.text.HEAD_BYTES", 2048)
    monkeypatch.setattr("longtail.data.files._SURVEYED_BYTES", 1)
    table = pa.table(ROWS)
    (
        pq.write_table(table, "rows.parquet"),
        table.to_pandas().to_json("rows.jsonl", orient="records", lines=True),
    )
    with pa.output_stream("rows.gz") as file, pa.ipc.new_stream("rows.arrows", table.schema) as stream:
        file.write(write_csv("rows.csv", ROWS).read_bytes()), stream.write_table(table)
    cli(f"train rows.csv --out clean {options}"), piped(f"train - {options}", name)
    assert model_contents("model") == model_contents("clean")
    assert piped("predict model -", name).out == cli("predict model rows.csv").out


def test_a_pipe_is_named_and_is_read_once(piped):
    Path("bad.csv").write_text("label,a\n1,x\n0\n0,y\n")
    assert "standard input, row 2" in piped("train -", "bad.csv", code=1).err
    assert "only once" in piped("train rows.csv --valid -", write_csv("rows.csv", ROWS), code=1).err


def test_limits_are_refused_by_name(refused):
    Path("long.csv").write_text("label,a\n1,x\n0," + "y" * (30 << 20))
    assert "row 2 (line 3): the row is longer than the limit of 16 MB" in refused("train long.csv")
    Path("list.csv").write_text("label,a\n1,x\n0," + "y " * 250_000 + "y")
    assert "row 2 (line 3), column 'a': it holds 250,001 values" in refused("train list.csv --list a=space")
