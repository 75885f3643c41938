"""Train and test splits of public data sets, and the AUC of a tuned logistic regression on each."""

import gzip
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


class DataSet(NamedTuple):
    file: str
    label: str
    baseline: float


SETS = {
    "Criteo": DataSet("criteo/criteo.tsv.gz", "c0", 0.7589),
    "Avazu": DataSet("avazu/avazu_20k.csv.gz", "click", 0.7035),
    "Avazu, first hour": DataSet("avazu/avazu_head.csv.gz", "click", 0.7222),
    "Adult": DataSet("adult/adult.train.csv.gz", "c14", 0.9275),
    "MovieLens": DataSet("movielens-small/ratings.csv.gz", "liked", 0.7845),
}
# These come split, and name their own labels. `file` has {} in place of "train" and "test".
SPARSE_SETS = {
    "a9a": DataSet("a9a/a9a.{}.libsvm.gz", "label", 0.9024),
    "rcv1_small": DataSet("vw/rcv1_small.{}.vw.gz", "label", 0.9531),
}


def read_lines(path):
    return gzip.decompress(path.read_bytes()).decode().splitlines()


def write_split(name, data, folder):
    if name in SPARSE_SETS:
        return [data / SPARSE_SETS[name].file.format(part) for part in ("train", "test")]
    lines = read_lines(data / SETS[name].file)
    header = [lines.pop(0)] if name not in ("Criteo", "Adult") else []
    if name == "Adult":
        train, test = lines, [line.rstrip(".") for line in read_lines(data / "adult/adult.test.csv.gz")]
    elif name == "MovieLens":
        header, fields = ["user,movie,liked"], (line.split(",") for line in lines)
        train = [f"{user},{movie},{int(float(rating) >= 4)}" for user, movie, rating, _ in fields]
        test = train[4::5]
        del train[4::5]
    else:
        train, test = lines[: len(lines) * 4 // 5], lines[len(lines) * 4 // 5 :]
    for part, rows in (("train", train), ("test", test)):
        (folder / f"{part}.csv").write_text("\n".join([*header, *rows, ""]))
    return folder / "train.csv", folder / "test.csv"


def write_movie_histories(data, folder):
    """The first four fifths in time, and the last."""
    rows = pq.read_table(data / "movielens-small/liked_with_history.parquet").drop_columns("timestamp")
    rows = rows.rename_columns({"movie_id": "item", "hist_movie_ids": "history"})
    return write_parquet(folder, rows[: len(rows) * 4 // 5], rows[len(rows) * 4 // 5 :])


def write_beauty(data, folder):
    """Each review after a user's first, and beside it an item that the user never reviewed.

    A user's last review is for testing. Negatives are drawn evenly from all items.
    """
    users = [list(map(int, line.split()[1:])) for line in read_lines(data / "amazon-beauty/sequences.txt.gz")]
    draws, count, parts = np.random.default_rng(0), max(map(max, users)), ([], [])
    for items in users:
        for at in range(1, len(items)):
            while (other := int(draws.integers(1, count + 1))) in items:
                pass
            for label, item in ((1, items[at]), (0, other)):
                parts[at == len(items) - 1].append({"label": label, "item": item, "history": items[:at]})
    return write_parquet(folder, *map(pa.Table.from_pylist, parts))


def write_parquet(folder, train, test):
    for part, rows in (("train", train), ("test", test)):
        pq.write_table(rows, folder / f"{part}.parquet")
    return folder / "train.parquet", folder / "test.parquet"
