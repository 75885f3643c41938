"""The same rows give the same model, however they are stored."""

import csv
import gzip
import itertools
import json
import lzma
import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import clicks, model_contents, part, write_csv
from hypothesis import given
from hypothesis import strategies as st

from longtail.data.files import Files
from longtail.data.source import Expected

ROWS = clicks(2500)


def edited(change):
    def write():
        Path("other.csv").write_bytes(change(Path("clean.csv").read_bytes()))
        return "other.csv"

    return write


def compressed(suffix):
    def write():
        with pa.output_stream(f"other.csv.{suffix}") as file:
            file.write(Path("clean.csv").read_bytes())
        return f"other.csv.{suffix}"

    return write


def parquet(**types):
    def write():
        columns = {name: pa.array(values) for name, values in ROWS.items()}
        columns |= {name: columns[name].cast(kind) for name, kind in types.items()}
        pq.write_table(pa.table(columns), "other.parquet", row_group_size=700)
        return "other.parquet"

    return write


def arrow(writer, name):
    def write():
        table = pa.table(ROWS)
        with writer(name, table.schema) as file:
            file.write_table(table, 700)
        return name

    return write


def json_lines(change=dict):
    def write():
        rows = (change(dict(zip(ROWS, row, strict=True))) for row in zip(*ROWS.values(), strict=True))
        Path("other.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return "other.jsonl"

    return write


def partitions():
    """In runs of one site, so that the rows keep their order."""
    for number, (site, run) in enumerate(itertools.groupby(range(2500), lambda row: ROWS["site"][row])):
        if number == 30:
            break
        rows = list(run)
        place = Path(f"parts/{number}/site={site or '__HIVE_DEFAULT_PARTITION__'}".replace("-", "%2D"))
        place.mkdir(parents=True)
        pq.write_table(pa.table(part(ROWS, rows[0], rows[-1] + 1)).drop_columns("site"), place / "000000_0")
    write_csv("parts/rest.csv", part(ROWS, rows[-1] + 1))
    return "parts"


def xz():
    Path("other.csv.xz").write_bytes(lzma.compress(Path("clean.csv").read_bytes()))
    return "other.csv.xz"


def decimal_commas(text):
    return text.replace(b",", b";").replace(b".", b",")


def folder():
    Path("days").mkdir()
    write_csv("days/day_2.csv", part(ROWS, 0, 333))
    pq.write_table(pa.table(part(ROWS, 333, 1900)), "days/day_9.parquet")
    Path("elsewhere").mkdir()
    Path("days/day_10").symlink_to("../elsewhere")
    Path("elsewhere/loop").symlink_to("../days")
    write_csv("elsewhere/rows.tsv", dict(reversed(part(ROWS, 1900).items())), delimiter="\t")
    for name in ("_SUCCESS", ".DS_Store", "README.txt"):
        Path("days", name).write_text("not data")
    return "days"


def gzip_in_two_members():
    text = Path("clean.csv").read_bytes()
    Path("other.CSV.GZ").write_bytes(gzip.compress(text[:999]) + gzip.compress(text[999:]))
    return "other.CSV.GZ"


VARIANTS = {
    "gzip": gzip_in_two_members,
    "zstd": compressed("zst"),
    "tabs": lambda: write_csv("other.txt", ROWS, delimiter="\t"),
    "semicolons and quotes": lambda: write_csv("other.csv", ROWS, delimiter=";", quoting=csv.QUOTE_ALL),
    "crlf and a byte-order mark": edited(lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n")),
    "cr": edited(lambda text: text.replace(b"\n", b"\r")),
    "spaces": edited(lambda text: text.replace(b",", b", ")),
    "blank rows": edited(lambda text: b"\n" + text.replace(b"\n1", b"\n\n  \n1") + b"\n\n"),
    "rows of separators": edited(lambda text: text.replace(b"\n1", b"\n,,,\n1", 9) + b",,,\n"),
    "no last line feed": edited(bytes.rstrip),
    "a trailing separator": edited(lambda text: text.replace(b"\n", b",\n")),
    "missing values spelled out": edited(
        lambda text: text.replace(b",\n", b",NA\n").replace(b",,", b",null,")
    ),
    "another order of columns": lambda: write_csv("other.csv", dict(reversed(ROWS.items()))),
    "a pandas index": lambda: write_csv("other.csv", {"": range(2500), **ROWS}),
    "ids as floats": lambda: write_csv("other.csv", ROWS | {"user": [float(user) for user in ROWS["user"]]}),
    "parquet": parquet(),
    "parquet of other types": parquet(label=pa.bool_(), user=pa.float64(), price=pa.string()),
    "a folder": folder,
    "xz": xz,
    "a title": edited(lambda text: b"Clicks, March 2030\nExported by: ads\n\n" + text),
    "a wide title": edited(lambda text: b"Exported by,ads,on,2030-01-01,for,you\n" + text),
    "spaces, and quotes only late": edited(
        lambda text: re.sub(rb"(site-\d)(?!(?s:.){900})", rb'"\1"', text.replace(b",", b", "))
    ),
    "a title in a sheet": edited(lambda text: b"Clicks,,,\n,,,\n" + text),
    "excel's separator line": edited(lambda text: b"sep=;\r\n" + text.replace(b",", b";")),
    "decimal commas": edited(decimal_commas),
    "decimal commas in quotes": edited(lambda text: re.sub(rb"(\d+)\.(\d+)", rb'"\1,\2"', text)),
    "spaces before quotes": edited(lambda text: re.sub(rb"(site-\d)", rb'"\1"', text.replace(b",", b", "))),
    "utf-16": edited(lambda text: text.decode().replace(",", "\t").replace("\n", "\r\n").encode("utf-16")),
    "utf-16 with no mark": edited(lambda text: text.decode().encode("utf-16-be")),
    "a pandas index saved twice": lambda: write_csv("other.csv", {"Unnamed: 0": range(2500), **ROWS}),
    "arrow": arrow(pa.ipc.new_file, "other.feather"),
    "an arrow stream with no suffix": arrow(pa.ipc.new_stream, "stream"),
    "json lines": json_lines(),
    "json lines without nulls": json_lines(lambda row: {k: v for k, v in row.items() if v is not None}),
    "json lines of mixed types": json_lines(
        lambda row: row | {"user": [str, float, int][row["user"] % 3](row["user"])}
    ),
    "partitions": partitions,
}


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("variant", VARIANTS)
def test_the_same_rows_give_the_same_model(cli, request, variant, streamed):
    write_csv("clean.csv", ROWS)
    other = VARIANTS[variant]()
    if streamed:
        request.getfixturevalue("small_chunks")
    cli("train clean.csv --out clean --cross user,site")
    cli("train --out other --cross site,user", other)
    assert model_contents("other") == model_contents("clean")


CELLS = st.text(',"\n\r a5', max_size=6)


@given(
    st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=30),
    st.integers(1, 60),
    st.sampled_from(["\n", "\r\n"]),
)
def test_text_is_cut_only_between_rows(tmp_path, monkeypatch, rows, chunk_bytes, newline):
    monkeypatch.setattr("longtail.data.text._CHUNK_BYTES", chunk_bytes)
    columns = dict(zip(["label", "b"], zip(*rows, strict=True), strict=True))
    path = write_csv(tmp_path / "rows.csv", columns, lineterminator=newline, quoting=csv.QUOTE_ALL)
    tables = [
        piece.chunk.table
        for piece in Files([path], Expected(kinds={"label": "id", "b": "id"})).pieces(["label", "b"])
    ]
    assert [
        tuple(cell.decode() for cell in row.values()) for table in tables for row in table.to_pylist()
    ] == rows


def test_na_is_missing_in_a_column_of_integers(cli):
    for name, missing in (("empty", None), ("spelled", "NA")):
        write_csv("rows.csv", ROWS | {"user": [user if user % 5 else missing for user in ROWS["user"]]})
        cli(f"train rows.csv --out {name}")
    assert model_contents("spelled") == model_contents("empty")


def test_a_quote_inside_a_field_is_a_letter(cli, small_chunks):
    text = write_csv("rows.csv", ROWS).read_text().replace("site-3", 'disk 5"')
    Path("rows.csv").write_text(text)
    assert cli("train rows.csv --json").json["rows"] == 2500


@pytest.mark.parametrize("delimiter", [",", "\t"])
def test_two_stray_quotes_do_not_swallow_the_rows_between_them(cli, refused, delimiter):
    sites = [{100: '"best shoes', 150: 'tv 55"'}.get(i, site) for i, site in enumerate(ROWS["site"])]
    write_csv("rows.txt", ROWS | {"site": sites}, delimiter=delimiter, quoting=csv.QUOTE_NONE, quotechar=None)
    message = refused("train rows.txt")
    assert "row 101" in message and "--no-quotes" in message
    assert cli("train rows.txt --no-quotes --json").json["rows"] == 2500
    assert len(cli("predict model rows.txt --no-quotes").numbers) == 2500


@pytest.mark.parametrize(("delimiter", "options"), [(";", []), ("|", []), ("^", ["--delimiter", "^"])])
def test_a_comma_in_the_header_is_not_the_delimiter(cli, delimiter, options):
    write_csv("rows.txt", {"label": ROWS["label"], "price, 'EUR',": ROWS["price"]}, delimiter=delimiter)
    assert "price, 'EUR'," in cli("train rows.txt", *options).err


def test_a_row_may_be_longer_than_a_block(cli):
    write_csv("rows.csv", ROWS | {"site": [*ROWS["site"][:-2], "x" * 5_000_000, "y"]})
    assert cli("train rows.csv --json").json["rows"] == 2500


def test_prediction_matches_columns_by_name(cli):
    write_csv("rows.csv", ROWS)
    cli("train rows.csv")
    write_csv(
        "new.csv",
        {"extra": ROWS["user"], " PRICE": ROWS["price"], "Site": ROWS["site"], "user": ROWS["user"]},
    )
    expected = cli("predict model rows.csv").numbers
    assert len(expected) == 2500
    assert cli("predict model new.csv").numbers == expected
    assert cli("predict model", parquet()()).numbers == expected
    write_csv("one.csv", part(ROWS, 7, 8))
    assert cli("predict model one.csv").numbers == expected[7:8]


def test_a_file_without_a_header_may_lose_its_label(cli, refused):
    write_csv("rows.csv", ROWS, header=False)
    write_csv("new.csv", {name: ROWS[name] for name in ("user", "site", "price")}, header=False)
    assert cli("train rows.csv --json").json["rows"] == 2500
    assert cli("predict model new.csv").numbers == cli("predict model rows.csv").numbers
    assert "no column 'c1'" in refused("predict model", write_csv("named.csv", ROWS))
    write_csv("short.csv", {name: ROWS[name] for name in ("label", "user", "site")}, header=False)
    assert "unclear which is missing" in refused("predict model short.csv")
    assert "no column '1'" in refused("train rows.csv --overwrite --label 1")


def test_an_empty_line_of_a_single_column_gets_a_prediction(cli):
    write_csv("rows.csv", {name: ROWS[name] for name in ("label", "site")})
    cli("train rows.csv")
    Path("new.csv").write_text("site\nsite-1\n\nsite-2\n")
    assert len(set(cli("predict model new.csv").numbers)) == 3
