"""The few items of a large catalogue that are worth scoring exactly."""

import sys
from collections.abc import Callable

import numpy as np

from gcvqae.kernels.arrays import NO_ITEM, Array, Arrays
from gcvqae.kernels.dense import all_dots
from gcvqae.kernels.jit import kernel
from gcvqae.kernels.rowwise import row_norms
from gcvqae.kernels.sparse import SparseRows
from gcvqae.kernels.top_k import mark_row, top_k_items
from gcvqae.scoring.fast_scan import HEADROOM, FastScan, scan_arrays
from gcvqae.scoring.scorer import Scorer, Shortlist

LARGE_CATALOGUE = 20_000
_MOST_LONG = 1 / 32
_LEAST_ROOM_FOR_SEEN = 64


def is_large(scorer: Scorer) -> bool:
    return scorer.n_items >= LARGE_CATALOGUE


def uses_shortlists(scorer: Scorer) -> bool:
    """A GPU scores every item faster. Outside Linux, Faiss and PyTorch each load an OpenMP, and the two collide."""
    return is_large(scorer) and scorer.device is None and sys.platform == "linux"


class DotIndex:
    """Finds the items with the largest scales * (queries @ table') + bias. It is saved."""

    def __init__(
        self, scorer: Scorer, name: str, table: Array, bias: Array | None = None, scales: Array | None = None
    ) -> None:
        bias = np.zeros(len(table), np.float32) if bias is None else bias
        stored = scorer.weights.derived(name, lambda: _index_arrays(table, bias, scales))
        self.scan = FastScan(stored, *table.shape)
        self.long = stored.indices("long", len(table)).astype(np.int64)
        self.long_vectors = table[self.long] * (np.float32(1) if scales is None else scales[self.long, None])
        self.long_bias = bias[self.long]

    def shortlist(
        self, queries: np.ndarray, seen: SparseRows, size: int, scores_of: Callable[[np.ndarray], np.ndarray]
    ) -> Shortlist:
        items, estimates = self.search(queries, seen, size)
        scores = scores_of(items)
        errors = np.where(items == NO_ITEM, 0, scores - estimates)
        return Shortlist(items, scores, estimates.min(1), row_norms(errors) * size**-0.5)

    def search(self, queries: np.ndarray, seen: SparseRows, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Each row's `size` likeliest unseen items, and their estimates."""
        items, estimates = np.empty((len(queries), size), np.int64), np.empty((len(queries), size), np.float32)
        for room, rows in _rows_by_room(seen.lengths.tolist()).items():
            found = self.scan.search(queries[rows], size + room, leading=1 + size // 2)
            _take_unseen(*found, np.array(rows), seen.starts, seen.columns, seen.width, items, estimates)
        if not len(self.long):
            return items, estimates
        items = np.hstack([items, np.broadcast_to(self.long, (len(items), len(self.long)))])
        estimates = np.hstack([estimates, all_dots(queries, self.long_vectors, self.long_bias)])
        return top_k_items(items, estimates, seen, size)


def _rows_by_room(lengths: list[int]) -> dict[int, list[int]]:
    """The room for seen items depends on the row alone, so that its answer does not depend on its batch."""
    groups: dict[int, list[int]] = {}
    for row, length in enumerate(lengths):
        room = _LEAST_ROOM_FOR_SEEN
        while room < length:
            room *= 4
        groups.setdefault(room, []).append(row)
    return groups


def _index_arrays(table: np.ndarray, bias: np.ndarray, scales: np.ndarray | None) -> Arrays:
    """A few long vectors would coarsen the scale of all, and they top many lists. They are scored exactly."""
    norms = row_norms(table)
    scales = np.ones_like(norms) if scales is None else scales
    lengths = norms * scales
    typical = float(np.sqrt(np.mean(lengths**2)))
    longest = max(HEADROOM * typical, float(np.quantile(lengths, 1 - _MOST_LONG)))
    scanned, long = np.flatnonzero(lengths <= longest), np.flatnonzero(lengths > longest)
    return scan_arrays(table, scales, bias, scanned, longest) | {"long": long.astype(np.int32)}


@kernel
def _take_unseen(
    found: np.ndarray,
    found_estimates: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    width: int,
    items: np.ndarray,
    estimates: np.ndarray,
) -> None:
    is_passed_over = np.zeros(width + 1, np.bool_)
    is_passed_over[NO_ITEM] = True
    for source, row in enumerate(rows):
        mark_row(is_passed_over, starts, columns, row, True)
        count = 0
        for place in range(found.shape[1]):
            if count < items.shape[1] and not is_passed_over[found[source, place]]:
                items[row, count], estimates[row, count] = found[source, place], found_estimates[source, place]
                count += 1
        for place in range(count, items.shape[1]):
            items[row, place], estimates[row, place] = NO_ITEM, -np.inf
        mark_row(is_passed_over, starts, columns, row, False)
