"""Putting logs under the same ids, joining them, and dropping their repeats."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcvqae.data.ids import UNKNOWN, Ids
from gcvqae.data.log import Log
from gcvqae.data.matrix import binary_matrix, entry_rows


def distinct_pairs(log: Log) -> Log:
    """One event per user and item, in that order. It is a like if any was, and has the latest time."""
    if log.likes is None and log.times is None:  # the matrix is quicker to make than a sort, and is needed anyway
        seen = binary_matrix(log.user_codes, log.item_codes, log.shape)
        distinct = replace(log, user_codes=entry_rows(seen), item_codes=seen.indices, weights=None)
        vars(distinct)["seen"] = seen
        return distinct
    cells = log.user_codes.astype(np.int64) * len(log.items) + log.item_codes
    cells, likes, times = cells[order := cells.argsort()], None, None
    firsts = np.flatnonzero(np.diff(cells, prepend=-1))
    if log.likes is not None:
        likes = np.logical_or.reduceat(log.likes[order], firsts)
    if log.times is not None:
        times = np.fmax.reduceat(log.times[order], firsts)
    users, items = (codes.astype(np.int32) for codes in np.divmod(cells[firsts], len(log.items)))
    return replace(log, user_codes=users, item_codes=items, likes=likes, times=times, weights=None)


def under_items(log: Log, items: Ids) -> Log:
    """The events on `items`, with their codes. Every user stays."""
    item_codes = items.find(log.items)[log.item_codes]
    return replace(log, items=items, item_codes=item_codes, titles=None).select(item_codes != UNKNOWN)


def _extended(old: Ids, new: Ids) -> Ids:
    added = new.take(np.flatnonzero(old.find(new) == UNKNOWN))
    with suppress(pa.ArrowInvalid):  # integer ids stay integers if the new ones are too
        kind = old.values.type if not pa.types.is_integer(old.values.type) or not len(added) else pa.int64()
        if (same_kind := added.values.cast(kind)).cast(pa.large_string()).equals(added.text):
            return Ids(pa.concat_arrays([old.values.cast(kind), same_kind]))
    return Ids(pa.concat_arrays([old.text, added.text]))


def joined(old: Log, new: Log) -> Log:
    """All events of both. The old codes stay, and new users and items follow them."""
    users, items = _extended(old.users, new.users), _extended(old.items, new.items)

    def both(name: str, filler: float | bool) -> np.ndarray | None:
        columns = [(getattr(log, name), len(log)) for log in (old, new)]
        if all(column is None for column, _ in columns):
            return None
        return np.concatenate([np.full(size, filler) if column is None else column for column, size in columns])

    def titles_from(log: Log) -> pa.Array:
        codes = log.items.find(items)
        return log.titles.cast(pa.large_string()).take(pa.array(codes, mask=codes == UNKNOWN))  # type: ignore[union-attr]

    if (times := both("times", np.nan)) is not None:  # a log with no times is older or newer than the one with them
        if old.times is None:
            times[: len(old)] = np.nanmin(times)
        if new.times is None:
            times[len(old) :] = np.nanmax(times)
    titles = [titles_from(log) for log in (new, old) if log.titles is not None]
    return Log(
        users,
        items,
        np.concatenate([old.user_codes, users.find(new.users)[new.user_codes]]),
        np.concatenate([old.item_codes, items.find(new.items)[new.item_codes]]),
        both("likes", True),
        times,
        titles=pc.coalesce(*titles) if titles else None,
        account=new.account,
    )
