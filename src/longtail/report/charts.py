"""The report's charts, as SVG. They hold none of the user's text."""

import io
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullFormatter, PercentFormatter

from longtail.training.curve import Curve

_BLUE, _ORANGE, _GREY = "#1f62b8", "#d9730d", "#8a919c"
_POINTS, _QUANTILES, _BARS = 400, 20, 40


class Chart(NamedTuple):
    title: str
    caption: str
    svg: str  # Empty if there is nothing to draw.


def learning_curve(curve: Curve, measured: float, is_binary: bool) -> Chart:
    if not (points := curve.points()):
        return Chart("Learning curve", "This model was saved without one.", "")
    axes = _axes("Rows seen, over all epochs and runs", "Log loss" if is_binary else "Mean squared error")
    axes.plot(*zip(*points, strict=True), ".-", color=_BLUE, markersize=4, label="Training")
    if curve.held_out:
        axes.plot(*zip(*curve.held_out, strict=True), ".-", color=_ORANGE, label="Held out, in tuning")
    axes.axhline(measured, color=_GREY, linestyle="--", label="These rows")
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.xaxis.set_minor_formatter(NullFormatter())
    caption = "Each training row is scored before its step. After the first epoch, the model has seen it."
    return _chart("Learning curve", caption, axes)


def roc(predictions: np.ndarray, weights: np.ndarray, labels: np.ndarray) -> Chart:
    true, false = (np.append(0, (weights * side)[::-1].cumsum()) for side in (labels, 1 - labels))
    if not (true[-1] and false[-1]):
        return Chart("ROC", "These rows have only one class.", "")
    true, false = true / true[-1], false / false[-1]
    shown = np.searchsorted(true + false, np.linspace(0, 2, _POINTS))
    shown = np.unique(np.append(shown, shown - 1).clip(0, len(true) - 1))
    axes = _axes("False positive rate", "True positive rate")
    axes.plot(false[shown], true[shown], color=_BLUE, label="Model")
    axes.plot([0, 1], [0, 1], "--", color=_GREY, label="Chance")
    return _chart("ROC", "The area under this curve is the AUC.", axes)


def calibration(predictions: np.ndarray, weights: np.ndarray, labels: np.ndarray, is_binary: bool) -> Chart:
    if not len(weights):
        return Chart("Calibration", "Every row has the weight 0.", "")
    parts = np.unique(
        ((weights.cumsum() - weights / 2) / weights.sum() * _QUANTILES).astype(int), return_inverse=True
    )[1]
    predicted, observed = (
        np.bincount(parts, weights * each) / np.bincount(parts, weights) for each in (predictions, labels)
    )
    axes = _axes("Mean prediction", "Share of positives" if is_binary else "Mean label")
    axes.plot(predicted, observed, "o-", color=_BLUE, markersize=4, label="Model")
    axes.plot(predicted[[0, -1]], predicted[[0, -1]], "--", color=_GREY, label="Ideal")
    return _chart("Calibration", f"Rows in {_QUANTILES} equal parts, by prediction.", axes)


def distribution(predictions: np.ndarray, weights: np.ndarray, labels: np.ndarray, is_binary: bool) -> Chart:
    axes = _axes("Prediction", "Share of the class" if is_binary else "Share of the rows")
    sides = (
        [("Negative", 1 - labels, _BLUE), ("Positive", labels, _ORANGE)] if is_binary else [("", 1, _BLUE)]
    )
    for name, share, colour in sides:
        counts, edges = np.histogram(predictions, _BARS, weights=weights * share)
        axes.stairs(counts / (counts.sum() or 1), edges, fill=True, alpha=0.55, color=colour, label=name)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=1))
    caption = "The less the classes overlap, the better." if is_binary else "How the predictions spread."
    return _chart("Score distribution", caption, axes)


def group_aucs(aucs: np.ndarray) -> Chart:
    axes = _axes("AUC within the group", "Groups")
    axes.stairs(*np.histogram(aucs[~np.isnan(aucs)], _QUANTILES, (0, 1)), fill=True, color=_BLUE, alpha=0.8)
    return _chart("AUC by group", "Groups that have both classes. Small ones crowd at 0, 0.5 and 1.", axes)


def _axes(x: str, y: str) -> Any:
    axes = Figure(figsize=(5.4, 3.7), layout="constrained").subplots()
    axes.set(xlabel=x, ylabel=y, axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e6e8ec")
    return axes


def _chart(title: str, caption: str, axes: Any) -> Chart:
    if axes.get_legend_handles_labels()[0]:
        axes.figure.legend(frameon=False, loc="outside upper right", ncols=3)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": title}):
        axes.figure.savefig(
            text := io.StringIO(), format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
        )
    return Chart(title, caption, "<svg" + text.getvalue().partition("<svg")[2])
