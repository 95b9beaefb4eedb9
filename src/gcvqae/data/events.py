"""What is known of each event, as columns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Columns = dict[str, Any]  # arrays, by the names of COLUMN_TYPES

LATEST_TIME = 3e11  # seconds to beyond the year 9999
NOW = np.inf  # the time of an event that a query brings with no time of its own
NO_KIND = NO_BASKET = -1
COLUMN_TYPES = {
    "item_indices": np.int32,
    "likes": np.bool_,
    "times": np.float64,
    "kinds": np.int16,
    "ratings": np.float32,
    "weights": np.float32,
    "baskets": np.int32,
}
_FILLERS = {
    "likes": True,
    "times": np.nan,
    "kinds": NO_KIND,
    "ratings": np.nan,
    "weights": np.nan,
    "baskets": NO_BASKET,
}
PURCHASE = re.compile(
    r"^(?!.*(begin|start|cancel|return|fail))"
    r"(.*(purchas|transaction|check[_ -]?out)|buy|bought|order|sale|sold|paid|conversion)"
)
_GLANCE = re.compile(r"view|click|impression|visit|open|seen|shown|play|watch|listen|^pv$")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Events:
    """A column is None if the log has no such thing."""

    item_indices: np.ndarray
    likes: np.ndarray | None = None  # False is a low rating or a dislike
    times: np.ndarray | None = None  # seconds since 1970; NaN where an event has no time
    kinds: np.ndarray | None = None  # places in `kind_names`, or NO_KIND
    ratings: np.ndarray | None = None  # NaN where an event has none
    weights: np.ndarray | None = None  # a quantity, a count or hours; NaN where an event has none
    baskets: np.ndarray | None = None  # a hash of the order's or invoice's number, or NO_BASKET
    kind_names: tuple[str, ...] = ()

    def columns(self, chosen: np.ndarray | slice = slice(None)) -> Columns:
        """The columns that there are, for the chosen events."""
        columns = vars(self)
        return {name: columns[name][chosen] for name in COLUMN_TYPES if columns[name] is not None}

    def opinions(self) -> np.ndarray:
        """Which events say what their user thinks. Merely viewing or playing an item does not take back a dislike."""
        if self.kinds is None:
            return np.ones(len(self.item_indices), bool)
        is_glance = np.array([bool(_GLANCE.search(name.replace("review", ""))) for name in (*self.kind_names, "")])
        says_more = np.zeros(len(self.kinds), bool) if self.ratings is None else ~np.isnan(self.ratings)
        if self.likes is not None:
            says_more |= ~self.likes
        return says_more | ~is_glance[self.kinds]


def filled_column(events: Events, name: str) -> np.ndarray:
    """The column, or one that says nothing of each event."""
    column = getattr(events, name)
    return np.full(len(events.item_indices), _FILLERS[name], COLUMN_TYPES[name]) if column is None else column


def without_details(columns: Columns, wanted: np.ndarray) -> Columns:
    """Copies, in which the marked events have no time, kind, rating, weight or basket."""
    details = [name for name in columns if name not in ("item_indices", "likes")]
    return columns | {name: np.where(wanted, COLUMN_TYPES[name](_FILLERS[name]), columns[name]) for name in details}


def stacked_columns(parts: Sequence[Events]) -> tuple[Columns, tuple[str, ...]]:
    """The columns of several runs of events on the same items, one after another, and the names of their kinds."""
    kind_names = tuple(dict.fromkeys(name for part in parts for name in part.kind_names))

    def column_of(part: Events, name: str) -> np.ndarray:
        column = filled_column(part, name)
        if name == "kinds":
            return np.array([*map(kind_names.index, part.kind_names), NO_KIND], column.dtype)[column]
        return column

    present = [name for name in COLUMN_TYPES if any(getattr(part, name) is not None for part in parts)]
    return {name: np.concatenate([column_of(part, name) for part in parts]) for name in present}, kind_names
