"""The estimators' parameters, which are the options of ``longtail train``."""

import dataclasses
import numbers
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sklearn.base import BaseEstimator

from longtail.data.source import Dialect
from longtail.errors import LongtailError
from longtail.training.settings import Settings

Columns = str | Sequence[str] | None
_COLUMN_LISTS = ("ignore", "categorical", "numeric", "time", "sparse", "positive", "negative")
_PAIRS = ("lists", "history")
_WORDS = {"space": " ", "tab": "\t"}


@dataclass(eq=False, repr=False)
class Parameters(BaseEstimator):
    """None leaves a setting to be chosen from the data."""

    model: str = "lr"
    _: dataclasses.KW_ONLY
    label: str | None = None
    weight: str | None = None
    ignore: Columns = None
    categorical: Columns = None
    numeric: Columns = None
    time: Columns = None
    sparse: Columns = None
    dates: str | None = None
    cross: Sequence[Columns] | None = None
    lists: Mapping[str, str] | None = None
    history: Mapping[str, str] | None = None
    history_length: int | None = None
    dim: int | None = None
    hidden: Sequence[int] | None = None
    dtype: str | None = None
    optimizer: str | None = None
    lr: float | None = None
    l1: float | None = None
    l2: float | None = None
    l2_shrinkage: float | None = None
    lr_power: float | None = None
    dense_lr: float | None = None
    dense_l2: float | None = None
    epochs: int | None = None
    batch_size: int | None = None
    seed: int | None = None
    min_count: int | None = None
    bloom: int | None = None
    expiry: int | None = None
    small_weight: float | None = None
    max_keys: int | None = None
    cap_by: str | None = None
    skip_bad_rows: bool = False
    reading: Mapping[str, Any] | None = None
    embeddings: Mapping[str, str | os.PathLike[str]] | None = None
    memory: int | str | None = None
    spill_dir: str | os.PathLike[str] | None = None
    threads: int | None = None
    device: str | None = None
    workers: int | None = None
    shards: int | None = None
    ray_address: str | None = None


def settings_of(parameters: dict[str, Any]) -> Settings:
    """Of plain types, as a manifest is JSON and a grid search gives NumPy's."""
    fields = {field.name: str(field.type) for field in dataclasses.fields(Settings)}
    given = {name: value for name, value in parameters.items() if name in fields and value is not None}
    return Settings(**{name: _plain(name, value, fields[name]) for name, value in given.items()})


def dialect_of(reading: Mapping[str, Any] | None, skip_bad_rows: bool) -> Dialect:
    known = [name for name in Dialect._fields if name != "skip_bad_rows"]
    for name in (name for name in reading or () if name not in known):
        raise LongtailError(f"reading has no option {name!r}. It takes {', '.join(known)}.")
    return Dialect(**(reading or {}), skip_bad_rows=skip_bad_rows).checked()


def parameters_of(settings: Settings) -> dict[str, Any]:
    given = settings.given()
    return {name: dict(value) if name in _PAIRS else value for name, value in given.items() if name != "task"}


def _plain(name: str, value: Any, kind: str) -> Any:
    if name in _COLUMN_LISTS:
        return _names(value)
    if name == "cross":
        return [_names(each) for each in ([value] if isinstance(value, str) else value)]
    if name in _PAIRS:
        if not isinstance(value, Mapping):
            raise LongtailError(f"{name} must be a dict by column, got {value!r}.")
        words = _WORDS if name == "lists" else {}
        return [[str(column), words.get(other, other)] for column, other in value.items()]
    if name == "hidden":
        return [_plain(f"Each of {name}", width, "int") for width in _listed(value)]
    plain, needed = {"int": (int, numbers.Integral), "float": (float, numbers.Real)}.get(
        kind.split()[0], (str, str)
    )
    if not isinstance(value, needed):
        raise LongtailError(f"{name} must be of type {plain.__name__}, got {value!r}.")
    return plain(value)


def _names(value: Any) -> list[str]:
    return (
        [each.strip() for each in value.split(",")]
        if isinstance(value, str)
        else list(map(str, _listed(value)))
    )


def _listed(value: Any) -> list[Any]:
    return list(value) if hasattr(value, "__iter__") else [value]
