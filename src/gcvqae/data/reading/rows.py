"""The steps that take a table's rows to a Log, each recording the rows that it drops."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcvqae.data.account import Account, Reading
from gcvqae.data.catalogue import Catalogue
from gcvqae.data.events import NO_KIND, Columns
from gcvqae.data.log import Log
from gcvqae.data.reading.catalogues import commonest_titles
from gcvqae.data.reading.columns import choose_columns, describe, find_column
from gcvqae.data.reading.labels import Labels, index_ids, read_ids, read_labels
from gcvqae.data.reading.likes import DISLIKING_EVENTS, UNDOING_EVENTS, look_like_ratings, middle_of_scale
from gcvqae.data.reading.names import ROLES
from gcvqae.data.reading.numbers import read_numbers
from gcvqae.data.reading.options import ReadOptions
from gcvqae.data.reading.pairs import core, count_distinct
from gcvqae.data.reading.table import RawTable, shown
from gcvqae.data.reading.times import read_times
from gcvqae.errors import EmptyLogError, GcvqaeError

Threshold = float | Literal["middle"] | None
_MOST_KINDS = 1000  # a column with more values holds something else


def checked_goal(named: str | None, kind_names: tuple[str, ...]) -> str | None:
    """As the log spells it."""
    if named is None:
        return None
    goal = named.strip().lower()
    if not kind_names:
        raise GcvqaeError("--goal needs a column of kinds of event. Name it with --event-column.")
    if goal not in kind_names:
        raise GcvqaeError(f"--goal: no event is of the kind {goal!r}. The kinds are: {', '.join(kind_names)}.")
    return goal


class Rows:
    """A table's columns by role, the rows still kept, and why each of the others was dropped."""

    def __init__(self, table: RawTable, options: ReadOptions) -> None:
        self.table = table
        self.options = options
        roles = choose_columns(table, options)
        self.filters = [(find_column(table, condition.column, "where"), condition) for condition in options.conditions]
        filtered = {place for place, _ in self.filters}
        # Kinds of event that the user has picked by name count as likes, whatever they are.
        self.kinds_are_picked = any(place == roles.get("event") and c.operator == "=" for place, c in self.filters)
        places = sorted({*roles.values(), *filtered})
        loaded = dict(zip(places, table.load(places), strict=True))
        self.names = {role: table.names[place] for role, place in roles.items()}
        self.columns = {role: loaded[place] for role, place in roles.items()}
        self.filter_columns = {place: loaded[place] for place in filtered}
        self.keep = np.ones(len(self.columns["user"]), bool)
        self.dropped: dict[str, Any] = {}
        self.events: dict[str, np.ndarray] = {}  # columns of the log, for every row
        self.kind_names: tuple[str, ...] = ()
        self.is_undoing = np.zeros_like(self.keep)
        self.rating_is_guess = False
        self.min_rating: float | None = None
        self.require_some()

    def drop(self, fate: str, rows: np.ndarray) -> None:
        if rows.any():
            self.dropped[fate] = self.dropped.get(fate, 0) + int(np.count_nonzero(rows & self.keep))
            self.keep &= ~rows

    def require_some(self) -> None:
        if not len(self.keep):
            raise EmptyLogError("The log has no rows.")
        if not self.keep.any():
            account = Account(columns=self.names, where=self.options.where, **self.dropped)
            raise EmptyLogError("No row is left. " + ". ".join(account.lines()) + ".")

    def labels(self, role: str) -> Labels:
        return read_labels(self.columns.pop(role), self.table, self.names[role])

    def read_ids(self) -> list[Labels]:
        def ids_of(role: str) -> Labels:
            return read_ids(self.columns.pop(role), self.table, self.names[role])

        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(ids_of, ["user", "item"]))

    def drop_blank(self, users: Labels, items: Labels) -> None:
        self.drop("blank", users.blank_rows() & items.blank_rows())
        if self.table.separator and not pa.types.is_integer(users.values.type):
            # Files joined end to end repeat their header.
            is_header = users.rows(pc.equal(users.text(), self.names["user"]))
            is_header &= items.rows(pc.equal(items.text(), self.names["item"]))
            self.drop("blank", is_header)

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
        """Ratings and weights. Rows that lack one are dropped, unless they are dislikes, which need neither."""
        for role in [role for role in ("rating", "weight", "number") if role in self.columns]:
            name = self.names[role]
            option = "--weight-column" if role == "weight" else "--rating-column"
            either_mark = self.table.separator == ";"
            numbers = read_numbers(self.columns.pop(role), self.keep, name, option, self.options.decimal, either_mark)
            numbers = np.where(np.isfinite(numbers), numbers, np.float32(np.nan))
            missing = np.isnan(numbers) & self.events.get("likes", True)
            lacking = np.count_nonzero(missing & self.keep)
            kept = np.count_nonzero(self.keep)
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
            self.events[f"{role}s"] = numbers.astype(np.float32, copy=False)

    def drop_not_positive(self) -> None:
        if "weights" in self.events:
            self.drop("not_positive", (self.events["weights"] <= 0) & self.events.get("likes", True))
        self.drop("not_positive", self.is_undoing)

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
            self.min_rating = middle_of_scale(rated, self.names["rating"], self.rating_is_guess)
        else:
            return
        self.events["likes"] = (ratings >= np.float32(self.min_rating)) & self.events.get("likes", True)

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

    def to_log(self, users: Labels, items: Labels) -> Log:
        keep = None if self.keep.all() else self.keep
        as_text = self.table.separator is not None
        with ThreadPoolExecutor(2) as pool:
            indexed = pool.map(lambda ids: index_ids(ids, keep, as_text), [users, items])
            (user_ids, user_indices), (item_ids, item_indices) = indexed
        events: Columns = {name: column if keep is None else column[keep] for name, column in self.events.items()}
        if "likes" in events and events["likes"].all():
            del events["likes"]
        if "time" in self.columns:
            times = read_times(self.columns.pop("time"), self.keep, self.names["time"], self.options.date_order)
            if np.isnan(times).all():
                del self.names["time"]
            else:
                events["times"] = times
        titles = None
        if "title" in self.columns:
            titles = commonest_titles(self.labels("title"), self.keep, item_indices, len(item_ids))
        log = Log(
            users=user_ids,
            catalogue=Catalogue(item_ids, titles),
            user_indices=user_indices,
            item_indices=item_indices,
            kind_names=self.kind_names,
            reading=self._reading(),
            **events,
        )
        return replace(log, account=self._account(log))

    def _reading(self) -> Reading:
        """The user and item columns, and whatever else was chosen and not guessed. Positions become names."""
        chosen = [role for role in ROLES if getattr(self.options, f"{role}_column") is not None]
        return Reading(
            columns={role: self.names.get(role, "none") for role in ("user", "item", *chosen)},
            where=tuple(f"{self.table.names[place]}{c.operator}{c.value}" for place, c in self.filters),
            min_rating=self.min_rating,
            date_order=self.options.date_order,
            ordered=bool(self.options.ordered),
            goal=checked_goal(self.options.goal, self.kind_names),
        )

    def _account(self, log: Log) -> Account:
        if log.likes is None:
            n_likes = len(log)
            used = count_distinct(log.user_indices, log.item_indices, log.shape)
        else:
            n_likes = int(np.count_nonzero(log.likes))
            used = log.liked.nnz
        return Account(
            files=self.table.files,
            columns={role: self.names[role] for role in ROLES if role in self.names},
            min_rating=self.min_rating,
            lines_skipped=self.table.lines_skipped,
            untimed=0 if log.times is None else int(np.count_nonzero(np.isnan(log.times))),
            where=log.reading.where,
            used=used,
            repeated=n_likes - used,
            low_rated=len(log) - n_likes,
            **self.dropped,
        )
