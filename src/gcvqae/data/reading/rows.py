"""The steps that decide which of a table's rows are events, each recording the rows that it drops."""

import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcvqae.data.account import Account
from gcvqae.data.events import NO_KIND
from gcvqae.data.reading.columns import choose_columns, describe, find_column
from gcvqae.data.reading.labels import Labels, index_ids, read_ids, read_labels
from gcvqae.data.reading.layouts import one_row_per_item
from gcvqae.data.reading.likes import (
    DISLIKING_EVENTS,
    RATING_EVENTS,
    UNDOING_EVENTS,
    look_like_ratings,
    middle_of_scale,
    refuse_unrated,
)
from gcvqae.data.reading.numbers import read_numbers
from gcvqae.data.reading.options import ReadOptions
from gcvqae.data.reading.pairs import core
from gcvqae.data.reading.placeholders import dwarfing_placeholder, lone_minus_one, words_among_numbers
from gcvqae.data.reading.table import RawTable, shown
from gcvqae.errors import EmptyLogError, GcvqaeError

Threshold = float | Literal["middle"] | None
_MOST_GUESTS_PER_ROW_KEPT = 9
_MOST_KINDS = 1000  # a column with more values holds something else


def are_no_data(users: Labels, items: Labels, table: RawTable, names: dict[str, str]) -> np.ndarray:
    """Marks the blank rows, and the headers that files joined end to end repeat."""
    is_blank = users.blank_rows() & items.blank_rows()
    if not table.separator or pa.types.is_integer(users.values.type):
        return is_blank
    return is_blank | users.rows(pc.equal(users.text(), names["user"])) & items.rows(
        pc.equal(items.text(), names["item"])
    )


class Rows:
    """A table's columns by role, the rows still kept, and why each of the others was dropped."""

    def __init__(self, table: RawTable, options: ReadOptions, is_first_log: bool) -> None:
        self.table, self.options, self.is_first_log = table, options, is_first_log
        roles = choose_columns(table, options)
        self.filters = [(find_column(table, condition.column, "where"), condition) for condition in options.conditions]
        filtered = {place for place, _ in self.filters}
        # Kinds of event that the user has picked by name count as likes, whatever they are.
        self.kinds_are_picked = any(place == roles.get("event") and c.operator == "=" for place, c in self.filters)
        places = sorted({*roles.values(), *filtered})
        loaded = one_row_per_item(dict(zip(places, table.load(places), strict=True)), roles["item"])
        self.names = {role: table.names[place] for role, place in roles.items()}
        self.columns = {role: loaded[place] for role, place in roles.items()}
        self.filter_columns = {place: loaded[place] for place in filtered}
        self.keep = np.ones(len(self.columns["user"]), bool)
        self.dropped: dict[str, Any] = {}
        self.lacking: Counter[str] = Counter()  # rows dropped for want of a value, by role
        self.placeholders: dict[str, tuple[str, ...]] = {}
        self.events: dict[str, np.ndarray] = {}  # columns of the log, for every row
        self.kind_names: tuple[str, ...] = ()
        self.is_undoing = np.zeros_like(self.keep)
        self.rating_is_guess = False
        self.min_rating: float | None = None
        self.require_some()

    def drop(self, fate: str, rows: np.ndarray) -> int:
        count = int(np.count_nonzero(rows & self.keep)) if rows.any() else 0
        if count:
            self.dropped[fate] = self.dropped.get(fate, 0) + count
            self.keep &= ~rows
        return count

    def account_so_far(self) -> Account:
        used = int(np.count_nonzero(self.keep))
        return Account(
            columns=self.names, where=self.options.where, placeholders=self.placeholders, used=used, **self.dropped
        )

    def require_some(self) -> None:
        if not len(self.keep):
            raise EmptyLogError("The log has no rows.")
        if not self.keep.any():
            raise EmptyLogError("No row is left. " + ". ".join(self.account_so_far().lines()) + ".")

    def labels(self, role: str) -> Labels:
        return read_labels(self.columns.pop(role), self.table, self.names[role])

    def read_ids(self) -> list[Labels]:
        def ids_of(role: str) -> Labels:
            return read_ids(self.columns.pop(role), self.table, self.names[role])

        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(ids_of, ["user", "item"]))

    def drop_blank(self, users: Labels, items: Labels) -> None:
        self.drop("blank", are_no_data(users, items, self.table, self.names))

    def drop_filtered(self, n_asked_conditions: int | None) -> None:
        """A row must hold one of a column's = values, and none of its != values."""
        asked_places = {place for place, _ in self.filters[:n_asked_conditions]}
        for place, column in self.filter_columns.items():
            name = self.table.names[place]
            labels = read_ids(column, self.table, name)
            text = pc.utf8_lower(labels.text().fill_null(""))
            for operator in ("=", "!="):
                values = [c.value for at, c in self.filters if at == place and c.operator == operator]
                if not values:
                    continue
                holds = labels.rows(pc.is_in(text, pc.utf8_lower(pa.array(values, text.type))))
                if operator == "=" and place in asked_places and not holds.any():
                    found = shown(labels.values.drop_null()[:20].to_pylist())
                    raise GcvqaeError(f"--where: no row has {shown(values)} in {name!r}. Its values include {found}.")
                self.drop("filtered_out", ~holds if operator == "=" else holds)

    def drop_without(self, role: str, ids: Labels, items: Labels) -> None:
        """Rows whose user or item is blank or a placeholder."""
        self.lacking[role] = self.drop(f"no_{role}", ids.blank_rows())
        named = self.options.guest if role == "user" else ()
        found = [*named]
        if "" not in named:
            found += words_among_numbers(ids) + (lone_minus_one(ids) if role == "user" else [])
            if self.is_first_log and not named and self.table.layout == "table":
                others = self.keep & ~ids.holding(found) if found else self.keep
                found += dwarfing_placeholder(ids, items, others, role)
        count = self.drop(f"no_{role}", ids.holding(found))
        if count:
            self.placeholders[role] = tuple(dict.fromkeys(filter(None, found)))
        # Guests' rows are no fault of the column, unless there is little else.
        if role == "item" or count > _MOST_GUESTS_PER_ROW_KEPT * np.count_nonzero(self.keep):
            self.lacking[role] += count

    def read_kinds(self) -> None:
        """Each row's kind of event, and which kinds are dislikes or undo another event."""
        if "event" not in self.columns:
            return
        labels = self.labels("event")
        names = pc.utf8_lower(pc.utf8_trim_whitespace(labels.text()))
        if not self.kinds_are_picked:
            self.is_undoing = labels.rows(pc.match_substring_regex(names, UNDOING_EVENTS))
            is_dislike = labels.rows(pc.match_substring_regex(names, DISLIKING_EVENTS))
            if is_dislike.any():
                self.events["likes"] = ~is_dislike
        named = self.keep & ~self.is_undoing & ~labels.blank_rows()
        kinds, indices = index_ids(Labels(names, labels.indices), named, as_text=True)
        if 0 < len(kinds) <= _MOST_KINDS:
            self.kind_names = tuple(kinds.values.to_pylist())
            self.events["kinds"] = np.full(len(named), NO_KIND, np.int16)
            self.events["kinds"][named] = indices

    def read_numbers(self, may_guess_ratings: bool) -> None:
        """Ratings and weights. Rows that need one and lack it are dropped."""
        roles: list[str] = [role for role in ("rating", "value", "weight", "number") if role in self.columns]
        for role in roles:
            name, column = self.names.pop(role), self.columns.pop(role)
            is_read = self.keep & self._of_kind(RATING_EVENTS) if role == "value" else self.keep
            if not is_read.any():
                continue
            option = "--weight-column" if role == "weight" else "--rating-column"
            numbers = read_numbers(column, is_read, name, option, self.options.decimal, self.table.separator == ";")
            numbers = np.where(np.isfinite(numbers) & is_read, numbers, np.float32(np.nan))
            needs_one = is_read & self.events.get("likes", True)  # a dislike says enough
            if role == "weight":
                needs_one &= ~self._of_kind("")  # and so does a view, which has no quantity
            if role == "number":
                if self._says_nothing(numbers[self.keep]):
                    continue
                role = self._role_of_unnamed(numbers[self.keep], may_guess_ratings)
            role = "rating" if role == "value" else role
            self.lacking[role] = self.drop("no_number", np.isnan(numbers) & needs_one)
            if role == "rating" and self.options.unrated is not None:
                numbers[numbers == np.float32(self.options.unrated)] = np.nan
            self.names[role], self.events[f"{role}s"] = name, numbers

    def _of_kind(self, pattern: str) -> np.ndarray:
        if "kinds" not in self.events:
            return np.zeros_like(self.keep)
        return np.array([*(bool(re.search(pattern, kind)) for kind in self.kind_names), False])[self.events["kinds"]]

    def _says_nothing(self, numbers: np.ndarray) -> bool:
        """An unnamed column with one value, unless ratings are expected."""
        is_expected = not self.is_first_log or self.options.min_rating is not None
        return not is_expected and bool(np.fmin.reduce(numbers) == np.fmax.reduce(numbers))

    def _role_of_unnamed(self, numbers: np.ndarray, may_guess_ratings: bool) -> str:
        is_said = self.options.min_rating is not None or self.options.unrated is not None
        self.rating_is_guess = is_said or (may_guess_ratings and look_like_ratings(numbers))
        return "rating" if self.rating_is_guess else "weight"

    def drop_not_positive(self) -> None:
        self.drop("not_positive", self.is_undoing)
        if "weights" in self.events:
            count = self.drop("not_positive", (self.events["weights"] <= 0) & self.events.get("likes", True))
            self.lacking["weight"] += count * self.is_first_log  # a later day may well have only returns

    def judge_ratings(self, default: Threshold) -> None:
        ratings = self.events.get("ratings")
        if ratings is None:
            if self.options.min_rating is not None:
                raise GcvqaeError(f"--min-rating needs ratings. {describe(self.table)} Add --rating-column NAME.")
            return
        rated = ratings[self.keep & ~np.isnan(ratings)]
        if self.options.min_rating is not None:
            self.min_rating = self.options.min_rating
        elif default is not None and default != "middle":
            self.min_rating = default
        elif len(rated):
            if self.is_first_log and self.options.unrated is None:
                refuse_unrated(rated, self.names["rating"])
            self.min_rating = middle_of_scale(rated, self.names["rating"], self.rating_is_guess)
        else:
            return
        self.events["likes"] = ~(ratings < np.float32(self.min_rating)) & self.events.get("likes", True)

    def drop_rare(self, users: Labels, items: Labels) -> None:
        minimums = self.options.min_user_items, self.options.min_item_users
        if not any(minimums):
            return
        user_ids, user_indices = index_ids(users, self.keep, as_text=False)
        item_ids, item_indices = index_ids(items, self.keep, as_text=False)
        liked = self.events["likes"][self.keep] if "likes" in self.events else slice(None)
        shape = len(user_ids), len(item_ids)
        user_stays, item_stays = core(user_indices[liked], item_indices[liked], shape, *minimums)
        rare = np.zeros_like(self.keep)
        rare[self.keep] = ~(user_stays[user_indices] & item_stays[item_indices])
        self.drop("too_rare", rare)
