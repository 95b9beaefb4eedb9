"""A log of events, and the sparse users x items matrices made from it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from gcvqae.data.account import Account
from gcvqae.data.describing import describe_log
from gcvqae.data.ids import Ids
from gcvqae.data.matrix import binary_matrix

LATEST_TIME = 3e11  # seconds to beyond the year 9999


@dataclass(frozen=True, eq=False, repr=False)
class Log:
    """One entry per event, repeats included. Made by `gcvqae.read`."""

    users: Ids
    items: Ids
    user_codes: np.ndarray  # int32
    item_codes: np.ndarray  # int32
    likes: np.ndarray | None = None  # bool; False is seen but not liked; None if every event is a like
    times: np.ndarray | None = None  # float64 seconds since 1970; NaN where an event has no time
    weights: np.ndarray | None = None  # float32 rating, quantity or count
    titles: pa.Array | None = None  # one per item; null where an item has none
    account: Account = field(default_factory=Account)

    def __len__(self) -> int:
        return len(self.user_codes)

    def __repr__(self) -> str:
        return f"<Log: {len(self):,} events, {len(self.users):,} users, {len(self.items):,} items>"

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.users), len(self.items)

    @cached_property
    def seen(self) -> csr_array:
        return binary_matrix(self.user_codes, self.item_codes, self.shape)

    @cached_property
    def liked(self) -> csr_array:
        if self.likes is None:
            return self.seen
        return binary_matrix(self.user_codes[self.likes], self.item_codes[self.likes], self.shape)

    def describe(self) -> dict[str, Any]:
        """Sizes, sparsity, history lengths, the time span, and what became of each row."""
        return describe_log(self)

    def select(self, events: np.ndarray) -> "Log":
        """The chosen events, under the same ids and codes."""
        columns = {name: getattr(self, name) for name in ("user_codes", "item_codes", "likes", "times", "weights")}
        return replace(self, **{name: column[events] for name, column in columns.items() if column is not None})
