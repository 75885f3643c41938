import copy
import pickle
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import clicks, model_contents, write_csv
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import longtail as lt

ROWS = clicks(1500)
FRAME = pd.DataFrame(ROWS)
X, Y = FRAME.drop(columns="label"), FRAME["label"]
# Twice the weight is one step of twice the size, and not two steps.
STEPWISE = dict.fromkeys(
    [f"check_sample_weight_equivalence_on_{each}_data" for each in ("dense", "sparse")], "SGD"
)


@parametrize_with_checks([lt.Classifier(), lt.Regressor()], expected_failed_checks=lambda _: STEPWISE)
def test_scikit_learn_s_own_checks(estimator, check):
    check(estimator)


FORMS = {
    "pandas": lambda: X,
    "pandas, with other dtypes": lambda: X.astype({"user": "Int64", "site": "category", "price": "Float64"}),
    "pandas, with objects": lambda: X.astype(object).assign(
        user=[[int, str][i % 2](each) for i, each in enumerate(X.user)]
    ),
    "pandas, reordered": lambda: X[["price", "site", "user"]].set_axis(range(1500, 0, -1)),
    "pandas, with the label": lambda: FRAME,
    "pandas, with a saved index": lambda: X.assign(**{"Unnamed: 0": range(1500)}),
    "polars": lambda: pl.DataFrame(ROWS).drop("label"),
    "polars, categorical": lambda: pl.DataFrame(ROWS).drop("label").cast({"site": pl.Categorical}),
    "arrow": lambda: pa.table(ROWS).drop_columns("label"),
    "columns": lambda: {name: ROWS[name] for name in X},
    "rows": lambda: X.to_dict("records"),
}


@pytest.mark.parametrize("form", FORMS)
def test_any_frame_gives_the_command_line_s_model(cli, form):
    cli("train --cross user,site", write_csv("rows.csv", ROWS))
    expected = cli("predict model rows.csv").numbers
    fitted = lt.Classifier(cross=[["user", "site"]]).fit(FORMS[form](), Y)
    fitted.save("saved")
    assert model_contents("saved") == model_contents("model")
    assert lt.load("model").predict_proba(FORMS[form]())[:, 1].tolist() == expected
    assert cli("predict saved rows.csv").numbers == expected


@pytest.mark.parametrize(
    "classes",
    [["no", "yes"], ["stay", "churn"], [False, True], [-1, 1], [2.0, 1.0], ["9", "10"], [" a", " b"]],
)
def test_probabilities_are_in_the_order_of_classes(tmp_path, classes):
    labels = np.array(classes)[Y]
    fitted = lt.Classifier().fit(X, labels)
    fitted.save(tmp_path)
    for model in (fitted, lt.load(tmp_path)):
        assert model.classes_.tolist() == sorted(classes) and model.score(X, labels) > 0.7
        assert model.predict_proba(X)[labels == model.classes_[1], 1].mean() > 0.55


@pytest.mark.parametrize(
    "options", ["", "--model deepfm --hidden 8 --epochs 2", "--label price --task regression"]
)
def test_a_loaded_model_or_export_predicts_and_pickles(cli, options):
    cli(f"train {options}", write_csv("rows.csv", FRAME.fillna({"price": 1}).to_dict("list")))
    cli("export model --out served --int8")
    for folder in ("model", "served"):
        loaded, expected = lt.load(folder), cli(f"predict {folder} rows.csv").numbers
        for model in (loaded, pickle.loads(pickle.dumps(loaded)), copy.deepcopy(loaded)):
            found = model.predict("rows.csv") if "task" in options else model.predict_proba("rows.csv")[:, 1]
            assert found.tolist() == expected
    with pytest.raises(lt.LongtailError, match="cannot learn"):
        loaded.partial_fit("rows.csv")
    clone(loaded).fit("rows.csv").save("again")
    assert model_contents("again") == model_contents("model")


def test_partial_fit_is_a_resumed_stream(cli):
    model = lt.Classifier()
    for number, rows in enumerate((FRAME[:700], FRAME[700:])):
        rows.to_csv("rows.csv", index=False)
        cli("train rows.csv --epochs 1" + " --resume" * number)
        model = pickle.loads(pickle.dumps(model.partial_fit(rows.drop(columns="label"), rows.label)))
    model.save("saved")
    assert model_contents("saved") == model_contents("model")


def test_parts_may_hold_one_class_and_come_with_or_without_weights():
    model, (low, high) = lt.Classifier(), (X[label == Y][:100] for label in (0, 1))
    with pytest.raises(ValueError, match="Name them in classes"):
        model.partial_fit(low, ["no"] * 100)
    before = model.partial_fit(low, ["no"] * 100, classes=["yes", "no"]).predict_proba(X)[:, 1]
    assert (
        model.partial_fit(high, ["yes"] * 100, sample_weight=np.zeros(100)).predict_proba(X)[:, 1] == before
    ).all()
    assert model.partial_fit(high, ["yes"] * 100).predict_proba(X)[:, 1].mean() > before.mean()
    with pytest.raises(lt.DataError, match="third label"):
        model.partial_fit(high, ["maybe"] * 100)


def test_a_failed_part_changes_nothing(small_chunks):
    model, many = lt.Classifier().fit(X, Y), pd.concat([FRAME] * 50, ignore_index=True)
    before = model.predict_proba(X)
    many.loc[74_999, "price"] = np.inf
    with pytest.raises(lt.DataError, match="row 75000"):
        model.partial_fit(many)
    assert (model.predict_proba(X) == before).all()


def test_other_types_are_keyed_as_pandas_writes_them(cli):
    frame = pd.DataFrame(
        {
            "uuid": [uuid.UUID(int=user) for user in X.user],
            "band": pd.cut(X.price, 4),
            "month": pd.period_range("2030-01", periods=1500, freq="M")[X.user % 7],
        }
    )
    frame.to_csv("rows.csv", index=False)
    model = lt.Classifier(ignore="matrix").fit(frame.assign(matrix=list(np.ones((1500, 2, 2)))), Y)
    expected = model.predict_proba("rows.csv")
    assert (
        model.score(frame, Y) > 0.7 and (model.predict_proba(frame.assign(extra=object())) == expected).all()
    )
    waits = pd.DataFrame({"wait": pd.to_timedelta(X.user, "s")})
    model = lt.Classifier().fit(waits, Y)
    assert (model.predict_proba(waits.astype("m8[ms]")) == model.predict_proba({"wait": X.user})).all()


def test_numbered_columns_are_matched_by_number():
    frame = X.set_axis(range(3), axis=1)
    model = lt.Classifier().fit(frame, Y)
    assert (model.predict_proba(frame[[2, 0, 1]]) == model.predict_proba(frame.to_numpy())).all()


def test_sample_weights_and_validation_rows():
    same = pd.DataFrame({"same": ["x"] * 1500})
    fitted = lt.Classifier().fit(same, Y, sample_weight=1 + 8 * Y)
    assert fitted.predict_proba(same)[0, 1] == pytest.approx(9 * Y.sum() / (1500 + 8 * Y.sum()), abs=0.02)
    fitted = lt.Classifier().fit(X[:1000], Y[:1000], valid=(X[1000:], Y[1000:]))
    chances = fitted.predict_proba(X[1000:])[np.arange(500), Y[1000:]]
    assert fitted.metrics_["log_loss"] == pytest.approx(-np.log(chances).mean())


def test_grid_search_and_pipelines():
    grid = {"l1": np.array([0, 1e6]), "epochs": np.arange(2, 3)}
    search = GridSearchCV(lt.Classifier(), grid, scoring="roc_auc", cv=2, n_jobs=2, error_score="raise").fit(
        X, Y
    )
    assert search.best_params_["l1"] == 0 and search.best_score_ > 0.7
    texts = [f"user{user} {site}" for user, site in zip(X.user, ROWS["site"], strict=True)]
    assert (
        cross_val_score(make_pipeline(CountVectorizer(), lt.Classifier()), texts, Y, scoring="roc_auc").mean()
        > 0.7
    )


def test_a_regressor_learns_from_lists_times_and_dicts():
    rng = np.random.default_rng(0)
    hours, sizes = rng.integers(0, 24, 900), rng.random(900)
    frame = pd.DataFrame(
        {
            "when": pd.Timestamp("2030-01-01", tz="Asia/Tokyo")
            + pd.to_timedelta(hours + 24 * rng.integers(0, 9, 900), "h"),
            "tags": [["a", 7][: i % 3] for i in range(900)],
            "words": [{"size": size} for size in sizes],
        }
    )
    targets = 50 * (hours > 11) + 30 * (np.arange(900) % 3) + 100 * sizes
    assert lt.Regressor(sparse="words").fit(frame, targets).score(frame, targets) > 0.97


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: lt.Classifier().fit(X, Y[1:]), "1,500 rows, and y has 1,499"),
        (lambda: lt.Classifier().fit(X.assign(user=1e17), Y), "pass --numeric user"),
        (lambda: lt.Classifier().fit(X, Y).predict({"user": 1}), "a value for each row"),
        (lambda: lt.Classifier().fit(X), "no column is named 'label'"),
        (lambda: lt.Classifier().fit(X, X.user), "Only binary"),
        (lambda: lt.Classifier().fit(X, X.site), "missing labels"),
        (lambda: lt.Classifier(epochs=2.5).fit(X, Y), "epochs must be of type int"),
        (lambda: lt.Classifier(ignore="usr").fit(X, Y), "Did you mean 'user'"),
        (lambda: lt.Classifier().fit(X, Y).predict(X[["user", "site"]]), "no column 'price'"),
        (lambda: lt.Classifier().fit(X, Y).predict(X.assign(price="x")), "X, row 1, column 'price'"),
        (lambda: lt.Regressor().fit(X, X.price), "row 1, column 'price': the label is missing"),
    ],
)
def test_bad_calls_are_named(call, words):
    with pytest.raises(lt.LongtailError, match=words):
        call()


def test_files_are_read_with_the_command_line_s_options(tmp_path):
    path = write_csv(tmp_path / "rows.txt", ROWS | {"label": ["?", *ROWS["label"][1:]]}, delimiter="^")
    with pytest.warns(UserWarning, match="Skipped 1 of|1 like"):
        fitted = lt.Classifier(reading={"delimiter": "^"}, skip_bad_rows=True).fit(path)
    assert fitted.metrics_["skipped"] == 1 and len(fitted.predict(path)) == 1500
    with pytest.raises(lt.LongtailError, match="no option 'sep'"):
        lt.Classifier(reading={"sep": "^"}).fit(path)


def test_saving_needs_a_fit_and_replaces_only_on_request(tmp_path):
    with pytest.raises(NotFittedError):
        lt.Classifier().save(tmp_path)
    fitted = lt.Classifier().fit(FRAME)
    fitted.save(tmp_path), fitted.save(tmp_path, overwrite=True)
    other = lt.load(tmp_path).partial_fit(FRAME[:9])
    other.save(tmp_path, incremental=True)
    assert (lt.load(tmp_path).predict_proba(X) == other.predict_proba(X)).all()
    for incremental in (False, True):
        with pytest.raises(lt.LongtailError, match="overwrite=True"):
            fitted.save(tmp_path, incremental=incremental)
