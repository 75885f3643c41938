"""Train and test splits of public data sets, and the AUC of a tuned logistic regression on each."""

import gzip
from typing import NamedTuple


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


def read_lines(path):
    return gzip.decompress(path.read_bytes()).decode().splitlines()


def write_split(name, data, folder):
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
