"""From the settings to a model: a new one, or the one that a checkpoint holds."""

import dataclasses
import importlib
import runpy
import sys
from pathlib import Path
from typing import Any

from longtail import checkpoint
from longtail.data.schema import Schema
from longtail.errors import LongtailError
from longtail.models.base import Model
from longtail.models.features import Feature
from longtail.models.linear import Linear, linear_tables
from longtail.table.budget import Budget
from longtail.table.parts import Parts
from longtail.training.settings import DENSE_L2, DENSE_LR, DIM, HIDDEN, MODELS, Settings

_DENSE = "dense:"  # Starts the names of a deep model's vectors.
PREDICTING_VECTORS = (f"{_DENSE}smoothed", f"{_DENSE}averages")


def function_named(model: str) -> Any:
    """One of ours, or the user's ``file.py:function`` or ``module:function``."""
    if model in MODELS:
        return getattr(importlib.import_module(f"longtail.models.nets.{model}"), model)
    importlib.import_module("longtail.models.nets")  # It names the extra, if that is missing.
    source, _, name = model.rpartition(":")
    if source.endswith(".py"):
        if not Path(source).is_file():
            raise LongtailError(f"--model {model}: there is no file {source}.")
        sys.path.append(str(Path(source).resolve().parent))  # For what it imports from beside it.
        names = runpy.run_path(source)
    else:
        try:
            names = vars(importlib.import_module(source))
        except ModuleNotFoundError as error:
            raise LongtailError(f"--model {model}: {error}. A file's name must end in .py.") from None
    if not callable(names.get(name)):
        raise LongtailError(f"--model {model}: {source} defines no function {name!r}.")
    return names[name]


def new_model(
    schema: Schema, settings: Settings, budget: Budget | None = None, shards: Parts | None = None
) -> Model:
    def table_settings(feature: Feature) -> dict[str, Any]:
        admission, eviction = settings.policies() if feature.grows else (None, [])
        return {
            "optimizer": settings.new_optimizer(feature.is_embedded),
            "admission": admission,
            "eviction": eviction,
            "dtype": (feature.is_embedded and settings.dtype) or "float32",
            "memory": budget,
            "device": shards,
        }

    model: Model
    if settings.is_deep:
        function = function_named(str(settings.model))
        from longtail.models.deep import Deep

        shape = settings.dim or DIM, settings.hidden or HIDDEN
        model = Deep.untrained(schema, function, *shape, settings.seed or 0, table_settings)
        model.dense_lr, model.dense_l2 = DENSE_LR, DENSE_L2
    else:
        model = Linear(schema, linear_tables(schema, table_settings))
    set_rates(model, settings)
    return model


def set_rates(model: Any, settings: Settings) -> None:
    """Apply the rates that the user gave."""
    settings.check_penalties(model.optimizers)
    for feature, optimizer in zip(model.features, model.optimizers, strict=True):
        settings.apply_rates(optimizer, feature.is_embedded)
    for name in ("dense_lr", "dense_l2"):
        if (value := getattr(settings, name)) is not None:
            setattr(model, name, value)


def store_dense(model: Any, state: checkpoint.State) -> None:
    """Add what a deep model holds beside its tables."""
    shapes, vectors = model.state.to_saved()
    state.details["deep"] = {"design": dataclasses.asdict(model.design), **shapes}
    state.details["deep"] |= {"dense_lr": model.dense_lr, "dense_l2": model.dense_l2}
    state.vectors |= {_DENSE + name: vector for name, vector in vectors.items()}


def saved_model(state: checkpoint.State, settings: Settings, given: str | None, *, runs: bool) -> Model:
    """``given`` is the user's ``--model``. Code is never run because a checkpoint names it."""
    schema = Schema.from_json(state.details["schema"])
    if given and Settings(model=given).model_name != settings.model_name:
        raise LongtailError(
            f"--model {given} would change the structure of the saved model, which has "
            f"{settings.model or 'lr'}. Leave it out, or train afresh with --overwrite or another --out."
        )
    if not settings.is_deep:
        return Linear(schema, state.tables)
    name = settings.model if settings.model in MODELS else given
    if runs and name is None:
        raise LongtailError(
            f"The model was trained with a function of your own, {settings.model}. A saved model holds no "
            "code and starts none, so name that function again with --model."
        )
    function = function_named(name or "fm")  # A stand-in, for a model that is only looked at.
    from longtail.models.deep import Deep, Design
    from longtail.models.dense import State

    saved = state.details["deep"]
    vectors = {name.removeprefix(_DENSE): vector for name, vector in state.vectors.items()}
    model = Deep(schema, state.tables, Design(**saved["design"]), State.from_saved(saved, vectors), function)
    model.dense_lr, model.dense_l2 = saved["dense_lr"], saved["dense_l2"]
    if runs and name not in MODELS:
        model.check_function()
    return model
