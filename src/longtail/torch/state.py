"""A table as entries of a ``state_dict``. All are tensors, so any serializer takes them."""

import json
from collections.abc import Mapping

import numpy as np
import torch

from longtail.table import Table

_FORMAT = 1


def to_tensors(table: Table) -> dict[str, torch.Tensor]:
    with table.locks.changes:
        ids, layout = table.ids(), table.store.layout
        parts = {
            name: np.empty((len(ids), at.stop - at.start), np.float32) for name, at in layout.parts.items()
        }
        for piece in layout.pieces(len(ids)):
            records = table.read_records(ids[piece])
            for name, at in layout.parts.items():
                parts[name][piece] = records[:, at]
        settings = json.dumps({"format": _FORMAT, **table.describe()}).encode()
    arrays = {
        "settings": np.frombuffer(settings, np.uint8).copy(),
        "ids": ids,
        "weight": parts.pop("weights"),
    }
    return {name: torch.from_numpy(array) for name, array in (arrays | parts).items()}


def needed_names(table: Table, given: Mapping[str, torch.Tensor]) -> list[str]:
    """Without ``settings``, rows alone are loaded; without ``ids`` too, as ``nn.Embedding`` saves them."""
    if "settings" in given:
        return ["settings", "ids", "weight", *(slot.name for slot in table.optimizer.slots())]
    return ["ids", "weight"] if "ids" in given else ["weight"]


def check_settings(table: Table, settings: torch.Tensor) -> None:
    saved, kind = _parsed(settings), type(table.optimizer).__name__
    if saved["format"] > _FORMAT:
        raise ValueError(f"it has format {saved['format']}, and this longtail reads {_FORMAT}. Upgrade it.")
    if saved["optimizer"]["kind"] != kind:
        raise ValueError(
            f"it holds the state of {saved['optimizer']['kind']}, but the table has {kind}. Give the table "
            "that optimizer or, to load the rows alone, keep only the keys 'ids' and 'weight'."
        )


def from_tensors(table: Table, given: Mapping[str, torch.Tensor]) -> Table:
    """A new table with ``table``'s own optimizer, whose settings belong to the optimizer's state."""
    weight, saved = given["weight"], _parsed(given["settings"]) if "settings" in given else table.describe()
    ids = given["ids"].numpy(force=True) if "ids" in given else np.arange(len(weight))
    slots = table.optimizer.slots() if "settings" in given else ()
    shapes = {"weight": table.dim} | {slot.name: 1 if slot.per_row else table.dim for slot in slots}
    for name, width in shapes.items():
        if given[name].shape != (len(ids), width):
            raise ValueError(f"{name} must have shape {(len(ids), width)}, got {tuple(given[name].shape)}.")
    step = saved["step"] if "settings" in given else 0
    loaded = Table.from_description(
        saved | {"dim": table.dim, "size": len(ids), "step": step}, table.optimizer
    )
    for piece in table.store.layout.pieces(len(ids)):
        values = {name: given[name][piece].float().numpy(force=True) for name in shapes}
        state = {slot.name: values[slot.name][:, 0] if slot.per_row else values[slot.name] for slot in slots}
        loaded.assign(ids[piece], values["weight"], state or None)
    return loaded


def _parsed(settings: torch.Tensor) -> dict:
    return json.loads(settings.to(torch.uint8).numpy(force=True).tobytes())
