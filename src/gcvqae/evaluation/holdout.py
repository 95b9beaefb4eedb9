"""The one evaluator: histories, the hidden items that their lists should find, and the data left to train on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from gcvqae.data.log import Log
from gcvqae.data.matrix import row_lengths
from gcvqae.evaluation.metrics import CUTOFFS, Evaluation, Scorecard
from gcvqae.scoring.fallback import WithFallback
from gcvqae.scoring.top_lists import Lists, Queries, chunks, top_lists

ListMaker = Callable[[WithFallback, Queries, int], Lists]


@dataclass(frozen=True, eq=False)
class Targets:
    """A target that the model does not know, or may not list, counts as a miss."""

    users: np.ndarray  # whose each query is; a user may have several
    queries: Queries
    wanted: csr_array  # queries x items. It is wider than the catalogue if some targets are outside that.

    def __len__(self) -> int:
        return len(self.users)

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, users=self.users[rows], queries=self.queries.take(rows), wanted=self.wanted[rows])

    def judge(self, scorer: WithFallback, items: np.ndarray, cutoffs: Sequence[int] = CUTOFFS) -> Evaluation:
        """The metrics of ready lists."""
        card = self._scorecard(scorer, cutoffs)
        card.add(items, self.wanted)
        return card.result().by_user(self.users)

    def evaluate(
        self, scorer: WithFallback, cutoffs: Sequence[int] = CUTOFFS, make_lists: ListMaker = top_lists
    ) -> Evaluation:
        """Rank the whole catalogue for every query."""
        card = self._scorecard(scorer, cutoffs)
        for rows in chunks(len(self), max(cutoffs)):
            lists = make_lists(scorer, self.queries.take(rows), max(cutoffs))
            card.add(lists.items, self.wanted[rows])
        return card.result().by_user(self.users)

    def _scorecard(self, scorer: WithFallback, cutoffs: Sequence[int]) -> Scorecard:
        allowed = self.queries.allowed
        n_listable = scorer.n_items if allowed is None else int(np.count_nonzero(allowed))
        return Scorecard(scorer.item_counts, scorer.n_users, n_listable, cutoffs)


@dataclass(frozen=True, eq=False)
class Holdout(Targets):
    train: Log  # under the ids of the whole log, so a held-out user has an empty history
    task: str  # what the lists should find, in words

    @cached_property
    def training_log(self) -> Log:
        """What a whole training starts from. Its indices need not be those of `train`."""
        return self.train


def findable_targets(liked: csr_array, seen: csr_array, include_seen: bool = False) -> tuple[np.ndarray, csr_array]:
    """The rows that like something which a list may hold, and those likes."""
    wanted = liked if include_seen else (liked - liked.multiply(seen)).tocsr()
    rows = np.flatnonzero(row_lengths(wanted))
    return rows, wanted[rows]


def listable_items(train: Log, whole: Log | None = None) -> np.ndarray:
    """Those that have events in `train`. All, if the `whole` log's catalogue lists items ahead of their first event."""
    if whole is not None and len(whole.without_cold_items().items) < len(whole.items):
        return np.ones(len(train.items), bool)
    return np.bincount(train.item_indices, minlength=len(train.items)) > 0
