"""Writes TFRecord files with TensorFlow, and checks what longtail makes of them."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import longtail as lt

rng = np.random.default_rng(0)
rows = [
    {
        "label": int(rng.random() < 0.2 + 0.06 * user),
        "user": user - 5,
        "site": f"é{user % 3}" if user else None,
        "price": float(np.float32(rng.normal())),
        "tags": list(range(user % 4)),
    }
    for user in rng.integers(0, 10, 500).tolist()
]


def feature(value):
    values = value if isinstance(value, list) else [value]
    if isinstance(value, str):
        return tf.train.Feature(bytes_list=tf.train.BytesList(value=[value.encode()]))
    if isinstance(value, float):
        return tf.train.Feature(float_list=tf.train.FloatList(value=values))
    return tf.train.Feature(int64_list=tf.train.Int64List(value=values))


def write(path, rows):
    with tf.io.TFRecordWriter(path, "GZIP" if path.endswith(".gz") else "") as file:
        for row in rows:
            features = {name: feature(value) for name, value in row.items() if value is not None}
            file.write(tf.train.Example(features=tf.train.Features(feature=features)).SerializeToString())
    return path


pq.write_table(pa.Table.from_pylist(rows), "rows.parquet")
expected = lt.Classifier().fit("rows.parquet").predict_proba("rows.parquet")
for name in ("rows.tfrecord", "rows.tfrecords.gz", "rows.tfrecord-00000-of-00001"):
    model = lt.Classifier().fit(write(name, rows))
    assert (model.predict_proba(name) == expected).all() and (
        model.predict_proba("rows.parquet") == expected
    ).all()

with pytest.raises(lt.DataError, match="row 4, column 'user': it holds a list"):
    model.predict(write("listed.tfrecord", [*rows[:3], rows[3] | {"user": [1, 2]}]))
with pytest.raises(lt.DataError, match="no column 'price'"):
    model.predict(write("short.tfrecord", [row | {"price": None} for row in rows]))
whole = Path("rows.tfrecord").read_bytes()
for damaged in (whole[:-9], whole[:5000] + bytes([whole[5000] ^ 1]) + whole[5001:], b"label,a\n1,x\n" * 9):
    Path("damaged.tfrecord").write_bytes(damaged)
    with pytest.raises(lt.DataError, match="cannot be read as TFRecord"):
        model.predict("damaged.tfrecord")
