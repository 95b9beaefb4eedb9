"""From a model's scores to lists: the one top-k, in blocks of bounded size."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from gcvqae.data.matrix import entry_rows, row_lengths
from gcvqae.kernels.shortlist import Shortlist, are_in_rows
from gcvqae.kernels.sparse import SparseRows
from gcvqae.kernels.threads import parallel_map, pool_only, spans, thread_count
from gcvqae.kernels.top_k import NO_ITEM, top_k

_BLOCK_ROWS = {"cpu": 192, "cuda": 4096}
_BLOCK_CELLS = {"cpu": 2**25, "cuda": 2**27}
_SHORTLIST_ROWS = 1024
_CHUNK_ROWS = 2**14
_SHORTEST_LIST, _LONGEST_LIST, _WIDENING = 128, 6000, 3
_TRUSTED_RECALL = 0.95
_PLACES_PER_ITEM = 2.5


class Scorer(Protocol):
    reads_recency: bool
    fits_to_score: bool

    @property
    def has_shortlists(self) -> bool: ...

    @property
    def device(self) -> torch.device: ...

    def score(self, histories: SparseRows) -> Tensor:
        """A fresh rows x items block, which the caller may overwrite."""

    def score_known(self, histories: SparseRows, users: Tensor) -> Tensor:
        """The same for users who were in training."""

    def shortlist(self, histories: SparseRows, size: int) -> Shortlist:
        """About `size` items for each row that hold its best, with the scores that `score` gives them."""


@dataclass(frozen=True)
class Queries:
    """One row for each list wanted."""

    histories: csr_array
    excluded: csr_array | None = None
    only: csr_array | None = None  # each row's own allow list
    allowed: np.ndarray | None = None  # a mask over items, for all rows
    users: np.ndarray | None = None  # training rows, if the histories are those users' own
    lists_seen: bool = False  # if not, `excluded` covers the histories

    def __len__(self) -> int:
        return int(self.histories.shape[0])

    def rows(self, chosen: slice | np.ndarray) -> "Queries":
        parts = self.histories, self.excluded, self.only, self.users
        histories, excluded, only, users = (None if part is None else part[chosen] for part in parts)
        return Queries(histories, excluded, only, self.allowed, users, self.lists_seen)


class Lists(NamedTuple):
    """Rows x k, best first. NO_ITEM ends a short list, and its score means nothing."""

    items: np.ndarray
    scores: np.ndarray


def best_of(scores: Tensor, queries: Queries, k: int) -> Lists:
    """Filter a block of scores, in place, and take each row's best."""
    if queries.allowed is not None:
        scores.index_fill_(1, torch.from_numpy(np.flatnonzero(~queries.allowed)).to(scores.device), -torch.inf)
    if queries.excluded is not None:
        excluded = queries.excluded
        cells = entry_rows(excluded) * np.int64(scores.shape[1]) + excluded.indices
        scores.view(-1).index_fill_(0, torch.from_numpy(cells).to(scores.device), -torch.inf)
    if queries.only is not None:
        only = SparseRows.of(queries.only, scores.device)
        kept = scores[only.rows, only.columns]
        scores.fill_(-torch.inf)[only.rows, only.columns] = kept
    items = top_k(scores, k)
    return Lists(items.cpu().numpy(), scores.gather(1, items.clamp(min=0)).cpu().numpy())


def best_of_shortlist(shortlist: Shortlist, queries: Queries, k: int) -> tuple[Lists, np.ndarray]:
    """The same for a shortlist, and which rows' lists are full and can be trusted."""
    items, scores, cut = shortlist
    barred = items == NO_ITEM
    if queries.allowed is not None:
        barred |= ~torch.from_numpy(queries.allowed).take(items)
    if queries.excluded is not None:
        barred |= are_in_rows(items, SparseRows.of(queries.excluded))
    if queries.only is not None:
        barred |= ~are_in_rows(items, SparseRows.of(queries.only))
    places = top_k(scores.masked_fill_(barred, -torch.inf), k).numpy()
    rows, trusted = np.arange(len(places))[:, None], (places != NO_ITEM).sum(1) == k
    lists = Lists(items.numpy()[rows, places], scores.numpy()[rows, places])
    if cut is not None:  # the chance that an item as good as each listed one made the shortlist
        chances = torch.special.ndtr((torch.from_numpy(lists.scores) - cut[0]) / cut[1])
        trusted &= ((chances.mean(1) >= _TRUSTED_RECALL) & (chances[:, -1] > 0)).numpy()
    return lists, trusted


def _histories(scorer: Scorer, queries: Queries) -> SparseRows:
    histories = SparseRows.of(queries.histories, scorer.device)
    return histories if scorer.reads_recency else histories.with_values(torch.ones_like(histories.values))


def score_block(scorer: Scorer, queries: Queries) -> Tensor:
    with torch.no_grad():
        if queries.users is None:
            return scorer.score(_histories(scorer, queries))
        return scorer.score_known(_histories(scorer, queries), torch.from_numpy(queries.users).long().to(scorer.device))


def block_spans(n_rows: int, cells_per_row: int, device: torch.device, most_rows: int = 0) -> list[tuple[int, int]]:
    rows = max(1, min(most_rows or _BLOCK_ROWS[device.type], _BLOCK_CELLS[device.type] // cells_per_row))
    if device.type == "cpu":
        rows = min(rows, max(8, -(-n_rows // thread_count())))
    return spans(n_rows, -(-n_rows // rows))


def _shortlist_sizes(scorer: Scorer, queries: Queries, k: int) -> list[int]:
    """Rising sizes that are worth trying. Under an allow list, only that share of a shortlist counts."""
    if not scorer.has_shortlists or queries.lists_seen:
        return []
    n_items = queries.histories.shape[1]
    share = 1 if queries.allowed is None else max(1, np.count_nonzero(queries.allowed)) / n_items
    first = max(int(_PLACES_PER_ITEM * k / share), _SHORTEST_LIST)
    return [
        size for size in (first, _WIDENING * first, _WIDENING**2 * first) if size <= min(_LONGEST_LIST, n_items // 2)
    ]


def rank(scorer: Scorer, queries: Queries, k: int) -> Lists:
    """On a large catalogue a list comes from a shortlist if it can, then from a longer one, then from every item."""
    n_items = queries.histories.shape[1]
    k = min(k, n_items)
    lists = Lists(np.empty((len(queries), k), np.int64), np.empty((len(queries), k), np.float32))
    is_open = np.ones(len(queries), bool)

    def settle(wanted: np.ndarray, size: int | None) -> None:
        def settle_block(span: tuple[int, int]) -> None:
            rows = wanted[slice(*span)]
            block = queries if len(rows) == len(queries) else queries.rows(rows)
            with torch.inference_mode(not scorer.fits_to_score):  # it saves a fifth of a small operation's time
                if size is None:
                    lists.items[rows], lists.scores[rows] = best_of(score_block(scorer, block), block, k)
                    return
                found, trusted = best_of_shortlist(scorer.shortlist(_histories(scorer, block), size), block, k)
            if trusted.any():
                rows = rows[trusted]
                lists.items[rows], lists.scores[rows], is_open[rows] = *(part[trusted] for part in found), False

        if len(wanted):
            blocks = block_spans(len(wanted), size or n_items, scorer.device, _SHORTLIST_ROWS if size else 0)
            parallel_map(settle_block, blocks) if scorer.device.type == "cpu" else list(map(settle_block, blocks))

    with pool_only():
        for size in _shortlist_sizes(scorer, queries, k):
            settle(np.flatnonzero(is_open & (row_lengths(queries.histories) > 0)), size)
        settle(np.flatnonzero(is_open), None)
    return lists


def chunks(n_rows: int, k: int) -> Iterator[slice]:
    """Runs of rows whose lists are small enough to hold at once, and many enough to keep every thread busy."""
    size = max(1, min(_CHUNK_ROWS, 2**22 // k))
    return (slice(start, start + size) for start in range(0, max(n_rows, 1), size))
