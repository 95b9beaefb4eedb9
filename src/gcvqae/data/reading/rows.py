"""The steps that take a table's rows to a Log, each recording the rows that it drops."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcvqae.data.account import Account
from gcvqae.data.log import Log
from gcvqae.data.reading.columns import choose_columns, describe, find_column
from gcvqae.data.reading.labels import Labels, index_ids, read_ids, read_labels
from gcvqae.data.reading.likes import NOT_POSITIVE_EVENTS, look_like_ratings, middle_of_scale
from gcvqae.data.reading.names import ROLES
from gcvqae.data.reading.numbers import read_numbers
from gcvqae.data.reading.options import ReadOptions
from gcvqae.data.reading.pairs import core, count_distinct
from gcvqae.data.reading.table import Table, shown
from gcvqae.data.reading.times import read_times
from gcvqae.data.reading.titles import commonest_titles
from gcvqae.errors import GcvqaeError

Threshold = float | Literal["middle"] | None


class Rows:
    """A table's columns by role, the rows still kept, and why each of the others was dropped."""

    def __init__(self, table: Table, options: ReadOptions) -> None:
        self.table, self.options = table, options
        roles = choose_columns(table, options)
        self.filters = [(find_column(table, condition.column, "where"), condition) for condition in options.conditions]
        filtered = {place for place, _ in self.filters}
        if roles.get("event") in filtered:  # the user has said which events count
            del roles["event"]
        places = sorted({*roles.values(), *filtered})
        loaded = dict(zip(places, table.load(places), strict=True))
        self.names = {role: table.names[place] for role, place in roles.items()}
        self.columns = {role: loaded[place] for role, place in roles.items()}
        self.filter_columns = {place: loaded[place] for place in filtered}
        self.keep = np.ones(len(self.columns["user"]), bool)
        self.dropped: dict[str, Any] = {}
        self.rating_is_guess = False
        self.require_some()

    def drop(self, fate: str, rows: np.ndarray) -> None:
        if rows.any():
            self.dropped[fate] = self.dropped.get(fate, 0) + int(np.count_nonzero(rows & self.keep))
            self.keep &= ~rows

    def require_some(self) -> None:
        if not len(self.keep):
            raise GcvqaeError("The log has no rows.")
        if not self.keep.any():
            raise GcvqaeError("No row is left. " + ". ".join(Account(columns=self.names, **self.dropped).lines()) + ".")

    def labels(self, role: str) -> Labels:
        return read_labels(self.columns.pop(role), self.table, self.names[role])

    def read_ids(self) -> list[Labels]:
        with ThreadPoolExecutor(2) as pool:
            return list(
                pool.map(lambda role: read_ids(self.columns.pop(role), self.table, self.names[role]), ["user", "item"])
            )

    def drop_blank(self, users: Labels, items: Labels) -> None:
        self.drop("blank", users.blank_rows() & items.blank_rows())
        if self.table.separator and not pa.types.is_integer(users.values.type):
            # Files joined end to end repeat their header.
            self.drop(
                "blank",
                users.rows(pc.equal(users.text(), self.names["user"]))
                & items.rows(pc.equal(items.text(), self.names["item"])),
            )

    def drop_filtered(self) -> None:
        """A row must hold one of a column's = values, and none of its != values."""
        for place, column in self.filter_columns.items():
            name = self.table.names[place]
            labels = read_ids(column, self.table, name)
            text = pc.utf8_lower(labels.text().fill_null(""))
            for operator in ("=", "!="):
                values = [c.value for at, c in self.filters if at == place and c.operator == operator]
                if not values:
                    continue
                holds = labels.rows(pc.is_in(text, pc.utf8_lower(pa.array(values, text.type))))
                if operator == "=" and not holds.any():
                    found = shown(labels.values.drop_null()[:20].to_pylist())
                    raise GcvqaeError(f"--where: no row has {shown(values)} in {name!r}. Its values include {found}.")
                self.drop("filtered_out", ~holds if operator == "=" else holds)

    def read_numbers(self, may_guess_ratings: bool) -> tuple[np.ndarray | None, np.ndarray | None]:
        """Ratings and weights. Rows that lack one are dropped."""
        found = {}
        for role in [role for role in ("rating", "weight", "number") if role in self.columns]:
            name, option = self.names[role], "--weight-column" if role == "weight" else "--rating-column"
            either_mark = self.table.separator == ";"
            numbers = read_numbers(self.columns.pop(role), self.keep, name, option, self.options.decimal, either_mark)
            missing = ~np.isfinite(numbers)
            lacking, kept = np.count_nonzero(missing & self.keep), np.count_nonzero(self.keep)
            if lacking > max(kept / 2, 10) and getattr(self.options, f"{role}_column", None) is None:
                raise GcvqaeError(
                    f"{lacking:,} of {kept:,} rows have no number in {name!r}. Add {option} none to use them all, "
                    f"or {option} {name.removeprefix('column ')!r} to leave them out."
                )
            self.drop("no_number", missing)
            if role == "number":
                self.rating_is_guess = self.options.min_rating is not None or (
                    may_guess_ratings and look_like_ratings(numbers[self.keep])
                )
                role = "rating" if self.rating_is_guess else "weight"
                self.names[role] = self.names.pop("number")
            found[role] = numbers
        return found.get("rating"), found.get("weight")

    def drop_not_positive(self, weights: np.ndarray | None) -> None:
        if weights is not None:
            self.drop("not_positive", weights <= 0)
        if "event" in self.columns:
            events = self.labels("event")
            undoing = events.rows(pc.match_substring_regex(events.text(), NOT_POSITIVE_EVENTS))
            self.drop("not_positive", undoing)
            if not undoing.any():
                del self.names["event"]

    def min_rating(self, ratings: np.ndarray | None, default: Threshold) -> float | None:
        if ratings is None:
            if self.options.min_rating is not None:
                raise GcvqaeError(f"--min-rating needs ratings. {describe(self.table)} Add --rating-column NAME.")
            return None
        for given in (self.options.min_rating, default):
            if given is not None and given != "middle":
                return given
        return middle_of_scale(ratings[self.keep], self.names["rating"], self.rating_is_guess)

    def drop_rare(self, users: Labels, items: Labels, likes: np.ndarray | None) -> None:
        minimums = self.options.min_user_items, self.options.min_item_users
        if any(minimums):
            (user_ids, user_codes), (item_ids, item_codes) = (
                index_ids(ids, self.keep, False) for ids in (users, items)
            )
            liked = slice(None) if likes is None else likes[self.keep]
            shape = len(user_ids), len(item_ids)
            user_stays, item_stays = core(user_codes[liked], item_codes[liked], shape, *minimums)
            rare = np.zeros_like(self.keep)
            rare[self.keep] = ~(user_stays[user_codes] & item_stays[item_codes])
            self.drop("too_rare", rare)

    def to_log(
        self,
        users: Labels,
        items: Labels,
        likes: np.ndarray | None,
        weights: np.ndarray | None,
        min_rating: float | None,
    ) -> Log:
        keep = None if self.keep.all() else self.keep
        as_text = self.table.separator is not None
        with ThreadPoolExecutor(2) as pool:
            indexed = pool.map(lambda ids: index_ids(ids, keep, as_text), [users, items])
            (user_ids, user_codes), (item_ids, item_codes) = indexed
        if keep is not None:
            likes, weights = (None if column is None else column[keep] for column in (likes, weights))
        likes = None if likes is None or likes.all() else likes
        times = titles = None
        if "time" in self.columns:
            times = read_times(self.columns.pop("time"), self.keep, self.names["time"], self.options.date_order)
            if np.isnan(times).all():
                times = None
                del self.names["time"]
        if "title" in self.columns:
            titles = commonest_titles(self.labels("title"), self.keep, item_codes, len(item_ids))

        liked = slice(None) if likes is None else likes
        n_liked = len(user_codes) if likes is None else int(np.count_nonzero(likes))
        used = count_distinct(user_codes[liked], item_codes[liked], (len(user_ids), len(item_ids)))
        account = Account(
            files=self.table.files,
            columns={role: self.names[role] for role in ROLES if role in self.names},
            min_rating=min_rating,
            lines_skipped=self.table.lines_skipped,
            untimed=0 if times is None else int(np.count_nonzero(np.isnan(times))),
            used=used,
            repeated=n_liked - used,
            low_rated=len(user_codes) - n_liked,
            **self.dropped,
        )
        return Log(user_ids, item_ids, user_codes, item_codes, likes, times, weights, titles, account)
