"""From the rows that were kept to a Log, with its account and a record of how it was read."""

import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcvqae.data.account import Account, Reading
from gcvqae.data.catalogue import Catalogue
from gcvqae.data.events import NO_BASKET, Columns
from gcvqae.data.log import Log
from gcvqae.data.order import date_text
from gcvqae.data.reading.catalogues import commonest_titles, vary_within_items
from gcvqae.data.reading.labels import NOBODY, Labels, index_ids, read_ids
from gcvqae.data.reading.layouts import LINE_NUMBER
from gcvqae.data.reading.names import ROLES
from gcvqae.data.reading.pairs import count_distinct
from gcvqae.data.reading.rows import Rows
from gcvqae.data.reading.table import shown
from gcvqae.data.reading.times import read_times, with_time_of_day
from gcvqae.errors import GcvqaeError


def log_of(rows: Rows, users: Labels, items: Labels) -> Log:
    keep = None if rows.keep.all() else rows.keep
    as_text = rows.table.separator is not None
    with ThreadPoolExecutor(2) as pool:
        indexed = pool.map(lambda ids: index_ids(ids, keep, as_text), [users, items])
        (user_ids, user_indices), (item_ids, item_indices) = indexed
    events: Columns = {name: column if keep is None else column[keep] for name, column in rows.events.items()}
    if "likes" in events and events["likes"].all():
        del events["likes"]
    if "time" in rows.columns:
        times = read_times(rows.columns.pop("time"), rows.keep, rows.names["time"], rows.options.date_order)
        if "clock" in rows.columns:
            times = with_time_of_day(times, rows.columns.pop("clock").filter(rows.keep))
        if np.isnan(times).all():
            del rows.names["time"]
        else:
            events["times"] = times
    if "basket" in rows.columns:
        events |= _baskets(rows, user_indices)
    titles = None
    if "title" in rows.columns:
        labels = rows.labels("title")
        if rows.options.title_column is None and vary_within_items(labels, rows.keep, item_indices):
            del rows.names["title"]
        else:
            titles = commonest_titles(labels, rows.keep, item_indices, len(item_ids))
    log = Log(
        users=user_ids,
        catalogue=Catalogue(item_ids, titles),
        user_indices=user_indices,
        item_indices=item_indices,
        kind_names=rows.kind_names,
        reading=_reading(rows, has_titles=titles is not None),
        **events,
    )
    return replace(log, account=_account(rows, log))


def _baskets(rows: Rows, user_indices: np.ndarray) -> Columns:
    """A guessed column that puts no two of a user's events together numbers the events, and is no use."""
    is_guess = rows.options.basket_column is None
    baskets = np.full(len(user_indices), NO_BASKET, np.int32)
    if not (is_guess and pa.types.is_nested(rows.columns["basket"].type)):
        labels = read_ids(rows.columns.pop("basket"), rows.table, rows.names["basket"])
        baskets = _hashed(labels.text())[labels.indices[rows.keep]]
    users, named = user_indices[baskets != NO_BASKET], baskets[baskets != NO_BASKET]
    shape = int(users.max(initial=0)) + 1, int(named.max(initial=0)) + 1
    if is_guess and count_distinct(users, named, shape) == len(named):
        del rows.names["basket"]
        return {}
    return {"baskets": baskets}


def _reading(rows: Rows, has_titles: bool) -> Reading:
    """The user and item columns, and whatever else was chosen and not guessed. Positions become names."""
    chosen = [role for role in ROLES if getattr(rows.options, f"{role}_column") is not None]
    return Reading(
        columns={role: rows.names.get(role, "none") for role in ("user", "item", *chosen)},
        where=tuple(f"{rows.table.names[place]}{c.operator}{c.value}" for place, c in rows.filters),
        min_rating=rows.min_rating,
        unrated=rows.options.unrated,
        guests=rows.options.guest or rows.placeholders.get("user", ()),
        users_are_lines=rows.names["user"] == LINE_NUMBER,
        date_order=rows.options.date_order,
        ordered=bool(rows.options.ordered),
        has_titles=has_titles,
        goal=checked_goal(rows.options.goal, rows.kind_names),
    )


def _account(rows: Rows, log: Log) -> Account:
    if log.likes is None:
        n_likes = len(log)
        used = count_distinct(log.user_indices, log.item_indices, log.shape)
    else:
        n_likes = int(np.count_nonzero(log.likes))
        used = log.liked.nnz
    return Account(
        files=rows.table.files,
        columns={role: rows.names[role] for role in ROLES if role in rows.names},
        table=rows.table.name,
        first_event=_first_event(log),
        placeholders=rows.placeholders,
        min_rating=rows.min_rating,
        lines_skipped=rows.table.lines_skipped,
        untimed=0 if log.times is None else int(np.count_nonzero(np.isnan(log.times))),
        where=log.reading.where,
        used=used,
        repeated=n_likes - used,
        low_rated=len(log) - n_likes,
        **rows.dropped,
    )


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


def _hashed(numbers: pa.Array) -> np.ndarray:
    """The same in every export. Only one user's orders are told apart by it, so 31 bits are plenty."""
    hashes = np.fromiter(map(zlib.crc32, numbers.fill_null("").cast(pa.large_binary()).to_pylist()), np.uint32)
    is_blank = pc.match_substring_regex(numbers, NOBODY).fill_null(True).to_numpy(zero_copy_only=False)
    return np.where(is_blank, np.int32(NO_BASKET), (hashes >> 1).astype(np.int32))


def _first_event(log: Log) -> dict[str, str]:
    """For the user to see that each role has the right column."""
    user, item = log.users.values[log.user_indices[0]].as_py(), log.item_indices[0]
    values = {"user": shown([user]), "item": shown([log.items.values[item].as_py()])}
    for role, column in (("rating", log.ratings), ("weight", log.weights), ("time", log.times)):
        if column is not None and not np.isnan(column).all():
            number = column[np.isnan(column).argmin()]
            values[role] = date_text(number) if role == "time" else f"{number:g}"
    if log.titles is not None and log.titles.null_count < len(log.titles):
        values["title"] = shown([log.titles[item].as_py() or log.titles.drop_null()[0].as_py()])
    if log.kinds is not None:
        values["event"] = shown([log.kind_names[max(log.kinds[0], 0)]])
    return values
