"""Tables of users and items in which each row counts as it stands: pairs to score, and another system's lists."""

from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcvqae.data.account import Reading
from gcvqae.data.reading.columns import choose_columns
from gcvqae.data.reading.item_lists import IDS_ONLY, filter_options
from gcvqae.data.reading.labels import read_ids
from gcvqae.data.reading.layouts import one_row_per_item
from gcvqae.data.reading.names import plain
from gcvqae.data.reading.numbers import read_numbers
from gcvqae.data.reading.options import ReadOptions
from gcvqae.data.reading.recalling import expecting_ids
from gcvqae.data.reading.rows import are_no_data
from gcvqae.data.reading.sources import open_table, unreadable_values_explained
from gcvqae.data.reading.table import RawTable
from gcvqae.errors import GcvqaeError

_TREC_PLACES = {"user": 0, "item": 2, "rank": 3}
_HOW_TO_READ = {"user_column", "item_column", "encoding", "separator", "header", "layout", "decimal", "table", "query"}


class Pairs(NamedTuple):
    users: pa.Array  # null where a row has none
    items: pa.Array
    numbers: dict[str, np.ndarray]


@unreadable_values_explained()
def read_pairs(source: Any, earlier: Reading, numbers: tuple[str, ...] = (), **options: Any) -> Pairs:
    """Every row that is not blank, in order, with those of the columns of `numbers` that the table has.

    Of how an `earlier` log was read, only the names of its user and item columns apply.
    """
    for name in options.keys() - _HOW_TO_READ:
        raise GcvqaeError(f"{ReadOptions.spelled(name)} is for a log of events, and every pair counts as it stands.")
    given = ReadOptions(**IDS_ONLY, **options)
    table = open_table(source, expecting_ids(given, earlier))
    if _is_trec_run(table):
        places = _TREC_PLACES
    else:
        places = choose_columns(table, filter_options(table, earlier, given))
        places |= {plain(name): place for place, name in enumerate(table.names) if plain(name) in numbers}
    wanted = sorted(set(places.values()))
    loaded = one_row_per_item(dict(zip(wanted, table.load(wanted), strict=True)), places["item"])
    names = {role: table.names[place] for role, place in places.items()}
    users, items = (read_ids(loaded[places[role]], table, names[role]) for role in ("user", "item"))
    keep = ~are_no_data(users, items, table, names)
    found = {
        name: read_numbers(loaded[places[name]], keep, names[name], None, given.decimal, table.separator == ";")[keep]
        for name in numbers
        if name in places
    }
    user_ids, item_ids = (ids.values.take(ids.indices[keep]) for ids in (users, items))
    if _is_trec_run(table):
        user_ids, item_ids = _unquoted(user_ids), _unquoted(item_ids)
    return Pairs(user_ids, item_ids, found)


def _is_trec_run(table: RawTable) -> bool:
    return {tuple(row[1:2]) for row in table.sample if any(row)} == {("Q0",)}


def _unquoted(ids: pa.Array) -> pa.Array:
    """A TREC run has no white space in an id, so that comes percent-encoded."""
    if pa.types.is_integer(ids.type) or not pc.any(pc.match_substring(ids, "%")).as_py():
        return ids
    return pa.array([text and unquote(text) for text in ids.to_pylist()], ids.type)
