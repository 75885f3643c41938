"""What ``longtail inspect`` shows, as JSON."""

from pathlib import Path
from typing import Any

from longtail import checkpoint
from longtail.checkpoint import folder as folders
from longtail.data.schema import Schema
from longtail.training.strongest import strongest_weights
from longtail.training.trained import Trained


def summarize(trained: Trained, top: int) -> dict[str, Any]:
    model, schema = trained.model, trained.model.schema
    features: dict[tuple[str, ...], dict[str, Any]] = {
        (name,): {"name": name, "kind": kind, "keys": 0, "bytes": 0} for name, kind in schema.kinds.items()
    }
    for feature, table in zip(model.features, model.tables.values(), strict=True):
        new = {
            "name": " & ".join(feature.columns) or "(intercept and slopes)",
            "kind": feature.role,
            "keys": 0,
            "bytes": 0,
        }
        entry = features.setdefault(feature.columns, new)
        entry["keys"] += len(table)
        entry["bytes"] += table.nbytes
    return {
        "schema": describe_schema(schema),
        "settings": settings_in_force(trained),
        "rows_seen": trained.rows_seen,
        "steps": model.step,
        "keys": sum(entry["keys"] for entry in features.values()),
        "bytes": sum(entry["bytes"] for entry in features.values()),
        "waiting": sum(table.waiting for table in model.tables.values()),
        "features": list(features.values()),
        "ranked": "embeddings, by length" if all(each.is_embedded for each in model.features) else "weights",
        "strongest": strongest_weights(trained, top),
        "last_run": trained.last_run,
    }


def describe_table(folder: Path) -> dict[str, Any] | None:
    """From the manifest alone, if the folder holds a single table."""
    manifest = folders.read_manifest(folder) if folders.is_published(folder) else None
    if manifest is None or checkpoint.kind_of(manifest) != "table":
        return None
    shown = {
        name: value
        for name, value in manifest["tables"][0].items()
        if name not in ("name", "file", "faded_at") and value not in (None, [])
    }
    sizes = {"deltas": len(folders.saves_in(manifest)) - 1, "bytes": sum(manifest["files"].values())}
    return {"kind": manifest["kind"], **shown, **sizes}


def describe_schema(schema: Schema) -> dict[str, Any]:
    used = set(schema.inputs(labelled=True))
    return {
        "label": schema.label,
        **(
            {"positive": schema.classes.positive, "negative": schema.classes.negative}
            if schema.classes
            else {}
        ),
        "weight": schema.weight,
        "columns": schema.kinds,
        "crosses": schema.crosses,
        "histories": schema.histories,
        "ignored": [name or "(unnamed)" for name in schema.names if name not in used],
    }


def settings_in_force(trained: Trained) -> dict[str, Any]:
    """A rate that differs between tables is given as its lowest and highest value."""
    settings, model = trained.settings, trained.model
    found = {"model": "lr", "task": "binary", "optimizer": settings.optimizer_name, "seed": 0}
    found |= {name: value for name, value in settings.given().items() if name not in ("history", "lists")}
    found |= model.describe()
    values: dict[str, set[float]] = {}
    for feature, optimizer in zip(model.features, model.optimizers, strict=True):
        prefix = "linear_" * (settings.is_deep and not feature.is_embedded)
        for name, value in vars(optimizer).items():
            values.setdefault(prefix + name, set()).add(value)
    return found | {name: [min(own), max(own)] if len(own) > 1 else min(own) for name, own in values.items()}
