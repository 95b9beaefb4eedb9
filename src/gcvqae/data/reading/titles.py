"""Items' titles, from an items file or from a column of the log."""

from typing import Any

import numpy as np
import pyarrow as pa

from gcvqae.data.ids import Ids
from gcvqae.data.reading.columns import describe, find_column, named_column
from gcvqae.data.reading.labels import Labels, index_ids, read_ids, read_labels
from gcvqae.data.reading.names import plain, rank
from gcvqae.data.reading.options import ReadOptions
from gcvqae.data.reading.sources import NotTextError, open_table, unreadable_values_explained
from gcvqae.data.reading.table import Table
from gcvqae.errors import GcvqaeError


@unreadable_values_explained()
def read_titles(source: Any, **options: Any) -> tuple[Ids, pa.Array]:
    """The ids in an items file or frame, and the title of each (null if blank)."""
    checked = ReadOptions(**{"layout": "table", **options})
    return _titles_in(open_table(source, checked), checked)


def titles_from_items_file(items: Ids, item_name: str, options: ReadOptions) -> tuple[pa.Array, tuple[str, ...]]:
    """The title of each of a log's items, and the files that they came from."""
    encoding = options.items_encoding or options.encoding
    own = ReadOptions(title_column=options.title_column, encoding=encoding, layout="table")
    try:
        table = open_table(options.items, own)
        if table.has_header and plain(item_name) in map(plain, table.names):
            own = own.model_copy(update={"item_column": item_name})
        ids, titles = _titles_in(table, own)
    except NotTextError as error:
        raise GcvqaeError(str(error).replace("--encoding", "--items-encoding")) from None
    found = ids.find(items)
    if (found < 0).all():
        raise GcvqaeError(f"--items: none of the file's ids is an item of the log. {describe(table)}")
    return titles.take(pa.array(found, mask=found < 0)), table.files


def item_id_column(table: Table, options: ReadOptions) -> int:
    """In a table about items, the column of their ids."""
    if options.item_column is not None:
        return find_column(table, options.item_column, "item_column")
    if not table.names:
        raise GcvqaeError("The table has no columns.")
    fits = [rank(name, "item") for name in table.names]
    if 0 in fits:
        return fits.index(0)
    names = list(map(plain, table.names))
    if "id" in names:
        return names.index("id")
    untitled = [place for place, name in enumerate(table.names) if rank(name, "title") not in (0, 1)]
    return named_column(table, "item", untitled) or 0


def _titles_in(table: Table, options: ReadOptions) -> tuple[Ids, pa.Array]:
    item = item_id_column(table, options)
    free = [place for place in range(len(table.names)) if place != item]
    if options.title_column is not None:
        title = find_column(table, options.title_column, "title_column")
    else:
        called_name = [place for place in free if plain(table.names[place]) == "name"]
        by_name = named_column(table, "title", free)
        by_position = [] if table.has_header else free
        is_title = by_name is not None and rank(table.names[by_name], "title") == 0
        candidates = [p for p in (by_name if is_title else None, *called_name, by_name, *by_position) if p is not None]
        if not candidates:
            raise GcvqaeError(f"Cannot tell which column holds the titles. {describe(table)} Add --title-column NAME.")
        title = candidates[0]
    places = sorted({item, title})
    columns = dict(zip(places, table.load(places), strict=True))
    labels = read_ids(columns[item], table, table.names[item])
    keep = ~labels.blank_rows()
    ids, codes = index_ids(labels, keep, as_text=table.separator is not None)
    return ids, commonest_titles(read_labels(columns[title], table, table.names[title]), keep, codes, len(ids))


def commonest_titles(titles: Labels, keep: np.ndarray, item_codes: np.ndarray, n_items: int) -> pa.Array:
    """Each item's commonest title among the kept rows, which `item_codes` describes. Row order breaks no tie."""
    titled = ~titles.blank_rows()
    texts, codes = index_ids(titles, keep & titled, as_text=True)
    pairs, counts = np.unique(item_codes[titled[keep]].astype(np.int64) * len(texts) + codes, return_counts=True)
    items, codes = np.divmod(pairs[np.argsort(-counts, kind="stable")], max(len(texts), 1))
    items, first = np.unique(items, return_index=True)
    best = np.full(n_items, -1)
    best[items] = codes[first]
    return texts.values.take(pa.array(best, mask=best < 0))
