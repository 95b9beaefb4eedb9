"""Who a request is for. This is the one place where ids become codes at query time."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from gcvqae.data.ids import UNKNOWN, Ids, id_text
from gcvqae.data.log import Log
from gcvqae.data.matrix import keep_entries, matrix_of_rows, take_rows, with_values
from gcvqae.data.merging import under_items
from gcvqae.data.recency import recent_likes
from gcvqae.errors import GcvqaeError
from gcvqae.ranking import Queries
from gcvqae.training.report import TrainingReport

_FILE_ENDINGS = (".csv", ".tsv", ".txt", ".dat", ".gz", ".parquet", ".jsonl", ".xlsx")


def is_table(value: Any) -> bool:
    """Whether a value is something to read, as opposed to ids."""
    framed = hasattr(value, "columns") or hasattr(value, "tocoo") or hasattr(value, "collect_schema")
    return framed or isinstance(value, Log | os.PathLike)


def as_list(ids: Any) -> list[Any]:
    """One id, or any collection of them, as a list."""
    for method in ("to_pylist", "to_list", "tolist"):
        if hasattr(ids, method):
            ids = getattr(ids, method)()
            break
    return list(ids) if isinstance(ids, Iterable) and not isinstance(ids, str | bytes) else [ids]


@dataclass(frozen=True)
class Audience:
    """One row for each list wanted."""

    ids: pa.Array  # null for an anonymous history
    liked: csr_array
    seen: csr_array
    users: np.ndarray | None = None  # training rows, if the histories are those users' own

    def __len__(self) -> int:
        return len(self.ids)

    def rows(self, chosen: slice) -> "Audience":
        if chosen.start == 0 and chosen.stop >= len(self):
            return self
        users = None if self.users is None else self.users[chosen]
        return Audience(self.ids[chosen], self.liked[chosen], self.seen[chosen], users)


@dataclass(frozen=True)
class Filter:
    """Items named for everyone, and items named user by user."""

    shared: list[np.ndarray]
    per_user: list[tuple[Ids, csr_array]]

    def matrices(self, audience: Audience) -> list[csr_array]:
        wanted = audience.ids.to_pylist() if self.per_user else []
        return [take_rows(items, users.find(wanted)) for users, items in self.per_user]


class Directory:
    """A model's users, items and stored histories."""

    def __init__(self, log: Log, is_liked: np.ndarray, report: TrainingReport) -> None:
        self.log, self.min_rating, self.clock = log, report.min_rating, report.clock
        self.is_liked = None if is_liked.all() else is_liked

    def likes_in(self, log: Log) -> csr_array:
        return recent_likes(log, self.clock)

    @cached_property
    def stored(self) -> csr_array:
        return self.likes_in(self.log)

    def read(self, source: Any) -> Log:
        from gcvqae.data.reading import read

        return source if isinstance(source, Log) else read(source, default_min_rating=self.min_rating)

    def item_codes(self, items: Any) -> np.ndarray:
        """Codes of items that must all be known."""
        codes = self.log.items.find(items := as_list(items))
        if (codes == UNKNOWN).any():
            raise GcvqaeError(f"The model does not know the item {items[int(codes.argmin())]!r}.")
        return codes

    def require_histories(self) -> None:
        if not len(self.log.users):
            raise GcvqaeError("This model was saved without histories, so it knows no users. Give a history instead.")

    def audience(
        self, users: Any = None, history: Any = None, everyone: bool = False, strict: bool = False
    ) -> Audience:
        if everyone == (users is not None or history is not None):
            raise GcvqaeError("Ask for some users, for a history, or for all users: one of these.")
        if everyone:
            self.require_histories()
            return Audience(self.log.users.values, self.stored, self.log.seen, np.arange(len(self.log.users)))
        if history is None:
            return self._stored(as_list(users), strict)
        if self._is_source(history):
            given = under_items(self.read(history), self.log.items)
            audience = Audience(given.users.values, self.likes_in(given), given.seen)
        else:
            lists = history if isinstance(history, Mapping) else {None: history}
            liked = self._matrix(lists.values())
            audience = Audience(self._as_given(list(lists)), liked, liked)
        return audience if users is None else self._stored_and_fresh(as_list(users), audience, strict)

    def _is_source(self, value: Any) -> bool:
        if isinstance(value, str):  # a mistyped file name must fail, not pass for an unknown item
            like_a_file = value.lower().endswith(_FILE_ENDINGS) or os.path.exists(value)  # noqa: PTH110
            return like_a_file and self.log.items.find([value])[0] == UNKNOWN
        return is_table(value) or (isinstance(value, Mapping) and "item_id" in value)

    def _matrix(self, lists: Iterable[Any]) -> csr_array:
        return matrix_of_rows([self.log.items.find(as_list(items)) for items in lists], len(self.log.items))

    def _as_given(self, users: Sequence[Any]) -> pa.Array:
        if all(type(user) is int and -(2**63) <= user < 2**63 for user in users) and users:
            return pa.array(users, pa.int64())
        texts = [None if user is None else id_text(user).encode(errors="replace") for user in users]
        return pa.array(texts, pa.large_string())

    def _stored(self, users: list[Any], strict: bool) -> Audience:
        self.require_histories()
        codes = self.log.users.find(users)
        known = bool((codes != UNKNOWN).all())
        if strict and not known:
            raise GcvqaeError(f"The model does not know the user {users[int(codes.argmin())]!r}.")
        ids = self.log.users.values.take(codes) if known else self._as_given(users)
        return Audience(ids, take_rows(self.stored, codes), take_rows(self.log.seen, codes), codes)

    def _stored_and_fresh(self, users: list[Any], fresh: Audience, strict: bool) -> Audience:
        stored = self._stored(users, strict)
        rows = np.zeros(len(users), np.int32) if fresh.ids.null_count else Ids(fresh.ids).find(users)
        liked, seen = take_rows(fresh.liked, rows), take_rows(fresh.seen, rows)
        return Audience(stored.ids, stored.liked.maximum(liked), stored.seen.maximum(seen))

    def filter(self, sources: Any) -> Filter:
        """From item ids, a mapping of users to item ids, a table of either kind, or a list of such."""
        found = Filter([], [])
        if not (self._is_source(sources) or isinstance(sources, Mapping) or sources is None):
            sources = as_list(sources)
        several = (
            isinstance(sources, list) and sources and (is_table(first := sources[0]) or isinstance(first, list | dict))
        )
        for source in [] if sources is None else sources if several else [sources]:
            if self._is_source(source):
                from gcvqae.data.reading import read_item_list

                source = read_item_list(source)
            if isinstance(source, Log):
                found.per_user.append((source.users, under_items(source, self.log.items).seen))
            elif isinstance(source, Mapping):
                found.per_user.append((Ids(self._as_given(list(source))), self._matrix(source.values())))
            else:
                mask = np.zeros(len(self.log.items), bool)
                mask[self._matrix([source]).indices] = True
                found.shared.append(mask)
        return found

    def histories(self, audience: Audience) -> csr_array:
        """What the model reads: an item that nobody liked in training tells it nothing."""
        liked = audience.liked
        return liked if self.is_liked is None else keep_entries(liked, self.is_liked[liked.indices])

    def queries(self, audience: Audience, allow: Filter, deny: Filter, include_seen: bool) -> Queries:
        masks = [*allow.shared, *(~mask for mask in deny.shared)]
        excluded = [*deny.matrices(audience), *([] if include_seen else [audience.seen])]
        only = None
        for matrix in allow.matrices(audience):
            only = matrix if only is None else with_values(only.multiply(matrix).tocsr())
        return Queries(
            self.histories(audience),
            sum(excluded[1:], excluded[0]) if excluded else None,
            only,
            np.logical_and.reduce(masks) if masks else None,
            audience.users,
            include_seen,
        )
