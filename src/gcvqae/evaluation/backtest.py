"""A backtest: train on what came before a cut, judge on the period after it, and move the cut on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gcvqae.data.log import Log
from gcvqae.data.matrix import row_lengths
from gcvqae.data.merging import as_read_alone
from gcvqae.data.order import date_text
from gcvqae.errors import GcvqaeError
from gcvqae.evaluation.future import LATER
from gcvqae.evaluation.holdout import Holdout, findable_targets
from gcvqae.evaluation.metrics import Evaluation
from gcvqae.evaluation.periods import Period
from gcvqae.io.text import TextTable, with_error
from gcvqae.scoring.top_lists import Queries


@dataclass(frozen=True, eq=False)
class Fold(Holdout):
    period: Period
    whole: Log
    repeat_share: float  # of all that its users took in the period, what they had seen before

    @cached_property
    def training_log(self) -> Log:
        """With no trace of the users and items that came later."""
        return as_read_alone(self.train, self.whole)


def fold_of(log: Log, period: Period, include_seen: bool) -> Fold:
    """Every user who has an earlier event, and a goal in the period, is judged."""
    assert log.times is not None
    train = log.select(log.times < period.cut)
    is_earlier_user = row_lengths(train.seen) > 0
    is_in_period = (log.times >= period.cut) & (log.times < period.end)
    goals = log.select(is_in_period & log.are_goals() & is_earlier_user[log.user_indices]).liked
    users, wanted = findable_targets(goals, train.seen, include_seen)
    if len(users) < 2 or not train.liked.nnz:
        only_repeats = " Repeats count only with --include-seen." if goals.nnz > wanted.nnz else ""
        raise GcvqaeError(
            f"From {period}, fewer than two earlier users took something to judge a list by. "
            f"Give another --cut, a longer --horizon or fewer --folds.{only_repeats}"
        )
    queries = Queries(train.histories.take(users), include_seen=include_seen)
    return Fold(users, queries, wanted, train, LATER, period, log, goals.multiply(train.seen).nnz / goals.nnz)


class Judged(NamedTuple):
    """Some lists of one fold."""

    users: np.ndarray  # rising
    evaluation: Evaluation


def mean_of_folds(folds: Sequence[Judged]) -> Evaluation:
    """Each fold counts the same.

    A user may be in several, and only users are independent. So each one's value is the mean, plus how far their lists
    move it. Standard errors and paired tests on those values then hold.
    """
    if len(folds) == 1:
        return folds[0].evaluation
    users, first = np.unique(np.concatenate([fold.users for fold in folds])), folds[0].evaluation
    per_user = {}
    for metric in first.per_user:
        values = np.full(len(users), np.mean([fold.evaluation[metric] for fold in folds]))
        for fold in folds:
            leads = fold.evaluation.per_user[metric] - fold.evaluation[metric]
            values[users.searchsorted(fold.users)] += leads * len(users) / (len(folds) * len(fold.users))
        per_user[metric] = values
    coverage = {metric: float(np.mean([fold.evaluation[metric] for fold in folds])) for metric in first.coverage}
    return Evaluation(per_user, coverage)


@dataclass(frozen=True, repr=False)
class Backtest(Evaluation):
    """Its own figures are the means of its folds'."""

    folds: dict[Period, Evaluation]
    by_targets: dict[str, Evaluation]  # where repeats count: the same lists, on the "new" and on the "repeated" ones
    repeat_share: float

    def to_dict(self) -> dict[str, Any]:
        return self.figures() | self.details()

    def details(self) -> dict[str, Any]:
        folds = [
            {"cut": date_text(period.cut), "end": date_text(period.end)} | evaluation.figures()
            for period, evaluation in self.folds.items()
        ]
        by_targets = {kind: evaluation.figures() for kind, evaluation in self.by_targets.items()}
        return {"folds": folds, "repeat_share": self.repeat_share} | by_targets

    def tables(self) -> list[TextTable]:
        metrics = [
            f"{name}@{k}" for k in dict.fromkeys([self.cutoffs[0], self.cutoffs[-1]]) for name in ("ndcg", "recall")
        ]

        def table(caption: str, name: str, parts: dict[Any, Evaluation]) -> TextTable:
            rows = [
                [str(part), f"{each.n_users:,}", *(with_error(each.figures(), metric) for metric in metrics)]
                for part, each in parts.items()
            ]
            return TextTable(caption, [name, "users", *metrics], rows)

        by_targets = [table(self.repeats_in_words(), "targets", self.by_targets)] if self.by_targets else []
        return [*super().tables(), table("Each fold", "period", self.folds), *by_targets]

    def repeats_in_words(self) -> str:
        return f"{self.repeat_share:.0%} of what users took after the cut was a repeat, and the rest was new to them"
