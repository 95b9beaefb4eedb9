"""Small operations on sparse users x items matrices."""

import numpy as np
from scipy.sparse import csr_array


def binary_matrix(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> csr_array:
    """A float32 one for each distinct pair, with sorted int32 column numbers."""
    cells = rows.astype(np.int32, copy=False), columns.astype(np.int32, copy=False)
    pairs = csr_array((np.ones(len(rows), bool), cells), shape=shape)
    return csr_array((np.ones(pairs.nnz, np.float32), pairs.indices, pairs.indptr), shape=shape)


def row_lengths(matrix: csr_array) -> np.ndarray:
    return np.diff(matrix.indptr)


def column_lengths(matrix: csr_array) -> np.ndarray:
    return np.bincount(matrix.indices, minlength=matrix.shape[1])


def entry_rows(matrix: csr_array) -> np.ndarray:
    """The row of each stored entry."""
    return np.repeat(np.arange(matrix.shape[0], dtype=np.int32), row_lengths(matrix))


def keep_entries(matrix: csr_array, keep: np.ndarray) -> csr_array:
    """A matrix of the same shape with only the stored entries that `keep` marks."""
    kept_before = np.zeros(len(keep) + 1, matrix.indptr.dtype)
    np.cumsum(keep, out=kept_before[1:])
    return csr_array((matrix.data[keep], matrix.indices[keep], kept_before[matrix.indptr]), shape=matrix.shape)


def with_values(matrix: csr_array, values: np.ndarray | float = 1.0) -> csr_array:
    """The same entries holding other values."""
    data = np.broadcast_to(values, matrix.nnz).astype(np.float32)
    return csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def take_rows(matrix: csr_array, rows: np.ndarray) -> csr_array:
    """matrix[rows], with an empty row for each negative number."""
    firsts = matrix.indptr[rows]
    lengths = np.where(rows < 0, 0, matrix.indptr[rows + 1] - firsts)
    starts = np.append(0, lengths.cumsum())
    entries = np.repeat(firsts - starts[:-1], lengths) + np.arange(starts[-1])
    parts = matrix.data[entries], matrix.indices[entries], starts.astype(matrix.indptr.dtype)
    return csr_array(parts, shape=(len(rows), matrix.shape[1]))


def matrix_of_rows(rows: list[np.ndarray], width: int) -> csr_array:
    """A binary matrix from each row's column numbers. Negative ones are left out."""
    rows = [np.array(sorted(set(row[row >= 0].tolist())), np.int32) for row in rows]
    starts = np.cumsum([0, *map(len, rows)], dtype=np.int32)
    columns = np.concatenate([np.empty(0, np.int32), *rows])
    return csr_array((np.ones(len(columns), np.float32), columns, starts), shape=(len(rows), width))
