"""Many small ridge regressions at once, by preconditioned conjugate gradients."""

import numpy as np

from gcvqae.kernels.arrays import Array, at_least, compiled_for, namespace, to_numpy
from gcvqae.kernels.jit import dot, kernel
from gcvqae.kernels.sparse import SparseRows
from gcvqae.support.threads import parallel_spans

_TINY = 1e-30


def improve_rows(rows: Array, likes: SparseRows, table: Array, diagonal: Array, ridges: Array, steps: int) -> None:
    """Move each row x, in place, towards solving (V'V + diag(diagonal) + ridge) x = V'1, with V its liked vectors."""
    # The diagonal of V'V is taken to be the table's own, scaled to the row's length.
    sample = table[:: 1 + len(table) // 256]
    typical = diagonal * ((sample * sample).mean() / at_least(diagonal.mean()[None], _TINY))
    if compiled_for(rows):
        arrays = map(to_numpy, (rows, likes.starts, likes.columns, table, diagonal, typical, ridges))
        work = steps * len(likes.columns) * len(diagonal)
        parallel_spans(_improve, (*arrays, steps), len(rows), work)
        return
    full = diagonal + ridges[:, None]
    scaling = 1 / (full + likes.lengths[:, None] * typical)
    residual = likes.with_values(1 - likes.dots(rows, table)).times(table) - full * rows
    direction = namespace(rows).zeros_like(rows)
    last_size = rows.new_ones(())
    for _ in range(steps):
        size = (residual.square() * scaling).sum(1, keepdim=True) + _TINY
        direction = residual * scaling + size / last_size * direction
        last_size = size
        image = likes.with_values(likes.dots(direction, table)).times(table) + full * direction
        stride = size / ((direction * image).sum(1, keepdim=True) + _TINY)
        rows += stride * direction
        residual -= stride * image


@kernel
def _improve(
    rows: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    table: np.ndarray,
    diagonal: np.ndarray,
    typical: np.ndarray,
    ridges: np.ndarray,
    steps: int,
    first: int,
    last: int,
) -> None:
    width = len(diagonal)
    residual = np.empty(width, np.float32)
    direction = np.empty(width, np.float32)
    image = np.empty(width, np.float32)
    scaled = np.empty(width, np.float32)
    for row in range(first, last):
        x = rows[row]
        liked = columns[starts[row] : starts[row + 1]]
        ridge = ridges[row]
        _apply(x, np.float32(1), liked, table, diagonal, ridge, residual)
        for k in range(width):
            residual[k] = -residual[k]
            direction[k] = 0
        last_size = np.float32(1)
        length = np.float32(len(liked))
        for _ in range(steps):
            for k in range(width):
                scaled[k] = residual[k] / (diagonal[k] + ridge + length * typical[k])
            size = dot(residual, scaled)
            if size < _TINY:
                break
            for k in range(width):
                direction[k] = scaled[k] + size / last_size * direction[k]
            _apply(direction, np.float32(0), liked, table, diagonal, ridge, image)
            stride = size / dot(direction, image)
            last_size = size
            for k in range(width):
                x[k] += stride * direction[k]
                residual[k] -= stride * image[k]


@kernel
def _apply(
    x: np.ndarray,
    target: np.float32,
    liked: np.ndarray,
    table: np.ndarray,
    diagonal: np.ndarray,
    ridge: np.float32,
    result: np.ndarray,
) -> None:
    """result = V'(V x - target) + (diagonal + ridge) x."""
    for k in range(len(x)):
        result[k] = (diagonal[k] + ridge) * x[k]
    for item in liked:
        vector = table[item]
        error = dot(vector, x) - target
        for k in range(len(x)):
            result[k] += error * vector[k]
