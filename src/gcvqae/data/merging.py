"""Putting logs under the same ids, joining them, and taking part of one."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcvqae.data.catalogue import Catalogue
from gcvqae.data.events import NO_BASKET, stacked_columns
from gcvqae.data.ids import UNKNOWN, Ids
from gcvqae.data.log import Log


def under_items(log: Log, catalogue: Catalogue) -> Log:
    """The events on the items of `catalogue`, with their indices. Every user stays."""
    if log.catalogue is catalogue:
        return log
    item_indices = catalogue.ids.find(log.items)[log.item_indices]
    return replace(log, catalogue=catalogue, item_indices=item_indices).select(item_indices != UNKNOWN)


def with_catalogue(log: Log, catalogue: Catalogue, adds_items: bool = True) -> Log:
    """The log with these attributes and any titles. Items that it lacks follow its own, if their ids fit."""
    ids = log.items
    if adds_items:
        is_added = (ids.find(catalogue.ids) == UNKNOWN) & ids.fits_type(catalogue.ids)
        ids = ids.extended(catalogue.ids.take(np.flatnonzero(is_added)), "item")
    described = catalogue.describing(ids)
    if described.titles is None:
        return replace(log, catalogue=replace(described, titles=log.catalogue.describing(ids).titles))
    return replace(log, catalogue=described, reading=log.reading.model_copy(update={"has_titles": False}))


def as_read_alone(part: Log, whole: Log, retired: np.ndarray | None = None) -> Log:
    """`part` has some events of `whole`. It loses the users and items that only the other events tell of.

    An item that a catalogue lists stays, unless it is among the `retired`.
    """
    has_events = np.bincount(part.item_indices, minlength=len(part.items)) > 0
    is_listed = np.bincount(whole.item_indices, minlength=len(part.items)) == 0
    titles = [] if part.titles is None or whole.reading.has_titles else [part.titles]
    for column in (*titles, *part.catalogue.attributes.values()):
        is_listed |= column.is_valid().to_numpy(zero_copy_only=False)
    if retired is not None:
        is_listed[retired] = False
    cold = np.flatnonzero(is_listed & ~has_events)
    _, places = Ids.in_order(part.items.values.take(cold))
    items = np.concatenate([np.flatnonzero(has_events), cold[places.argsort()]])
    is_user = np.bincount(part.user_indices, minlength=len(part.users)) > 0
    return replace(
        part,
        users=part.users.take(np.flatnonzero(is_user)),
        catalogue=part.catalogue.take(items),
        user_indices=(is_user.cumsum(dtype=np.int32) - 1)[part.user_indices],
        item_indices=(has_events.cumsum(dtype=np.int32) - 1)[part.item_indices],
        likes=None if part.likes is None or part.likes.all() else part.likes,
    )


def revised(log: Log, newer: Catalogue) -> Log:
    """The same events. The catalogue gains the items and the values that `newer` has."""
    ids = _with_new_ids(log.items, newer.ids, "item")
    return replace(log, catalogue=log.catalogue.describing(ids).revised_by(newer))


def joined(old: Log, new: Log) -> Log:
    """All events of both. Users, and items that had events, keep their indices.

    An event of `new` that `old` already has, at the same time, is not added again.
    """
    if new.reading.users_are_lines:
        new = replace(new, users=_numbered_after(old.users, len(new.users)))
    users = _with_new_ids(old.users, new.users, "user")
    catalogue = _joined_catalogue(old, new)
    old, new = old.grouped(), under_items(new.grouped(), catalogue)
    new = replace(new, users=users, user_indices=users.find(new.users)[new.user_indices])
    columns, kind_names = stacked_columns([old, new])
    both = replace(
        old,
        users=users,
        catalogue=catalogue,
        user_indices=np.concatenate([old.user_indices, new.user_indices]),
        account=new.account,
        is_grouped=False,
        kind_names=kind_names,
        reading=old.reading.model_copy(update={"goal": new.reading.goal or old.reading.goal}),
        **columns,
    )
    if old.times is not None and new.times is not None:
        both = both.select(~_already_stored(both, len(old)))
    elif both.times is not None:  # a log with no times is older or newer than the one with them
        untimed, edge = (slice(len(old)), np.nanmin) if old.times is None else (slice(len(old), None), np.nanmax)
        both.times[untimed] = edge(both.times)
    return both.grouped(rows_break_ties=True)


def _numbered_after(users: Ids, count: int) -> Ids:
    """Each file numbers its baskets from 1, but they are not the same baskets."""
    numbers = users.text.filter(pc.match_substring_regex(users.text, "^[0-9]{1,18}$")).cast(pa.int64())
    return Ids(pa.array(np.arange(count) + (pc.max(numbers).as_py() or 0) + 1))


def _with_new_ids(old: Ids, new: Ids, role: str) -> Ids:
    return old.extended(new.take(np.flatnonzero(old.find(new) == UNKNOWN)), role)


def _joined_catalogue(old: Log, new: Log) -> Catalogue:
    """Items that get their first events move ahead of those that still have none."""
    ids = _with_new_ids(old.items, new.items, "item")
    is_cold = np.arange(len(ids)) > old.item_indices.max(initial=0)
    is_cold[ids.find(new.items)[new.item_indices]] = False
    ids = ids.take(np.argsort(is_cold, kind="stable"))
    return old.catalogue.describing(ids).revised_by(new.catalogue)


def _already_stored(both: Log, n_old: int) -> np.ndarray:
    """Marks each new event that has an old twin of its own, as when two exports overlap."""
    assert both.times is not None
    overlap = np.flatnonzero(both.times >= np.nanmin(both.times[n_old:], initial=np.inf))
    columns = [both.user_indices, both.item_indices, both.times, both.kinds, both.likes]
    if both.baskets is not None and (both.baskets[overlap] != NO_BASKET).all():
        columns.append(both.baskets)
    keys = [column[overlap] for column in columns if column is not None]
    order = np.lexsort(keys)  # it is stable, so within a group of twins the old ones come first
    starts_group = np.ones(len(order), bool)
    starts_group[1:] = np.logical_or.reduce([key[order][1:] != key[order][:-1] for key in keys])
    groups, events = starts_group.cumsum() - 1, overlap[order]
    place_in_group = np.arange(len(order)) - np.flatnonzero(starts_group)[groups]
    n_old_twins = np.bincount(groups, events < n_old)[groups]
    is_stored = np.zeros(len(both), bool)
    is_stored[events] = (events >= n_old) & (place_in_group < 2 * n_old_twins)
    return is_stored
