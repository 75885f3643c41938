"""Tables and what goes with them, to and from a checkpoint's files, a few megabytes at a time."""

import functools
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from longtail._arrow import to_arrow, to_numpy
from longtail.checkpoint import folder as folders
from longtail.errors import CheckpointError
from longtail.table import Table
from longtail.table.locks import holding


@dataclass
class State:
    kind: str  # "table", "model" or "unfinished run"
    tables: dict[str, Table]
    details: dict[str, Any] = field(default_factory=dict)  # Any JSON.
    vectors: dict[str, np.ndarray] = field(default_factory=dict)


def save(state: State, folder: Path) -> None:
    """Replace the folder's checkpoint. A crash at any point leaves the old one or the new one."""
    with folders.writing(folder):
        try:
            with holding([table.locks for table in state.tables.values()], rows=False):
                tables = _write_tables(folder, state.tables)
            vectors = {
                name: folders.write_file(folder, functools.partial(_write_vector, vector))
                for name, vector in state.vectors.items()
            }
            names = [table["file"] for table in tables] + list(vectors.values())
            files = {name: (folder / name).stat().st_size for name in names}
            body = {"kind": state.kind, "files": files, "details": state.details}
            folders.publish(folder, {**body, "tables": tables, "vectors": vectors})
        finally:
            folders.sweep(folder)


def load(folder: Path, kind: str) -> State:
    with folders.reading(folder) as (manifest, files):
        if manifest["kind"] != kind:
            raise CheckpointError(f"{folder} holds a saved {manifest['kind']}, not a {kind}.")
        batches = {name: _read_batches(file) for name, file in files.items()}
        tables = {saved["name"]: _read_table(saved, batches[saved["file"]]) for saved in manifest["tables"]}
        vectors = {name: _read_vector(files[file]) for name, file in manifest["vectors"].items()}
        return State(kind, tables, manifest["details"], vectors)


def save_table(table: Table, path: str | os.PathLike[str]) -> None:
    folder = Path(path)
    try:
        kind = folders.read_manifest(folder)["kind"]
    except CheckpointError:
        kind = "table"
    if kind != "table":
        raise CheckpointError(
            f"{folder} holds a saved {kind}, which a table would replace. Use another folder."
        )
    save(State("table", {"table": table}), folder)


def load_table(path: str | os.PathLike[str]) -> Table:
    return load(Path(path), "table").tables["table"]


def _schema(table: Table) -> pa.Schema:
    parts = [
        (name, pa.list_(pa.float32(), at.stop - at.start)) for name, at in table.store.layout.parts.items()
    ]
    return pa.schema([("id", pa.int64()), *parts])


def _write_tables(folder: Path, tables: dict[str, Table]) -> list[dict[str, Any]]:
    """Tables with the same columns share a file, so a thousand features need no thousand syncs."""
    groups: dict[pa.Schema, list[str]] = {}
    for name, table in tables.items():
        groups.setdefault(_schema(table), []).append(name)
    files = {}
    for schema, names in groups.items():
        fill = functools.partial(_write_group, schema, [tables[name] for name in names])
        files.update(dict.fromkeys(names, folders.write_file(folder, fill)))
    return [{"name": name, "file": files[name], **table.describe()} for name, table in tables.items()]


def _write_group(schema: pa.Schema, tables: list[Table], file: BinaryIO) -> None:
    with pa.ipc.new_file(file, schema) as writer:
        for table in tables:
            ids = table.ids()
            for piece in table.store.layout.pieces(len(ids)):
                records = table.read_records(ids[piece])
                parts = [
                    pa.FixedSizeListArray.from_arrays(to_arrow(records[:, at]), at.stop - at.start)
                    for at in table.store.layout.parts.values()
                ]
                writer.write_batch(pa.record_batch([to_arrow(ids[piece]), *parts], schema=schema))


def _write_vector(vector: np.ndarray, file: BinaryIO) -> None:
    batch = pa.record_batch([to_arrow(vector)], names=["value"])
    # Histograms are mostly zeros.
    with pa.ipc.new_file(
        file, batch.schema, options=pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    ) as writer:
        writer.write_batch(batch)


def _read_vector(file: BinaryIO) -> np.ndarray:
    values = next(_read_batches(file))["value"]
    return to_numpy(values, np.float32 if values.type == pa.float32() else np.float64)


def _read_batches(file: BinaryIO) -> Iterator[pa.RecordBatch]:
    # Read, not mapped: mapped pages would count as a second copy of the table.
    file.seek(8)  # Past the magic number, an Arrow file is an Arrow stream.
    yield from pa.ipc.open_stream(file, options=pa.ipc.IpcReadOptions(use_threads=False))


def _read_table(saved: dict[str, Any], batches: Iterator[pa.RecordBatch]) -> Table:
    table = Table.from_description(saved)
    while len(table) < saved["size"]:
        batch = next(batches)
        records = np.empty((len(batch), table.store.layout.width), np.float32)
        for name, at in table.store.layout.parts.items():
            records[:, at] = to_numpy(batch[name].values, np.float32).reshape(len(batch), -1)
        table.write_records(to_numpy(batch["id"], np.int64).copy(), records)
    return table
