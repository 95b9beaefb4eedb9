"""Ways to hide part of a log."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array, vstack

from gcvqae.data.log import Log
from gcvqae.data.matrix import column_lengths, entry_rows, keep_entries, row_lengths
from gcvqae.data.merging import distinct_pairs
from gcvqae.data.recency import clock_of, recent_likes
from gcvqae.errors import GcvqaeError
from gcvqae.evaluation.holdout import Holdout
from gcvqae.ranking import Queries

PARTS = 5  # a user hides one part in five
PAPER_MIN_ITEMS = 5
MIN_USERS_TO_VALIDATE = 50
_MOST_VALIDATION_USERS = 3000
DESCRIPTIONS = {
    "users": "A fifth of the users were left out of training. Each showed 80% of their items and hid the rest.",
    "interactions": "Every user was in training, and hid a fifth of their items.",
    "time": "Training had the first 80% of events. The targets are the new items that its users liked afterwards.",
}


def hide_part(matrix: csr_array, seed: int, part: int = 0) -> tuple[csr_array, csr_array]:
    """Each row's shown and hidden entries. A row of two or more hides at least one; parts differ in which."""
    rows, lengths = entry_rows(matrix), row_lengths(matrix)
    places = np.empty(matrix.nnz, np.int64)
    places[np.argsort(rows + np.random.default_rng(seed).random(matrix.nnz))] = np.arange(matrix.nnz)
    sizes = np.where(lengths > 1, np.maximum(lengths // PARTS, 1), 0)[rows]
    hidden = (places - matrix.indptr[rows] - part * sizes) % lengths[rows] < sizes
    return keep_entries(matrix, ~hidden), keep_entries(matrix, hidden)


def without_users(matrix: csr_array, users: np.ndarray) -> csr_array:
    kept = np.ones(matrix.shape[0], bool)
    kept[users] = False
    return keep_entries(matrix, np.repeat(kept, row_lengths(matrix)))


def shuffled_users(matrix: csr_array, seed: int, min_items: int = 1) -> np.ndarray:
    return np.random.default_rng(seed).permutation(np.flatnonzero(row_lengths(matrix) >= min_items))


def new_user_holdout(
    matrix: csr_array, users: np.ndarray, train: csr_array, seed: int, min_items: int = PAPER_MIN_ITEMS, turns: int = 1
) -> Holdout:
    """Users who are not in `train` show most of their items and hide the rest, another part in each turn.

    The catalogue is what `train` has.
    """
    catalogue, held = column_lengths(train) > 0, matrix[users]
    held = keep_entries(held, catalogue[held.indices])
    enough = np.flatnonzero(row_lengths(held) >= min_items)
    parts = zip(*(hide_part(held[enough], seed, part) for part in range(turns)), strict=True)
    shown, hidden = (vstack(matrices, format="csr") for matrices in parts)
    return Holdout(train, np.tile(users[enough], turns), Queries(shown, shown, allowed=catalogue), hidden)


def split_users(matrix: csr_array, n_held: int, seed: int, min_items: int = PAPER_MIN_ITEMS) -> Holdout:
    """Hold out whole users, as the paper does."""
    users = shuffled_users(matrix, seed, min_items)[:n_held]
    return new_user_holdout(matrix, users, without_users(matrix, users), seed, min_items)


def validation_split(matrix: csr_array, seed: int) -> Holdout | None:
    """Up to a fifth of the users, or None for too small a log. Few users take more turns, to cut noise."""
    users = shuffled_users(matrix, seed + 1, min_items=2)
    if len(users) < MIN_USERS_TO_VALIDATE:
        return None
    users = users[: min(len(users) // PARTS, _MOST_VALIDATION_USERS)]
    turns = min(PARTS, round(2 * _MOST_VALIDATION_USERS / len(users)))
    holdout = new_user_holdout(matrix, users, without_users(matrix, users), seed, 2, turns)
    return holdout if 2 * len(holdout) >= turns * MIN_USERS_TO_VALIDATE // PARTS else None


def known_user_holdout(train: csr_array, hidden: csr_array, seed: int, most: int | None = None) -> Holdout:
    """Users keep their place in `train`, and `hidden` holds what else they liked."""
    catalogue = column_lengths(train) > 0
    hidden = keep_entries(hidden, catalogue[hidden.indices])
    users = shuffled_users(hidden, seed)
    users = users[row_lengths(train)[users] > 0][:most]
    shown = train[users]
    return Holdout(train, users, Queries(shown, shown, allowed=catalogue, users=users), hidden[users])


def split_interactions(matrix: csr_array, seed: int, most: int | None = None) -> Holdout:
    """Every user stays in training and hides a fifth of their items. At most `most` of them are judged."""
    return known_user_holdout(*hide_part(matrix, seed), seed, most)


def before_cut(log: Log) -> np.ndarray:
    """Marks the first four fifths of the events. Events at one moment stay together."""
    if log.times is None:
        raise GcvqaeError("A split by time needs times. Name their column with --time-column.")
    if untimed := np.count_nonzero(np.isnan(log.times)):
        raise GcvqaeError(f"A split by time needs every event's time, and {untimed:,} have none.")
    before = log.times < np.quantile(log.times, 1 - 1 / PARTS, method="higher")
    if not before.any():
        raise GcvqaeError("A split by time needs earlier and later events, and nearly all of these are at one time.")
    return before


def split_time(log: Log, seed: int, most: int | None = None) -> Holdout:
    """Every training event precedes every target. A target is an item that its user had not seen before."""
    before = before_cut(log)
    past, future = log.select(before), log.select(~before).liked
    train = recent_likes(past, clock_of(distinct_pairs(past)))
    return known_user_holdout(train, (future - future.multiply(past.seen)).tocsr(), seed, most)


def hiding_disliked(holdout: Holdout, log: Log) -> Holdout:
    """Low-rated items are seen, so they stay out of the lists, as they do in use."""
    if log.likes is None:
        return holdout
    excluded = holdout.queries.histories + (log.seen - log.liked)[holdout.users]
    return replace(holdout, queries=replace(holdout.queries, excluded=excluded))
