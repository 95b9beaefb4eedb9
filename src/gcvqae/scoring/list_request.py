"""A request for lists, checked and resolved."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gcvqae.errors import GcvqaeError
from gcvqae.scoring.filters import Filters, Limits
from gcvqae.scoring.requests import IdResolver, UserBatch
from gcvqae.scoring.top_lists import chunks


def whole_number(value: Any, name: str = "k") -> int:
    if not isinstance(value, int | np.integer) or value < 1:
        raise GcvqaeError(f"{name} must be a whole number, 1 or more.")
    return int(value)


def check_variety(variety: float) -> None:
    if not 0 <= variety <= 1:
        raise GcvqaeError("variety must be between 0 and 1.")


class ListRequest:
    """The arguments are those of `Recommender.recommend`."""

    def __init__(
        self,
        resolver: IdResolver,
        users: Any,
        history: Any,
        all_users: bool,
        k: int,
        limits: Limits,
        variety: float,
        unknown: str,
        share: tuple[int, int],
    ) -> None:
        self.k, self.variety = min(whole_number(k), len(resolver.items)), variety
        check_variety(variety)
        if unknown not in ("popular", "error"):
            raise GcvqaeError("unknown must be 'popular' or 'error'.")
        self._place, self._n_shares = share
        if not 0 <= self._place < self._n_shares:
            raise GcvqaeError("share must be (i, n), with i from 0 to n - 1.")
        self._batch = resolver.batch(users, history, all_users, strict=unknown == "error")
        self.filters = Filters(resolver, self._batch, limits)

    def batches(self) -> Iterator[UserBatch]:
        """Its share of the users, in parts whose lists are small enough to hold."""
        n_rows = len(self._batch)
        first, last = n_rows * self._place // self._n_shares, n_rows * (self._place + 1) // self._n_shares
        for rows in chunks(last - first, self.k):
            yield self._batch if len(rows) == n_rows else self._batch.take(first + rows)
