"""Products with a sparse matrix that touch only the cells they need."""

import numpy as np

from gcvqae.kernels.arrays import NO_ITEM, Array, pick_in_rows
from gcvqae.kernels.buffers import scratch
from gcvqae.kernels.jit import kernel, prefetch
from gcvqae.kernels.sparse import SparseRows
from gcvqae.support.threads import parallel_spans

_BUCKETS = 1024


def dense_product(left: SparseRows, right: SparseRows) -> Array:
    result = scratch((len(left), right.width), left.device)
    result[:] = 0
    return left.add_product(right, result)


def product_entries(left: SparseRows, right: SparseRows, wanted: SparseRows) -> np.ndarray:
    """left @ right at each entry of `wanted`. NumPy only."""
    result = np.empty(len(wanted.columns), np.float32)
    arrays = *left.arrays, *right.arrays, right.width, wanted.starts, wanted.columns, result
    parallel_spans(_product_entries, arrays, len(left), work=len(left.columns) * len(right.columns) / len(right))
    return result


def largest_cells(left: SparseRows, right: SparseRows, taken: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The columns of each row's `count` largest positive cells in left @ right, and a bound on the other cells.

    It passes over the columns that the row has in `left` or in `taken`. NO_ITEM pads a short row. NumPy only.
    """
    columns, bounds = np.empty((len(left), count), np.int64), np.empty(len(left), np.float32)
    columns.fill(NO_ITEM)
    _largest_cells(*left.arrays, *right.arrays, right.width, taken, columns, bounds)
    return columns, bounds


def term_moments(left: SparseRows, right: SparseRows, wanted: Array) -> tuple[Array, Array, Array]:
    """For each row's distinct `wanted` columns of left @ right: the terms' count, sum and sum of squares."""
    if left.device is not None:

        def moment(power: int) -> Array:
            product = dense_product(left.with_values(left.values**power), right.with_values(right.values**power))
            return pick_in_rows(product, wanted)

        return moment(0), moment(1), moment(2)
    moments = np.zeros((len(left), wanted.shape[1] + 1, 3), np.float32)
    _term_moments(*left.arrays, *right.arrays, right.width, wanted, moments)
    return moments[:, 1:, 0], moments[:, 1:, 1], moments[:, 1:, 2]


@kernel
def _product_entries(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    other_starts: np.ndarray,
    other_columns: np.ndarray,
    other_values: np.ndarray,
    width: int,
    wanted_starts: np.ndarray,
    wanted_columns: np.ndarray,
    result: np.ndarray,
    first: int,
    last: int,
) -> None:
    totals = np.zeros(width, np.float32)
    for row in range(first, last):
        wanted = range(wanted_starts[row], wanted_starts[row + 1])
        for place in wanted:  # the other totals are never read, so they need no clearing
            totals[wanted_columns[place]] = 0
        for entry in range(starts[row], starts[row + 1]):
            for term in range(other_starts[columns[entry]], other_starts[columns[entry] + 1]):
                totals[other_columns[term]] += values[entry] * other_values[term]
        for place in wanted:
            result[place] = totals[wanted_columns[place]]


@kernel
def _prefetch_terms(starts: np.ndarray, columns: np.ndarray, values: np.ndarray, row: int) -> None:
    for term in range(starts[row], starts[row + 1], 16):
        prefetch(columns, term)
        prefetch(values, term)


@kernel
def _largest_cells(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray,
    other_starts: np.ndarray, other_columns: np.ndarray, other_values: np.ndarray, width: int,
    taken: np.ndarray, chosen: np.ndarray, bounds: np.ndarray,
) -> None:  # fmt: skip
    totals, met = np.zeros(width, np.float32), np.zeros(width, np.bool_)
    touched, sums = np.empty(width + 1, np.uint32), np.empty(width, np.float32)
    bits, sizes = sums.view(np.int32), np.empty(_BUCKETS, np.int32)
    for row in range(len(starts) - 1):
        count = 0
        for entry in range(starts[row], starts[row + 1]):
            value, middle = values[entry], columns[entry]
            _prefetch_terms(other_starts, other_columns, other_values, columns[min(entry + 1, len(columns) - 1)])
            for term in range(np.uint64(other_starts[middle]), np.uint64(other_starts[middle + 1])):
                column = touched[np.uint64(count)] = np.uint32(other_columns[term])
                count += not met[column]
                met[column] = True
                totals[column] += value * other_values[term]
        for entry in range(starts[row], starts[row + 1]):
            totals[columns[entry]] = 0
        for place in range(taken.shape[1]):
            totals[taken[row, place]] = 0
        top = 0
        for place in range(count):
            column = touched[place]
            sums[place], totals[column], met[column] = totals[column], 0, False
            top = max(top, bits[place] >> 18)
        # A float's leading bits are its logarithm, so they serve as the buckets of a histogram.
        for bucket in range(_BUCKETS):
            sizes[bucket] = 0
        for place in range(count):
            sizes[min(top - (bits[place] >> 18), _BUCKETS - 1)] += 1
        last, room = 0, chosen.shape[1]
        while last < _BUCKETS - 1 and sizes[last] <= room:
            last, room = last + 1, room - sizes[last]
        written, bound = 0, np.float32(0)
        for place in range(count):
            bucket = min(top - (bits[place] >> 18), _BUCKETS - 1)
            if bits[place] > 0 and bucket < last + (room > 0):
                chosen[row, written] = touched[place]
                written, room = written + 1, room - (bucket == last)
            else:
                bound = max(bound, sums[place])
        bounds[row] = bound


@kernel
def _term_moments(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray,
    other_starts: np.ndarray, other_columns: np.ndarray, other_values: np.ndarray, width: int,
    wanted: np.ndarray, moments: np.ndarray,
) -> None:  # fmt: skip
    slots = np.zeros(width + 1, np.uint16)  # zero for a column that is not wanted; the spare one is for NO_ITEM
    hits = np.empty(wanted.shape[1] + 1, np.uint64)
    for row in range(len(starts) - 1):
        for place in range(wanted.shape[1]):
            slots[wanted[row, place]] = place + 1
        for entry in range(starts[row], starts[row + 1]):
            value, middle = values[entry], columns[entry]
            _prefetch_terms(other_starts, other_columns, other_values, columns[min(entry + 1, len(columns) - 1)])
            count = 0
            for term in range(np.uint64(other_starts[middle]), np.uint64(other_starts[middle + 1])):
                hits[np.uint64(count)] = term  # listing the hits first spares a branch that cannot be predicted
                count = min(count + (slots[np.uint32(other_columns[term])] > 0), wanted.shape[1])
            for place in range(count):
                slot, amount = slots[np.uint32(other_columns[hits[place]])], value * other_values[hits[place]]
                moments[row, slot, 0] += 1
                moments[row, slot, 1] += amount
                moments[row, slot, 2] += amount * amount
        for place in range(wanted.shape[1]):
            slots[wanted[row, place]] = 0
