"""One item's regression, on only the users that it involves. It stays in cache however many users the log has."""

from typing import NamedTuple

import numpy as np

from gcvqae.kernels.jit import kernel, prefetch

# A user's weight lies beside their number in the present problem, so that one fetch brings both.
_USER = np.dtype([("weight", np.float32), ("number", np.uint32)])
CACHED_USERS = 2**20
_AHEAD = 96  # users on their way from memory while one is numbered


class Pattern(NamedTuple):
    """Compressed rows of ones. Unsigned numbers spare each lookup a test for a negative index."""

    starts: np.ndarray
    columns: np.ndarray


class LocalProblem(NamedTuple):
    users_of_neighbours: Pattern  # numbered from one, with the item's own fans first
    kept_norms: np.ndarray  # for each neighbour, the weight of those users
    residuals: np.ndarray  # for each number: its user's weighted residual, and their weight


def blank_users(weights: np.ndarray) -> np.ndarray:
    users = np.zeros(len(weights), _USER)
    users["weight"] = weights
    return users


def blank_tallies(n_users: int) -> np.ndarray:
    """Two bits a user: met, and met again. It is empty where the users are too few for that to save time."""
    return np.zeros(n_users // 4 + 1 if n_users > CACHED_USERS else 0, np.uint8)


@kernel
def local_problem(
    fans: np.ndarray, neighbours: np.ndarray, by_item: Pattern, users: np.ndarray, tallies: np.ndarray
) -> LocalProblem:
    """It leaves `users` and `tallies` blank, as it found them."""
    starts, entries = _side_by_side(fans, neighbours, by_item)
    if len(tallies):
        entries = _without_loners(starts, entries, tallies)
    met, n_met = np.empty(starts[-1] + np.uint64(2), np.uint32), np.uint32(1)
    norms, last = np.empty(len(starts) - 1, np.float32), np.uint64(len(entries) - 1)
    for row in range(len(norms)):
        norm = np.float32(0)
        for entry in range(starts[row], starts[row + 1]):
            prefetch(users, np.int64(entries[min(entry + np.uint64(_AHEAD), last)]))
            user = entries[entry]
            is_new = np.uint32(users[user].number == 0)
            number = np.uint32(users[user].number + is_new * n_met)  # with no branch to mispredict
            met[n_met], users[user].number, entries[entry] = user, number, number
            n_met = np.uint32(n_met + is_new)
            norm += users[user].weight
        norms[row] = norm
    residuals = np.empty((n_met, 2), np.float32)
    for place in range(1, n_met):
        weight = users[met[place]].weight
        residuals[place, 0], residuals[place, 1] = weight * (place <= len(fans)), weight
        users[met[place]].number = 0
    return LocalProblem(Pattern(starts[1:], entries), norms[1:], residuals)


@kernel
def _side_by_side(fans: np.ndarray, neighbours: np.ndarray, by_item: Pattern) -> Pattern:
    """A row of the fans, and then one of each neighbour's users."""
    starts = np.zeros(len(neighbours) + 2, np.uint64)
    starts[1] = len(fans)
    for place, item in enumerate(neighbours):
        starts[place + 2] = starts[place + 1] + (by_item.starts[item + 1] - by_item.starts[item])
    entries = np.empty(starts[-1], np.uint32)
    for turn, user in enumerate(fans):
        entries[turn] = user
    for place, item in enumerate(neighbours):
        coming = np.int64(by_item.starts[neighbours[min(place + 6, len(neighbours) - 1)]])
        for line in range(5):
            prefetch(by_item.columns, coming + 16 * line)
        source, target = by_item.columns[by_item.starts[item] :], entries[starts[place + 1] : starts[place + 2]]
        for turn in range(len(target)):
            target[turn] = source[turn]
    return Pattern(starts, entries)


@kernel
def _without_loners(starts: np.ndarray, entries: np.ndarray, tallies: np.ndarray) -> np.ndarray:
    """The entries less those users of the later rows who are in no other row. It moves `starts` to match.

    Such a user only adds to one neighbour's norm, and on a large log they are most of what is fetched from afar.
    """
    for user in entries:
        met_bit = 1 << 2 * (user & 3)
        tallies[user >> 2] |= met_bit | (tallies[user >> 2] & met_bit) << 1
    kept, n_kept, first = entries.copy(), starts[1], starts[1]
    for row in range(1, len(starts) - 1):
        for user in entries[first : starts[row + 1]]:
            kept[n_kept] = user
            n_kept += np.uint64(tallies[user >> 2] >> 2 * (user & 3) + 1 & 1)
        first, starts[row + 1] = starts[row + 1], n_kept
    for user in entries:
        tallies[user >> 2] = 0
    return kept[:n_kept]
