"""libsvm, libffm and Vowpal Wabbit text, and sparse columns in other formats."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from helpers import model_contents, write_csv
from hypothesis import given
from hypothesis import strategies as st
from public_data import SPARSE_SETS
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

import longtail as lt
from longtail.data.files import Files
from longtail.data.source import Expected

rng = np.random.default_rng(0)
MATRIX = scipy.sparse.random_array((1500, 40), density=0.2, rng=rng, format="csr", dtype=np.float32)
LABELS = (rng.random(1500) < 1 / (1 + np.exp(-MATRIX @ rng.normal(0, 3, 40)))).astype(int)
MAPS = [
    dict(zip(row.indices.tolist(), row.data.tolist(), strict=True)) for row in scipy.sparse.csr_matrix(MATRIX)
]


def read(path, text):
    """Each row, with its texts decoded and without its empty columns."""
    Path(path).write_bytes(text.encode())
    files = Files([Path(path)], Expected())
    rows = [row for piece in files.pieces(files.first.names.all) for row in piece.table.to_pylist()]

    def plain(value):
        if isinstance(value, list):
            return [(name.decode(), number) for name, number in value]
        return value.decode() if isinstance(value, bytes) else value

    return [{name: plain(value) for name, value in row.items() if value not in ([], b"")} for row in rows]


NUMBERS = st.floats(-1e30, 1e30).flatmap(
    lambda x: st.sampled_from([repr(x), f"{x:.3g}", f"{x:+.25f}", f"{x:E}"])
)
ROWS = st.lists(st.dictionaries(st.integers(0, 10**9), NUMBERS, max_size=4), min_size=1, max_size=8)


@given(ROWS, st.sampled_from([" ", "\t", "  "]), st.sampled_from(["\n", "\r\n", " # a comment\n", "\n\n"]))
def test_libsvm_reads_as_in_scikit_learn(tmp_path, monkeypatch, rows, blank, end):
    monkeypatch.setattr("longtail.data.text._CHUNK_BYTES", 64)
    lines = [blank.join(["-1", "qid:7", *(f"{index}:{row[index]}" for index in sorted(row))]) for row in rows]
    found = read(tmp_path / "rows.libsvm", "# Made up\n" + end.join(lines))
    matrix = load_svmlight_file(tmp_path / "rows.libsvm", zero_based=True, dtype=np.float32)[0]
    assert len(found) == len(rows) and {(row["label"], row["qid"]) for row in found} == {("-1", "7")}
    for row, expected in zip(found, matrix, strict=True):
        pairs = zip(map(str, expected.indices), expected.data.tolist(), strict=True)
        assert [each for each in row.get("features", []) if each[1]] == [each for each in pairs if each[1]]


@pytest.mark.parametrize(
    ("line", "row"),
    [
        ("1 |a x y:2.5 |b z", {"label": "1", "a": [("x", 1), ("y", 2.5)], "b": [("z", 1)]}),
        ("-1 0.5 'one |a:2 x:3 y", {"label": "-1", "weight": 0.5, "tag": "one", "a": [("x", 6), ("y", 2)]}),
        ("1 2 0 id/7|a x", {"label": "1", "weight": 2, "tag": "id/7", "a": [("x", 1)]}),
        ("1 2|a x", {"label": "1", "tag": "2", "a": [("x", 1)]}),
        ("| x :0.5 :0 :2|a", {"features": [("x", 1), ("0", 0.5), ("2", 2)]}),
        ("1 |a x|b y|a z", {"label": "1", "a": [("x", 1), ("z", 1)], "b": [("y", 1)]}),
        ("1 |a city:Köln x:0 y:nan #z", {"label": "1", "a": [("city:Köln", 1), ("#z", 1)]}),
        ("1 |tag x |A " + "y" * 99, {"label": "1", "|tag": [("x", 1)], "A": [("y" * 99, 1)]}),
    ],
)
def test_vowpal_wabbit_s_grammar(tmp_path, line, row):
    assert read(tmp_path / "rows.vw", line) == [{"weight": 1} | row]


def test_namespaces_and_fields_that_come_late_stay_apart(tmp_path, monkeypatch):
    monkeypatch.setattr("longtail.data.text.HEAD_BYTES", 8)
    assert read(tmp_path / "rows.vw", "1 |a x \n1 |b x |c x | x")[1]["features"] == [
        ("b^x", 1),
        ("c^x", 1),
        ("x", 1),
    ]
    assert read(tmp_path / "rows.ffm", "1 0:5:1\n1 0:5:2 3:5:.5")[1] == {
        "label": "1",
        "field_0": [("5", 2)],
        "features": [("3:5", 0.5)],
    }


@given(st.text(" \t\r\n|:#'1.e-aq\0é", max_size=40), st.sampled_from(["vw", "libsvm", "ffm"]))
def test_any_text_is_read_or_refused(tmp_path, text, suffix):
    try:
        assert len(read(tmp_path / f"rows.{suffix}", text)) <= len(text)
    except lt.DataError as error:
        assert f"rows.{suffix}" in str(error)


@pytest.mark.parametrize(
    ("suffix", "good", "bad", "word"),
    [
        ("libsvm", "1 3:1", "1 3:1 4", "'4'"),
        ("libsvm", "1 3:1", "1 3:1,5", "'3:1,5'"),
        ("libsvm", "1 3:1", "1 3:1e99", "'3:1e99'"),
        ("libsvm", "1 3:1", "1 0:3:1", "'0:3:1'"),
        ("libsvm", "1 3:1", "1,2 3:1", "'1,2'"),
        ("ffm", "1 0:3:1", "1 3:1", "'3:1'"),
        ("vw", "1 |a x", "1 x y", "'x'"),
        ("vw", "1 |a x", "1 |a x:1,5", "'x:1,5'"),
        ("vw", "1 |a x", "1 1 0.3 |a x", "'0.3'"),
        ("vw", "1 |a x", "1:2:0.5 |a x", "'1:2:0.5'"),
    ],
)
def test_a_bad_line_is_named_or_skipped(cli, refused, suffix, good, bad, word):
    Path(name := f"rows.{suffix}").write_text(f"{good}\n\n0{good[1:]}\n{bad}\n{good}\n")
    assert f"row 3 (line 4): {word} does not fit" in refused("train", name)
    assert cli("train --skip-bad-rows --json", name).json["skipped"] == 1


def write_all():
    dump_svmlight_file(MATRIX, LABELS, "rows.txt")
    words = [" ".join(f"{name}:{value!r}" for name, value in row.items()) for row in MAPS]
    Path("rows.vw").write_text(
        "".join(f"{label} | {row}\n" for label, row in zip(LABELS, words, strict=True))
    )
    write_csv("rows.csv", {"label": LABELS, "features": words})
    maps = pa.array(MAPS, pa.map_(pa.int32(), pa.float64()))
    pq.write_table(pa.table({"label": LABELS, "features": maps}), "rows.parquet")
    records = ({"label": int(label), "features": row} for label, row in zip(LABELS, MAPS, strict=True))
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, records)))
    return [
        "rows.txt",
        "rows.vw",
        "rows.parquet",
        "rows.csv --sparse features",
        "rows.jsonl --sparse features",
    ]


@pytest.mark.parametrize("streamed", [False, True])
def test_every_format_gives_one_model(cli, request, streamed):
    if streamed:
        request.getfixturevalue("small_chunks")
        request.getfixturevalue("monkeypatch").setattr("longtail.training.intake.SMALL_ROWS", 900)
    first, *others = write_all()
    assert cli(f"train {first} --out first --json").json["auc"] > 0.85
    expected = cli(f"predict first {first}").numbers
    for other in others:
        cli(f"train {other} --overwrite")
        assert model_contents("model") == model_contents("first")
        assert cli("predict first", other.split()[0]).numbers == expected
    assert lt.Classifier().fit(MATRIX, LABELS).predict_proba(MATRIX)[:, 1].tolist() == expected


def test_a_row_s_score_is_its_values_times_their_weights(cli):
    cli("train", write_all()[0])
    logits = np.log(1 / np.array(cli("predict model rows.txt").numbers) - 1)
    terms = np.column_stack([MATRIX.toarray(), np.ones(1500)])
    assert terms @ np.linalg.lstsq(terms, logits)[0] == pytest.approx(logits, abs=1e-4)


def test_values_may_have_any_units():
    units = 10.0 ** np.random.default_rng(1).integers(-6, 7, 40)
    losses = [lt.Classifier().fit(matrix, LABELS).metrics_["log_loss"] for matrix in (MATRIX, MATRIX * units)]
    assert losses[1] < losses[0] + 0.03


def test_weights_tags_and_namespaces_are_columns(cli):
    lines = [f"{i % 2} {1 + 8 * (i % 2)} 'row{i} |same x |noise n{i % 7} |leak v{i % 2}" for i in range(700)]
    Path("rows.vw").write_text("\n".join(lines))
    assert cli("train rows.vw --out leaky --json").json["auc"] == 1
    assert cli("inspect leaky --json").json["strongest"][0]["value"] in ("v0", "v1")
    cli("train rows.vw --ignore leak")
    Path("new.vw").write_text("'first |same x |unseen y\n")
    header, row = cli("predict model new.vw --keep tag").out.split()
    Path("upper.vw").write_text("\n".join(lines).replace("|leak", "|LEAK").replace("|noise", "|other"))
    done = cli("evaluate leaky upper.vw --json")
    assert done.json["auc"] == 1 and "no column for other" in done.err
    assert header == "tag,prediction" and float(row.removeprefix("first,")) == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize(
    ("file", "least"),
    [
        (SPARSE_SETS["a9a"].file, SPARSE_SETS["a9a"].baseline - 0.005),
        (SPARSE_SETS["rcv1_small"].file, SPARSE_SETS["rcv1_small"].baseline - 0.015),
        ("agaricus/agaricus.{}.libsvm.gz", 0.999),
    ],
)
def test_public_data_reaches_its_baseline(cli, public_data, file, least):
    cli("train", public_data / file.format("train"))
    assert cli("evaluate model --json", public_data / file.format("test")).json["auc"] >= least


@pytest.mark.parametrize(
    ("file", "options", "rows"),
    [
        ("criteo/kaggle_head.csv.gz", "", 1999),
        ("libffm/criteo_small.train.ffm.gz", "", 200),
        ("vw/0001.vw.gz", "", 200),
        ("vw/0002.vw.gz", "--task regression", 1000),
        ("bank/bank.csv.gz", "--label y", 4521),
        ("bank/bank-full.csv.gz", "--label deposit --positive yes,y", 45_211),
        ("taobao/click_sequence_sample.csv.gz", "--label clk --list click_sequence=^", 100),
        ("amazon-din-sample/sample_data.txt.gz", "--label c4 --list c0=space --list c1=space", 100),
        ("movielens-small/ratings.csv.gz", "--label rating --task regression", 100_836),
    ],
)
def test_public_data_needs_no_more_options(cli, public_data, file, options, rows):
    assert cli(f"train {options} --json", public_data / file).json["rows"] == rows
