"""A DeepRec EmbeddingVariable, read from a TensorFlow checkpoint by TensorFlow's own reader."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from longtail.errors import CheckpointError, needing_extra
from longtail.kernels.ledger import MOST_STEP
from longtail.optimizers import Adagrad, AdagradDecay, Adam, AdamW, Ftrl, GroupFtrl, Optimizer
from longtail.table import Table, contents
from longtail.table.arguments import as_finite

# DeepRec names a slot after its optimizer, and the second one with "_1". They come in the order of ours.
_SLOT_NAMES = {
    Adagrad: "Adagrad",
    AdagradDecay: "AdagradDecay",
    Adam: "Adam",
    AdamW: "AdamW",
    GroupFtrl: "Ftrl",
    Ftrl: "Ftrl",
}
_PART = re.compile(r"/part_(\d+)$")


def import_deeprec(
    checkpoint: str | os.PathLike[str],
    variable: str,
    optimizer: Optimizer | None = None,
    *,
    slots: bool = True,
    **settings: Any,
) -> Table:
    """A table with the keys, values, counts, versions and slots of all of a variable's partitions.

    ``checkpoint`` is a prefix such as ``model.ckpt-100``, or a folder for its latest one. It holds no
    settings, so pass the ``optimizer`` that it was trained with, and others as to ``Table``. With
    ``slots=False`` the optimizer starts afresh.
    """
    source = _Source(checkpoint)
    parts = source.parts_of(variable)
    slot_names = _slot_names(source, parts[0], optimizer) if slots else []
    dim = source.shapes[f"{parts[0]}-values"][-1]
    marked = [f"{part}-{name}" for part in parts for name in ("freqs", "versions", "keys_filtered")]
    settings["counting"] = settings.get("counting") or any(source.length(name) for name in marked)
    table = Table(dim, optimizer, **settings)
    store = table.writable
    steps = [source.read(name).max(initial=0) for name in source.names_of_steps(parts)]
    store.step = int(max(steps, default=0))
    if store.step > MOST_STEP:
        raise source.damaged(f"its step or a version is {store.step:,}, and the most is {MOST_STEP:,}")
    expected = sum(source.length(f"{p}-keys{end}") for p in parts for end in ("", "_filtered"))
    store.expect(expected)
    for part in parts:
        try:
            table.filled(_sections(source, part, slot_names, table))
        except (TypeError, ValueError) as error:
            raise error if isinstance(error, CheckpointError) else source.damaged(str(error)) from None
    if len(table) + table.waiting != expected:
        raise source.damaged(f"{variable} lists a key twice")
    store.after_write()
    return table


class _Source:
    def __init__(self, checkpoint: str | os.PathLike[str]) -> None:
        with needing_extra("deeprec", "Reading a DeepRec checkpoint"):
            import tensorflow as tf

        self._path = re.sub(r"\.(index|meta|data-\d+-of-\d+)$", "", os.fspath(checkpoint))
        self._errors = (tf.errors.OpError, ValueError, IndexError, RuntimeError)
        try:
            # An absolute path is never taken for a URL.
            self._reader = tf.train.load_checkpoint(str(Path(self._path).absolute()))
            self.shapes: dict[str, list[int]] = self._reader.get_variable_to_shape_map()
        except self._errors as error:
            raise CheckpointError(f"{self._path} is no TensorFlow checkpoint: {_cause(error)}") from None

    def damaged(self, cause: str) -> CheckpointError:
        return CheckpointError(f"{self._path} cannot be imported: {cause.rstrip('.')}.")

    def length(self, name: str) -> int:
        return next(iter(self.shapes.get(name, ())), 0)

    def read(self, name: str) -> np.ndarray:
        try:
            return np.asarray(self._reader.get_tensor(name))
        except self._errors as error:
            raise self.damaged(f"{name}: {_cause(error)}") from None

    def stored(self) -> list[str]:
        """Partitions, and the slots of each."""
        names = (name.removesuffix("-keys") for name in self.shapes if name.endswith("-keys"))
        return sorted(name for name in names if len(self.shapes.get(f"{name}-values", ())) == 2)

    def parts_of(self, variable: str) -> list[str]:
        stored = set(self.stored())
        if variable in stored:
            return [variable]
        numbers = [
            int(m[1]) for name in stored if (m := _PART.search(name)) and name[: m.start()] == variable
        ]
        if not numbers:
            found = sorted({_PART.sub("", name) for name in stored if name.rpartition("/")[0] not in stored})
            raise CheckpointError(
                f"{self._path} has no EmbeddingVariable {variable!r}. It has {', '.join(found) or 'none'}."
            )
        if missing := set(range(len(numbers))) - set(numbers):
            raise self.damaged(f"{variable}/part_{min(missing)} is missing")
        return [f"{variable}/part_{number}" for number in range(len(numbers))]

    def names_of_steps(self, parts: list[str]) -> list[str]:
        versions = (f"{part}-versions{end}" for part in parts for end in ("", "_filtered"))
        return [name for name in ("global_step", *versions) if name in self.shapes]

    def beside_keys(self, name: str, count: int, default: int) -> np.ndarray:
        """Counts or versions, which are empty where they were not tracked, and -1 where not yet set."""
        if not self.length(name):
            return np.full(count, default, np.int64)
        if (values := self.read(name)).shape != (count,):
            raise self.damaged(f"{name} has shape {values.shape}, for {count} keys")
        return np.where(values < 0, default, values).astype(np.int64)


def _cause(error: Exception) -> str:
    return str(getattr(error, "message", error)).splitlines()[0]


def _slot_names(source: _Source, part: str, optimizer: Optimizer | None) -> list[str]:
    """What ends the name of each of the optimizer's slots."""
    found = [name[len(part) + 1 :] for name in source.stored() if name.rpartition("/")[0] == part]
    if not found:
        return []
    name = _SLOT_NAMES.get(type(optimizer))
    wanted = [f"{name}{end}" for end in ("", "_1")][: len(optimizer.slots())] if optimizer and name else []
    if not wanted or not set(wanted) <= set(found):
        fitting = next((kind.__name__ for kind, own in _SLOT_NAMES.items() if own in found), None)
        advice = (
            f"Pass the optimizer {fitting} with the settings that it was trained with, or leave"
            if fitting
            else "Leave"
        )
        raise CheckpointError(f"{part} has the slots {', '.join(found)}. {advice} the slots out.")
    return wanted


def _sections(
    source: _Source, part: str, slot_names: list[str], table: Table
) -> Iterator[tuple[str, contents.Columns]]:
    """One partition is in memory at a time."""
    layout, optimizer = table.store.layout, table.optimizer

    def marked(end: str) -> contents.Columns:
        ids = source.read(f"{part}-keys{end}").astype(np.int64, casting="safe")
        counts = source.beside_keys(f"{part}-freqs{end}", len(ids), 0)
        return {
            "id": ids,
            "count": counts,
            "step": source.beside_keys(f"{part}-versions{end}", len(ids), table.step),
        }

    rows = marked("")
    shape, order = (len(rows["id"]), table.dim), np.argsort(rows["id"])
    rows["weights"] = as_finite(f"{part}-values", source.read(f"{part}-values"), shape)
    layout.check_fit(f"{part}-values", rows["weights"])
    for slot, end in zip(optimizer.slots(), slot_names, strict=False):
        name, keys = f"{part}/{end}", source.read(f"{part}/{end}-keys")
        if not np.array_equal(np.sort(keys), rows["id"][order]):
            raise source.damaged(f"{name} has other keys than {part}")
        values = as_finite(f"{name}-values", source.read(f"{name}-values"), shape, signed=slot.signed)
        if not np.array_equal(keys, rows["id"]):
            values[order] = values[np.argsort(keys)]
        rows[slot.name] = values[:, :1] if slot.per_row else values
    if "linear" in rows:
        rows["linear"] = rows["linear"] * np.float32(optimizer.lr)
    for piece in layout.pieces(shape[0]):
        yield "rows", {name: values[piece] for name, values in rows.items()}
    waiting = marked("_filtered") if source.length(f"{part}-keys_filtered") else {"id": order[:0]}
    for piece in layout.pieces(len(waiting["id"])):
        yield "waiting", {name: values[piece] for name, values in waiting.items()}
