"""Allow and deny lists."""

from typing import Any

from gcvqae.data.account import Reading
from gcvqae.data.log import Log
from gcvqae.data.reading.catalogues import item_id_column
from gcvqae.data.reading.events import read, read_table
from gcvqae.data.reading.labels import read_ids
from gcvqae.data.reading.names import ROLES, name_fit
from gcvqae.data.reading.options import ReadOptions
from gcvqae.data.reading.recalling import expecting_ids, recalled
from gcvqae.data.reading.sources import open_table, unreadable_values_explained
from gcvqae.data.reading.table import Expected, RawTable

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
    place = item_id_column(table, checked)
    labels = read_ids(table.load([place])[0], table, table.names[place])
    values = labels.text() if table.separator else labels.values
    return values.take(labels.indices).drop_null().unique().to_pylist()


def filter_options(table: RawTable, earlier: Reading, given: ReadOptions | None = None) -> ReadOptions:
    names = {role: name for role, name in earlier.columns.items() if role in ("user", "item")}
    return recalled(given or ReadOptions(**IDS_ONLY), Reading(columns=names), table)


def names_users(table: RawTable, options: ReadOptions) -> bool:
    has_user = options.user_column is not None or any(name_fit(name, "user") is not None for name in table.names)
    return len(table.names) > 1 and (has_user or not table.has_header)
