from pathlib import Path

import numpy as np
import pytest
from helpers import OPTIMIZERS, clicks, files_in, model_contents, part, write_csv
from public_data import SETS, write_split
from sklearn import metrics

import longtail as lt
from longtail.data.batches import Batch
from longtail.data.labels import Classes
from longtail.data.schema import Column, Scale, Schema
from longtail.models.features import make_block
from longtail.models.linear import Linear, linear_tables
from longtail.training.rates import even_bounds

ROWS = clicks(3000)


def chance(logits):
    return 1 / (1 + np.exp(-logits))


def score_on_last_fifth(cli, columns, options=""):
    cut = len(columns["label"]) * 4 // 5
    write_csv("train.csv", part(columns, 0, cut))
    write_csv("test.csv", part(columns, cut))
    cli(f"train train.csv --overwrite {options}")
    return cli("evaluate model test.csv --json").json


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_the_linear_model_takes_the_steps_that_its_tables_would(name):
    rng, columns = (
        np.random.default_rng(0),
        [Column("a", "id"), Column("x", "number", [0.0], [Scale(True, -9, 9, 0.5, 2)])],
    )
    schema = Schema([], True, "label", Classes(), None, columns, [], label_mean=0.5)
    keys, numbers = rng.integers(0, 40, (1, 200)), rng.normal(0, 3, (1, 200))
    labels, weights = rng.integers(0, 2, 200).astype(np.float32), rng.uniform(0.5, 2, 200)
    model = Linear(schema, linear_tables(schema, lambda _: {"optimizer": OPTIMIZERS[name]()}))
    batch = Batch(keys, numbers, labels, weights, [])
    scores = [
        model.learn(make_block(schema, [rows]), even_bounds(100, 20)) for rows in (batch[:100], batch[100:])
    ]

    values, bins, slopes = tables = [
        lt.Table(1, OPTIMIZERS[name](), initializer=lt.Zeros()) for _ in range(3)
    ]
    dense = np.stack([np.ones(200), (np.sign(numbers[0]) * np.log1p(abs(numbers[0])) - 0.5) / 2], axis=1)
    for rows in np.arange(200).reshape(10, 20):
        ids, places = keys[0, rows], 1 + (numbers[0, rows] >= 0)
        logits = values.lookup(ids) + bins.lookup(places) + dense[rows] @ slopes.lookup([0, 1])
        np.testing.assert_allclose(np.concatenate(scores)[rows], logits[:, 0], atol=1e-5)
        errors = (chance(logits) - labels[rows, None]) * weights[rows, None]
        values.update(ids, errors)
        bins.update(places, errors)
        slopes.update([0, 1], dense[rows].T @ errors)
    for found, expected in zip(model.tables.values(), tables, strict=True):
        np.testing.assert_allclose(found.lookup(np.arange(40)), expected.lookup(np.arange(40)), atol=1e-5)
        assert found.step == 10


def test_metrics_match_scikit_learn(cli):
    weights = np.random.default_rng(0).uniform(0, 5, 3000)
    write_csv("rows.csv", ROWS | {"w": weights})
    cli("train rows.csv --weight w")
    found, predicted = cli("evaluate model rows.csv --json").json, cli("predict model rows.csv").numbers
    assert found["auc"] == pytest.approx(
        metrics.roc_auc_score(ROWS["label"], predicted, sample_weight=weights), abs=1e-5
    )
    assert found["log_loss"] == pytest.approx(
        metrics.log_loss(ROWS["label"], predicted, sample_weight=weights)
    )
    assert found["calibration"] == pytest.approx(weights @ predicted / (weights @ ROWS["label"]))
    write_csv("one_class.csv", ROWS | {"label": [1] * 3000})
    assert cli("evaluate model one_class.csv --json").json["auc"] is None


@pytest.mark.parametrize("options", ["", "--epochs 1"])
def test_an_integer_column_may_be_a_count_or_an_id(cli, options):
    rng = np.random.default_rng(0)
    count, user = np.exp(rng.normal(9, 2, 30_000)).astype(int), rng.integers(0, 300, 30_000)
    logits = 0.6 * (np.log1p(count) - 9) + rng.normal(0, 1.2, 300)[user]
    labels = (rng.random(30_000) < chance(logits)).astype(int)
    found = score_on_last_fifth(cli, {"label": labels, "count": count, "user": user * 7919 % 10_007}, options)
    assert found["auc"] > metrics.roc_auc_score(labels[24_000:], logits[24_000:]) - 0.012


@pytest.mark.parametrize(("options", "rmse"), [("", 1.15), ("--epochs 1", 3)])
def test_regression_works_in_the_label_s_units(cli, options, rmse):
    rng = np.random.default_rng(0)
    x, shop = rng.normal(size=20_000), rng.integers(0, 20, 20_000)
    label = 1e6 + 30 * x + rng.normal(0, 20, 20)[shop] + rng.normal(size=20_000)
    found = score_on_last_fifth(cli, {"label": label, "x": x, "shop": shop}, f"--task regression {options}")
    predicted, truth = cli("predict model test.csv").numbers, label[16_000:]
    assert found["rmse"] < rmse
    assert found["rmse"] == pytest.approx(metrics.root_mean_squared_error(truth, predicted), rel=1e-4)
    assert found["mae"] == pytest.approx(metrics.mean_absolute_error(truth, predicted), rel=1e-4)
    assert found["r2"] == pytest.approx(metrics.r2_score(truth, predicted))


@pytest.mark.parametrize("early", [0, None])
def test_a_number_may_start_after_the_sample(cli, small_chunks, early):
    rng = np.random.default_rng(0)
    x = rng.normal(size=10_000)
    labels = (rng.random(10_000) < chance(1.5 * x)).astype(int)
    found = score_on_last_fifth(cli, {"label": labels, "x": [early] * 600 + x[600:].tolist()})
    assert found["auc"] > metrics.roc_auc_score(labels[8000:], x[8000:]) - 0.01
    assert cli("inspect model --json").json["keys"] < 100


def test_a_cross_learns_what_its_columns_cannot(cli):
    a, b = np.random.default_rng(0).integers(0, 6, (2, 3000))
    columns = {"label": (a + b) % 2, "a": a, "b": [f"b{each}" for each in b]}
    assert score_on_last_fifth(cli, columns)["auc"] < 0.6
    assert score_on_last_fifth(cli, columns, "--cross a,b")["auc"] == 1
    strongest = cli("inspect model --json").json["strongest"][0]
    assert strongest["feature"] == "a & b"
    assert (int(strongest["value"][0]) + int(strongest["value"][-1])) % 2 == (strongest["weight"] > 0)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_weights_set_the_rate_whatever_their_unit(cli, unit):
    write_csv("rows.csv", {"label": [1, 0] * 1000, "a": ["x"] * 2000, "w": [unit, 9 * unit] * 1000})
    cli("train rows.csv --weight w")
    assert cli("predict model rows.csv").numbers[0] == pytest.approx(0.1, abs=0.01)


def test_weights_that_are_all_zero_are_refused(refused):
    assert "every weight is zero" in refused(
        "train --weight w", write_csv("rows.csv", ROWS | {"w": [0] * 3000})
    )


@pytest.mark.parametrize(
    ("negatives", "positives", "options"),
    [
        (["-1"], ["+1", "1.0"], ""),
        (["False", "false"], ["TRUE"], ""),
        (["no"], ["Yes", " yes"], ""),
        (["1"], ["2"], ""),
        (["skip"], ["click"], "--positive click"),
        (["no", "n"], ["yes", "y"], "--positive yes,y --negative no,n"),
    ],
)
def test_any_two_labels_give_the_same_model(cli, negatives, positives, options):
    spelled = [
        (values := positives if label else negatives)[i % len(values)]
        for i, label in enumerate(ROWS["label"])
    ]
    write_csv("plain.csv", ROWS)
    write_csv("spelled.csv", ROWS | {"label": spelled})
    cli("train plain.csv --out plain")
    assert "positive: " in cli(f"train spelled.csv --out spelled {options}").err
    assert model_contents("spelled") == model_contents("plain")


def test_the_rarer_word_is_positive_even_if_it_comes_late(cli, small_chunks):
    write_csv("rows.csv", ROWS | {"label": ["fraud" if i % 700 == 699 else "fine" for i in range(3000)]})
    assert cli("train rows.csv --json").json["positive"] == "fraud"


def test_a_new_spelling_in_the_test_file_needs_a_flag(cli, refused):
    write_csv("rows.csv", ROWS)
    write_csv("test.csv", ROWS | {"label": [["no.", "yes."][label] for label in ROWS["label"]]})
    cli("train rows.csv")
    assert "--positive" in refused("evaluate model test.csv")
    assert (
        cli("evaluate model test.csv --positive yes. --negative no.").out
        == cli("evaluate model rows.csv").out
    )


def sorted_by(columns, name):
    order = np.argsort(columns[name], kind="stable")
    return {name: [values[i] for i in order] for name, values in columns.items()}


def test_rows_sorted_by_label_are_shuffled_or_refused(cli, refused, request):
    write_csv("sorted.csv", sorted_by(ROWS, "label"))
    write_csv("by_user.csv", sorted_by(ROWS, "user"))
    write_csv("sorted_tail.csv", ROWS | {"label": ROWS["label"][:1000] + [1] * 2000})
    assert cli("train sorted.csv --json").json["auc"] > 0.78
    assert "sorted by label" in refused("train sorted.csv --overwrite --epochs 1")
    request.getfixturevalue("small_chunks")
    write_csv("nearly.csv", ROWS | {"label": [5, *sorted(i % 5 for i in range(2999))]})
    write_csv("mostly_zero.csv", ROWS | {"label": [9.5 * (i % 400 == 7) for i in range(3000)]})
    cli("train mostly_zero.csv --task regression --overwrite")
    for options in (
        "nearly.csv --task regression",
        "sorted.csv",
        "sorted_tail.csv",
        "by_user.csv --label user --task regression",
    ):
        assert "sorted by label" in refused(f"train {options} --overwrite")
    assert cli("train by_user.csv --overwrite --json").json["epochs"] == 1


def test_a_small_file_is_learned_from_every_row(cli):
    write_csv("rows.csv", ROWS | {"row": [f"r{i}" for i in range(3000)]})
    result = cli("train rows.csv --json").json
    assert result["measured_on"] == "held-out rows" and result["epochs"] > 1
    ids, weights, *_ = model_contents("model")["values:['row']"]
    assert len(ids) == np.count_nonzero(np.frombuffer(weights, np.float32)) == 3000


def test_reported_scores_are_not_from_rows_already_learned(cli):
    rng = np.random.default_rng(0)
    write_csv("noise.csv", {"label": rng.integers(0, 2, 3000), "row": [f"r{i}" for i in range(3000)]})
    for options in ("", "--epochs 1", "--epochs 8 --l2 0"):
        assert abs(cli(f"train noise.csv --json --overwrite {options}").json["auc"] - 0.5) < 0.04
    assert cli("evaluate model noise.csv --json").json["auc"] > 0.9


@pytest.mark.parametrize("options", ["", "--epochs 1"])
def test_validation_rows_are_reported_on_but_not_learned(cli, options):
    write_csv("rows.csv", ROWS)
    write_csv("valid.csv", clicks(500, seed=1) | {"site": ["new"] * 500})
    result = cli(f"train rows.csv --valid valid.csv --json {options}").json
    assert result["auc"] == cli("evaluate model valid.csv --json").json["auc"]
    assert lt.hash_ids("new") not in model_contents("model")["values:['site']"][0]


@pytest.mark.parametrize(
    "optimizer", ["sgd", "adagrad", "rowwise-adagrad", "AdagradDecay", "adam", "adamw", "group_ftrl"]
)
@pytest.mark.parametrize("options", ["", "--epochs 1"])
def test_every_optimizer_learns_at_its_default_rate(cli, optimizer, options):
    assert score_on_last_fifth(cli, ROWS, f"--optimizer {optimizer} {options}")["auc"] > 0.72


@pytest.mark.parametrize("streamed", [False, True])
def test_the_same_input_and_seed_give_the_same_files(cli, request, streamed):
    if streamed:
        request.getfixturevalue("small_chunks")
    write_csv("rows.csv", ROWS)
    cli("train rows.csv --threads 1")
    before = files_in("model")
    cli("train rows.csv --threads 5 --overwrite")
    assert files_in("model") == before
    cli("train rows.csv --seed 1 --out other")
    assert (model_contents("other") == model_contents("model")) == streamed  # Only shuffling is random.


@pytest.mark.parametrize("rows", [2, 49, 50])
def test_a_few_rows_are_enough(cli, rows):
    write_csv(
        "rows.csv",
        {"label": np.arange(rows) % 2, "a": [f"v{i % 2}" for i in range(rows)], "empty": [None] * rows},
    )
    cli("train rows.csv")
    low, high, *_ = cli("predict model rows.csv").numbers
    assert low < 0.5 < high


def test_the_schema_is_inferred_printed_and_stored(cli):
    more = {
        "hex": [f"{i * 2654435761 % 2**32:08x}" for i in range(3000)],
        "huge": [2**63 + i % 9 for i in range(3000)],
        "code": ["V57" if i == 2000 else f"{i % 50}.5" for i in range(3000)],
        "zip": [f"{i % 30:05}" for i in range(3000)],
    }
    write_csv("rows.csv", ROWS | more | {"note": ROWS["site"]})
    printed = cli("train rows.csv --ignore note --categorical zip --l1 0.5").err
    assert "site, hex, huge, zip" in printed and "'V57' in rows.csv, row 2001" in printed
    summary = cli("inspect model --json").json
    assert summary["schema"]["columns"] == {
        "user": "number+id",
        "price": "number",
        "code": "number+id",
    } | dict.fromkeys(["site", "hex", "huge", "zip"], "id")
    assert (summary["schema"]["ignored"], summary["settings"]["l1"]) == (["note"], 0.5)
    assert {each["name"]: each["keys"] for each in summary["features"]}["huge"] == 9
    assert "site-" in cli("inspect model --top 100").out


def test_predictions_are_written_in_full_precision(cli):
    write_csv("rows.csv", ROWS)
    cli("train rows.csv")
    printed = cli("predict model rows.csv").out
    assert cli("predict model rows.csv --out scores.txt").out == ""
    assert Path("scores.txt").read_text() == printed
    assert max(map(len, printed.split())) >= 18


def test_the_demo_comes_close_to_the_best_possible(cli):
    result = cli("demo --json").json
    assert 0 < result["best_possible_auc"] - result["auc"] < 0.02
    assert not list(Path().iterdir())


@pytest.mark.parametrize("name", SETS)
def test_defaults_match_a_tuned_logistic_regression(cli, public_data, name):
    train, test = write_split(name, public_data, Path())
    cli("train", train, "--label", SETS[name].label)
    assert cli("evaluate model --json", test).json["auc"] > SETS[name].baseline - 0.005
