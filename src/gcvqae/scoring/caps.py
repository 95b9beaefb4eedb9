"""Lists that hold at most so many items with the same value of a column."""

from collections.abc import Sequence

import numpy as np

from gcvqae.kernels.arrays import NO_ITEM
from gcvqae.kernels.jit import kernel
from gcvqae.kernels.sparse import SparseRows, starts_of
from gcvqae.scoring.top_lists import Lists, ListsOf, Queries, chunks

_SPARE_PLACES = 190


class Caps:
    """Several columns' values side by side."""

    def __init__(self, caps: Sequence[tuple[SparseRows, int]]) -> None:
        firsts = starts_of([values.width for values, _ in caps])
        rows = np.concatenate([values.rows for values, _ in caps])
        columns = np.concatenate([values.columns + first for (values, _), first in zip(caps, firsts, strict=False)])
        self.starts = np.sum([values.starts for values, _ in caps], axis=0)
        self.values = columns[rows.argsort(kind="stable")].astype(np.int32)
        self.limits = np.repeat([most for _, most in caps], np.diff(firsts))

    def lists(self, lists_of: ListsOf, queries: Queries, k: int) -> Lists:
        """Going down a longer list, and failing that the whole catalogue, it passes over what would break a cap."""
        n_items = len(self.starts) - 1
        parts = [
            self._within(lists_of(queries.take(rows), k + _SPARE_PLACES), k)
            for rows in chunks(len(queries), k + _SPARE_PLACES)
        ]
        lists = Lists.stacked([part for part, _ in parts])
        short = np.flatnonzero(np.concatenate([may_go_on for _, may_go_on in parts]))
        for rows in chunks(len(short), n_items) if len(short) else ():
            whole, _ = self._within(lists_of(queries.take(short[rows]), n_items), k)
            lists.items[short[rows]], lists.scores[short[rows]] = whole.items, whole.scores
        return lists

    def _within(self, longer: Lists, k: int) -> tuple[Lists, np.ndarray]:
        """And which lists are short, although more items may follow that have room in them."""
        items, scores = np.full((len(longer.items), k), NO_ITEM), np.full((len(longer.items), k), -np.inf, np.float32)
        may_go_on = longer.items[:, -1] != NO_ITEM
        _keep_within(longer.items, longer.scores, self.starts, self.values, self.limits, items, scores, may_go_on)
        return Lists(items, scores, longer.personal), may_go_on


def load_kernel() -> None:
    """By capping a list of one item."""
    one = np.zeros((1, 1), np.int64)
    caps = Caps([(SparseRows.of_ones(np.arange(2), np.zeros(1, np.int32), 1), 1)])
    caps._within(Lists(one, one.astype(np.float32), np.ones(1, bool)), 1)


@kernel
def _has_room(item: int, starts: np.ndarray, values: np.ndarray, counts: np.ndarray, limits: np.ndarray) -> bool:
    for entry in range(starts[item], starts[item + 1]):  # noqa: SIM110 (numba has no generators)
        if counts[values[entry]] >= limits[values[entry]]:
            return False
    return True


@kernel
def _keep_within(
    longer: np.ndarray,
    longer_scores: np.ndarray,
    starts: np.ndarray,
    values: np.ndarray,
    limits: np.ndarray,
    items: np.ndarray,
    scores: np.ndarray,
    may_go_on: np.ndarray,
) -> None:
    counts = np.zeros(len(limits), np.int64)
    for row in range(len(items)):
        n_kept = 0
        for place, item in enumerate(longer[row]):
            if item == NO_ITEM or n_kept == items.shape[1]:
                break
            if _has_room(item, starts, values, counts, limits):
                for value in values[starts[item] : starts[item + 1]]:
                    counts[value] += 1
                items[row, n_kept], scores[row, n_kept] = item, longer_scores[row, place]
                n_kept += 1
        item, n_items = 0, len(starts) - 1
        while n_kept < items.shape[1] and item < n_items and not _has_room(item, starts, values, counts, limits):
            item += 1
        may_go_on[row] &= n_kept < items.shape[1] and item < n_items
        for item in items[row, :n_kept]:
            for value in values[starts[item] : starts[item + 1]]:
                counts[value] = 0
