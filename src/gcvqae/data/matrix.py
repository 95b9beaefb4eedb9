"""Small operations on SciPy's sparse users x items matrices."""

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


def has_cells(matrix: csr_array, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Whether the matrix has an entry at each row and column. The two broadcast."""
    width = np.int64(matrix.shape[1])
    cells = np.append(np.sort(entry_rows(matrix) * width + matrix.indices), np.iinfo(np.int64).max)
    wanted = rows * width + columns
    return cells[np.searchsorted(cells, wanted)] == wanted


def shortened(matrix: csr_array, longest: int, seed: int) -> csr_array:
    """Longer rows thinned at random, because counting pairs takes the square of a row's length."""
    lengths = row_lengths(matrix)
    if lengths.max(initial=0) <= longest:
        return matrix
    draws = np.random.default_rng(seed).random(matrix.nnz, np.float32)
    return keep_entries(matrix, draws * lengths.astype(np.float32).repeat(lengths) < longest)
