"""``evaluate --report``: one page that needs no other file, and has no script."""

from collections.abc import Sequence

import numpy as np

import longtail
from longtail._words import cell, setting, title
from longtail.errors import needing_extra
from longtail.training.groups import Groups
from longtail.training.scoring import Evaluation
from longtail.training.summary import summarize
from longtail.training.trained import Trained

with needing_extra("report", "--report"):
    import jinja2

    from longtail.report import charts

_LARGEST_GROUPS = 20


def render(trained: Trained, evaluation: Evaluation, name: str, files: Sequence[str]) -> str:
    summary, groups = summarize(trained, 20), evaluation.groups
    is_binary, histogram = trained.model.schema.classes is not None, evaluation.tally.histogram()
    figures = [
        charts.learning_curve(trained.curve, evaluation.tally.loss, is_binary),
        *([charts.roc(*histogram)] if is_binary else []),
        charts.calibration(*histogram, is_binary),
        charts.distribution(*histogram, is_binary),
        *([charts.group_aucs(groups.ranked.aucs)] if groups else []),
    ]
    pages = jinja2.Environment(loader=jinja2.PackageLoader("longtail", "pages"), autoescape=True)
    pages.filters |= {"cell": cell, "titled": title, "set_to": setting}
    return pages.get_template("report.html").render(
        name=name,
        files=files,
        metrics=evaluation.metrics,
        figures=figures,
        summary=summary,
        group=groups and groups.name,
        groups=groups and _largest(groups),
        version=longtail.__version__,
    )


def _largest(groups: Groups) -> list[tuple[str, int, float | None, float | None]]:
    rows, weights, positives, aucs, _ = groups.ranked
    return [
        (
            groups.spelled(i) or "(missing)",
            int(rows[i]),
            positives[i] / weights[i] if weights[i] else None,
            None if np.isnan(aucs[i]) else aucs[i],
        )
        for i in np.argsort(-rows, kind="stable")[:_LARGEST_GROUPS].tolist()
    ]
