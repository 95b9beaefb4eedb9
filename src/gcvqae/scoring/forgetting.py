"""A model's log, less some users and items."""

from dataclasses import replace
from typing import Any

import numpy as np

from gcvqae.data.account import Reading
from gcvqae.data.ids import UNKNOWN, Ids
from gcvqae.data.log import Log
from gcvqae.data.merging import as_read_alone
from gcvqae.data.reading.item_lists import read_id_list
from gcvqae.data.reading.options import ReadOptions
from gcvqae.errors import GcvqaeError, warn
from gcvqae.scoring.arguments import Form, as_ids, form_of, rewindable
from gcvqae.scoring.requests import IdResolver


def without(resolver: IdResolver, users: Any, items: Any) -> Log:
    """The arguments are those of `gcvqae.forget`."""
    if users is None and items is None:
        raise GcvqaeError("Say which users or items to forget.")
    log = resolver.stored
    is_erased = _marked(log.users, users, "user", log.reading)
    is_retired = _marked(log.items, items, "item", log.reading)
    if not is_erased.any() and not is_retired.any():
        return log
    kept = log.select(~is_erased[log.user_indices] & ~is_retired[log.item_indices])
    if not kept.liked.nnz:
        raise GcvqaeError("No like would be left to learn from. Delete the model's file instead.")
    gone = {"user": log.users.take(np.flatnonzero(is_erased)), "item": log.items.take(np.flatnonzero(is_retired))}
    return replace(as_read_alone(kept, log, is_retired), reading=_not_naming(log.reading, gone))


def _marked(ids: Ids, given: Any, role: str, reading: Reading) -> np.ndarray:
    is_marked = np.zeros(len(ids), bool)
    if given is None:
        return is_marked
    given = rewindable(given)
    is_table = form_of(given, ids, reading) is Form.TABLE
    named = read_id_list(given, role, reading, ids) if is_table else as_ids(given, f"the {role}s")
    indices = ids.find(named)
    n_unknown = int(np.count_nonzero(indices == UNKNOWN))
    if n_unknown:
        first = str(named[int(indices.argmin())])[:60]
        warn(f"The model does not have {n_unknown:,} of the {len(named):,} {role}s to forget, such as {first!r}.")
    is_marked[indices[indices != UNKNOWN]] = True
    return is_marked


def _not_naming(reading: Reading, gone: dict[str, Ids]) -> Reading:
    """A condition that picked rows by id would keep that id in the file."""
    by_column = {reading.columns.get(role): ids for role, ids in gone.items()}
    kept = [
        text
        for text, (column, _, value) in zip(reading.where, ReadOptions(where=reading.where).conditions, strict=True)
        if column not in by_column or by_column[column].find([value])[0] == UNKNOWN
    ]
    return reading.model_copy(update={"where": tuple(kept)})
