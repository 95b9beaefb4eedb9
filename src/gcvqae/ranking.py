"""From a model's scores to lists: the one top-k, in blocks of bounded size."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from gcvqae.data.matrix import entry_rows
from gcvqae.kernels.sparse import SparseRows
from gcvqae.kernels.threads import parallel_map, pool_only, spans, thread_count
from gcvqae.kernels.top_k import top_k

_BLOCK_ROWS = 192
_BLOCK_CELLS = {"cpu": 2**25, "cuda": 2**28}
_BLOCKS_PER_THREAD = 16


class Scorer(Protocol):
    reads_recency: bool
    fits_to_score: bool

    @property
    def device(self) -> torch.device: ...

    def score(self, histories: SparseRows) -> Tensor:
        """A fresh rows x items block, which the caller may overwrite."""

    def score_known(self, histories: SparseRows, users: Tensor) -> Tensor:
        """The same for users who were in training."""


@dataclass(frozen=True)
class Queries:
    """One row for each list wanted."""

    histories: csr_array
    excluded: csr_array | None = None
    only: csr_array | None = None  # each row's own allow list
    allowed: np.ndarray | None = None  # a mask over items, for all rows
    users: np.ndarray | None = None  # training rows, if the histories are those users' own

    def __len__(self) -> int:
        return int(self.histories.shape[0])

    def rows(self, chosen: slice | np.ndarray) -> "Queries":
        parts = self.histories, self.excluded, self.only, self.users
        histories, excluded, only, users = (None if part is None else part[chosen] for part in parts)
        return Queries(histories, excluded, only, self.allowed, users)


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


def score_block(scorer: Scorer, queries: Queries) -> Tensor:
    histories = SparseRows.of(queries.histories, scorer.device)
    if not scorer.reads_recency:
        histories = histories.with_values(torch.ones_like(histories.values))
    with torch.no_grad():
        if queries.users is None:
            return scorer.score(histories)
        return scorer.score_known(histories, torch.from_numpy(queries.users).long().to(scorer.device))


def block_spans(n_rows: int, n_items: int, device: torch.device) -> list[tuple[int, int]]:
    rows = max(1, _BLOCK_CELLS[device.type] // n_items)
    if device.type == "cpu":
        rows = min(rows, _BLOCK_ROWS, max(8, -(-n_rows // thread_count())))
    return spans(n_rows, -(-n_rows // rows))


def rank(scorer: Scorer, queries: Queries, k: int) -> Lists:
    def rank_block(span: tuple[int, int]) -> Lists:
        block = queries if span == (0, len(queries)) else queries.rows(slice(*span))
        with torch.inference_mode(not scorer.fits_to_score):  # it saves a fifth of a small operation's time
            return best_of(score_block(scorer, block), block, k)

    if not len(queries):
        shape = 0, min(k, queries.histories.shape[1])
        return Lists(np.empty(shape, np.int64), np.empty(shape, np.float32))
    blocks = block_spans(len(queries), queries.histories.shape[1], scorer.device)
    with pool_only():
        ranked = parallel_map(rank_block, blocks) if scorer.device.type == "cpu" else list(map(rank_block, blocks))
    return Lists(*map(np.concatenate, zip(*ranked, strict=True)))


def chunks(n_rows: int, k: int) -> Iterator[slice]:
    """Runs of rows whose lists are small enough to hold at once, and many enough to keep every thread busy."""
    size = max(1, min(_BLOCK_ROWS * _BLOCKS_PER_THREAD * thread_count(), 2**22 // k))
    return (slice(start, start + size) for start in range(0, max(n_rows, 1), size))
