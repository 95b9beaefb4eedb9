"""The events of some users: one row each, oldest first, repeats kept."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gcvqae.data.events import NOW, Columns, Events, stacked_columns
from gcvqae.kernels.arrays import sorted_order
from gcvqae.kernels.sparse import SparseRows, entries_of, starts_of


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Histories(Events):
    """Row r holds the events starts[r] to starts[r + 1]."""

    starts: np.ndarray  # int64
    n_items: int
    users: np.ndarray | None = None  # each row's index in the training log, if the rows are those users' own

    @classmethod
    def of_items(cls, rows: Sequence[np.ndarray], n_items: int) -> Histories:
        """Likes with no times, from each row's item indices. Negative ones are left out."""
        rows = [row[row >= 0] for row in rows]
        if len(rows) == 1:
            items = np.asarray(rows[0], np.int32)
            return cls(starts=np.array([0, len(items)]), item_indices=items, n_items=n_items)
        items = np.concatenate(rows, dtype=np.int32) if rows else np.empty(0, np.int32)
        return cls(starts=starts_of([len(row) for row in rows]), item_indices=items, n_items=n_items)

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def lengths(self) -> np.ndarray:
        return self.starts[1:] - self.starts[:-1]

    @property
    def event_rows(self) -> np.ndarray:
        return np.arange(len(self), dtype=np.int32).repeat(self.lengths)

    @property
    def seen(self) -> SparseRows:
        """Every event's item, repeats included."""
        return SparseRows.of_ones(self.starts, self.item_indices, self.n_items)

    @cached_property
    def liked(self) -> SparseRows:
        """A one for each distinct item that a row likes, in rising order of items."""
        events = self.liked_events
        if len(self) == 1:
            starts = np.array([0, len(events)])
        else:
            starts = starts_of(np.bincount(self.event_rows[events], minlength=len(self)))
        return SparseRows.of_ones(starts, self.item_indices[events], self.n_items)

    @property
    def pairs(self) -> np.ndarray:
        """Each event's row and item, as one number."""
        return self.item_indices if len(self) == 1 else self.item_indices + self.event_rows * np.int64(self.n_items)

    @cached_property
    def by_item(self) -> np.ndarray:
        """The events' places in order of row and item, and oldest first within those."""
        return self.pairs.argsort(kind="stable")

    @cached_property
    def liked_events(self) -> np.ndarray:
        """For each entry of `liked`, the row's latest event on that item. The latest opinion decides what is liked."""
        order = self.by_item
        pairs = self.pairs[order]
        is_latest = np.empty(len(pairs), bool)
        is_latest[-1:] = True
        np.not_equal(pairs[1:], pairs[:-1], out=is_latest[:-1])
        if self.likes is not None:
            places = np.arange(len(order))
            last_opinion = np.maximum.accumulate(np.where(self.opinions()[order], places, 0))
            is_disliked = ~self.likes[order[last_opinion]] & (pairs[last_opinion] == pairs)
            is_latest &= ~is_disliked
        return order[is_latest]

    def liking(self) -> Histories:
        """The same rows, with only the events that are likes and were not taken back."""
        if self.likes is None or self.likes.all():
            return self
        pairs = self.pairs
        liked_pairs = np.append(pairs[self.liked_events], -1)
        return self.select(self.likes & (liked_pairs[liked_pairs[:-1].searchsorted(pairs)] == pairs))

    def take(self, rows: np.ndarray | slice) -> Histories:
        """These rows. A negative one is empty."""
        if isinstance(rows, slice):
            rows = np.arange(*rows.indices(len(self)))
        starts, events = entries_of(self.starts, rows)
        users = None if self.users is None else np.where(rows < 0, -1, self.users[rows])
        return self._with(starts, self.columns(events), users)

    def select(self, wanted: np.ndarray) -> Histories:
        """The same rows, with only the events that `wanted` marks."""
        return self._with(starts_of(wanted)[self.starts], self.columns(wanted), self.users)

    def _with(self, starts: np.ndarray, columns: Columns, users: np.ndarray | None) -> Histories:
        return Histories(starts=starts, n_items=self.n_items, users=users, kind_names=self.kind_names, **columns)

    def followed_by(self, later: Histories) -> Histories:
        """Each row's events, and then those of the same row of `later`. Events with no time happen NOW."""
        if later.times is None and self.times is not None:
            later = replace(later, times=np.full(len(later.item_indices), NOW))
        columns, kind_names = stacked_columns([self, later])
        rows = np.concatenate([self.event_rows, later.event_rows])
        if "times" in columns:
            order = np.lexsort((np.nan_to_num(columns["times"], nan=-np.inf), rows))
        else:
            order = sorted_order(rows)
        in_order = {name: column[order] for name, column in columns.items()}
        return Histories(starts=self.starts + later.starts, n_items=self.n_items, kind_names=kind_names, **in_order)
