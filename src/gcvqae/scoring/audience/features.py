"""What tells whether a user will take an item: how much they take, their past with it, and their taste.

A model file may hold weights for these features, so their order and meaning must never change.
"""

from typing import NamedTuple

import numpy as np

from gcvqae.data.histories import Histories
from gcvqae.data.order import Order, opens_basket
from gcvqae.kernels.arrays import Arrays
from gcvqae.kernels.jit import kernel
from gcvqae.support.threads import spans

AGE_STEPS = 256  # an event's age is the share of events that came later, in so many steps
N_USER_FEATURES, N_FEATURES = 8, 19
EXPECTED = 0  # the place of the feature that is a fair score by itself
_SHORT, _MIDDLING, _LONG = (
    0.5 ** (np.arange(AGE_STEPS, dtype=np.float32) / AGE_STEPS / life) for life in (0.05, 0.2, 0.6)
)
_ACTIVITY, _REPEATS, _BASKETS = 0, 1, 2  # places among a user's features
_EXPECTATIONS = slice(2)  # for such an item, these features are the log of the user's activity times their taste
_MOST_FANS = 4000
_BLOCK_EVENTS = 1 << 20


def population_arrays(histories: Histories, order: Order, ages: np.ndarray, is_goal: np.ndarray) -> Arrays:
    """All that takes a pass over every event. The pass takes much memory for each, so it goes a block at a time."""
    users, reach = [], np.zeros(histories.n_items)
    for first, last in spans(len(histories), 1 + len(ages) // _BLOCK_EVENTS):
        block, events = histories.take(slice(first, last)), slice(histories.starts[first], histories.starts[last])
        users.append(_user_features(block, order, ages[events], is_goal[events]))
        reach += np.bincount(block.item_indices, block.lengths[block.event_rows], histories.n_items)
    goals_by_age = np.bincount(ages[is_goal], minlength=AGE_STEPS)
    return {
        "ages": ages,
        "users": np.concatenate(users),
        "reach": reach.astype(np.float32),
        "totals": np.array([goals_by_age @ decay + 1 for decay in (_SHORT, _LONG)], np.float32),
    }


def _user_features(histories: Histories, order: Order, ages: np.ndarray, is_goal: np.ndarray) -> np.ndarray:
    rows, n_users = histories.event_rows, len(histories)
    is_first = opens_basket(histories, order)
    n_baskets = np.bincount(rows[is_first], minlength=n_users)
    goals = histories.select(is_goal)
    baskets = is_first.cumsum()[is_goal][goals.by_item]
    is_new_pair = np.diff(goals.pairs[goals.by_item], prepend=-1) != 0
    is_new_occasion = is_new_pair | (np.diff(baskets, prepend=-1) != 0)
    n_pairs, n_occasions = (
        np.bincount(goals.event_rows[marked], minlength=n_users) for marked in (is_new_pair, is_new_occasion)
    )
    padded_ages = np.append(ages, 0) / AGE_STEPS
    users = [
        np.bincount(goals.event_rows, _LONG[ages[is_goal]], n_users) + 0.1,
        (n_occasions + 0.1) / (n_pairs + 0.1),
        n_baskets + 0.1,
        np.bincount(rows[is_first], _MIDDLING[ages[is_first]], n_users) + 0.1,
        np.bincount(rows[is_first], _SHORT[ages[is_first]], n_users) + 0.1,
        (histories.lengths + 0.1) / (n_baskets + 0.1),
        padded_ages[histories.starts[:-1]] + 0.05,
        padded_ages[histories.starts[1:] - 1] + 0.02,
    ]
    return np.log(np.stack(users, 1), dtype=np.float32)


class ItemEvents(NamedTuple):
    """The events on one item, by user."""

    users: np.ndarray
    ages: np.ndarray
    is_goal: np.ndarray

    def of_users(self, is_wanted: np.ndarray) -> ItemEvents:
        kept = is_wanted[self.users]
        return ItemEvents(*(column[kept] for column in self))

    def decayed_counts(self, n_users: int) -> np.ndarray:
        return np.bincount(self.users, _LONG[self.ages], n_users)


class Population:
    """Some users, as they stood at one moment."""

    def __init__(self, histories: Histories, event_users: np.ndarray, is_goal: np.ndarray, arrays: Arrays) -> None:
        self.histories, self.event_users, self.is_goal = histories, event_users, is_goal
        self.ages, self.users, self.reach, self.totals = (arrays[name] for name in ("ages", "users", "reach", "totals"))

    def eagerness(self, weights: np.ndarray) -> np.ndarray:
        """The part of each user's logit that is the same for every item which they have not taken."""
        of_users = weights[N_FEATURES - N_USER_FEATURES : N_FEATURES].copy()
        of_users[_ACTIVITY] += weights[_EXPECTATIONS].sum()
        return self.users @ of_users

    @property
    def has_repeats(self) -> bool:
        return bool(self.users[:, _REPEATS].max() > 0)

    def events_on(self, item: int) -> ItemEvents:
        events = np.flatnonzero(self.histories.item_indices == item)
        return ItemEvents(self.event_users[events], self.ages[events], self.is_goal[events])

    def features(self, item: int, events: ItemEvents, fans: np.ndarray, is_wanted: np.ndarray) -> np.ndarray:
        """The marked users x features. `fans` show who likes such an item, with a user for each event."""
        users, wanted = np.flatnonzero(is_wanted), events.of_users(is_wanted)
        places, ages, is_goal = users.searchsorted(wanted.users), wanted.ages, wanted.is_goal

        def own(weights: np.ndarray) -> np.ndarray:
            return np.bincount(places, weights, len(users)).astype(np.float32)

        count, taste, of_users = own(is_goal), self._tastes(item, fans, users), self.users.take(users, 0).T
        expected, has_taken = np.exp(of_users[_ACTIVITY]) * taste + 1e-5, count > 0
        by_age = np.bincount(events.ages[events.is_goal], minlength=AGE_STEPS)
        short_share, long_share = (np.array([by_age @ _SHORT, by_age @ _LONG], np.float32) + 0.1) / self.totals
        of_pairs = [
            np.log(own(is_goal * _LONG[ages]) + expected),
            np.log(own(is_goal * _MIDDLING[ages]) + expected),
            np.log1p(10 * own(is_goal * _SHORT[ages])),
            np.log1p(count),
            has_taken,
            has_taken * of_users[_REPEATS],
            has_taken * of_users[_BASKETS],
            np.log1p(10 * own(~is_goal * _MIDDLING[ages])),
            np.log(taste + 0.03 * long_share),
            np.full_like(taste, np.log(short_share)),
            np.full_like(taste, np.log(long_share)),
        ]
        return np.vstack([*of_pairs, of_users]).T

    def _tastes(self, item: int, fans: np.ndarray, users: np.ndarray) -> np.ndarray:
        """The chance that a walk ends on the item: to one of the user's items, to a user of that, to one of theirs."""
        step = 1 + len(fans) // _MOST_FANS
        starts, items = self.histories.starts, self.histories.item_indices
        affinities = step * _item_counts(starts, items, fans[::step].copy(), len(self.reach))
        affinities[item] = 0
        return _history_means(starts, items, users, affinities / (self.reach + 1))


@kernel
def _item_counts(starts: np.ndarray, items: np.ndarray, users: np.ndarray, n_items: int) -> np.ndarray:
    counts = np.zeros(n_items, np.float32)
    for user in users:
        for event in range(starts[user], starts[user + 1]):
            counts[items[event]] += 1
    return counts


@kernel
def _history_means(starts: np.ndarray, items: np.ndarray, users: np.ndarray, by_item: np.ndarray) -> np.ndarray:
    means = np.empty(len(users), np.float32)
    for place, user in enumerate(users):
        total = np.float32(0)
        for event in range(starts[user], starts[user + 1]):
            total += by_item[items[event]]
        means[place] = total / max(starts[user + 1] - starts[user], 1)
    return means
