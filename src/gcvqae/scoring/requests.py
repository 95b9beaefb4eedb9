"""Who a request is for. This is the one place where ids become indices at query time."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from gcvqae.data.account import Reading
from gcvqae.data.catalogue import Catalogue
from gcvqae.data.histories import Histories
from gcvqae.data.ids import UNKNOWN, Ids, id_text, text_array
from gcvqae.data.log import Log
from gcvqae.data.merging import under_items
from gcvqae.errors import GcvqaeError
from gcvqae.io.saved_model import LazyLog
from gcvqae.scoring.arguments import Form, as_ids, as_list, form_of, rewindable
from gcvqae.scoring.rules import Rulebook

_ANONYMOUS = pa.nulls(1, pa.large_string())


@dataclass(frozen=True)
class UserBatch:
    """One row for each list wanted."""

    ids: pa.Array  # null for an anonymous history
    histories: Histories

    def __len__(self) -> int:
        return len(self.histories)

    def take(self, rows: np.ndarray) -> UserBatch:
        return UserBatch(self.ids.take(rows), self.histories.take(rows))


class IdResolver:
    """A model's items, users and stored histories. The last two are read only when a request needs them."""

    def __init__(self, catalogue: Catalogue, reading: Reading, n_users: int, log: LazyLog) -> None:
        self.catalogue, self.items, self.reading = catalogue, catalogue.ids, reading
        self.n_users, self._log = n_users, log
        self.rulebook = Rulebook(catalogue)

    @property
    def stored(self) -> Log:
        log = self._log.value
        if not len(log.users):
            raise GcvqaeError("This model was saved without histories, so it knows no users. Give a history instead.")
        return log

    def form_of(self, value: Any) -> Form:
        return form_of(value, self.items, self.reading)

    def read(self, source: Any, **options: Any) -> Log:
        """A log, read as the training log was."""
        from gcvqae.data.reading.events import read_like

        self.refuse_transposed(source)
        return read_like(self.reading, source, **options)

    def read_catalogue(self, items: Any, **options: Any) -> Catalogue:
        """Its items may all be new. Its id column may have the name that the training log's had."""
        from gcvqae.data.reading.catalogues import catalogue_for_log
        from gcvqae.data.reading.options import ReadOptions

        return catalogue_for_log(None, self.reading.columns.get("item", ""), ReadOptions(items=items, **options))[0]

    def refuse_transposed(self, source: Any) -> None:
        if not hasattr(source, "tocoo") or len(source.shape) != 2:
            return
        (n_rows, n_columns), n_items = source.shape, len(self.items)
        if n_columns != n_items and n_rows != self.n_users and (n_rows == n_items or n_columns == self.n_users):
            raise GcvqaeError(
                f"The matrix is {n_rows:,} x {n_columns:,}, and the model has {self.n_users:,} users and {n_items:,} "
                "items, so it looks like items x users. Give users x items, or a table of user and item ids."
            )

    def knows_any(self, users: Ids, batch: UserBatch) -> bool:
        """Whether any of these users is in the batch or the model."""
        if (users.find(batch.ids.to_pylist()) != UNKNOWN).any():
            return True
        return bool((self._log.value.users.find(users) != UNKNOWN).any())

    def item_indices(self, items: Any) -> np.ndarray:
        """Of items that must all be known."""
        ids = as_ids(items, "the items")
        indices = self.items.find(ids)
        if (indices == UNKNOWN).any():
            raise GcvqaeError(f"The model does not know the item {ids[int(indices.argmin())]!r}.")
        return indices

    def batch(self, users: Any = None, history: Any = None, everyone: bool = False, strict: bool = False) -> UserBatch:
        if everyone == (users is not None or history is not None):
            raise GcvqaeError("Ask for some users, for a history, or for all users: one of these.")
        if everyone:
            return UserBatch(self.stored.users.values, self.stored.histories)
        if users is None:
            return self._given(history)
        ids = as_ids(users, "the users")
        stored = self._stored_users(ids, strict)
        if history is None:
            return stored
        fresh = self._given(history)
        rows = np.zeros(len(ids), np.int64) if fresh.ids is _ANONYMOUS else Ids(fresh.ids).find(ids)
        return UserBatch(stored.ids, stored.histories.followed_by(fresh.histories.take(rows)))

    def of_log(self, log: Log) -> UserBatch:
        """Each user of a log, with their events on the model's items."""
        return UserBatch(log.users.values, replace(under_items(log, self.catalogue).histories, users=None))

    def of_mapping(self, lists: Mapping[Any, Any]) -> UserBatch:
        return UserBatch(
            _as_given(list(lists)), self._histories(as_ids(ids, "each user's items") for ids in lists.values())
        )

    def _given(self, history: Any) -> UserBatch:
        history = rewindable(history)
        form = self.form_of(history)
        if form is Form.IDS:
            return UserBatch(_ANONYMOUS, self._histories([as_list(history)]))
        if form is Form.PER_USER:
            return self.of_mapping(history)
        if form is Form.SEVERAL:
            history = as_list(history)
            if not all(isinstance(part, str | os.PathLike) for part in history):
                raise GcvqaeError("A history is a flat list of item ids, a dict of users to such lists, or a log.")
        return self.of_log(self.read(history))

    def _histories(self, lists: Iterable[list[Any]]) -> Histories:
        return Histories.of_items([self.items.find(ids) for ids in lists], len(self.items))

    def _stored_users(self, ids: list[Any], strict: bool) -> UserBatch:
        users = self.stored.users
        indices = users.find(ids)
        histories = self.stored.histories.take(indices)
        if (indices != UNKNOWN).all():
            return UserBatch(users.values.take(indices), histories)
        if strict:
            raise GcvqaeError(f"The model does not know the user {ids[int(indices.argmin())]!r}.")
        spelled = [
            user if index == UNKNOWN else users.values[index].as_py() for user, index in zip(ids, indices, strict=True)
        ]
        given = Ids(text_array(list(map(id_text, spelled))))
        return UserBatch(users.in_own_type(given) if users.fits_type(given).all() else given.values, histories)


def _as_given(users: list[Any]) -> pa.Array:
    if users and all(isinstance(user, int | np.integer) and -(2**63) <= user < 2**63 for user in users):
        return pa.array(list(map(int, users)), pa.int64())
    return text_array([None if user is None else id_text(user) for user in users])
