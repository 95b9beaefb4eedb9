"""Lists that another system made."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from gcvqae.data.account import Reading
from gcvqae.data.ids import UNKNOWN, Ids
from gcvqae.data.reading.listed_pairs import Pairs
from gcvqae.errors import GcvqaeError
from gcvqae.kernels.arrays import NO_ITEM
from gcvqae.kernels.sparse import SparseRows, starts_of
from gcvqae.kernels.top_k import top_entries
from gcvqae.scoring.pairs import pairs_in
from gcvqae.scoring.top_lists import Lists, Queries, best_among

_LONGEST = 1000  # of one list, the items that are looked at


class GivenLists:
    """Rows of a user and an item. They go by their rank, or else by falling score, or else as they stand."""

    def __init__(self, name: str, source: Any, reading: Reading) -> None:
        self.name = name
        pairs = pairs_in(source, reading, numbers=("rank", "score", "fold"))
        is_whole = pairs.users.is_valid().to_numpy(False) & pairs.items.is_valid().to_numpy(False)
        if not is_whole.any():
            raise GcvqaeError(f"The lists {name!r} have no row with a user and an item.")
        best_first = np.argsort(_places(pairs), kind="stable")
        rows = best_first[is_whole[best_first]]
        self.users, self.user_indices = _distinct(pairs.users.take(rows))
        self.items, self.item_indices = _distinct(pairs.items.take(rows))
        self.folds = pairs.numbers["fold"][rows] if "fold" in pairs.numbers else None

    @property
    def longest(self) -> int:
        parts = [slice(None)] if self.folds is None else [self.folds == fold for fold in np.unique(self.folds)]
        return max(int(np.bincount(self.user_indices[part]).max(initial=0)) for part in parts)

    def rows_for(self, users: Ids, items: Ids, fold: int) -> SparseRows:
        """A row for each of `users`, whose values fall with the rank. `items` has all that the lists hold."""
        rows = users.find(self.users)[self.user_indices]
        is_wanted = rows != UNKNOWN
        if self.folds is not None:
            is_wanted &= self.folds == fold
        if not is_wanted.any():
            of_fold = "" if self.folds is None else f" in fold {fold}"
            raise GcvqaeError(f"The lists {self.name!r} are for none of the users who have targets{of_fold}.")
        rows, columns = rows[is_wanted], items.find(self.items)[self.item_indices[is_wanted]]
        _, firsts = np.unique(rows * np.int64(len(items)) + columns, return_index=True)
        entries = firsts[np.lexsort((firsts, rows[firsts]))]
        listed = SparseRows.of_ones(
            starts_of(np.bincount(rows[entries], minlength=len(users))), columns[entries], len(items)
        )
        return listed.with_values((listed.starts[listed.rows] - np.arange(len(entries))).astype(np.float32))


def carrying(queries: Queries, listed: SparseRows) -> Queries:
    """As the last of their allow lists, the given lists stay with their rows wherever the queries are cut up."""
    return replace(queries, only=[*queries.only, listed])


def carried_lists(queries: Queries, k: int) -> Lists:
    """The given lists, less what the queries forbid."""
    listed = queries.only[-1]
    entries = top_entries(listed, _LONGEST)
    items, scores = np.append(listed.columns, NO_ITEM)[entries], np.append(listed.values, np.float32(-np.inf))[entries]
    return Lists(*best_among(items, scores, queries, k), np.ones(len(queries), bool))


def _places(pairs: Pairs) -> np.ndarray:
    if "rank" in pairs.numbers:
        return pairs.numbers["rank"]
    return -pairs.numbers["score"] if "score" in pairs.numbers else np.zeros(len(pairs.users))


def _distinct(ids: pa.Array) -> tuple[Ids, np.ndarray]:
    encoded = ids.dictionary_encode()
    return Ids(encoded.dictionary), encoded.indices.to_numpy()
