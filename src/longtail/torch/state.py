"""A table as entries of a ``state_dict``. All are tensors, so any serializer takes them."""

import json
from collections.abc import Iterator, Mapping

import numpy as np
import torch

from longtail.kernels.ledger import MOST_STEP
from longtail.table import Table, contents
from longtail.table.arguments import as_finite, as_ids
from longtail.table.contents import Columns

_FORMAT = 2
_ROW_KEYS = {"id": "ids", "weights": "weight", "count": "counts", "step": "steps"}


def _key(section: str, column: str) -> str:
    return (
        _ROW_KEYS.get(column, column) if section == "rows" else f"{section}_{_ROW_KEYS.get(column, column)}"
    )


def to_tensors(table: Table) -> dict[str, torch.Tensor]:
    with table.locks.changes:
        store, description = table.writable, table.describe()
        counts = {
            "rows": len(table),
            "waiting": table.waiting,
            "bloom": len(store.bloom.lines) if store.bloom else 0,
        }
        settings = json.dumps({"format": _FORMAT, **description}).encode()
        arrays = {"settings": np.frombuffer(settings, np.uint8).copy()}
        for section, shapes in contents.shapes(description, store.layout).items():
            own: Columns = {
                name: np.empty((counts[section], *shape), dtype) for name, (shape, dtype) in shapes.items()
            }
            end = 0
            for piece in contents.pieces(table, section):
                start, end = end, end + contents.length(piece)
                for name, values in piece.items():
                    own[name][start:end] = values
            arrays |= {_key(section, name): values[:end] for name, values in own.items()}
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def needed_names(table: Table, given: Mapping[str, torch.Tensor]) -> list[str]:
    """Without ``settings``, rows alone are loaded; without ``ids`` too, as ``nn.Embedding`` saves them."""
    if "settings" not in given:
        return ["ids", "weight"] if "ids" in given else ["weight"]
    saved, kind = _parsed(given["settings"]), type(table.optimizer).__name__
    if saved["format"] > _FORMAT:
        raise ValueError(f"it has format {saved['format']}, and this longtail reads {_FORMAT}. Upgrade it.")
    if saved["optimizer"]["kind"] != kind:
        raise ValueError(
            f"it holds the state of {saved['optimizer']['kind']}, but the table has {kind}. Give the table "
            "that optimizer or, to load the rows alone, keep only the keys 'ids' and 'weight'."
        )
    sections = contents.shapes(saved, table.store.layout)
    return ["settings", *(_key(section, name) for section, shapes in sections.items() for name in shapes)]


def from_tensors(table: Table, given: Mapping[str, torch.Tensor]) -> Table:
    """A new table with ``table``'s own optimizer, policies and dtype, which a model's code sets."""
    if "settings" in given:
        saved = _parsed(given["settings"])
        sections = contents.shapes(saved, table.store.layout)
    else:
        saved = table.describe() | {"step": 0, "waiting": 0, "faded_at": 0}
        sections = {"rows": {"id": ((), np.int64), "weights": ((table.dim,), np.float32)}}
        given = {"ids": torch.arange(len(given["weight"])), **given}
    saved |= {"dim": table.dim, "size": len(given["ids"])}
    return table.successor(saved, _pieces(table, sections, given), table.store.policies)


def _pieces(
    table: Table, sections: dict[str, contents.Shapes], given: Mapping[str, torch.Tensor]
) -> Iterator[tuple[str, Columns]]:
    for section, shapes in sections.items():
        count = len(given[_key(section, next(iter(shapes)))])
        for name, (shape, _) in shapes.items():
            if (found := tuple(given[key := _key(section, name)].shape)) != (count, *shape):
                raise ValueError(f"{key} must have shape {(count, *shape)}, got {found}.")
        for piece in table.store.layout.pieces(count):
            yield section, {name: _checked(table, name, given[_key(section, name)][piece]) for name in shapes}


def _checked(table: Table, name: str, tensor: torch.Tensor) -> np.ndarray:
    layout = table.store.layout
    if name not in layout.parts:
        values = as_ids(tensor.numpy(force=True))
        if name != "id" and not 0 <= values.min() <= values.max() <= MOST_STEP:
            raise ValueError(
                f"a {name} must be from 0 to {MOST_STEP:,}, got {values.min()} to {values.max()}."
            )
        return values
    signed = all(slot.signed for slot in table.optimizer.slots() if slot.name == name)
    values = as_finite(name, tensor.float().numpy(force=True), tuple(tensor.shape), signed=signed)
    if name == "weights":
        layout.check_fit("weight", values)
    return values


def _parsed(settings: torch.Tensor) -> dict:
    return contents.FORMAT_1 | json.loads(settings.to(torch.uint8).numpy(force=True).tobytes())
