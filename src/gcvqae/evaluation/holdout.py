"""Data to train on, and the hidden items that a model trained on it should find."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from scipy.sparse import csr_array

from gcvqae.data.matrix import column_lengths, row_lengths
from gcvqae.evaluation.metrics import CUTOFFS, Evaluation, Scorecard
from gcvqae.kernels.team import Team
from gcvqae.kernels.threads import spans
from gcvqae.ranking import Queries, Scorer, chunks, rank


@dataclass(frozen=True, eq=False)
class Holdout:
    train: csr_array  # every user's row; empty for a held-out user
    users: np.ndarray  # whose each query is, in random order; a user may have several
    queries: Queries
    targets: csr_array
    team: Team = field(default_factory=Team)  # the ranks that share the ranking

    def __len__(self) -> int:
        return len(self.users)

    @cached_property
    def item_counts(self) -> np.ndarray:
        return column_lengths(self.train)

    def rows(self, chosen: slice | np.ndarray) -> "Holdout":
        return replace(self, users=self.users[chosen], queries=self.queries.rows(chosen), targets=self.targets[chosen])

    def scorecard(self, cutoffs: Sequence[int] = CUTOFFS) -> Scorecard:
        return Scorecard(self.item_counts, int(np.count_nonzero(row_lengths(self.train))), cutoffs)

    def judge(self, items: np.ndarray, cutoffs: Sequence[int] = CUTOFFS) -> Evaluation:
        """The metrics of ready lists."""
        card = self.scorecard(cutoffs)
        card.add(items, self.targets, row_lengths(self.targets))
        return card.result().by_user(self.users)

    def evaluate(self, scorer: Scorer, cutoffs: Sequence[int] = CUTOFFS) -> Evaluation:
        """Rank the whole catalogue for every query."""
        card = self.scorecard(cutoffs)
        for chunk in chunks(len(self), max(cutoffs)):
            queries, targets = self.queries.rows(chunk), self.targets[chunk]
            found = self.team.map(
                lambda share: {"items": torch.from_numpy(rank(scorer, share, max(cutoffs)).items)},
                [queries.rows(slice(*span)) for span in spans(len(queries), self.team.size)],
            )
            card.add(np.concatenate([part["items"] for part in found]), targets, row_lengths(targets))
        return card.result().by_user(self.users)
