"""Ways to hide part of a log."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array, vstack

from gcvqae.data.log import Log
from gcvqae.data.matrix import column_lengths, entry_rows, has_cells, keep_entries, row_lengths
from gcvqae.errors import GcvqaeError
from gcvqae.evaluation.future import NEXT
from gcvqae.evaluation.holdout import Holdout, findable_targets, listable_items
from gcvqae.scoring.top_lists import Queries

GAPS = "a fifth of each user's items, hidden at random"
NEW_ITEMS = "the items that were taken out of the log"
PARTS = 5  # a user hides one part in five
PAPER_MIN_ITEMS = 5
MIN_USERS_TO_VALIDATE = 50
MOST_TEST_USERS = 20_000
_MOST_VALIDATION_USERS = 3000
DESCRIPTIONS = {
    "users": "A fifth of the users were left out of training. Each showed 80% of their items and hid the rest.",
    "interactions": "Every user was in training, and hid a fifth of their items.",
    "time": "Training had the events before a cut. The targets are what its users took in the time after it.",
    "last": "Every user was in training, and hid their last item. Models saw the order of events, and no times.",
    "new-items": "A fifth of the items were taken out of the log. Lists held only those, known by their attributes.",
}


def split_log(log: Log, split: str, seed: int, include_seen: bool = False) -> Holdout:
    """By any name from DESCRIPTIONS but "time". One that hides events at random passes no order on to the model."""
    log = log.grouped()
    splitters = {
        "users": lambda: split_users(log.without_cold_items().without_order(), seed),
        "interactions": lambda: split_interactions(log.without_cold_items().without_order(), seed),
        "last": lambda: split_last(log.without_cold_items(), seed, include_seen),
        "new-items": lambda: split_new_items(log.without_order(), seed),
    }
    if split not in splitters:
        raise GcvqaeError(f"There is no split {split!r}. The splits are: {', '.join(DESCRIPTIONS)}.")
    if include_seen and split != "last":
        raise GcvqaeError(f"A split by {split} hides no repeat. --include-seen goes with --split time or last.")
    holdout = splitters[split]()
    if len(holdout) < 2:
        raise GcvqaeError(f"The log is too small to split by {split}: fewer than two users have items to hide.")
    return holdout


def split_users(log: Log, seed: int) -> Holdout:
    """Hold out a fifth of the users whole."""
    n_long = np.count_nonzero(row_lengths(log.liked) >= PAPER_MIN_ITEMS)
    users = shuffled_users(log.liked, seed, PAPER_MIN_ITEMS if n_long >= MIN_USERS_TO_VALIDATE else 2)
    users = users[: min(len(users) // PARTS, MOST_TEST_USERS)]
    return _new_user_holdout(log, users, log.liked[users], without_users(log, users), seed)


def split_interactions(log: Log, seed: int) -> Holdout:
    """Every user stays in training and hides a fifth of their items."""
    hidden = hidden_part(log.liked, seed)
    return _known_user_holdout(log.select(~has_cells(hidden, log.user_indices, log.item_indices)), hidden, seed, GAPS)


def split_last(log: Log, seed: int, include_seen: bool) -> Holdout:
    """Each user hides their last goal, and whatever followed it."""
    if log.order == "none":
        raise GcvqaeError("A split by each user's last item needs times, or --ordered if the rows are in order.")
    log = replace(log, times=None, reading=log.reading.model_copy(update={"ordered": True}))
    goals, last_goals = np.flatnonzero(log.are_goals()), np.full(len(log.users), len(log))
    last_goals[log.user_indices[goals]] = goals  # of several for one place, NumPy keeps the last
    places = np.arange(len(log)) - last_goals[log.user_indices]
    train, last_goal = log.select(places < 0), log.select(places == 0).liked
    return _known_user_holdout(train, last_goal, seed, NEXT, include_seen=include_seen)


def split_new_items(log: Log, seed: int) -> Holdout:
    """A fifth of the items lose every event. They are the only targets, and the only items that may be listed."""
    if log.titles is None and not log.catalogue.attributes:
        raise GcvqaeError("A split by new items needs their titles or attributes. Give a catalogue with --items.")
    items = np.random.default_rng(seed).permutation(np.flatnonzero(column_lengths(log.liked)))
    is_new = np.zeros(len(log.items), bool)
    is_new[items[: len(items) // PARTS]] = True
    is_hidden = is_new[log.item_indices]
    return _known_user_holdout(log.select(~is_hidden), log.select(is_hidden).liked, seed, NEW_ITEMS, is_new)


def validation_split(log: Log, seed: int, lists_new_items: bool = False) -> Holdout | None:
    """Up to a fifth of the users, or None for too small a log. Few users take more turns, to cut noise."""
    users = shuffled_users(log.liked, seed + 1, min_items=2)
    if len(users) < MIN_USERS_TO_VALIDATE:
        return None
    users = users[: min(len(users) // PARTS, _MOST_VALIDATION_USERS)]
    turns = min(PARTS, round(2 * _MOST_VALIDATION_USERS / len(users)))
    log = log.without_order()
    train = without_users(log, users)
    if lists_new_items and listable_items(train, log).all():
        holdout = _new_user_holdout(log, users, log.liked[users], train, seed, turns)
        holdout = replace(holdout, queries=replace(holdout.queries, allowed=None))
    else:
        holdout = learnable_holdout(log, users, train, seed, min_items=2, turns=turns)
    return holdout if 2 * len(holdout) >= turns * MIN_USERS_TO_VALIDATE // PARTS else None


def learnable_holdout(
    log: Log, users: np.ndarray, train: Log, seed: int, min_items: int = PAPER_MIN_ITEMS, turns: int = 1
) -> Holdout:
    """Users who are not in `train` hide only items that are, as in the paper. Others say nothing about a model."""
    likes = log.liked[users]
    likes = keep_entries(likes, column_lengths(train.liked)[likes.indices] > 0)
    enough = np.flatnonzero(row_lengths(likes) >= min_items)
    return _new_user_holdout(log, users[enough], likes[enough], train, seed, turns)


def hidden_part(matrix: csr_array, seed: int, part: int = 0) -> csr_array:
    """A row of two or more entries hides at least one. The parts differ in which."""
    rows, lengths = entry_rows(matrix), row_lengths(matrix)
    shuffled = np.argsort(rows + np.random.default_rng(seed).random(matrix.nnz))
    places = np.empty(matrix.nnz, np.int64)
    places[shuffled] = np.arange(matrix.nnz) - matrix.indptr[rows]
    sizes = np.where(lengths > 1, np.maximum(lengths // PARTS, 1), 0)[rows]
    return keep_entries(matrix, (places - part * sizes) % lengths[rows] < sizes)


def without_users(log: Log, users: np.ndarray) -> Log:
    is_kept = np.ones(len(log.users), bool)
    is_kept[users] = False
    return log.select(is_kept[log.user_indices])


def shuffled_users(matrix: csr_array, seed: int, min_items: int = 1) -> np.ndarray:
    return np.random.default_rng(seed).permutation(np.flatnonzero(row_lengths(matrix) >= min_items))


def _new_user_holdout(log: Log, users: np.ndarray, likes: csr_array, train: Log, seed: int, turns: int = 1) -> Holdout:
    """Each user hides another part of their `likes` in each turn, and shows the rest of their events."""
    hidden = vstack([hidden_part(likes, seed, part) for part in range(turns)], format="csr")
    users = np.tile(users, turns)
    histories = replace(log.histories.take(users), users=None)
    shown = histories.select(~has_cells(hidden, histories.event_rows, histories.item_indices))
    return Holdout(users, Queries(shown, listable_items(train)), hidden, train, GAPS)


def _known_user_holdout(
    train: Log,
    later_likes: csr_array,
    seed: int,
    task: str,
    allowed: np.ndarray | None = None,
    include_seen: bool = False,
) -> Holdout:
    """Users keep their place in `train`, and `later_likes` holds what else they liked."""
    users, wanted = findable_targets(later_likes, train.seen, include_seen)
    rows = np.random.default_rng(seed).permutation(len(users))
    rows = rows[row_lengths(train.seen)[users[rows]] > 0][:MOST_TEST_USERS]
    allowed = listable_items(train) if allowed is None else allowed
    queries = Queries(train.histories.take(users[rows]), allowed, include_seen=include_seen)
    return Holdout(users[rows], queries, wanted[rows], train, task)
