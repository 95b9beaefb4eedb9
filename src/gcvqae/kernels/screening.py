"""The rows with the largest query . table[row] + offsets[row], for one query.

Reading the table is most of a lone query's time. A copy in one byte a cell is four times as quick to read, and settles
all but the few rows near the cut. Those get their exact product.
"""

import math

import numpy as np

from gcvqae.kernels.arrays import NO_ITEM
from gcvqae.kernels.dense import few_dots
from gcvqae.kernels.jit import dot, kernel

_BUCKETS = 512
_MARGIN = 6  # standard deviations of the rounding's error


class ScreenedTable:
    def __init__(self, table: np.ndarray) -> None:
        self.table = table
        self.steps = np.maximum(abs(table).max(1), np.float32(1e-30)) / np.float32(127)
        self.rounded = np.rint(table / self.steps[:, None]).astype(np.int8)
        self.error = float(self.steps.max()) / math.sqrt(12)  # of a product with a query of length one

    def best_rows(self, query: np.ndarray, offsets: np.ndarray, count: int) -> np.ndarray:
        """In no order; ties go to the lower row. All three arrays are one row, and `count` offsets must be finite."""
        chosen = np.empty((1, count), np.int64)
        _best_rows(query, offsets, self.table, self.rounded, self.steps, _MARGIN * self.error, chosen)
        return chosen


@kernel
def _bracket(values: np.ndarray, count: int) -> tuple[np.floating, np.floating]:
    """Two near levels, between which lies the value that ranks `count`. It must be finite."""
    lowest, highest = np.float32(np.inf), np.float32(-np.inf)
    for value in values:
        highest = value if value > highest else highest
        lowest = value if -np.inf < value < lowest else lowest
    width = (highest - lowest) / np.float32(_BUCKETS - 1)
    if not width > 1e-30:
        return lowest, highest
    per_width, last = np.float32(1) / width, np.float32(_BUCKETS - 1)
    sizes = np.zeros(_BUCKETS, np.int32)
    for value in values:
        depth = (highest - value) * per_width
        sizes[np.uint32(depth if depth < last else last)] += 1
    bucket, n_above = 0, sizes[0]
    while n_above < count and bucket < _BUCKETS - 1:
        bucket += 1
        n_above += sizes[bucket]
    slack = 0.1 + 1e-6 * max(abs(lowest), abs(highest)) * per_width  # for rounding at a bucket's edge
    return highest - (bucket + 1 + slack) * width, highest - (bucket - slack) * width


@kernel
def _best_rows(
    queries: np.ndarray,
    all_offsets: np.ndarray,
    table: np.ndarray,
    rounded: np.ndarray,
    steps: np.ndarray,
    error: float,
    all_chosen: np.ndarray,
) -> None:
    query, offsets, chosen = queries[0], all_offsets[0], all_chosen[0]
    products = np.empty((1, len(table)), np.float32)
    few_dots(queries, rounded, products, 0, len(table))
    estimates = products[0]
    for row in range(len(table)):
        estimates[row] = estimates[row] * steps[row] + offsets[row]
    lower, upper = _bracket(estimates, len(chosen))
    margin = 2 * error * math.sqrt(dot(query, query))  # a row's estimate is uncertain, and so is the cut's

    near_cut, exact = np.empty(len(table), np.int64), np.empty(len(table), np.float32)
    n_chosen = n_near = 0
    for row in range(len(table)):
        if not estimates[row] >= lower - margin:
            continue
        if estimates[row] > upper + margin and n_chosen < len(chosen):
            chosen[n_chosen] = row
            n_chosen += 1
        else:
            near_cut[n_near], exact[n_near] = row, dot(query, table[row]) + offsets[row]
            n_near += 1
    for place in range(n_chosen, len(chosen)):
        best = 0
        for other in range(n_near):
            best = other if exact[other] > exact[best] else best
        chosen[place] = near_cut[best] if n_near else NO_ITEM
        exact[best] = -np.inf
