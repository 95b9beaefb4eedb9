"""From scores to lists, in blocks of bounded size."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gcvqae.data.histories import Histories
from gcvqae.kernels.arrays import NO_ITEM, Array, Device, beside, to_numpy
from gcvqae.kernels.jit import kernel
from gcvqae.kernels.sparse import SparseRows
from gcvqae.kernels.top_k import are_in_rows, top_k, top_k_items
from gcvqae.scoring.fallback import WithFallback
from gcvqae.scoring.index import uses_shortlists
from gcvqae.scoring.scorer import Shortlist
from gcvqae.support.threads import spans, thread_count

_CPU_BLOCK_ROWS, _CPU_BLOCK_CELLS = 192, 2**25
_GPU_BLOCK_ROWS, _GPU_BLOCK_CELLS = 4096, 2**27
_SHORTLIST_BLOCK_ROWS = 512
_FEWEST_ROWS_PER_THREAD = 8
_CHUNK_ROWS = 2**14
_SHORTEST_SHORTLIST, _LONGEST_SHORTLIST, _WIDENING = 128, 6000, 3
_PLACES_PER_ITEM = 2.5
_TRUSTED_RECALL = 0.95


@dataclass(frozen=True)
class Queries:
    """One row for each list wanted."""

    histories: Histories
    allowed: np.ndarray | None = None  # a mask over the catalogue, for all rows
    only: Sequence[SparseRows] = ()  # each row's own allow lists
    denied: Sequence[SparseRows] = ()
    include_seen: bool = False

    def __len__(self) -> int:
        return len(self.histories)

    def take(self, rows: np.ndarray) -> Queries:
        only, denied = ([lists.take(rows) for lists in kind] for kind in (self.only, self.denied))
        return Queries(self.histories.take(rows), self.allowed, only, denied, self.include_seen)


class Lists(NamedTuple):
    """Rows x k, best first. NO_ITEM ends a short list."""

    items: np.ndarray
    scores: np.ndarray
    personal: np.ndarray  # for each row, whether its history counted

    @classmethod
    def stacked(cls, parts: Sequence[Lists]) -> Lists:
        return parts[0] if len(parts) == 1 else cls(*map(np.concatenate, zip(*parts, strict=True)))


ListsOf = Callable[[Queries, int], Lists]


def chunks(n_rows: int, k: int) -> Iterator[np.ndarray]:
    """Runs of rows whose lists are small enough to hold at once, and many enough to keep every thread busy."""
    size = max(1, min(_CHUNK_ROWS, 2**22 // k))
    return (np.arange(start, min(start + size, n_rows)) for start in range(0, max(n_rows, 1), size))


def row_blocks(n_rows: int, cells_per_row: int, device: Device, most_rows: int = _CPU_BLOCK_ROWS) -> list[np.ndarray]:
    """Runs of rows whose scores are small enough to hold at once."""
    if device is not None:
        size = min(_GPU_BLOCK_ROWS, _GPU_BLOCK_CELLS // cells_per_row)
    else:
        size = min(most_rows, _CPU_BLOCK_CELLS // cells_per_row)
        if n_rows > _FEWEST_ROWS_PER_THREAD:
            size = min(size, max(_FEWEST_ROWS_PER_THREAD, -(-n_rows // thread_count())))
    return [np.arange(*span) for span in spans(n_rows, -(-n_rows // max(size, 1)))]


def top_lists(scorer: WithFallback, queries: Queries, k: int) -> Lists:
    """A list comes from a shortlist if it can, then from a longer one, and failing that from every item."""
    k = min(k, scorer.n_items)
    sizes = _shortlist_sizes(scorer, queries, k)
    if len(queries) == 1:
        return _block_lists(scorer, queries, k, sizes)
    if sizes and uses_shortlists(scorer.model) and queries.allowed is None:
        blocks = row_blocks(len(queries), sizes[-1], None, _SHORTLIST_BLOCK_ROWS)
    else:
        blocks = row_blocks(len(queries), scorer.n_items, scorer.model.device)
    order = _by_taste(queries.histories, scorer.model.item_clusters)
    found = scorer.model.map_blocks(lambda rows: _block_lists(scorer, queries.take(order[rows]), k, sizes), blocks)
    as_asked = order.argsort()
    return Lists(*(array[as_asked] for array in Lists.stacked(found)))


def _by_taste(histories: Histories, item_clusters: np.ndarray | None) -> np.ndarray:
    """An order of the rows in which each finds much of the last one's weights in cache."""
    if item_clusters is None or not len(histories.item_indices):
        return np.arange(len(histories))
    middle_items = histories.item_indices.take(histories.starts[:-1] + histories.lengths // 2, mode="clip")
    return item_clusters.take(middle_items, mode="clip").argsort(kind="stable")


def _shortlist_sizes(scorer: WithFallback, queries: Queries, k: int) -> list[int]:
    """Under an allow list, only that share of a shortlist counts."""
    if not scorer.model.has_shortlists or (queries.include_seen and not scorer.model.ranks_seen):
        return []
    share = 1 if queries.allowed is None else max(1, int(np.count_nonzero(queries.allowed))) / scorer.n_items
    first = max(int(_PLACES_PER_ITEM * k / share), _SHORTEST_SHORTLIST)
    sizes = [size for size in (first, _WIDENING * first, _WIDENING**2 * first) if size <= _LONGEST_SHORTLIST]
    return scorer.model.shortlist_sizes(sizes, k)


def _block_lists(scorer: WithFallback, queries: Queries, k: int, sizes: list[int]) -> Lists:
    known = scorer.known_part(queries.histories)
    has_likes = known.liked.lengths > 0
    if not sizes or not len(known.liked.columns):
        return Lists(*_from_every_item(scorer, queries, known, k), has_likes & scorer.model.is_personal)
    shortlist = scorer.model.shortlist_for(scorer.model.inputs(known), sizes[0], queries.include_seen, queries.allowed)
    scores = shortlist.scores
    if not scorer.all_are_known:
        scores = np.where(scorer.is_known[shortlist.items], scores, -np.inf)
    items, scores = best_among(shortlist.items, scores, queries, k)
    is_done = has_likes & _is_trusted(shortlist, items, scores)
    if not is_done.all():
        rows = np.flatnonzero(~is_done)
        items[rows], scores[rows], _ = _block_lists(scorer, queries.take(rows), k, sizes[1:])
    return Lists(items, scores, has_likes)


def _from_every_item(scorer: WithFallback, queries: Queries, known: Histories, k: int) -> tuple[np.ndarray, np.ndarray]:
    if not len(queries):
        return np.empty((0, k), np.int64), np.empty((0, k), np.float32)
    blocks = row_blocks(len(queries), scorer.n_items, scorer.model.device)
    if len(blocks) == 1:
        return best_of(scorer.score(known), queries, k)
    found = [best_of(scorer.score(known.take(rows)), queries.take(rows), k) for rows in blocks]
    return np.concatenate([items for items, _ in found]), np.concatenate([scores for _, scores in found])


def best_of(scores: Array, queries: Queries, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Filter a block of scores, in place, and take each row's best."""
    if queries.allowed is not None:
        scores[:, beside(scores, np.flatnonzero(~queries.allowed))] = -math.inf
    for excluded in (*queries.denied, *([] if queries.include_seen else [queries.histories.seen])):
        scores[beside(scores, excluded.rows), beside(scores, excluded.columns)] = -math.inf
    for only in queries.only:
        cells = beside(scores, only.rows), beside(scores, only.columns)
        kept = scores[cells]
        scores[:] = -math.inf
        scores[cells] = kept
    items, best = top_k(scores, k)
    return to_numpy(items), to_numpy(best)


def best_among(items: np.ndarray, scores: np.ndarray, queries: Queries, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The same for rows x places items. NumPy only."""
    if queries.allowed is not None:
        scores = np.where(queries.allowed[items], scores, -np.inf)
    for denied in queries.denied:
        scores = np.where(are_in_rows(items, denied), -np.inf, scores)
    for only in queries.only:
        scores = np.where(are_in_rows(items, only), scores, -np.inf)
    seen = queries.histories.seen
    return top_k_items(items, scores, seen.take(np.full(len(seen), -1)) if queries.include_seen else seen, k)


def _is_trusted(shortlist: Shortlist, items: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Which lists are full, and hold all or nearly all of the exact ones."""
    is_full = items[:, -1] != NO_ITEM
    if shortlist.floor is None:
        return is_full
    if shortlist.error is None:
        return is_full & (scores[:, -1] > shortlist.floor)
    return is_full & (_expected_recall(scores, shortlist.floor, shortlist.error) >= _TRUSTED_RECALL)


@kernel
def _expected_recall(scores: np.ndarray, floors: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """The mean chance that an item as good as each listed one made the shortlist, if the errors are normal."""
    recalls = np.zeros(len(scores), np.float32)
    for row in range(len(scores)):
        for score in scores[row]:
            recalls[row] += math.erfc((floors[row] - score) / (errors[row] * math.sqrt(2))) / (2 * scores.shape[1])
    return recalls
