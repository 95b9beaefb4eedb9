"""A log's split, by name."""

import numpy as np

from gcvqae.data.log import Log
from gcvqae.data.matrix import row_lengths
from gcvqae.errors import GcvqaeError
from gcvqae.evaluation import splits
from gcvqae.evaluation.holdout import Holdout

MOST_TEST_USERS = 20_000


def split_log(log: Log, split: str, seed: int) -> Holdout:
    if split == "users":
        lengths = row_lengths(log.liked)
        enough_are_long = np.count_nonzero(lengths >= splits.PAPER_MIN_ITEMS) >= splits.MIN_USERS_TO_VALIDATE
        min_items = splits.PAPER_MIN_ITEMS if enough_are_long else 2
        n_held = min(int(np.count_nonzero(lengths >= min_items)) // splits.PARTS, MOST_TEST_USERS)
        holdout = splits.split_users(log.liked, n_held, seed, min_items)
    elif split == "interactions":
        holdout = splits.split_interactions(log.liked, seed, MOST_TEST_USERS)
    elif split == "time":
        holdout = splits.split_time(log, seed, MOST_TEST_USERS)
    else:
        raise GcvqaeError(f"There is no split {split!r}. The splits are: {', '.join(splits.DESCRIPTIONS)}.")
    if len(holdout) < 2:
        raise GcvqaeError(f"The log is too small to split by {split}: fewer than two users have items to hide.")
    return splits.hiding_disliked(holdout, log.select(splits.before_cut(log)) if split == "time" else log)
