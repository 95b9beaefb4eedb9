"""Products of two sparse matrices that touch only the cells they need."""

import numpy as np
import torch
from torch import Tensor

from gcvqae.kernels.jit import compiled_for, kernel
from gcvqae.kernels.sparse import SparseRows


def _dense_product(left: SparseRows, right: SparseRows) -> Tensor:
    return left.add_product(right, left.values.new_zeros(len(left), right.width))


def sparse_product(left: SparseRows, right: SparseRows) -> tuple[Tensor, Tensor]:
    """The non-zero cells of left @ right, numbered row by row, and their values."""
    if not compiled_for(left.values):
        product = _dense_product(left, right).flatten()
        cells = product.nonzero().squeeze(1)
        return cells, product[cells]
    cells, values = _sparse_product(*left.arrays(), *right.arrays(), right.width)
    return torch.from_numpy(cells), torch.from_numpy(values)


def term_moments(left: SparseRows, right: SparseRows, wanted: Tensor) -> Tensor:
    """For each row's distinct `wanted` columns of left @ right: the terms' count, sum and sum of squares."""
    if not compiled_for(left.values):
        powers = ([rows.with_values(rows.values**power) for rows in (left, right)] for power in range(3))
        return torch.stack([_dense_product(*factors).gather(1, wanted) for factors in powers], -1)
    moments = np.zeros((len(left), wanted.shape[1] + 1, 3), np.float32)
    _term_moments(*left.arrays(), *right.arrays(), right.width, wanted.contiguous().numpy(), moments)
    return torch.from_numpy(moments[:, 1:])


@kernel
def _sparse_product(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray,
    other_starts: np.ndarray, other_columns: np.ndarray, other_values: np.ndarray, width: int,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    room = 1
    for row in range(len(starts) - 1):
        terms = 0
        for middle in columns[starts[row] : starts[row + 1]]:
            terms += other_starts[middle + 1] - other_starts[middle]
        room += min(terms, width)
    cells, sums, count = np.empty(room, np.int64), np.empty(room, np.float32), 0
    totals, met = np.zeros(width, np.float32), np.zeros(width, np.bool_)
    for row in range(len(starts) - 1):
        first = count
        for entry in range(starts[row], starts[row + 1]):
            value, middle = values[entry], columns[entry]
            for term in range(np.uint64(other_starts[middle]), np.uint64(other_starts[middle + 1])):
                column = np.uint32(other_columns[term])
                cells[np.uint64(count)] = column
                count += not met[column]
                met[column] = True
                totals[column] += value * other_values[term]
        for place in range(first, count):
            column = np.uint32(cells[place])
            sums[place], totals[column], met[column] = totals[column], 0, False
            cells[place] += row * width
    return cells[:count], sums[:count]


@kernel
def _term_moments(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray,
    other_starts: np.ndarray, other_columns: np.ndarray, other_values: np.ndarray, width: int,
    wanted: np.ndarray, moments: np.ndarray,
) -> None:  # fmt: skip
    slots = np.zeros(width, np.uint16)  # zero for a column that is not wanted
    for row in range(len(starts) - 1):
        for place in range(wanted.shape[1]):
            slots[wanted[row, place]] = place + 1
        for entry in range(starts[row], starts[row + 1]):
            value, middle = values[entry], columns[entry]
            for term in range(np.uint64(other_starts[middle]), np.uint64(other_starts[middle + 1])):
                slot = slots[np.uint32(other_columns[term])]
                if slot > 0:
                    amount = value * other_values[term]
                    moments[row, slot, 0] += 1
                    moments[row, slot, 1] += amount
                    moments[row, slot, 2] += amount * amount
        for place in range(wanted.shape[1]):
            slots[wanted[row, place]] = 0
