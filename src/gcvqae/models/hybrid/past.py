"""What a history says of each of its items, and of its user. It is worked out on the CPU, whatever the device."""

import json
from typing import NamedTuple

import numpy as np

from gcvqae.data.events import NO_KIND, NOW, filled_column
from gcvqae.data.histories import Histories
from gcvqae.data.log import Log
from gcvqae.data.order import Order, baskets_ago
from gcvqae.kernels.arrays import Arrays
from gcvqae.kernels.jit import kernel
from gcvqae.kernels.sparse import SparseRows
from gcvqae.scoring.weights import Weights

N_KINDS = 3  # the goal, the commonest other kind, and all the rest
KINDS = tuple(f"kind_{place}" for place in range(N_KINDS))
# Of a user and an item. All are zero or more. Times are in hundredths of the horizon.
OWN = (
    *("own", "own_count", "own_share", "own_baskets_ago", "own_in_few_baskets", "own_in_many_baskets"),
    *("own_lately", "own_long_term", "own_since_last", "own_since_first", "own_gap", "own_overdue"),
    *("own_weight", "own_rating", *(f"own_{kind}" for kind in KINDS)),
)
# Ways to weigh a history's items. "mixed" is the blend's, which leans towards what was taken lately.
WEIGHTINGS = ("recent", "last", "all", "mixed", "strong", "disliked", *KINDS[:-1])
RECENT, ALL, MIXED = (WEIGHTINGS.index(name) for name in ("recent", "all", "mixed"))
USER = ("baskets", "last_basket", "away", "known_for", "in_hand", "repeating")

_FEW_BASKETS, _MANY_BASKETS = 0.8, 0.97  # what an event keeps from one basket to the next
_LATELY, _LONG_TERM = 1.0, 4.0  # half-lives, in horizons
_OLD_LIKE = 0.15  # what a like still counts for in the blend, however old
_TICKS_PER_HORIZON = 100
_LONGEST_AGO = 1000.0  # horizons; an event with no time is taken to be so old


class Past(NamedTuple):
    seen: SparseRows  # each row's distinct items, rising
    own: np.ndarray  # entries x OWN
    weightings: np.ndarray  # entries x WEIGHTINGS
    user: np.ndarray  # rows x USER

    def weighted(self, weighting: int) -> SparseRows:
        return self.seen.with_values(self.weightings[:, weighting].copy())


def kind_arrays(log: Log) -> Arrays:
    """The names of the kinds that have a place to themselves, as JSON."""
    if log.kinds is None or len(log.kind_names) < 2:
        return {}
    counts = np.bincount(log.kinds[log.kinds != NO_KIND], minlength=len(log.kind_names))
    commonest_first = [log.kind_names[kind] for kind in np.argsort(-counts, kind="stable")]
    names = sorted(commonest_first, key=lambda name: name != log.goal)[: N_KINDS - 1]
    return {"kinds": np.frombuffer(json.dumps(names).encode(), np.uint8).copy()}


def named_kinds(weights: Weights) -> list[str] | None:
    """The inverse of `kind_arrays`."""
    if "kinds" not in weights:
        return None
    return list(json.loads(weights.on_host("kinds", None, dtype=np.uint8).tobytes()))[: N_KINDS - 1]


def kind_places(histories: Histories, names: list[str] | None) -> np.ndarray:
    """For each event, the place of its kind among KINDS, or NO_KIND."""
    if histories.kinds is None or names is None:
        return np.full(len(histories.item_indices), NO_KIND, np.int16)
    places = [names.index(name) if name in names else N_KINDS - 1 for name in histories.kind_names]
    return np.array([*places, NO_KIND], np.int16)[histories.kinds]


class PastReader:
    def __init__(self, order: Order, baskets: bool, weights: Weights) -> None:
        self.order, self.baskets, self.kinds = order, baskets, named_kinds(weights)
        self.end, self.horizon = 0.0, 1.0
        if order == "times":
            self.end, self.horizon = (float(weights.on_host(name, dtype=np.float64)) for name in ("end", "horizon"))
        if not self.horizon > 0:
            raise ValueError("its horizon is no span of time")

    def read(self, histories: Histories) -> Past:
        n_events = len(histories.item_indices)
        times = histories.times if self.order == "times" else None
        events = _Events(
            histories.item_indices,
            np.full(n_events, NOW) if times is None else times,
            baskets_ago(histories, self.order, self.baskets),
            kind_places(histories, self.kinds),
            filled_column(histories, "ratings"),
            filled_column(histories, "weights"),
        )
        is_liked = np.zeros(n_events, bool)
        is_liked[histories.liked_events] = True
        starts, items, own, weightings, user = _read(
            histories.starts, histories.by_item, is_liked, events, self.end, self.horizon, self.order == "times"
        )
        return Past(SparseRows.of_ones(starts, items, histories.n_items), own, weightings, user)


class _Events(NamedTuple):
    items: np.ndarray
    times: np.ndarray
    baskets_ago: np.ndarray
    kinds: np.ndarray
    ratings: np.ndarray
    weights: np.ndarray


_N_OWN, _N_WEIGHTINGS, _N_USER = len(OWN), len(WEIGHTINGS), len(USER)
_OWN_KINDS = OWN.index("own_kind_0")
_LAST, _STRONG, _OWN_COUNT = WEIGHTINGS.index("last"), WEIGHTINGS.index("strong"), OWN.index("own_count")


@kernel
def _read(
    starts: np.ndarray,
    by_item: np.ndarray,
    is_liked: np.ndarray,
    events: _Events,
    end: float,
    horizon: float,
    is_timed: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """`by_item` has each row's events by item, and `is_liked` marks the last one on each item that the row likes."""
    entry_starts, items = np.zeros(len(starts), np.int64), np.empty(len(by_item), np.int32)
    own = np.empty((len(by_item), _N_OWN), np.float32)
    weightings = np.empty((len(by_item), _N_WEIGHTINGS), np.float32)
    user, elapsed = np.zeros((len(starts) - 1, _N_USER), np.float32), np.empty(len(by_item), np.float32)
    entry = 0
    for row in range(len(starts) - 1):
        first, last = starts[row], starts[row + 1]
        if first < last:
            _fill_elapsed(events.times[first:last], end, horizon, elapsed[first:last])
            n_baskets, start = events.baskets_ago[first] + 1, first
            for stop in range(first + 1, last + 1):
                if stop == last or events.items[by_item[stop]] != events.items[by_item[start]]:
                    items[entry] = events.items[by_item[start]]
                    on_item, likes_it = by_item[start:stop], is_liked[by_item[stop - 1]]
                    _read_item(on_item, likes_it, events, elapsed, n_baskets, is_timed, own[entry], weightings[entry])
                    entry, start = entry + 1, stop
            entries = slice(entry_starts[row], entry)
            _centre_strengths(weightings[entries])
            user[row, 0] = n_baskets
            user[row, 1] = weightings[entries, _LAST].sum()
            user[row, 2] = _TICKS_PER_HORIZON * elapsed[last - 1]
            user[row, 3] = _TICKS_PER_HORIZON * elapsed[first]
            user[row, 4] = is_timed and events.times[last - 1] > end
            user[row, 5] = 10 * (own[entries, _OWN_COUNT].mean() - 1)
        entry_starts[row + 1] = entry
    return entry_starts, items[:entry], own[:entry], weightings[:entry], user


@kernel
def _fill_elapsed(times: np.ndarray, end: float, horizon: float, elapsed: np.ndarray) -> None:
    """Horizons from each event until now, which is the later of the model's last event and the user's."""
    now = end
    for time in times:
        now = time if now < time < NOW else now
    for event, time in enumerate(times):
        elapsed[event] = _LONGEST_AGO if np.isnan(time) else min(max((now - time) / horizon, 0), _LONGEST_AGO)


@kernel
def _read_item(
    on_item: np.ndarray,
    likes_it: bool,
    events: _Events,
    elapsed: np.ndarray,
    n_baskets: int,
    is_timed: bool,
    own: np.ndarray,
    weightings: np.ndarray,
) -> None:
    """Fill one entry, in the order of OWN and WEIGHTINGS, from a user's events on one item, oldest first."""
    count = in_few = in_many = lately = long_term = weight = rating = np.float32(0)
    own[_OWN_KINDS:] = 0
    ago = -1
    for event in on_item:
        if events.kinds[event] != NO_KIND:
            own[_OWN_KINDS + events.kinds[event]] += 1
        weight += events.weights[event] if events.weights[event] > 0 else np.float32(0)
        rating = rating if np.isnan(events.ratings[event]) else events.ratings[event]
        if events.baskets_ago[event] != ago:
            ago = events.baskets_ago[event]
            count += np.float32(1)
            in_few += _decayed(_FEW_BASKETS, ago)
            in_many += _decayed(_MANY_BASKETS, ago)
            lately += _decayed(0.5, elapsed[event] / _LATELY)
            long_term += _decayed(0.5, elapsed[event] / _LONG_TERM)
    since_first, since_last = _TICKS_PER_HORIZON * elapsed[on_item[0]], _TICKS_PER_HORIZON * elapsed[on_item[-1]]
    gap = (since_first - since_last) / max(count - 1, 1)
    weight = min(weight, np.float32(1e30))
    own[0], own[1], own[2], own[3] = 1, count, 10 * count / n_baskets, ago
    own[4], own[5], own[6], own[7] = 10 * in_few, 10 * in_many, 10 * lately, 10 * long_term
    own[8], own[9], own[10], own[11] = since_last, since_first, gap, since_last / (gap + 1) * (count > 1)
    own[12], own[13] = weight, max(rating, 0)

    recent = _decayed(_FEW_BASKETS, ago)
    fresh = _decayed(0.5, elapsed[on_item[-1]] / _LATELY) if is_timed else _decayed(_MANY_BASKETS, ago)
    weightings[0], weightings[1], weightings[2] = recent, ago == 0, 1
    weightings[3] = _OLD_LIKE + (1 - _OLD_LIKE) * (recent + fresh) / 2
    weightings[4] = rating if rating else np.log1p(weight if weight else count)
    weightings[6], weightings[7] = own[_OWN_KINDS] > 0, own[_OWN_KINDS + 1] > 0
    weightings *= likes_it
    weightings[5] = not likes_it


@kernel
def _decayed(share: float, steps: float) -> np.float32:
    """Zero once it is negligible, which spares both the power and every later product."""
    exponent = np.float32(np.log(share) * steps)
    return np.exp(exponent) if exponent > -5 else np.float32(0)


@kernel
def _centre_strengths(weightings: np.ndarray) -> None:
    """A rating, or the log of a weight or count, counts by how far it is from the user's mean."""
    mean = weightings[:, _STRONG].sum() / max(weightings[:, ALL].sum(), 1)
    for entry in range(len(weightings)):
        lead = weightings[entry, _STRONG] - mean
        weightings[entry, _STRONG] = weightings[entry, ALL] * lead if abs(lead) > 1e-4 else 0
