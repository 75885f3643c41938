"""The distinct ids of a batch, in the order in which they first appear."""

import secrets
from collections.abc import Sequence

import numpy as np

from longtail.kernels.grouping import SEEN_PER_ID, number_each_row
from longtail.table.allocation import scratch

_SALT = secrets.randbits(63)


def number_keys(pieces: Sequence[np.ndarray], numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct keys in each row of matrices that stand side by side.

    Return those of each row in turn, and where each row's start.
    """
    rows, columns = len(pieces[0]), numbers.shape[1]
    found, seen = scratch.arrays((np.int64, rows * columns), (np.uint32, SEEN_PER_ID * columns))
    pieces = [
        piece if piece.strides[1] == piece.itemsize else np.ascontiguousarray(piece) for piece in pieces
    ]
    layouts = np.array([(piece.ctypes.data, piece.strides[0], piece.shape[1]) for piece in pieces], np.int64)
    starts = np.zeros(rows + 1, np.int64)
    number_each_row(layouts, _SALT, seen, numbers, found, starts)
    return found[: starts[-1]].copy(), starts


def distinct(*vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct ids of int64 vectors laid end to end, and each id's place among them, as uint32."""
    numbers = np.empty((1, sum(map(len, vectors))), np.uint32)
    return number_keys([vector[None] for vector in vectors], numbers)[0], numbers[0]


def first_places(numbers: np.ndarray, count: int) -> np.ndarray:
    """Where each of ``count`` distinct ids first appears, given the places that ``distinct`` returned."""
    firsts = np.empty(count, np.int64)
    firsts[numbers[::-1]] = np.arange(len(numbers))[::-1]
    return firsts
