"""A block of sparse rows, and its products with dense and sparse matrices."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from gcvqae.kernels.arrays import Array, Device, beside, namespace, pick, to_numpy
from gcvqae.kernels.buffers import large_empty
from gcvqae.kernels.jit import dot, kernel, prefetch, prefetch_row
from gcvqae.support.threads import parallel_spans

Compressed = tuple[np.ndarray, np.ndarray, np.ndarray]  # starts, columns and values
_LONGEST_PREFETCHED = 1024  # the CPU itself fetches ahead within a longer row
_CACHED_FLOATS = 2**23
_AHEAD = 3  # table rows on their way from memory while one is used


def starts_of(lengths: np.ndarray | Sequence[int]) -> np.ndarray:
    """Where each of some runs starts, and where the last one ends."""
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, out=starts[1:], dtype=np.int64)
    return starts


def entries_of(starts: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The starts that these rows would have side by side, and their entries' places. A negative row is empty."""
    firsts = starts[rows]
    lengths = (starts[rows + 1] - firsts) * (rows >= 0)
    new_starts = starts_of(lengths)
    return new_starts, (firsts - new_starts[:-1]).repeat(lengths) + np.arange(new_starts[-1])


def check_starts(starts: np.ndarray, n_entries: int) -> None:
    if starts[0] != 0 or starts[-1] != n_entries or (starts[1:] < starts[:-1]).any():
        raise ValueError("some rows point outside their entries")


def check_indices(indices: np.ndarray, size: int) -> None:
    """Kernels do not check bounds, so indices that come from a file pass this first."""
    unsigned = indices.view(f"u{indices.itemsize}")  # which makes a negative one huge
    if indices.size and int(unsigned.max()) >= size:
        raise ValueError("an index is out of range")


class SparseRows:
    """Compressed sparse rows in NumPy: row r holds the entries starts[r] to starts[r + 1].

    It costs a microsecond to make, where SciPy's matrix costs a fifth of a whole query.
    """

    def __init__(self, starts: Array, columns: Array, values: Array, width: int, lengths: Array | None = None) -> None:
        self.starts = starts  # int64
        self.columns = columns  # int32, or uint16 in a model's weights
        self.values = values  # float32
        self.width = width
        self.lengths = starts[1:] - starts[:-1] if lengths is None else lengths

    @staticmethod
    def of(matrix: Any) -> SparseRows:
        """From a SciPy CSR matrix."""
        starts = np.require(matrix.indptr, np.int64, ["C", "W"])
        columns = np.require(matrix.indices, np.int32, ["C", "W"])
        return SparseRows(starts, columns, np.require(matrix.data, np.float32, ["C", "W"]), matrix.shape[1])

    @staticmethod
    def of_ones(starts: np.ndarray, columns: np.ndarray, width: int) -> SparseRows:
        values = np.empty(len(columns), np.float32)
        values.fill(1)
        return SparseRows(starts, columns, values, width)

    @classmethod
    def of_marked(cls, columns: Array, values: Array, is_entry: Array, width: int) -> Self:
        """From three blocks of rows x places."""
        xp = namespace(columns)
        starts = beside(columns, starts_of(to_numpy(xp.sum(is_entry, axis=1))))
        return cls(starts, xp.astype(columns[is_entry], xp.int32), values[is_entry], width)

    def __len__(self) -> int:
        return self.starts.shape[0] - 1

    @property
    def device(self) -> Device:
        return None

    @property
    def rows(self) -> Array:
        """The row of each entry."""
        return np.arange(len(self)).repeat(self.lengths)

    @property
    def arrays(self) -> Compressed:
        """As a kernel takes them."""
        return self.starts, self.columns, self.values

    def to_scipy(self) -> Any:
        from scipy.sparse import csr_array

        starts, columns, values = self.arrays
        if len(columns) < 2**31:  # or SciPy would widen the columns to match
            starts = starts.astype(np.int32)
        return csr_array((values, columns, starts), shape=(len(self), self.width))

    def transposed(self) -> SparseRows:
        return SparseRows.of(self.to_scipy().T.tocsr())

    def with_values(self, values: Array) -> Self:
        return type(self)(self.starts, self.columns, values, self.width, self.lengths)

    def scaled(self, by_column: Array) -> Self:
        return self.with_values(self.values * pick(by_column, self.columns))

    def unit_rows(self) -> Self:
        squares = self.row_sums(self.values * self.values)
        return self.with_values(self.values * pick(squares, self.rows) ** -0.5)

    def row_sums(self, entries: Array) -> Array:
        return _row_sums(self.starts, entries)

    def masked(self, wanted: Array) -> Self:
        """Only the entries that `wanted` marks."""
        return type(self)(starts_of(wanted)[self.starts], self.columns[wanted], self.values[wanted], self.width)

    def take(self, rows: Array) -> Self:
        """These rows. A negative one is empty."""
        starts, entries = entries_of(self.starts, rows)
        return type(self)(starts, self.columns[entries], self.values[entries], self.width)

    def times(self, table: Array) -> Array:
        """self @ table."""
        result = large_empty((len(self), table.shape[1]))
        work = len(self.columns) * table.shape[1] / 8
        parallel_spans(_times, (*self.arrays, np.ascontiguousarray(table), result), len(self), work)
        return result

    def dots(self, left: Array, table: Array) -> Array:
        """left[row] . table[column] for each entry."""
        result = np.empty(len(self.columns), np.float32)
        arrays = self.starts, self.columns, np.ascontiguousarray(left), np.ascontiguousarray(table), result
        parallel_spans(_dots, arrays, len(self), len(self.columns) * table.shape[1] / 8)
        return result

    def add_product(self, other: SparseRows, result: Array) -> Array:
        """result += self @ other."""
        _add_product(self.arrays, other.arrays, result)
        return result


@kernel
def _row_sums(starts: np.ndarray, entries: np.ndarray) -> np.ndarray:
    sums = np.empty(len(starts) - 1, np.float32)
    for row in range(len(sums)):
        total = np.float32(0)  # summed in the array, the order of the terms would depend on where that lies in memory
        for entry in range(starts[row], starts[row + 1]):
            total += entries[entry]
        sums[row] = total
    return sums


@kernel
def add_row(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray, table: np.ndarray, row: int, total: np.ndarray
) -> None:
    """total += one sparse row @ table. Four vectors at a time overlap their fetches, and spare stores."""
    entry, last = starts[row], starts[row + 1]
    while entry + 4 <= last:
        if table.size > _CACHED_FLOATS and len(total) <= _LONGEST_PREFETCHED:
            for ahead in range(entry + 4, min(entry + 8, len(columns))):
                prefetch_row(table, columns[ahead])
        a, b, c, d = columns[entry], columns[entry + 1], columns[entry + 2], columns[entry + 3]
        p, q, r, s = values[entry], values[entry + 1], values[entry + 2], values[entry + 3]
        for k in range(len(total)):
            total[k] += p * table[a, k] + q * table[b, k] + r * table[c, k] + s * table[d, k]
        entry += 4
    for rest in range(entry, last):
        a, p = columns[rest], values[rest]
        for k in range(len(total)):
            total[k] += p * table[a, k]


@kernel
def _times(
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    table: np.ndarray,
    result: np.ndarray,
    first: int,
    last: int,
) -> None:
    for row in range(first, last):
        total = result[row]
        for k in range(len(total)):
            total[k] = 0
        add_row(starts, columns, values, table, row, total)


@kernel
def _dots(
    starts: np.ndarray,
    columns: np.ndarray,
    left: np.ndarray,
    table: np.ndarray,
    result: np.ndarray,
    first: int,
    last: int,
) -> None:
    for row in range(first, last):
        for entry in range(starts[row], starts[row + 1]):
            prefetch_row(table, columns[min(entry + _AHEAD, len(columns) - 1)])
            result[entry] = dot(left[row], table[columns[entry]])


@kernel
def prefetch_terms(matrix: Compressed, rows: np.ndarray, place: int) -> None:
    """While the row rows[place] of the matrix is used, fetch one that follows."""
    starts, columns, values = matrix
    row = rows[min(place + 2, len(rows) - 1)]
    for term in range(starts[row], starts[row + 1], 16):
        prefetch(columns, term)
        prefetch(values, term)


@kernel
def _add_product(left: Compressed, right: Compressed, result: np.ndarray) -> None:
    starts, columns, values = left
    right_starts, right_columns, right_values = right
    for row in range(len(starts) - 1):
        total = result[row]
        for entry in range(starts[row], starts[row + 1]):
            value, middle = values[entry], columns[entry]
            prefetch_terms(right, columns, entry)
            for term in range(np.uint64(right_starts[middle]), np.uint64(right_starts[middle + 1])):
                total[np.uint32(right_columns[term])] += value * right_values[term]
