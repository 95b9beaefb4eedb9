"""A log: every event, the users and the catalogue, and how it was read."""

from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from gcvqae.data.account import Account, Reading
from gcvqae.data.catalogue import Catalogue
from gcvqae.data.events import NO_KIND, PURCHASE, Events
from gcvqae.data.histories import Histories
from gcvqae.data.ids import Ids
from gcvqae.data.order import Order, comes_in_baskets, date_text, order_of
from gcvqae.kernels.arrays import sorted_order
from gcvqae.kernels.sparse import starts_of

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_DAY = 86_400


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Log(Events):
    """One entry per event, repeats included. Made by `gcvqae.read`."""

    users: Ids
    catalogue: Catalogue  # items with no events follow the others
    user_indices: np.ndarray  # int32
    reading: Reading = field(default_factory=Reading)
    account: Account = field(default_factory=Account)
    is_grouped: bool = False  # whether the events stand by user, oldest first, and not as the rows came

    def __len__(self) -> int:
        return len(self.user_indices)

    def __repr__(self) -> str:
        return f"<Log: {len(self):,} events, {len(self.users):,} users, {len(self.items):,} items>"

    @property
    def items(self) -> Ids:
        return self.catalogue.ids

    @property
    def titles(self) -> pa.Array | None:
        return self.catalogue.titles

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.users), len(self.items)

    @cached_property
    def histories(self) -> Histories:
        """A row for every user."""
        log = self.grouped()
        return Histories(
            starts=starts_of(np.bincount(log.user_indices, minlength=len(self.users))),
            n_items=len(self.items),
            users=np.arange(len(self.users)),
            kind_names=self.kind_names,
            **log.columns(),
        )

    @cached_property
    def seen(self) -> csr_array:
        """Users x items: a one for each pair that has an event."""
        from gcvqae.data.matrix import binary_matrix

        return binary_matrix(self.user_indices, self.item_indices, self.shape)

    @cached_property
    def liked(self) -> csr_array:
        """The same, less the pairs whose latest opinion is a dislike."""
        if self.likes is None:
            return self.seen
        return replace(self.histories).liked.to_scipy()  # a copy, so that its working arrays are not kept

    @cached_property
    def order(self) -> Order:
        return order_of(self.times, self.reading.ordered)

    @property
    def goal(self) -> str | None:
        """The kind of event to predict: the one that was named, or else the purchase. None stands for any."""
        named = [name for name in self.kind_names if name == self.reading.goal]
        return next(iter(named or sorted(filter(PURCHASE.search, self.kind_names), key=_is_checkout)), None)

    def are_goals(self) -> np.ndarray:
        """Marks the likes that are of the goal's kind, or of none."""
        is_goal = np.ones(len(self), bool) if self.likes is None else self.likes.copy()
        if self.kinds is not None and self.goal is not None:
            is_goal &= (self.kinds == self.kind_names.index(self.goal)) | (self.kinds == NO_KIND)
        return is_goal

    def comes_in_baskets(self, order: Order) -> bool:
        return comes_in_baskets(self.histories, order)

    def select(self, events: np.ndarray) -> Log:
        """The chosen events, under the same ids and indices."""
        return replace(self, user_indices=self.user_indices[events], **self.columns(events))

    def grouped(self, rows_break_ties: bool = False) -> Log:
        """The events by user, oldest first, and before those any that have no time.

        Unless the rows are known to be in order, a like counts as later than a dislike of the same moment.
        """
        if self.is_grouped:
            return self
        order = sorted_order(self.user_indices)
        keys = []
        if self.likes is not None and not (rows_break_ties or self.reading.ordered):
            keys.append(self.likes[order])
        if self.times is not None:
            keys.append(np.nan_to_num(self.times[order], copy=False, nan=-np.inf))
        keys.append(self.user_indices[order])
        if not _are_sorted(keys):
            order = order[np.lexsort(keys)]
        return replace(self.select(order), is_grouped=True)

    def without_times(self) -> Log:
        """Each user's events keep their order, so the later opinion still wins."""
        return self if self.times is None else replace(self.grouped(), times=None)

    def without_order(self) -> Log:
        """No model can tell when anything happened."""
        log = self.without_times()
        if not self.reading.ordered:
            return log
        return replace(log.grouped(), reading=self.reading.model_copy(update={"ordered": False}))

    def without_cold_items(self) -> Log:
        """The catalogue up to the last item that has an event."""
        n_items = int(self.item_indices.max(initial=0)) + 1
        return self if n_items >= len(self.items) else replace(self, catalogue=self.catalogue.take(np.arange(n_items)))

    def describe(self) -> dict[str, Any]:
        """Sizes, sparsity, history lengths, the time span, and what became of each row."""
        liked = self.liked
        facts: dict[str, Any] = {"users": len(self.users), "items": len(self.items), "likes": liked.nnz}
        if len(self):
            has_events = np.bincount(self.item_indices, minlength=len(self.items)) > 0
            facts["events"] = len(self)
            facts["items_without_events"] = int(np.count_nonzero(~has_events))
            facts["sparsity"] = 1 - liked.nnz / (len(self.users) * int(np.count_nonzero(has_events)))
            facts["likes_per_user"] = _spread(np.diff(liked.indptr))
            facts["likes_per_item"] = _spread(np.bincount(liked.indices, minlength=len(self.items))[has_events])
        if self.times is not None and not np.isnan(self.times).all():
            first, last = np.nanmin(self.times), np.nanmax(self.times)
            facts["time"] = {"first": date_text(first), "last": date_text(last)}
            facts["time"]["span_in_days"] = round(float(last - first) / _DAY, 1)
        if self.kinds is not None:
            counts = np.bincount(self.kinds[self.kinds >= 0], minlength=len(self.kind_names))
            facts["kinds"] = dict(zip(self.kind_names, counts.tolist(), strict=True))
        if self.goal is not None:
            facts["goal"] = self.goal
        if self.titles is not None:
            facts["items_with_titles"] = len(self.titles) - self.titles.null_count
        if self.catalogue.attributes:
            facts["attributes"] = list(self.catalogue.attributes)
        if self.account.rows:
            facts["account"] = {"rows": self.account.rows} | asdict(self.account)
        return facts


def _is_checkout(kind: str) -> bool:
    """Beside a purchase, that is only a step on the way."""
    return "check" in kind


def _are_sorted(keys: list[np.ndarray]) -> bool:
    """As `np.lexsort` would leave them: the last key decides first."""
    falls = np.zeros(max(len(keys[0]) - 1, 0), bool)
    for key in keys:
        falls = (key[1:] < key[:-1]) | (falls & (key[1:] == key[:-1]))
    return not falls.any()


def _spread(counts: np.ndarray) -> dict[str, int]:
    quantiles = np.quantile(counts, [0, 0.5, 0.9, 1], method="lower").tolist()
    return dict(zip(["least", "median", "90th_percentile", "most"], quantiles, strict=True))
