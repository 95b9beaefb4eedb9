"""The largest of query . table[row] + offsets[row], for one query.

Reading the table is most of a lone query's time. A copy in one byte a cell is four times as quick to read, and shows
which few rows need their exact product.
"""

import math

import numpy as np

from gcvqae.kernels.dense import few_dots
from gcvqae.kernels.jit import dot, kernel, prefetch_row

_BUCKETS = 512
_MARGIN = 8  # standard deviations of the rounding's error
_AHEAD = 3  # table rows on their way from memory while one is used


class ScreenedTable:
    def __init__(self, table: np.ndarray) -> None:
        self.table = table
        self.steps = np.maximum(abs(table).max(1), np.float32(1e-30)) / np.float32(127)
        self.rounded = np.rint(table / self.steps[:, None]).astype(np.int8)
        self.error = float(self.steps.max()) / math.sqrt(12)  # of a product with a query of length one

    def leaders(self, query: np.ndarray, offsets: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """A few more than `count` rows that hold the best `count`, and their exact sums. All four are one row each.

        A row whose offset is -inf is never among them.
        """
        return _leaders(query, offsets[0], self.table, self.rounded, self.steps, _MARGIN * self.error, count)


@kernel
def _reached_by(values: np.ndarray, count: int) -> np.float32:
    """A level that at least `count` of the finite values reach, and not many more; or that all of them do."""
    lowest, highest = np.float32(np.inf), np.float32(-np.inf)
    for value in values:
        highest = value if value > highest else highest
        lowest = value if -np.inf < value < lowest else lowest
    if not highest > lowest:
        return lowest
    width = (highest - lowest) / np.float32(_BUCKETS)
    per_width = np.float32(1) / width
    sizes = np.zeros(_BUCKETS + 1, np.int32)
    for value in values:
        depth = (highest - value) * per_width
        sizes[np.uint32(depth if depth < np.float32(_BUCKETS) else np.float32(_BUCKETS))] += 1
    n_above = 0
    for bucket in range(_BUCKETS):
        n_above += sizes[bucket]
        if n_above >= count:
            return highest - np.float32(bucket + 1) * width
    return lowest


@kernel
def _leaders(
    query: np.ndarray,
    offsets: np.ndarray,
    table: np.ndarray,
    rounded: np.ndarray,
    steps: np.ndarray,
    margin: float,
    count: int,
) -> tuple[np.ndarray, np.ndarray]:
    products = np.empty((1, len(table)), np.float32)
    few_dots(query, rounded, products, 0, len(table))
    estimates = products[0] * steps + offsets
    level = _reached_by(estimates, count) - margin * math.sqrt(dot(query[0], query[0]))

    rows, n_found = np.empty(len(table) + 1, np.int64), 0
    for row in range(len(table)):
        rows[n_found] = row
        n_found += estimates[row] >= level
    sums = np.empty((1, n_found), np.float32)
    for place in range(n_found):
        prefetch_row(table, rows[min(place + _AHEAD, n_found - 1)])
        sums[0, place] = dot(query[0], table[rows[place]]) + offsets[rows[place]]
    return rows[:n_found].reshape(1, n_found), sums
