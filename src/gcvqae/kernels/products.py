"""Products with a sparse matrix that touch only the cells they need."""

from typing import Any

import numpy as np
from numba.cpython.unsafe import numbers

from gcvqae.kernels.arrays import NO_ITEM, Array, pick_in_rows
from gcvqae.kernels.buffers import scratch
from gcvqae.kernels.jit import kernel
from gcvqae.kernels.sparse import Compressed, SparseRows, prefetch_terms
from gcvqae.support.threads import parallel_spans

trailing_zeros: Any = numbers.trailing_zeros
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


def term_moments(left: SparseRows, right: SparseRows, wanted: Array) -> tuple[Array, Array, Array]:
    """For each row's distinct `wanted` columns of left @ right: the terms' count, sum and sum of squares."""
    if left.device is not None:

        def moment(power: int) -> Array:
            product = dense_product(left.with_values(left.values**power), right.with_values(right.values**power))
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
def _largest_cells(
    left: Compressed, right: Compressed, width: int, taken: np.ndarray, chosen: np.ndarray, bounds: np.ndarray
) -> None:
    starts, columns, values = left
    right_starts, right_columns, right_values = right
    totals, is_met = np.zeros(width, np.float32), np.zeros(width, np.bool_)
    touched, sums = np.empty(width + 1, np.uint32), np.empty(width, np.float32)
    for row in range(len(starts) - 1):
        n_touched = 0
        for entry in range(starts[row], starts[row + 1]):
            value, middle = values[entry], columns[entry]
            prefetch_terms(right, columns, entry)
            for term in range(np.uint64(right_starts[middle]), np.uint64(right_starts[middle + 1])):
                column = np.uint32(right_columns[term])
                touched[np.uint64(n_touched)] = column
                n_touched += not is_met[column]
                is_met[column] = True
                totals[column] += value * right_values[term]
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
def _term_moments(left: Compressed, right: Compressed, width: int, wanted: np.ndarray, moments: np.ndarray) -> None:
    starts, columns, values = left
    right_starts, right_columns, right_values = right
    slots = np.zeros(width + 1, np.uint16)  # zero for a column that is not wanted; the spare one is for NO_ITEM
    for row in range(len(starts) - 1):
        counts, totals, squares = moments[0, row], moments[1, row], moments[2, row]
        for place in range(wanted.shape[1]):
            slots[wanted[row, place]] = place + 1
        for entry in range(starts[row], starts[row + 1]):
            value, middle = values[entry], columns[entry]
            prefetch_terms(right, columns, entry)
            first, last = np.uint64(right_starts[middle]), np.uint64(right_starts[middle + 1])
            for start in range(first, last, np.uint64(64)):
                hits = np.uint64(0)  # a bit for each term: that spares a branch that cannot be predicted
                for offset in range(min(np.uint64(64), last - start)):
                    hits |= np.uint64(slots[np.uint32(right_columns[start + offset])] > 0) << offset
                while hits:
                    term = start + trailing_zeros(hits)
                    hits &= hits - np.uint64(1)
                    hit = np.uint32(slots[np.uint32(right_columns[term])] - 1)
                    amount = value * right_values[term]
                    counts[hit] += np.float32(1)
                    totals[hit] += amount
                    squares[hit] += amount * amount
        for place in range(wanted.shape[1]):
            slots[wanted[row, place]] = 0
