"""Counts over distinct (user, item) pairs."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from gcvqae.data.matrix import binary_matrix, entry_rows


def count_distinct(users: np.ndarray, items: np.ndarray, shape: tuple[int, int]) -> int:
    keys: np.ndarray = users.astype(np.uint32 if shape[0] * shape[1] < 2**32 else np.uint64)
    keys *= shape[1]
    keys += items.view(np.uint32)
    middle = len(keys) // 2
    if middle:
        keys.partition(middle)
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(np.ndarray.sort, np.split(keys, [middle])))
    n_repeats = int(np.count_nonzero(keys[1:] == keys[:-1]))
    return len(keys) - n_repeats


def core(
    users: np.ndarray, items: np.ndarray, shape: tuple[int, int], min_user_items: int, min_item_users: int
) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the users and items that remain when both minimums hold at once."""
    pairs = binary_matrix(users, items, shape)
    users, items = entry_rows(pairs), pairs.indices
    while True:
        user_stays = np.bincount(users, minlength=shape[0]) >= min_user_items
        item_stays = np.bincount(items, minlength=shape[1]) >= min_item_users
        stays = user_stays[users] & item_stays[items]
        if stays.all():
            return user_stays, item_stays
        users, items = users[stays], items[stays]
