"""What ``longtail export`` writes: a read-only model or table, or ids and vectors as Parquet."""

from pathlib import Path
from typing import Any

from longtail import checkpoint
from longtail.checkpoint import folder as folders
from longtail.data.schema import Schema
from longtail.errors import CheckpointError, LongtailError
from longtail.models.features import linear_features
from longtail.table.budget import Budget
from longtail.training.building import PREDICTING_VECTORS
from longtail.training.trained import UNFINISHED, require_published


def export(source: Path, out: Path, int8: bool, budget: Budget | None) -> dict[str, Any]:
    """Return how many keys and bytes there were, and are."""
    is_parquet = out.suffix.lower() in (".parquet", ".pq")
    if is_parquet and int8:
        raise LongtailError("--int8 is for an exported model. Vectors in Parquet are float32.")
    if not is_parquet and out.exists() and not out.is_dir():
        raise LongtailError(f"{out} is a file, and --out must name a folder, or end in .parquet.")
    if out.name == UNFINISHED or folders.is_published(out / UNFINISHED):
        raise CheckpointError(f"{out} is for an unfinished run, which an export would replace. Use another.")
    require_published(source)
    manifest = folders.read_manifest(source)
    if checkpoint.is_export(manifest) and not is_parquet:
        raise CheckpointError(f"{source} is a read-only export already. Export what it was made from.")
    kind = "table" if checkpoint.kind_of(manifest) == "table" else "model"
    state = checkpoint.load(source, kind, budget)
    linear = linear_features(Schema.from_json(state.details["schema"])) if kind == "model" else []
    features = {each.table_name: each for each in (*linear, *(f._replace(is_embedded=True) for f in linear))}
    keys = sum(map(len, state.tables.values()))
    before = {"source_keys": keys, "source_bytes": sum(manifest["files"].values())}
    if is_parquet:
        from longtail.checkpoint.vectors import write_vectors

        labels = {
            name: {
                "feature": " & ".join(each.columns),
                "role": each.role,
                "part": ("linear", "embedding")[each.is_embedded],
            }
            for name, each in features.items()
        }
        write_vectors([(labels.get(name, {}), table) for name, table in state.tables.items()], out)
        return {"keys": keys, "bytes": out.stat().st_size, **before}
    state.details.pop("progress", None)
    state.vectors = {name: vector for name, vector in state.vectors.items() if name in PREDICTING_VECTORS}
    # Bins and slopes are few, and every row uses them.
    quantized = [name for name in state.tables if int8 and (name not in features or features[name].grows)]
    checkpoint.export(state, out, quantized)
    written = folders.read_manifest(out)
    keys = sum(table["size"] for table in written["tables"])
    return {"keys": keys, "bytes": sum(written["files"].values()), **before}
