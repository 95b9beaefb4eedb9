"""What a log knows of when its events happened.

A basket is one user's events at one moment. Where only the order of rows is known, each event is a basket of its own,
and where nothing is, all of a user's events are one.
"""

from typing import Literal

import numpy as np

from gcvqae.data.events import NOW
from gcvqae.data.histories import Histories
from gcvqae.kernels.jit import kernel

Order = Literal["times", "rows", "none"]
_LEAST_SHARE_BEFORE_THE_END = 0.3
_LEAST_EVENTS_PER_BASKET = 3


def order_of(times: np.ndarray | None, rows_are_ordered: bool) -> Order:
    """Times say nothing if most are missing, or nearly all are the same."""
    if times is not None:
        known = times[~np.isnan(times)]
        if 2 * len(known) > len(times) and np.mean(known < known.max()) >= _LEAST_SHARE_BEFORE_THE_END:
            return "times"
    return "rows" if rows_are_ordered else "none"


def comes_in_baskets(histories: Histories, order: Order) -> bool:
    """Whether users take several items at a time, as in a grocery, and not one after another."""
    n_baskets = int(np.count_nonzero(opens_basket(histories, order)))
    return order == "none" or len(histories.item_indices) >= _LEAST_EVENTS_PER_BASKET * n_baskets


def baskets_ago(histories: Histories, order: Order, lists_are_baskets: bool = False) -> np.ndarray:
    """For each event, how many of its row's baskets came after its own. Events that happen NOW may count as one."""
    n_events = len(histories.item_indices)
    if order == "none":
        return np.zeros(n_events, np.int32)
    times = histories.times
    if order == "rows" or times is None:
        times = np.full(n_events, NOW)
    return _baskets_ago(histories.starts, times, lists_are_baskets and order == "times")


def opens_basket(histories: Histories, order: Order) -> np.ndarray:
    """Marks the first event of each basket."""
    ago = baskets_ago(histories, order)
    is_first = np.ones(len(ago), bool)
    is_first[1:] = ago[1:] != ago[:-1]
    is_first[histories.starts[:-1][histories.lengths > 0]] = True
    return is_first


def ages(histories: Histories, order: Order) -> np.ndarray:
    """For each event of a whole log, the share of events that came later: the log's, or with no times its user's.

    Counted in events and not days, a quiet year and a busy week need no different settings.
    """
    if order == "times":
        assert histories.times is not None
        times = np.nan_to_num(histories.times, nan=-np.inf)
        _, moments, sizes = np.unique(times, return_inverse=True, return_counts=True)
        return (1 - sizes.cumsum() / len(times))[moments]
    return baskets_ago(histories, order) / histories.lengths.repeat(histories.lengths)


def last_moment(times: np.ndarray) -> float:
    """When the log ends. A few dates far beyond all the others are mistakes, and do not count."""
    middle, late = np.nanquantile(times, [0.5, 0.999], method="lower")
    return float(times[times <= late + (late - middle)].max())


def date_text(seconds: float) -> str:
    return str(np.datetime64(int(seconds), "s"))


@kernel
def _baskets_ago(starts: np.ndarray, times: np.ndarray, now_is_one_moment: bool) -> np.ndarray:
    ago = np.zeros(len(times), np.int32)
    for row in range(len(starts) - 1):
        for event in range(starts[row + 1] - 2, starts[row] - 1, -1):
            time, following = times[event], times[event + 1]
            is_same_moment = time == following and (now_is_one_moment or time != NOW)
            are_both_untimed = np.isnan(time) and np.isnan(following)
            ago[event] = ago[event + 1] + (not (is_same_moment or are_both_untimed))
    return ago
