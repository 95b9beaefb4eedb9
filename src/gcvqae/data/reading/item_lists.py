"""Allow and deny lists, and lists of ids to forget."""

from typing import Any

from gcvqae.data.account import Reading
from gcvqae.data.ids import UNKNOWN, Ids
from gcvqae.data.log import Log
from gcvqae.data.reading.catalogues import item_id_column
from gcvqae.data.reading.columns import describe, named_column
from gcvqae.data.reading.events import read, read_table
from gcvqae.data.reading.labels import read_ids
from gcvqae.data.reading.names import ROLES, name_fit, plain
from gcvqae.data.reading.options import ReadOptions
from gcvqae.data.reading.recalling import expecting_ids, recalled
from gcvqae.data.reading.sources import open_table, unreadable_values_explained
from gcvqae.data.reading.table import Expected, RawTable
from gcvqae.errors import EmptyLogError, GcvqaeError

IDS_ONLY = {f"{role}_column": "none" for role in ROLES if role not in ("user", "item")}


@unreadable_values_explained()
def read_item_list(source: Any, earlier: Reading | None = None, **options: Any) -> list[str] | list[int] | Log:
    """The distinct ids in a table of items, or a Log if the table has users too. Every listed pair counts.

    Of how an `earlier` log was read, only the names of its user and item columns apply.
    """
    if isinstance(source, Log) or hasattr(source, "tocoo"):
        return read(source, **options)
    given = ReadOptions(**{**IDS_ONLY, **options})
    table = open_table(source, expecting_ids(given, earlier or Reading()), Expected.FILTER)
    checked = filter_options(table, earlier or Reading(), given)
    if names_users(table, checked):
        return read_table(table, checked, is_first_log=False)
    return _distinct_ids(table, item_id_column(table, checked))


@unreadable_values_explained()
def read_id_list(source: Any, role: str, earlier: Reading, known: Ids) -> list[str] | list[int]:
    """The distinct users or items of a table. In a bare list, a `known` id never passes for the header."""
    try:
        table = open_table(source, expecting_ids(ReadOptions(), earlier), Expected.FILTER)
    except EmptyLogError:
        return []
    names = list(map(plain, table.names))
    trained_on = plain(earlier.columns.get(role, ""))
    if len(names) == 1:
        ids = [*table.names[: table.has_header], *map(str, _distinct_ids(table, 0))]
        may_be_header = table.has_header or any(
            name_fit(first, role) is not None or plain(first) == "id" for first in ids[:1]
        )
        return ids[1:] if may_be_header and known.find(ids[:1])[0] == UNKNOWN else ids
    if not table.has_header:
        raise GcvqaeError(f"Cannot tell which column holds the {role}s to forget. Add a header that has {role}_id.")
    place = names.index(trained_on) if trained_on in names else named_column(table, role, list(range(len(names))))
    if place is None and "id" not in names:
        raise GcvqaeError(f"Cannot tell which column holds the {role}s to forget. {describe(table)} Call it {role}_id.")
    return _distinct_ids(table, names.index("id") if place is None else place)


def _distinct_ids(table: RawTable, place: int) -> list[str] | list[int]:
    labels = read_ids(table.load([place])[0], table, table.names[place])
    values = labels.text() if table.separator else labels.values
    return values.take(labels.indices).drop_null().unique().to_pylist()


def filter_options(table: RawTable, earlier: Reading, given: ReadOptions | None = None) -> ReadOptions:
    names = {role: name for role, name in earlier.columns.items() if role in ("user", "item")}
    return recalled(given or ReadOptions(**IDS_ONLY), Reading(columns=names), table)


def names_users(table: RawTable, options: ReadOptions) -> bool:
    has_user = options.user_column is not None or any(name_fit(name, "user") is not None for name in table.names)
    return len(table.names) > 1 and (has_user or not table.has_header)
