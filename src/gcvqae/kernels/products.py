"""Products with a sparse matrix that touch only the cells they need."""

from typing import Any

import numpy as np
from numba.cpython.unsafe import numbers

from gcvqae.kernels.arrays import NO_ITEM, Array, beside, namespace, pick_in_rows
from gcvqae.kernels.buffers import scratch
from gcvqae.kernels.jit import kernel
from gcvqae.kernels.sparse import Compressed, SparseRows, prefetch_terms, starts_of
from gcvqae.support.threads import parallel_map, parallel_spans, spans, thread_count

trailing_zeros: Any = numbers.trailing_zeros
_BLOCK_ROWS = 8192
_BUCKETS = 1024
_FINE_BITS = 18  # of a float, those that one bucket spans


def dense_product(left: SparseRows, right: SparseRows) -> Array:
    result = scratch((len(left), right.width), left.device)
    result[:] = 0
    return left.add_product(right, result)


def product_entries(left: SparseRows, right: SparseRows, wanted: SparseRows) -> np.ndarray:
    """left @ right at each entry of `wanted`. NumPy only."""
    result = np.empty(len(wanted.columns), np.float32)
    arrays = left.arrays, right.arrays, right.width, wanted.arrays, result
    parallel_spans(_product_entries, arrays, len(left), work=len(left.columns) * len(right.columns) / len(right))
    return result


def largest_cells(left: SparseRows, right: SparseRows, taken: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The columns of each row's `count` largest positive cells in left @ right, and a bound on the other cells.

    It passes over the columns that the row has in `left` or in `taken`. NO_ITEM pads a short row. NumPy only.
    """
    columns, bounds = np.empty((len(left), count), np.int64), np.empty(len(left), np.float32)
    columns.fill(NO_ITEM)
    _largest_cells(left.arrays, right.arrays, right.width, taken, columns, bounds)
    return columns, bounds


def pruned_product(left: SparseRows, right: SparseRows, count: int) -> SparseRows:
    """The `count` largest positive cells in each row of left @ right, which is never held whole. NumPy only."""
    count = min(count, right.width)

    def of_rows(span: tuple[int, int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rows = left.take(np.arange(*span))
        columns, sums = np.full((len(rows), count), NO_ITEM, np.int32), np.empty((len(rows), count), np.float32)
        _pruned_product(rows.arrays, right.arrays, right.width, columns, sums)
        is_filled = columns != NO_ITEM
        return is_filled.sum(1), columns[is_filled], sums[is_filled]

    parts = parallel_map(of_rows, spans(len(left), 4 * thread_count() + len(left) // _BLOCK_ROWS))
    lengths, columns, sums = map(np.concatenate, zip(*parts, strict=True))
    return SparseRows(starts_of(lengths), columns, sums, right.width)


def weighted_cells(pattern: SparseRows, weightings: np.ndarray, count: int, right: SparseRows, wanted: Array) -> Array:
    """Each row's distinct `wanted` columns of pattern @ right, under the first `count` weightings of its entries.

    `weightings` is entries x weightings, and the result rows x places x `count`.
    """
    if right.device is not None:
        lefts = [pattern.with_values(beside(wanted, values)) for values in weightings.T[:count]]
        return namespace(wanted).stack([pick_in_rows(dense_product(left, right), wanted) for left in lefts], axis=2)
    cells = np.zeros((*wanted.shape, count), np.float32)
    used = (0,) * count  # a tuple's length is known when compiling, so the loop over it is one vector instruction
    _weighted_cells(pattern.starts, pattern.columns, weightings, used, right.arrays, right.width, wanted, cells)
    return cells


def term_moments(left: SparseRows, right: SparseRows, wanted: Array) -> tuple[Array, Array, Array]:
    """For each row's distinct `wanted` columns of left @ right: the count, sum and sum of squares of the terms.

    A zero in `left` gives no term.
    """
    if left.device is not None:

        def moment(power: int) -> Array:
            powers = left.values**power * (left.values != 0)
            product = dense_product(left.with_values(powers), right.with_values(right.values**power))
            return pick_in_rows(product, wanted)

        return moment(0), moment(1), moment(2)
    moments = np.zeros((3, *wanted.shape), np.float32)
    _term_moments(left.arrays, right.arrays, right.width, wanted, moments)
    return moments[0], moments[1], moments[2]


@kernel
def _product_entries(
    left: Compressed, right: Compressed, width: int, pattern: Compressed, result: np.ndarray, first: int, last: int
) -> None:
    starts, columns, values = left
    right_starts, right_columns, right_values = right
    wanted_starts, wanted_columns, _ = pattern
    totals = np.zeros(width, np.float32)
    for row in range(first, last):
        wanted = range(wanted_starts[row], wanted_starts[row + 1])
        for place in wanted:  # the other totals are never read, so they need no clearing
            totals[wanted_columns[place]] = 0
        for entry in range(starts[row], starts[row + 1]):
            for term in range(right_starts[columns[entry]], right_starts[columns[entry] + 1]):
                totals[right_columns[term]] += values[entry] * right_values[term]
        for place in wanted:
            result[place] = totals[wanted_columns[place]]


@kernel
def _add_row_product(
    left: Compressed, right: Compressed, row: int, totals: np.ndarray, is_met: np.ndarray, touched: np.ndarray
) -> int:
    """totals += one row of left @ right. Returns how many columns it has listed in `touched`."""
    starts, columns, values = left
    right_starts, right_columns, right_values = right
    n_touched = 0
    for entry in range(starts[row], starts[row + 1]):
        value, middle = values[entry], columns[entry]
        if value == 0:  # as most are, where only recent events count
            continue
        prefetch_terms(right, columns, entry)
        for term in range(np.uint64(right_starts[middle]), np.uint64(right_starts[middle + 1])):
            column = np.uint32(right_columns[term])
            touched[np.uint64(n_touched)] = column
            n_touched += not is_met[column]
            is_met[column] = True
            totals[column] += value * right_values[term]
    return n_touched


@kernel
def _largest_cells(
    left: Compressed, right: Compressed, width: int, taken: np.ndarray, chosen: np.ndarray, bounds: np.ndarray
) -> None:
    starts, columns, _ = left
    totals, is_met = np.zeros(width, np.float32), np.zeros(width, np.bool_)
    touched, sums = np.empty(width + 1, np.uint32), np.empty(width, np.float32)
    for row in range(len(starts) - 1):
        n_touched = _add_row_product(left, right, row, totals, is_met, touched)
        for entry in range(starts[row], starts[row + 1]):
            totals[columns[entry]] = 0
        for column in taken[row]:
            totals[column] = 0
        for place in range(n_touched):
            column = touched[place]
            sums[place] = totals[column]
            totals[column], is_met[column] = 0, False
        bounds[row] = _choose_largest(touched, sums[:n_touched], chosen[row])


@kernel
def _pruned_product(left: Compressed, right: Compressed, width: int, chosen: np.ndarray, cells: np.ndarray) -> None:
    totals, is_met = np.zeros(width, np.float32), np.zeros(width, np.bool_)
    touched, sums = np.empty(width + 1, np.uint32), np.empty(width, np.float32)
    for row in range(len(chosen)):
        n_touched = _add_row_product(left, right, row, totals, is_met, touched)
        for place in range(n_touched):
            sums[place] = totals[touched[place]]
        _choose_largest(touched, sums[:n_touched], chosen[row])
        for place, column in enumerate(chosen[row]):
            cells[row, place] = totals[column]
        for column in touched[:n_touched]:
            totals[column], is_met[column] = 0, False


@kernel
def _choose_largest(columns: np.ndarray, sums: np.ndarray, chosen: np.ndarray) -> np.float32:
    """Fill `chosen` with the columns of the largest positive sums, and return the largest sum that is left out."""
    bits = sums.view(np.int32)  # a float's leading bits are its logarithm, so they serve as a histogram's buckets
    top = 0
    for place in range(len(sums)):
        top = max(top, bits[place] >> _FINE_BITS)
    sizes = np.zeros(_BUCKETS, np.int32)
    for place in range(len(sums)):
        sizes[min(top - (bits[place] >> _FINE_BITS), _BUCKETS - 1)] += 1
    last_bucket, room_in_last = 0, len(chosen)
    while last_bucket < _BUCKETS - 1 and sizes[last_bucket] <= room_in_last:
        room_in_last -= sizes[last_bucket]
        last_bucket += 1
    n_chosen, bound = 0, np.float32(0)
    for place in range(len(sums)):
        bucket = min(top - (bits[place] >> _FINE_BITS), _BUCKETS - 1)
        if bits[place] > 0 and bucket < last_bucket + (room_in_last > 0):
            chosen[n_chosen] = columns[place]
            n_chosen += 1
            room_in_last -= bucket == last_bucket
        else:
            bound = max(bound, sums[place])
    return bound


@kernel
def _give_slots(slots: np.ndarray, wanted: np.ndarray, are_given: bool) -> None:
    """A wanted column's slot is its place plus one, and any other's is zero. The spare slot is for NO_ITEM."""
    for place in range(len(wanted)):
        slots[wanted[place]] = (place + 1) * are_given


@kernel
def _wanted_bits(slots: np.ndarray, columns: np.ndarray, start: np.uint64, last: np.uint64) -> np.uint64:
    """A bit for each of up to 64 terms that has a slot. That spares a branch which cannot be predicted."""
    hits = np.uint64(0)
    for offset in range(min(np.uint64(64), last - start)):
        hits |= np.uint64(slots[np.uint32(columns[start + offset])] > 0) << offset
    return hits


@kernel
def _term_moments(left: Compressed, right: Compressed, width: int, wanted: np.ndarray, moments: np.ndarray) -> None:
    starts, columns, values = left
    right_starts, right_columns, right_values = right
    slots = np.zeros(width + 1, np.uint16)
    for row in range(len(starts) - 1):
        counts, totals, squares = moments[0, row], moments[1, row], moments[2, row]
        _give_slots(slots, wanted[row], True)
        for entry in range(starts[row], starts[row + 1]):
            value, middle = values[entry], columns[entry]
            if value == 0:
                continue
            prefetch_terms(right, columns, entry)
            first, last = np.uint64(right_starts[middle]), np.uint64(right_starts[middle + 1])
            for start in range(first, last, np.uint64(64)):
                hits = _wanted_bits(slots, right_columns, start, last)
                while hits:
                    term = start + trailing_zeros(hits)
                    hits &= hits - np.uint64(1)
                    hit = np.uint32(slots[np.uint32(right_columns[term])] - 1)
                    amount = value * right_values[term]
                    counts[hit] += np.float32(1)
                    totals[hit] += amount
                    squares[hit] += amount * amount
        _give_slots(slots, wanted[row], False)


@kernel
def _weighted_cells(
    starts: np.ndarray,
    columns: np.ndarray,
    weightings: np.ndarray,
    used: tuple[int, ...],
    right: Compressed,
    width: int,
    wanted: np.ndarray,
    cells: np.ndarray,
) -> None:
    right_starts, right_columns, right_values = right
    slots, weights = np.zeros(width + 1, np.uint16), np.empty(len(used), np.float32)
    for row in range(len(starts) - 1):
        of_row = cells[row].ravel()
        _give_slots(slots, wanted[row], True)
        for entry in range(starts[row], starts[row + 1]):
            counts = False
            for k in range(len(used)):
                weights[k] = weightings[entry, k]
                counts |= weights[k] != 0
            if not counts:
                continue
            middle = columns[entry]
            prefetch_terms(right, columns, entry)
            first, last = np.uint64(right_starts[middle]), np.uint64(right_starts[middle + 1])
            for start in range(first, last, np.uint64(64)):
                hits = _wanted_bits(slots, right_columns, start, last)
                while hits:
                    term = start + trailing_zeros(hits)
                    hits &= hits - np.uint64(1)
                    cell, value = (slots[np.uint32(right_columns[term])] - 1) * len(used), right_values[term]
                    for k in range(len(used)):
                        of_row[np.uint64(cell + k)] += weights[k] * value
        _give_slots(slots, wanted[row], False)
