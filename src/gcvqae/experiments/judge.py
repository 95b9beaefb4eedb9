"""One log's split, on which every model and every system's lists meet the same targets, filters and rules."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import xxhash
from scipy.sparse import csr_array

from gcvqae.data.ids import UNKNOWN, Ids
from gcvqae.data.log import Log
from gcvqae.data.matrix import binary_matrix, column_lengths, entry_rows, has_cells, keep_entries, row_lengths
from gcvqae.errors import GcvqaeError
from gcvqae.evaluation.backtest import Backtest, Fold, Judged, fold_of, mean_of_folds
from gcvqae.evaluation.holdout import Holdout
from gcvqae.evaluation.metrics import CUTOFFS, Evaluation, Scorecard
from gcvqae.evaluation.periods import periods_of
from gcvqae.evaluation.splits import split_log
from gcvqae.io.files import NOWHERE
from gcvqae.io.saved_model import LazyLog
from gcvqae.scoring.filters import Filters, Limits
from gcvqae.scoring.list_request import whole_number
from gcvqae.scoring.requests import IdResolver, UserBatch
from gcvqae.scoring.rules import rule_texts
from gcvqae.scoring.top_lists import ListsOf, Queries, chunks
from gcvqae.support.access import files_read


class Split(NamedTuple):
    """As a caller gives it. `gcvqae.evaluate` says what each part may be."""

    name: str = "users"
    cut: Any = None
    horizon: Any = None
    folds: int = 1
    seed: int = 0


class Judge:
    """Its items are the log's, and then any others that an entrant may list."""

    def __init__(
        self, log: Log, split: Split, limits: Limits, cutoffs: Sequence[int] = CUTOFFS, other_items: Sequence[Ids] = ()
    ) -> None:
        self.log, self.split, self.limits = log.grouped(), split, limits
        self.cutoffs = sorted({whole_number(k, "A cutoff") for k in cutoffs})
        if split.name != "time" and (split.cut, split.horizon, split.folds) != (None, None, 1):
            raise GcvqaeError("--cut, --horizon and --folds go with --split time.")
        self.periods = periods_of(log, split.cut, split.horizon, split.folds) if split.name == "time" else []
        self.catalogue = log.catalogue.describing(_with_others(log.items, other_items))
        resolver = IdResolver(self.catalogue, log.reading, len(log.users), LazyLog.of(self.log))
        with files_read() as files:
            self.filters = Filters(resolver, UserBatch(log.users.values, self.log.histories), limits)
        self.origin = NOWHERE.including(log, files)
        self.holdout = lru_cache(1)(self._holdout)  # each holds most of the log, so the others are made again
        for fold in reversed(range(self.n_folds)):  # any that is refused, before time is spent on training
            self.holdout(fold)

    @property
    def n_folds(self) -> int:
        return len(self.periods) or 1

    def _holdout(self, fold: int) -> Holdout:
        """With the filters in its queries, and as wide as the judge's catalogue."""
        if self.periods:
            holdout: Holdout = fold_of(self.log, self.periods[fold], self.limits.include_seen)
        else:
            holdout = split_log(self.log, self.split.name, self.split.seed, self.limits.include_seen)
        n_items, own = len(self.catalogue), holdout.queries
        users = self.log.users.values.take(holdout.users)
        queries = self.filters.queries(UserBatch(users, replace(own.histories, n_items=n_items)))
        if own.allowed is not None:
            allowed = np.pad(own.allowed, (0, n_items - len(own.allowed)))
            queries = replace(queries, allowed=allowed if queries.allowed is None else allowed & queries.allowed)
        wanted = binary_matrix(entry_rows(holdout.wanted), holdout.wanted.indices, (len(holdout), n_items))
        return replace(holdout, queries=queries, wanted=wanted)

    def lists(self, lists_of: ListsOf, queries: Queries) -> tuple[np.ndarray, float]:
        """Queries x items, and the seconds that they took."""
        k = self.cutoffs[-1]
        lists_of(queries.take(np.arange(2)), 1)  # so that loading kernels does not count as scoring
        started = time.perf_counter()
        parts = [
            self.filters.lists(lists_of, queries.take(rows), k).items.astype(np.int32)
            for rows in chunks(len(queries), k)
        ]
        return np.concatenate(parts), time.perf_counter() - started

    def evaluation(self, lists_for: Callable[[int, Holdout], np.ndarray]) -> Evaluation:
        """`lists_for` is given each fold's number, from 0, and its holdout."""
        judged: dict[str, list[Judged]] = {}
        repeat_shares = []
        for fold in range(self.n_folds):
            holdout = self.holdout(fold)
            lists = lists_for(fold, holdout)
            for kind, wanted in _targets_by_kind(holdout):
                judged.setdefault(kind, []).append(self._judged(holdout, lists, wanted))
            repeat_shares.append(holdout.repeat_share if isinstance(holdout, Fold) else 0)
        means = {kind: mean_of_folds(folds) for kind, folds in judged.items()}
        overall = means.pop("all")
        if not self.periods:
            return overall
        folds = {period: fold.evaluation for period, fold in zip(self.periods, judged["all"], strict=True)}
        return Backtest(overall.per_user, overall.coverage, folds, means, float(np.mean(repeat_shares)))

    def item_counts(self, holdout: Holdout) -> np.ndarray:
        """How many users liked each item in training."""
        counts = column_lengths(holdout.train.liked)
        return np.pad(counts, (0, len(self.catalogue) - len(counts)))

    def _judged(self, holdout: Holdout, lists: np.ndarray, wanted: csr_array) -> Judged:
        n_users = int(np.count_nonzero(row_lengths(holdout.train.seen)))
        allowed = holdout.queries.allowed
        n_listable = len(holdout.training_log.items) if allowed is None else int(np.count_nonzero(allowed))
        card = Scorecard(self.item_counts(holdout), n_users, n_listable, self.cutoffs)
        with_targets = np.flatnonzero(row_lengths(wanted))
        for rows in chunks(len(with_targets), self.cutoffs[-1]):
            card.add(lists[with_targets[rows]], wanted[with_targets[rows]])
        users = holdout.users[with_targets]
        return Judged(np.unique(users), card.result().by_user(users))

    def digest(self) -> str:
        """Of all that decides a figure, but for the log and the model."""
        rules = rule_texts(self.limits.max_per), self.limits.include_seen
        digest = xxhash.xxh3_128(repr((self.split.name, self.split.seed, self.periods, rules)).encode())
        everyone = self.filters.queries(UserBatch(self.log.users.values, self.log.histories))
        for name, lists in (("only", everyone.only), ("denied", everyone.denied)):
            for rows in lists:
                digest.update(name.encode() + rows.starts.tobytes() + rows.columns.tobytes())
        digest.update(b"" if everyone.allowed is None else everyone.allowed.tobytes())
        return digest.hexdigest()


def _with_others(items: Ids, others: Sequence[Ids]) -> Ids:
    for ids in others:
        unknown = ids.take(np.flatnonzero(items.find(ids) == UNKNOWN))
        items = Ids(items.text).extended(unknown, "item") if len(unknown) else items
    return items


def _targets_by_kind(holdout: Holdout) -> Iterator[tuple[str, csr_array]]:
    wanted, histories = holdout.wanted, holdout.queries.histories
    yield "all", wanted
    if isinstance(holdout, Fold) and holdout.queries.include_seen:
        seen = binary_matrix(histories.event_rows, histories.item_indices, wanted.shape)
        is_repeat = has_cells(seen, entry_rows(wanted), wanted.indices)
        for kind, is_of_kind in (("new", ~is_repeat), ("repeated", is_repeat)):
            if is_of_kind.any():
                yield kind, keep_entries(wanted, is_of_kind)
