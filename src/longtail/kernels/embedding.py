"""A deep model's sparse half: from a block's records to a batch's inputs, and from their gradients back.

The first task of each kernel is the linear part's, if the model has one.
"""

import math
from typing import Any

import numpy as np

from longtail.kernels.jit import inline, kernel
from longtail.kernels.lanes import load, spans, store, total, zeros
from longtail.kernels.linear import Inputs, Scratch, add_terms, keys_of, step_on_errors
from longtail.kernels.memory import address_of, prefetch, read_like, stack_ints
from longtail.kernels.rules import step_record
from longtail.kernels.threads import Crew, first_task, next_task
from longtail.kernels.vectors import FLOAT, add_row, copy_row, fill_row, rows_ahead
from longtail.kernels.writing import MAX_GRADIENT_NORM

ROWS_PER_TASK = 128
_AT_ONCE = 512
# Columns of `wiring`, which has a row for each input: its feature, its table, its place among the fields
# or else among the sequences, what it makes of a list's rows, and the list's usual length.
FEATURE, TABLE, PLACE, POOLING, LENGTH = range(5)
# SUM and SQUARES are of the rows times their values, over the root of the usual length.
MEAN, SEQUENCE, SUM, SQUARES = range(4)

# `wiring`; the record of each of the block's keys; where each table's records start; and the records.
Embedded = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
# A batch's inputs, or their gradients: [row], [row, field, dim] and [sequence, row, position, dim].
Arrays = tuple[np.ndarray, np.ndarray, np.ndarray]


@inline
def _at(matrix: np.ndarray, row: Any) -> int:
    return address_of(matrix) + np.int64(row) * matrix.strides[0]


@inline
def _prefetch(row: int, dim: int) -> None:
    for j in spans(dim):
        prefetch(row + j * FLOAT)


@inline
def _span(arrays: Arrays, wire: np.ndarray) -> tuple[int, int]:
    """The address of an input in the batch's first row, and the bytes from there to the next row's."""
    _, fields, sequences = arrays
    if wire[POOLING] == SEQUENCE:
        return _at(sequences, wire[PLACE]), sequences.strides[1]
    return address_of(fields) + wire[PLACE] * fields.strides[1], fields.strides[0]


@inline
def _shares(wire: np.ndarray, count: int, dim: int) -> tuple[int, np.float32]:
    """The bytes from one of a list's rows to the next in the input, and the factor that they share."""
    if wire[POOLING] == SEQUENCE:
        return dim * FLOAT, np.float32(1)
    return 0, np.float32(1 / count if wire[POOLING] == MEAN else 1 / math.sqrt(wire[LENGTH]))


@inline
def _add_product(target: int, first: int, second: int, scale: Any, dim: int) -> None:
    for j in spans(dim):
        store(target, j, dim, load(target, j, dim) + load(first, j, dim) * load(second, j, dim) * scale)


@inline
def _fill_input(
    inputs: Inputs, embedded: Embedded, wire: np.ndarray, start: int, rows: tuple[int, int], out: Arrays
) -> None:
    feature, records, dim = wire[FEATURE], embedded[3], out[1].shape[2]
    record_of, (target, stride) = embedded[1][inputs[3][feature] :], _span(out, wire)
    if feature < len(inputs[0]):
        used, ahead = inputs[0][feature, start:], rows_ahead(dim)
        for i in range(rows[0] - ahead, rows[1]):
            if rows[0] <= i + ahead < rows[1]:
                _prefetch(_at(records, record_of[used[i + ahead]]), dim)
                _prefetch(target + (i + ahead) * stride, dim)
            if i >= rows[0]:
                copy_row(target + i * stride, _at(records, record_of[used[i]]), dim)
        return
    for i in range(rows[0], rows[1]):
        (used, values), at = keys_of(inputs, feature, start + i), target + i * stride
        fill_row(at, 0.0, stride // FLOAT if wire[POOLING] == SEQUENCE else dim)
        step, share = _shares(wire, len(used), dim)
        for j in range(len(used)):
            row, scale = (
                _at(records, record_of[used[j]]),
                share * values[j] if wire[POOLING] >= SUM else share,
            )
            if wire[POOLING] == SQUARES:
                _add_product(at, row, row, scale * scale, dim)
            else:
                add_row(at + j * step, row, scale, dim)


@kernel
def gather(
    crew: Crew, inputs: Inputs, linear: np.ndarray, embedded: Embedded, start: int, count: int, out: Arrays
) -> None:
    """Fill in ``count`` rows of a batch. A sequence has zeros after it."""
    task = first_task(crew)
    while task >= 0:
        if task:
            rows = (task - 1) * ROWS_PER_TASK, min(task * ROWS_PER_TASK, count)
            for wire in embedded[0]:
                _fill_input(inputs, embedded, wire, start, rows, out)
        elif len(linear):
            fill_row(address_of(out[0]), 0.0, count)
            add_terms(inputs, linear, start, out[0][:count])
        task = next_task(crew)


@inline
def _number_records(
    record_of: np.ndarray, used: np.ndarray, first: int, found: int, room: Scratch, places: Any
) -> int:
    """Give each record a place for its sum, with no branch on whether it has one. Return how many do."""
    _, touched, place_of, _ = room
    for i in range(len(used)):
        places[i] = record_of[used[i]]
        prefetch(_at(place_of, places[i]))
    for i in range(len(used)):
        record, new = np.uint64(places[i]), np.uint32(found + 1)
        place = place_of[record] if place_of[record] else new
        touched[np.uint64(first + found)], place_of[record], places[i] = record, place, first + place - 1
        found += place == new
    return found


@inline
def _sum_input(
    inputs: Inputs,
    embedded: Embedded,
    wire: np.ndarray,
    batch: tuple[int, int],
    grads: Arrays,
    found: int,
    room: Scratch,
) -> int:
    feature, dim, (start, count), sums = wire[FEATURE], grads[1].shape[2], batch, room[0]
    first, places = embedded[2][wire[TABLE]] + wire[TABLE], stack_ints(_AT_ONCE)
    record_of, (source, stride) = embedded[1][inputs[3][feature] :], _span(grads, wire)
    if feature < len(inputs[0]):
        for row in range(0, count, _AT_ONCE):
            used = inputs[0][feature, start + row : start + min(row + _AT_ONCE, count)]
            found = _number_records(record_of, used, first, found, room, places)
            for i in range(len(used)):
                _prefetch(source + min(row + i + 32, count - 1) * stride, dim)
                add_row(_at(sums, places[i]), source + (row + i) * stride, 1.0, dim)
        return found
    for row in range(count):
        listed, values = keys_of(inputs, feature, start + row)
        step, share = _shares(wire, len(listed), dim)
        for at in range(0, len(listed), _AT_ONCE):
            used = listed[at : at + _AT_ONCE]
            found = _number_records(record_of, used, first, found, room, places)
            for i in range(len(used)):
                target, grad = _at(sums, places[i]), source + row * stride + (at + i) * step
                scale = share * values[at + i] if wire[POOLING] >= SUM else share
                if wire[POOLING] == SQUARES:
                    _add_product(target, grad, _at(embedded[3], record_of[used[i]]), 2 * scale * scale, dim)
                else:
                    add_row(target, grad, scale, dim)
    return found


@inline
def _step_table(records: np.ndarray, first: int, found: int, rule: Any, room: Scratch) -> bool:
    sums, touched, place_of, waits = room
    dim, width = sums.shape[1], records.shape[1]
    squares, ahead = zeros(first), rows_ahead(width)
    for i in range(first, first + found):
        _prefetch(_at(records, touched[min(i + ahead, first + found - 1)]), width)
        if not (len(waits) and waits[touched[i]]):
            step_record(rule, _at(records, touched[i]), _at(sums, i), dim)
        place_of[touched[i]] = 0
        for j in spans(dim):
            grad = load(_at(sums, i), j, dim)
            squares = squares + grad * grad
            store(_at(sums, i), j, dim, 0.0)
    return total(squares) <= MAX_GRADIENT_NORM**2


@kernel
def step(
    crew: Crew,
    inputs: Inputs,
    linear: tuple[np.ndarray, Any, np.ndarray, Scratch],
    embedded: Embedded,
    rules: tuple[Any, np.ndarray, Scratch],
    batch: tuple[int, int],
    grads: Arrays,
    steady: np.ndarray,
) -> None:
    """Step every table on a batch, which is its start and length. ``steady`` says of each task if it may."""
    task = first_task(crew)
    while task >= 0:
        if task:
            table, found = task - 1, 0
            for wire in embedded[0]:
                if wire[TABLE] == table:
                    found = _sum_input(inputs, embedded, wire, batch, grads, found, rules[2])
            rule = read_like(address_of(rules[1][table]), rules[0])
            steady[task] = _step_table(embedded[3], embedded[2][table] + table, found, rule, rules[2])
        elif len(linear[0]):
            errors = grads[0][: batch[1]]
            steady[0] = step_on_errors(inputs, linear[0], batch[0], errors, linear[1], linear[2], linear[3])
        task = next_task(crew)
