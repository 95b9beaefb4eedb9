"""Each item regressed on its neighbours, by coordinate descent on the sparse log itself.

No co-occurrence matrix is stored: one item's row of it is counted, used and forgotten.
"""

import threading
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from gcvqae.kernels.jit import kernel, prefetch
from gcvqae.kernels.local_problem import LocalProblem, Pattern, blank_tallies, blank_users, local_problem

_CACHED_ITEMS = 2**18
_AHEAD = 32  # items on their way from memory while one is weighed


class Problem(NamedTuple):
    """Minimise, for each item j, (x_j - X w)' U (x_j - X w) / 2 + w' diag(ridge) w / 2 + lasso |w| with w_j = 0."""

    user_weights: np.ndarray  # the diagonal of U
    ridge: np.ndarray
    lasso: float  # only with non_negative
    non_negative: bool
    neighbours: np.ndarray  # for each item, how many weights it may have
    budgets: np.ndarray  # for each item, the most that its neighbours' user counts may add up to
    sweeps: int
    tolerance: float  # stop once no weight moves by more than this share of the largest


class Regressions:
    """For a binary matrix. Each item's is independent of the others', so they can be solved in any parts."""

    def __init__(self, matrix: csr_array, problem: Problem) -> None:
        by_item = matrix.T.tocsr()
        self.problem = problem
        self.norms = by_item @ problem.user_weights
        self.patterns = [
            Pattern(rows.indptr.astype(np.uint64), rows.indices.view(np.uint32)) for rows in (matrix, by_item)
        ]
        self._of_thread = threading.local()

    def solve(self, items: np.ndarray) -> dict[str, np.ndarray]:
        """For these items: how many weights each has, and the weights with their sources."""
        counts = np.zeros(len(items), np.int64)
        room = self.problem.neighbours[items].sum()
        sources = np.empty(room, np.int32)
        weights = np.empty(room, np.float32)
        _solve(*self.patterns, self.norms, self.problem, items, *self._working_arrays(), counts, sources, weights)
        n_weights = counts.sum()
        return {"counts": counts, "sources": sources[:n_weights], "weights": weights[:n_weights]}

    def _working_arrays(self) -> tuple[np.ndarray, ...]:
        """NumPy gives these huge pages, and on a large log the time goes to fetching from them at random."""
        if not hasattr(self._of_thread, "arrays"):
            users = blank_users(self.problem.user_weights)
            self._of_thread.arrays = users, blank_tallies(len(users)), np.zeros_like(self.norms, np.float32)
        return self._of_thread.arrays


@kernel
def _solve(
    by_user: Pattern,
    by_item: Pattern,
    norms: np.ndarray,
    problem: Problem,
    items: np.ndarray,
    users: np.ndarray,
    tallies: np.ndarray,
    together: np.ndarray,
    counts: np.ndarray,
    sources: np.ndarray,
    weights: np.ndarray,
) -> None:
    touched = np.empty(len(norms) + 1, np.uint32)
    written = 0
    for place, item in enumerate(items):
        fans = by_item.columns[by_item.starts[item] : by_item.starts[item + 1]]
        n_touched = _count_together(fans, by_user, users, together, touched)
        together[item] = 0
        chosen = _choose(touched[:n_touched], together, norms, by_item.starts, problem, item)
        found = _descend(local_problem(fans, chosen, by_item, users, tallies), norms[chosen], chosen, problem)
        for position in range(len(chosen)):
            if found[position] != 0:
                sources[written] = chosen[position]
                weights[written] = found[position]
                written += 1
                counts[place] += 1


@kernel
def _count_together(
    fans: np.ndarray, by_user: Pattern, users: np.ndarray, together: np.ndarray, touched: np.ndarray
) -> int:
    """together += the fans' weighted rows. Returns how many items it has listed in `touched`."""
    starts, items = by_user
    n_touched = 0
    for turn, user in enumerate(fans):
        soon, later = fans[min(turn + 4, len(fans) - 1)], fans[min(turn + 8, len(fans) - 1)]
        prefetch(starts, np.int64(later))
        prefetch(items, np.int64(starts[soon]))
        prefetch(items, np.int64(starts[soon]) + 16)
        prefetch(users, np.int64(soon))
        following = fans[min(turn + 1, len(fans) - 1)]
        if len(together) > _CACHED_ITEMS:
            for entry in range(starts[following], starts[following + 1]):
                prefetch(together, np.int64(items[entry]))
        weight = users[user].weight
        for entry in range(starts[user], starts[user + 1]):
            other = items[entry]
            touched[n_touched] = other
            n_touched += together[other] == 0  # keeps it only if it is new, with no branch to mispredict
            together[other] += weight
    return n_touched


@kernel
def _choose(
    touched: np.ndarray, together: np.ndarray, norms: np.ndarray, item_starts: np.ndarray, problem: Problem, item: int
) -> np.ndarray:
    """The most similar items that fit the budget, best first to within 2%. Clears `together`."""
    # A float's leading bits are its logarithm, so they serve as the buckets of a counting sort.
    closeness = np.empty(len(touched), np.float32)
    for position, other in enumerate(touched):
        prefetch(norms, np.int64(touched[min(position + _AHEAD, len(touched) - 1)]))
        closeness[position] = together[other] ** 2 / norms[other] if together[other] > problem.lasso else 0
        together[other] = 0
    bits = closeness.view(np.int32)
    ends = np.zeros(1025, np.int32)
    top = 0
    for position in range(len(touched)):
        top = max(top, bits[position] >> 18)
    for position in range(len(touched)):
        bucket = min(top - (bits[position] >> 18), 1023)
        ends[bucket + 1] += bits[position] > 0
    for bucket in range(1024):
        ends[bucket + 1] += ends[bucket]
    ordered = np.empty(ends[1024], np.uint32)
    for position in range(len(touched)):
        if bits[position] > 0:
            bucket = min(top - (bits[position] >> 18), 1023)
            ordered[ends[bucket]] = touched[position]
            ends[bucket] += 1
    count = 0
    budget = problem.budgets[item]
    for other in ordered:
        if count == problem.neighbours[item]:
            break
        cost = np.int64(item_starts[other + 1] - item_starts[other])
        if cost <= budget:
            ordered[count] = other
            count += 1
            budget -= cost
    return ordered[:count]


@kernel
def _descend(local: LocalProblem, norms: np.ndarray, chosen: np.ndarray, problem: Problem) -> np.ndarray:
    (starts, users), kept_norms, residuals = local
    found, ridges = np.zeros(len(chosen), np.float32), problem.ridge[chosen]
    for sweep in range(problem.sweeps):
        largest = moved = 0.0
        for position in range(len(chosen)):
            if problem.non_negative and found[position] == 0 and sweep % 4:  # zeros rarely wake: look now and then
                continue
            first, last = starts[position], starts[position + 1]
            pull = np.float32(0)
            for entry in range(first, last):
                pull += residuals[users[entry], 0]
            pull += kept_norms[position] * found[position]  # as if this weight were zero
            best = (pull - problem.lasso) / (norms[position] + ridges[position])
            weight = np.float32(max(best, 0.0) if problem.non_negative else best)
            change = weight - found[position]
            if change != 0:
                for entry in range(first, last):
                    residuals[users[entry], 0] -= change * residuals[users[entry], 1]
            found[position] = weight
            largest = max(largest, float(abs(weight)))
            moved = max(moved, float(abs(change)))
        if moved <= problem.tolerance * largest and not (problem.non_negative and sweep % 4):
            break
    return found
