"""TFRecord files of ``tf.Example``, which TensorFlow checks and parses."""

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from longtail.data.inputs import Input
from longtail.data.keys import BadValue
from longtail.data.records import Fields, Records
from longtail.data.source import KEPT, LIST, SPARSE, Chunk, Expected, Job
from longtail.errors import DataError, needing_extra

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # Or it would announce them.
with needing_extra("tfrecord", "Reading TFRecord"):
    import tensorflow as tf
    from google.protobuf.message import DecodeError

_CHUNK_BYTES, _FRAMING_BYTES = 4 << 20, 16
_TYPES = {"bytes_list": tf.string, "float_list": tf.float32, "int64_list": tf.int64}


class TFRecord(Records):
    def __init__(self, source: Input, expected: Expected, fields: Fields) -> None:
        super().__init__(source.name, expected, fields)
        if source.compression not in (None, "gzip"):
            raise DataError(f"{self.name}: TFRecord files can be compressed only with gzip.")
        self._input = source

    def survey(self) -> Iterator[int]:
        for records, _ in self._batches():
            self._note_fields(records)
            for name, (_, offsets) in self._parsed(records, list(self._fields.types)).items():
                if np.diff(offsets).max() > 1:
                    self.note_lists(name)
            yield sum(map(len, records))

    def chunks(self, columns: dict[str, int]) -> Iterator[Job]:
        stored = {name: self.names.all[position] for name, position in columns.items()}
        for records, share in self._batches():
            yield functools.partial(self._chunk, stored, records, share)

    def _batches(self) -> Iterator[tuple[np.ndarray, float]]:
        path, size, done = str(self._input.on_disk()), self._input.size, 0
        with self._naming_errors():
            records = tf.data.TFRecordDataset([path], "GZIP" if self._input.compression else "", 1 << 20)
            first = next(records.as_numpy_iterator(), b"")
            for batch in records.batch(min(_CHUNK_BYTES // (len(first) + 64) + 1, 8192)).as_numpy_iterator():
                done += sum(map(len, batch)) + _FRAMING_BYTES * len(batch)
                yield batch, 0.0 if self._input.compression else done / size

    def _note_fields(self, records: np.ndarray) -> None:
        with self._naming_errors():  # Messages that are joined parse as one, with the features of them all.
            features = tf.train.Example.FromString(b"".join(records)).features.feature
        for name in sorted(features):
            if name not in self._fields.types:
                self.check_new(name, next(i for i, each in enumerate(records) if name.encode() in each))
            if self._fields.types.get(name) is None:
                own = (tf.train.Example.FromString(each).features.feature for each in records)
                kinds = (each[name].WhichOneof("kind") for each in own if name in each)
                self._fields.types[name] = features[name].WhichOneof("kind") or next(
                    filter(None, kinds), None
                )

    def _parsed(self, records: np.ndarray, names: list[str]) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Each feature's values, and where each row's start."""
        types = [_TYPES.get(self._fields.types[name], tf.string) for name in names]
        with self._naming_errors(), tf.device("CPU"):
            parsed = tf.raw_ops.ParseExampleV2(
                serialized=records,
                names=[],
                sparse_keys=[],
                dense_keys=[],
                ragged_keys=names,
                dense_defaults=[],
                num_sparse=0,
                sparse_types=[],
                ragged_value_types=types,
                ragged_split_types=[tf.int32] * len(names),
                dense_shapes=[],
            )
        pairs = zip(names, parsed.ragged_values, parsed.ragged_row_splits, strict=True)
        return {name: (values.numpy(), offsets.numpy()) for name, values, offsets in pairs}

    def _chunk(self, stored: dict[str, str], records: np.ndarray, share: float) -> Chunk:
        self._note_fields(records)
        parsed, arrays, faults = self._parsed(records, list(set(stored.values()))), [], []
        for name, own in stored.items():
            values, offsets = parsed[own]
            flat, lengths = (
                pa.array(values, pa.binary() if values.dtype == object else None),
                np.diff(offsets),
            )
            if self.kind_of(own) in (LIST, SPARSE) or (name[0] == KEPT and own in self.nested):
                arrays.append(pa.ListArray.from_arrays(offsets, flat))
                continue
            if len(rows := np.flatnonzero(lengths > 1)):
                cause = f"it holds a list, where a single value is needed. Train with --list {own}=,"
                faults.append(BadValue(own, rows, cause))
            arrays.append(
                flat if (lengths == 1).all() else flat.take(pa.array(offsets[:-1], mask=lengths == 0))
            )
        return Chunk(pa.table(arrays, names=list(stored)), share, faults=faults)

    @contextlib.contextmanager
    def _naming_errors(self) -> Iterator[Any]:
        try:
            yield
        except (tf.errors.OpError, DecodeError) as error:
            cause = str(getattr(error, "message", error)).split("}}")[-1].strip().splitlines()[0]
            raise DataError(f"{self.name} cannot be read as TFRecord of tf.Example: {cause}") from None
