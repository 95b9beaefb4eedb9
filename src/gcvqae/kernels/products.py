"""Products of two sparse matrices that touch only the cells they need."""

import numpy as np
import torch
from torch import Tensor

from gcvqae.kernels.dense import scratch
from gcvqae.kernels.jit import compiled_for, kernel, prefetch
from gcvqae.kernels.sparse import SparseRows
from gcvqae.kernels.top_k import NO_ITEM

_BUCKETS = 1024


def dense_product(left: SparseRows, right: SparseRows) -> Tensor:
    return left.add_product(right, scratch((len(left), right.width), left.device).zero_())


def largest_cells(left: SparseRows, right: SparseRows, taken: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The columns of each row's `count` largest positive cells in left @ right, and a bound on the other cells.

    It passes over the columns that the row has in `left` or in `taken`. NO_ITEM pads a short row. CPU only.
    """
    columns, bounds = np.full((len(left), count), NO_ITEM), np.empty(len(left), np.float32)
    _largest_cells(*left.arrays, *right.arrays, right.width, taken.contiguous().numpy(), columns, bounds)
    return torch.from_numpy(columns), torch.from_numpy(bounds)


def term_moments(left: SparseRows, right: SparseRows, wanted: Tensor) -> Tensor:
    """For each row's distinct `wanted` columns of left @ right: the terms' count, sum and sum of squares."""
    if not compiled_for(left.values):
        powers = ([rows.with_values(rows.values**power) for rows in (left, right)] for power in range(3))
        return torch.stack([dense_product(*factors).gather(1, wanted) for factors in powers], -1)
    moments = np.zeros((len(left), wanted.shape[1] + 1, 3), np.float32)
    _term_moments(*left.arrays, *right.arrays, right.width, wanted.contiguous().numpy(), moments)
    return torch.from_numpy(moments[:, 1:])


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
