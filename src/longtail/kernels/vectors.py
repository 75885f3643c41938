"""Whole-row arithmetic. A row is the address of ``dim`` float32 values."""

from longtail.kernels.jit import inline
from longtail.kernels.lanes import LANES, load, store, total, zeros
from longtail.kernels.memory import CACHE_LINE, prefetch

FLOAT = 4  # Bytes.
AHEAD = 16  # Rows between a prefetch and its use: about one trip to main memory.


@inline
def prefetch_row(row: int, dim: int) -> None:
    line, end = row & -CACHE_LINE, row + min(dim, 256) * FLOAT  # The CPU follows longer rows by itself.
    while line < end:
        prefetch(line)
        line += CACHE_LINE


@inline
def fill_row(row: int, value: float, dim: int) -> None:
    for j in range(0, dim, LANES):
        store(row, j, dim, value)


@inline
def copy_row(target: int, source: int, dim: int) -> None:
    for j in range(0, dim, LANES):
        store(target, j, dim, load(source, j, dim))


@inline
def add_row(target: int, source: int, scale: float, dim: int) -> None:
    for j in range(0, dim, LANES):
        store(target, j, dim, load(target, j, dim) + load(source, j, dim) * scale)


@inline
def dot_rows(first: int, second: int, dim: int) -> float:
    sums = zeros()
    for j in range(0, dim, LANES):
        sums = sums + load(first, j, dim) * load(second, j, dim)
    return total(sums)
