"""Allow and deny lists, and all else that decides which items a request may list."""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gcvqae.data.ids import UNKNOWN, Ids, text_array
from gcvqae.data.log import Log
from gcvqae.errors import EmptyLogError, GcvqaeError, warn
from gcvqae.kernels.sparse import SparseRows
from gcvqae.scoring.arguments import Form, as_list, is_an_id_among, rewindable
from gcvqae.scoring.requests import IdResolver, UserBatch
from gcvqae.scoring.rules import rule_texts
from gcvqae.scoring.top_lists import Lists, ListsOf, Queries


class NamedItems(NamedTuple):
    """Under one model's indices."""

    for_everyone: list[np.ndarray]  # masks over the catalogue
    per_user: list[tuple[Ids, SparseRows]]


class Filter:
    """Items named for everyone, and items named user by user."""

    def __init__(self, resolver: IdResolver, name: str) -> None:
        self.resolver, self.name = resolver, name  # "allow" or "deny"
        self.named = NamedItems([], [])

    def add(self, source: Any) -> None:
        """Item ids, a mapping of users to item ids, a table of either kind, or a collection of such."""
        if isinstance(source, NamedItems):
            self.named.for_everyone.extend(source.for_everyone)
            self.named.per_user.extend(source.per_user)
            return
        source = rewindable(source)
        form = self.resolver.form_of(source)
        if form is Form.IDS:
            self._add_ids(as_list(source))
        elif form is Form.PER_USER:
            n_named = sum(len(as_list(ids)) for ids in source.values() if not hasattr(ids, "__next__"))
            self._add_per_user(self.resolver.of_mapping(source), n_named)
        elif form is Form.TABLE:
            self._add_table(source)
        else:
            loose_ids = []
            for member in as_list(source):
                if is_an_id_among(member, self.resolver.items):
                    loose_ids.append(member)
                else:
                    self.add(member)
            if loose_ids:
                self._add_ids(loose_ids)

    def add_pairs(self, users: pa.ChunkedArray, items: pa.ChunkedArray) -> None:
        """Of ids as text. In an allow list, no pair at all means that nobody may have anything."""
        lists = pa.table({"user": users, "item": items}).drop_null().group_by("user").aggregate([("item", "list")])
        by_user = dict(zip(lists["user"].to_pylist(), lists["item_list"].to_pylist(), strict=True))
        self._add_per_user(self.resolver.of_mapping(by_user), n_named=0)

    def rows_for(self, batch: UserBatch) -> list[SparseRows]:
        wanted = batch.ids.to_pylist() if self.named.per_user else []
        return [items.take(users.find(wanted)) for users, items in self.named.per_user]

    def warn_of_strangers(self, batch: UserBatch) -> None:
        for users, _ in self.named.per_user:
            if len(users) and not self.resolver.knows_any(users, batch):
                warn(f"None of the users in one {self.name} list is known to the model or the request.")

    def _add_ids(self, ids: list[Any]) -> None:
        indices = self.resolver.items.find(ids)
        mask = np.zeros(len(self.resolver.items), bool)
        mask[indices[indices != UNKNOWN]] = True
        self.named.for_everyone.append(mask)
        if len(ids) and not mask.any():
            warn(f"None of the items in one {self.name} list is known to the model.")

    def _add_per_user(self, listed: UserBatch, n_named: int) -> None:
        self.named.per_user.append((Ids(listed.ids), listed.histories.seen))
        if n_named and not len(listed.histories.item_indices):
            warn(f"None of the items in one {self.name} list is known to the model.")

    def _add_table(self, source: Any) -> None:
        listed = read_filter(source, self.resolver)
        if isinstance(listed, Log):
            self._add_per_user(self.resolver.of_log(listed), len(listed))
        else:
            self._add_ids(listed.to_pylist())


def read_filter(source: Any, resolver: IdResolver) -> pa.Array | Log:
    """A table's item ids, or its pairs of users and items."""
    from gcvqae.data.reading.item_lists import read_item_list

    resolver.refuse_transposed(source)
    try:
        listed = read_item_list(source, resolver.reading)
    except EmptyLogError:
        listed = []
    if not isinstance(listed, Log):
        return text_array(list(map(str, listed)))
    if listed.account.columns.get("user", "").startswith(("column ", "first on")):
        _refuse_items_as_users(listed, resolver.items)
    return listed


def _refuse_items_as_users(listed: Log, items: Ids) -> None:
    """With no header, `357,recalled` reads as a user and an item."""
    first_are_items, second_are_items = (items.find(ids) != UNKNOWN for ids in (listed.users, listed.items))
    if first_are_items.mean() > 0 and second_are_items.mean() < min(0.5, first_are_items.mean()):
        raise GcvqaeError(
            f"{', '.join(listed.account.files) or 'The table'} has no header, and its first column holds items "
            "while its second does not. Add a header, such as item_id,note or user_id,item_id."
        )


class Limits(NamedTuple):
    """As a caller gives them. `Recommender.recommend` says what each may be."""

    allow: Any = None
    deny: Any = None
    only: Any = None
    except_: Any = None
    max_per: Any = None
    include_seen: bool = False
    standing_deny: Filter | None = None


class Filters:
    def __init__(self, resolver: IdResolver, batch: UserBatch, limits: Limits) -> None:
        self.allow, deny, self.include_seen = Filter(resolver, "allow"), Filter(resolver, "deny"), limits.include_seen
        for kind, sources in ((self.allow, limits.allow), (deny, limits.deny)):
            if sources is not None:
                kind.add(sources)
                if not isinstance(sources, NamedItems):  # whose users may be in another share of the job
                    kind.warn_of_strangers(batch)
        self.denials = [deny] if limits.standing_deny is None else [deny, limits.standing_deny]
        masks = [
            *self.allow.named.for_everyone,
            *(~mask for denial in self.denials for mask in denial.named.for_everyone),
        ]
        if limits.only or limits.except_:
            passing = resolver.rulebook.passing(rule_texts(limits.only), rule_texts(limits.except_))
            masks.append(passing.allowed)
            for note in passing.notes:
                warn(note)
        self.allowed = reduce(np.logical_and, masks) if masks else None
        self.caps = resolver.rulebook.caps(rule_texts(limits.max_per)) if limits.max_per else None

    def queries(self, batch: UserBatch) -> Queries:
        denied = [rows for denial in self.denials for rows in denial.rows_for(batch)]
        return Queries(batch.histories, self.allowed, self.allow.rows_for(batch), denied, self.include_seen)

    def lists(self, lists_of: ListsOf, queries: Queries, k: int) -> Lists:
        return lists_of(queries, k) if self.caps is None else self.caps.lists(lists_of, queries, k)
