import gzip
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import clicks, files_in, write_csv

ROWS = clicks(3000)


@pytest.fixture
def untouched_model(cli, small_chunks):
    write_csv("good.csv", ROWS)
    cli("train good.csv")
    before = files_in("model")
    yield
    assert files_in("model") == before


@pytest.mark.parametrize(
    "command", ["train bad.csv --overwrite", "train bad.csv --resume", "evaluate model bad.csv"]
)
@pytest.mark.parametrize("row", [40, 2900])
@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("1,5,x", ["expected 4 fields", "found 3"]),
        ("1,5,x,1.5,9", ["expected 4 fields", "found 5"]),
        ("maybe,5,x,1.5", ["'label'", "'maybe' is a third label", "--positive"]),
        (",5,x,1.5", ["'label'", "missing"]),
        ("1,5,x,inf", ["'price'", "'inf' is not finite"]),
        ("1,-Infinity,x,1.5", ["'user'", "not finite"]),
        ("1,5,x,1e99", ["'price'", "too large"]),
        ('1,5,x,"1.5', ["never closes"]),
    ],
)
def test_a_bad_row_is_named(untouched_model, refused, command, row, line, words):
    lines = Path("good.csv").read_text().splitlines()
    lines[row] = line
    lines.insert(3, "")
    Path("bad.csv").write_text("\n".join(lines))
    message = refused(command)
    assert all(word in message for word in [f"bad.csv, row {row} (line {row + 2})", *words]), message


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("bad.csv", b"", "empty"),
        ("bad.csv", b"\n \n", "empty"),
        ("bad.csv", b"label,user\n", "no rows"),
        ("bad.csv.gz", gzip.compress(b""), "empty"),
        ("bad.csv.gz", gzip.compress(b"label,a\n" + b"1,x\n0,y\n" * 999)[:-12], "cannot be read"),
        ("bad.csv.gz", b"label,a\n1,x\n", "cannot be read"),
        ("bad.parquet", b"label,a\n1,x\n", "cannot be read"),
        ("bad.csv", b"\x89PNG\0\0\0", "not text"),
        ("bad.csv", b"click,a\n1,x\n0,y\n", "pass --label"),
        ("bad.csv", b"label,a,a\n1,x,y\n", "two columns are named 'a'"),
        ("bad.csv", b"label;a\n1;2\n0;1,500\n", "--decimal"),
        ("bad.csv", b'label,a\n1,"$1,200.50"\n0,$3\n', "--categorical a"),
        ("bad.csv", b"My report\n\n1,x\n0,y\n", "--skip-lines"),
        ("bad.csv", b"label,a\n7,1,x\n8,0,y\n", "has 2 names, but the rows below have 3 fields"),
        ("bad.xlsx", b"PK\x03\x04\0\0", "save it as CSV"),
        ("bad.csv", b"label,a\n1,2.5 kg\n0,3 kg\n", "a unit"),
        ("bad.csv", b"label,a\n,x\n,y\n", "label is missing"),
        ("bad.csv", b"label\n1\n0\n", "no column to learn from"),
        ("bad.csv", b"label,a\n1,x\n1,y\n", "every label is '1'"),
        ("bad.csv", b"label,a\n1.5,x\n2.5,y\n3.5,z\n", "--task regression"),
        ("bad.csv", b"label," + b"a" * 2**20, "longer than"),
        ("bad.csv", b"label," + b",".join(b"a%d" % i for i in range(20_001)), "limit is 20,000"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_is_named(untouched_model, refused, name, content, words):
    Path(name).write_bytes(content)
    message = refused("train --overwrite", name)
    assert name in message and words in message


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--label clicked", "good.csv: no column 'clicked' for --label"),
        ("--ignore usr", "Did you mean 'user'"),
        ("--cross user,nope", "'nope' for --cross"),
        ("--cross user", "two or more"),
        ("--cross user,label", "both --label and in a --cross"),
        ("--ignore user --numeric user", "both --ignore and --numeric"),
        ("--numeric site", "is not a number"),
        ("--weight price", "row 1 (line 2), column 'price': the weight is missing"),
        ("--task ranking", "binary, regression"),
        ("--model forest", "--model"),
        ("--epochs 0", "--epochs"),
        ("--lr -1", "lr must be"),
        ("--lr nan", "lr must be"),
        ("--optimizer adam --l1 1", "setting of FTRL"),
        ("--label user --task regression --optimizer sgd --lr 50", "diverged"),
        ("--valid nowhere.csv", "nowhere.csv: no such file"),
        ("--resume", "only one"),
        ("--out good.csv", "must name a folder"),
    ],
)
def test_a_bad_option_is_named(untouched_model, refused, options, words):
    assert words in refused(f"train good.csv --overwrite {options}")


def test_text_after_the_sample_in_a_number_column(untouched_model, refused):
    write_csv("bad.csv", ROWS | {"price": [*ROWS["price"][:-1], "12 kg"]})
    message = refused("predict model bad.csv --out scores.txt")
    assert "row 3000" in message and "--categorical price" in message
    assert sorted(path.name for path in Path().iterdir()) == ["bad.csv", "good.csv", "model"]


def test_bad_values_in_parquet(untouched_model, refused):
    for column, words in [
        ({"price": [*ROWS["price"][:-1], float("inf")]}, "bad.parquet, row 3000, column 'price'"),
        ({"user": [*ROWS["user"][:-1], 2.0**60]}, "row 3000, column 'user': 1.15292e+18 is too large"),
        ({"site": [[{"a": 1}]] * 3000}, "--ignore site"),
    ]:
        pq.write_table(pa.table(ROWS | column), "bad.parquet")
        assert words in refused("train bad.parquet --overwrite")


def test_a_later_file_s_missing_column_is_found_before_training(untouched_model, cli):
    write_csv("bad.csv", {"label": [1], "user": [1], "site": ["x"]})
    assert cli("train good.csv bad.csv --overwrite", code=1).err.startswith(
        "Error: bad.csv: no column 'price'"
    )


def test_predictions_never_replace_their_input(untouched_model, refused):
    assert "one of the inputs" in refused("predict model good.csv --out ./good.csv")


def test_a_failed_first_run_leaves_no_folder(refused):
    Path("bad.csv").write_text("label,a\n1\n")
    refused("train bad.csv --out fresh")
    assert not Path("fresh").exists()
    assert "no saved model" in refused("predict fresh bad.csv")


def test_control_characters_are_escaped(cli):
    write_csv("rows.csv", {"label": [0, 1] * 40, "a\x1b[2J": ["\x1b]0;x\x07", "b"] * 40})
    assert "\x1b" not in cli("train rows.csv").err + cli("inspect model").out
