"""Which of a write's distinct ids get a row, and what the write leaves in the index and the Bloom filter."""

from typing import Any

from longtail.kernels.bloom import COUNTERS_PER_ID, MOST_COUNTED, code_of, line_of
from longtail.kernels.cuda.index import insert
from longtail.kernels.cuda.jit import Floats, Ints, Kernel, Shorts
from longtail.kernels.cuda.primitives import add_to, each, is_given, swap_if
from longtail.kernels.index import ADDRESS, EPOCH_SHIFT, WAITS
from longtail.kernels.jit import inline
from longtail.kernels.ledger import COUNT_BITS, MOST_COUNT, total_count
from longtail.kernels.writing import MAX_GRADIENT_NORM

# A verdict is one of these, or else which of the new records the id gets.
HAS_ROW, TO_WAIT, TO_BLOOM = -1, -2, -3
NEW_ROWS, NEW_IDS, REFUSED, FILLED, TOTALS = range(5)
_MOST_RAISES = 8 * MOST_COUNTED + 1  # A swap fails only if another thread raised one of an int64's counters.


@inline
def _counter(lines: int, key: int, number: int) -> tuple[int, Any]:
    """Which int64 of the filter holds one of an id's counters, and from which bit."""
    return line_of((0, lines), key) * COUNTERS_PER_ID + number, (code_of(key) >> 3 * number & 7) * 8


@inline
def _estimate(bloom: Any, lines: int, key: int) -> int:
    least = MOST_COUNTED
    for number in range(COUNTERS_PER_ID):
        at, shift = _counter(lines, key, number)
        least = min(least, bloom[at] >> shift & MOST_COUNTED)
    return least


@inline
def _raise_to(bloom: Any, lines: int, key: int, count: int) -> int:
    """Return how many counters this thread took off 0."""
    filled = 0
    for number in range(COUNTERS_PER_ID):
        at, shift = _counter(lines, key, number)
        seen = bloom[at]
        for _ in range(_MOST_RAISES):
            own = seen >> shift & MOST_COUNTED
            if own >= count:
                break
            old, seen = seen, swap_if(bloom, at, seen, seen ^ (own ^ count) << shift)
            if seen == old:
                filled += own == 0
                break
    return filled


@Kernel
def judge(
    count: int,
    kind: int,
    threshold: int,
    marks: Ints,
    bloom: Ints,
    lines: int,
    ids: Ints,
    words: Ints,
    slots: Ints,
    norms: Floats,
    counts: Ints,
    verdicts: Ints,
    totals: Ints,
) -> None:
    """Only reads the table. ``counts`` become totals."""
    for i in each(count):
        if is_given(norms) and not norms[i] <= MAX_GRADIENT_NORM:
            totals[REFUSED] = 1
        is_known, earlier = slots[i] >= 0, 0
        if is_known and is_given(marks):
            earlier = marks[slots[i]] & MOST_COUNT
        elif is_given(bloom):
            earlier = _estimate(bloom, lines, ids[i])
        counts[i] = total_count(kind, earlier, counts[i])
        if words[i] & ADDRESS:
            verdicts[i] = HAS_ROW
        elif counts[i] >= threshold:
            verdicts[i] = add_to(totals, NEW_ROWS, 1)
        else:
            verdicts[i] = TO_BLOOM if is_given(bloom) and not is_known else TO_WAIT
        if not is_known and verdicts[i] != TO_BLOOM:
            add_to(totals, NEW_IDS, 1)


@Kernel
def enter(
    count: int,
    step: int,
    epoch: int,
    pairs: Ints,
    mask: int,
    salt: int,
    marks: Ints,
    ids: Ints,
    words: Ints,
    slots: Ints,
    counts: Ints,
    verdicts: Ints,
    spare: Ints,
    given_marks: Ints,
) -> None:
    """Carry out the verdicts on the index. ``words`` become the ids' records, or 0."""
    for i in each(count):
        verdict, slot = verdicts[i], slots[i]
        if verdict == TO_BLOOM:
            continue
        record = words[i] & ADDRESS if verdict < 0 else spare[verdict]
        word = (record if record else WAITS) | epoch << EPOCH_SHIFT
        if slot < 0:
            slot = insert(pairs, mask, salt, ids[i], word)
        elif word != words[i]:
            pairs[2 * slot + 1] = word
        if is_given(marks):
            marks[slot] = given_marks[i] if is_given(given_marks) else step << COUNT_BITS | counts[i]
        words[i] = record


@Kernel
def count_in_bloom(
    count: int,
    epoch: int,
    bloom: Ints,
    lines: int,
    epochs: Shorts,
    ids: Ints,
    counts: Ints,
    verdicts: Ints,
    totals: Ints,
) -> None:
    for i in each(count):
        if verdicts[i] == TO_BLOOM:
            add_to(totals, FILLED, _raise_to(bloom, lines, ids[i], counts[i]))
            epochs[line_of((0, lines), ids[i])] = epoch
