"""Dot products of queries with the rows of a dense table."""

import numpy as np

from gcvqae.kernels.arrays import Array
from gcvqae.kernels.buffers import scratch
from gcvqae.kernels.jit import dot, kernel, prefetch_row
from gcvqae.support.threads import parallel_spans

_FEW_QUERIES = 4  # BLAS repacks the table first, which only pays for more rows than this
_MOST_TASKS_WORK = 8e6
_GATHERED_FLOATS = 2**27
_AHEAD = 3  # table rows on their way from memory while one is used


def all_dots(queries: Array, table: Array, bias: Array | None = None) -> Array:
    """queries @ table' + bias."""
    if not isinstance(table, np.ndarray):
        result = queries @ table.T
    elif len(queries) > _FEW_QUERIES:
        result = np.matmul(queries, table.T, out=scratch((len(queries), len(table))))
    else:
        result = np.empty((len(queries), len(table)), np.float32)
        arrays = np.ascontiguousarray(queries), np.ascontiguousarray(table), result
        parallel_spans(few_dots, arrays, len(table), min(table.size, _MOST_TASKS_WORK))
    if bias is not None:
        result += bias
    return result


def dots_at(queries: Array, table: Array, wanted: Array) -> Array:
    """queries[r] . table[wanted[r, p]]. A negative number counts from the end."""
    if isinstance(table, np.ndarray):
        result = np.empty(wanted.shape, np.float32)
        _dots_at(np.ascontiguousarray(queries), table, wanted, result)
        return result
    result = queries.new_empty(wanted.shape)
    step = 1 + _GATHERED_FLOATS // (table.shape[1] * wanted.shape[1])
    for start in range(0, len(queries), step):
        rows = slice(start, start + step)
        result[rows] = (table[wanted[rows]] @ queries[rows, :, None])[..., 0]
    return result


@kernel
def _dots_at(queries: np.ndarray, table: np.ndarray, wanted: np.ndarray, result: np.ndarray) -> None:
    n_places = wanted.shape[1]
    for row in range(len(queries)):
        for place in range(n_places):
            prefetch_row(table, wanted[row, min(place + _AHEAD, n_places - 1)])
            result[row, place] = dot(queries[row], table[wanted[row, place]])


@kernel
def few_dots(queries: np.ndarray, table: np.ndarray, result: np.ndarray, first: int, last: int) -> None:
    for row in range(first, last - 3, 4):  # four rows at a time, so that no sum waits for another
        for query in range(len(queries)):
            a = b = c = d = np.float32(0)
            for k in range(table.shape[1]):
                a += queries[query, k] * table[row, k]
                b += queries[query, k] * table[row + 1, k]
                c += queries[query, k] * table[row + 2, k]
                d += queries[query, k] * table[row + 3, k]
            result[query, row], result[query, row + 1], result[query, row + 2], result[query, row + 3] = a, b, c, d
    for row in range(last - (last - first) % 4, last):
        for query in range(len(queries)):
            result[query, row] = dot(queries[query], table[row])
