"""The Criteo-shaped rows in each format, written on first use."""

import pandas as pd
import pyarrow as pa
import pyarrow.csv as pcsv
import pyarrow.parquet as pq
from harness import PEERS, run_peer

NUMBERS, IDS = [f"I{i}" for i in range(13)], [f"C{i}" for i in range(26)]


def read_batches(tsv):
    types = dict.fromkeys(["label", *NUMBERS], pa.int32()) | dict.fromkeys(IDS, pa.string())
    reading = pcsv.ReadOptions(column_names=list(types), block_size=32 << 20)
    converting = pcsv.ConvertOptions(column_types=types, strings_can_be_null=True)
    return pcsv.open_csv(tsv, reading, pcsv.ParseOptions(delimiter="\t"), converting)


def write_parquet(prefix, path):
    """With PyArrow's defaults."""
    pq.write_table(read_batches(prefix.with_suffix(".tsv")).read_all(), path)


def write_jsonl(prefix, path):
    with path.open("w") as file:
        for batch in read_batches(prefix.with_suffix(".tsv")):
            batch.to_pandas(types_mapper=pd.ArrowDtype).to_json(file, orient="records", lines=True)


def write_libsvm(prefix, path):
    """Vowpal Wabbit's features, with the ids numbered as they come and each row in rising order."""
    numbers = {}
    with prefix.with_suffix(".vw").open() as rows, path.open("w") as file:
        for row in rows:
            label, counts, ids = (part.split() for part in row.split("|"))
            indices = sorted({numbers.setdefault(each, len(numbers) + 13) for each in ids[1:]})
            print(*label, *counts[1:], *(f"{index}:1" for index in indices), file=file)


def criteo_file(rows, suffix):
    prefix = PEERS / f"criteo-shaped-{rows}"
    if not prefix.with_suffix(".vw").exists():
        run_peer("gen_criteo.py", prefix, "--rows", rows)
    if not (path := prefix.with_suffix(suffix)).exists():
        writers = {".parquet": write_parquet, ".jsonl": write_jsonl, ".libsvm": write_libsvm}
        writers[suffix](prefix, partial := path.with_suffix(f"{suffix}.partial"))
        partial.rename(path)
    return path
