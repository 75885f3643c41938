from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import clicks, write_csv
from sklearn.metrics import roc_auc_score

from longtail.data.source import Dialect
from longtail.training.reporter import Reporter
from longtail.training.scoring import evaluate
from longtail.training.trained import Trained

ROWS = clicks(2500)
MARKUP = '</td><script>alert("$x$")</script>{{7*7}}'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.texts = [], [], []
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.texts.append(data.strip())


def test_the_page_stands_alone_and_text_stays_text(cli):
    sites = [site and site + MARKUP for site in ROWS["site"]]
    write_csv("<b>.csv", {MARKUP + "y": ROWS["label"], "user": ROWS["user"], MARKUP: sites})
    cli("train <b>.csv --out <i> --label", MARKUP + "y")
    metrics = cli("evaluate <i> <b>.csv --json --report out.html --group", MARKUP).json
    page = Page("out.html")
    assert page.tags.count("svg") == 5 and not {"script", "b", "i"} & set(page.tags)
    assert all(link.startswith(("#", "data:")) for link in page.links)
    titles = {"Learning curve", "ROC", "Calibration", "Score distribution", "Keys and memory by feature"}
    assert titles | {MARKUP, "site-3" + MARKUP, "<i>", f"{metrics['auc']:.4g}"} <= set(page.texts)


@pytest.mark.parametrize(
    ("options", "changes", "charts"),
    [
        ("--label user --task regression", {}, 3),
        ("--epochs 1", {"label": [1] * 2500}, 3),
        ("--weight user", {"user": [0] * 2500}, 2),
    ],
)
def test_charts_that_the_rows_do_not_define_are_left_out(cli, options, changes, charts):
    cli(f"train {options}", write_csv("rows.csv", ROWS))
    cli("evaluate model --report out.html", write_csv("test.csv", ROWS | changes))
    assert Page("out.html").tags.count("svg") == charts


def test_a_report_replaces_no_input_and_a_failure_leaves_none(cli, refused):
    cli("train", write_csv("rows.csv", ROWS))
    assert "one of the inputs" in refused("evaluate model rows.csv --report rows.csv")
    assert "no column 'usr'" in refused("evaluate model rows.csv --report out.html --group usr")
    assert sorted(path.name for path in Path().iterdir()) == ["model", "rows.csv"]


def test_group_auc_is_the_weighted_mean_of_scikit_learn_s(cli, small_chunks):
    frame = pd.DataFrame(ROWS | {"w": np.arange(2500) % 3 + 1, "visit": np.arange(2500) // 4})
    frame.to_csv("rows.csv", index=False)
    cli("train rows.csv --weight w --ignore price,visit")
    frame["score"] = cli("predict model rows.csv").numbers
    for name in ("user", "visit"):
        groups = [rows for _, rows in frame.groupby(name) if rows.label.nunique() == 2]
        aucs = [roc_auc_score(rows.label, rows.score, sample_weight=rows.w) for rows in groups]
        found = cli(f"evaluate model rows.csv --json --group {name}").json
        assert found["group_auc"] == pytest.approx(
            np.average(aucs, weights=[rows.w.sum() for rows in groups])
        )
        assert (found["groups"], found["groups_with_both_classes"]) == (frame[name].nunique(), len(groups))


@pytest.mark.parametrize("options", ["", "--label user --task regression"])
def test_the_histogram_and_the_curve_add_up_to_the_metrics(cli, small_chunks, options):
    trained = cli(f"train {options} --json", write_csv("rows.csv", ROWS)).json
    metrics, tally, _ = evaluate(Trained.load(Path("model")).model, [Path("rows.csv")], Dialect(), Reporter())
    predictions, weights, labels = tally.histogram()
    assert np.average(predictions, weights=weights) == pytest.approx(metrics["prediction_mean"], rel=1e-4)
    assert np.average(labels, weights=weights) == pytest.approx(metrics["label_mean"])
    ends, sizes, losses = np.array(Trained.load(Path("model")).curve.spans).T
    assert np.diff(ends, prepend=0).tolist() == sizes.tolist() and ends[-1] == 2500
    assert losses.sum() / 2500 == pytest.approx(trained.get("log_loss") or trained["rmse"] ** 2)
