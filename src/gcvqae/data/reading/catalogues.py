"""A catalogue from an items file, and titles from a column of the log."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcvqae.data.catalogue import Catalogue
from gcvqae.data.ids import UNKNOWN, Ids
from gcvqae.data.reading.columns import describe, find_column, named_column
from gcvqae.data.reading.labels import TOTAL, Labels, index_ids, read_ids, read_labels
from gcvqae.data.reading.names import name_fit, plain
from gcvqae.data.reading.options import ReadOptions
from gcvqae.data.reading.placeholders import words_among_numbers
from gcvqae.data.reading.sources import NotTextError, open_table, unreadable_values_explained
from gcvqae.data.reading.table import Expected, RawTable
from gcvqae.errors import EmptyLogError, GcvqaeError

_SAMPLED_ROWS, _FEW_TITLES = 10_000, 3


@unreadable_values_explained()
def read_titles(source: Any, **options: Any) -> Catalogue:
    """The items of a file or frame: which must have titles."""
    checked = ReadOptions(**{"layout": "table", **options})
    table = open_table(source, checked, Expected.CATALOGUE)
    catalogue = _catalogue_in(table, checked)
    if catalogue.titles is None:
        raise GcvqaeError(f"Cannot tell which column holds the titles. {describe(table)} Add --title-column NAME.")
    return catalogue


@unreadable_values_explained()
def catalogue_for_log(items: Ids | None, item_name: str, options: ReadOptions) -> tuple[Catalogue, tuple[str, ...]]:
    """The catalogue that `options` name, and the files that it came from. It must have one of any `items` given."""
    encoding = options.items_encoding or options.encoding
    own = ReadOptions(title_column=options.title_column, encoding=encoding, layout="table")
    try:
        table = open_table(options.items, own, Expected.CATALOGUE)
        if table.has_header and plain(item_name) in map(plain, table.names):
            own = own.model_copy(update={"item_column": item_name})
        catalogue = _catalogue_in(table, own)
    except NotTextError as error:
        raise GcvqaeError(str(error).replace("--encoding", "--items-encoding")) from None
    except EmptyLogError as error:  # it must not pass for a log with nothing new
        raise GcvqaeError(f"--items: {error}") from None
    if items is not None and (catalogue.ids.find(items) == UNKNOWN).all():
        raise GcvqaeError(f"--items: none of the file's ids is an item of the log. {describe(table)}")
    return catalogue, table.files


def item_id_column(table: RawTable, options: ReadOptions) -> int:
    """In a table about items, the column of their ids."""
    if options.item_column is not None:
        return find_column(table, options.item_column, "item_column")
    if not table.names:
        raise GcvqaeError("The table has no columns.")
    fits = [name_fit(name, "item") for name in table.names]
    if 0 in fits:
        return fits.index(0)
    names = list(map(plain, table.names))
    if "id" in names:
        return names.index("id")
    untitled = [place for place, name in enumerate(table.names) if name_fit(name, "title") not in (0, 1)]
    return named_column(table, "item", untitled) or 0


def _title_column(table: RawTable, options: ReadOptions, free: list[int]) -> int | None:
    if options.title_column is not None:
        is_declined = str(options.title_column).lower() == "none"
        return None if is_declined else find_column(table, options.title_column, "title_column")
    best_named = named_column(table, "title", free)
    if best_named is not None and name_fit(table.names[best_named], "title") == 0:
        return best_named
    called_name = [place for place in free if plain(table.names[place]) == "name"]
    by_position = [] if table.has_header else free
    for place in (*called_name, best_named, *by_position):
        if place is not None:
            return place
    return None


def _catalogue_in(table: RawTable, options: ReadOptions) -> Catalogue:
    item = item_id_column(table, options)
    free = [place for place in range(len(table.names)) if place != item]
    title = _title_column(table, options, free)
    columns = table.load(list(range(len(table.names))))
    labels = read_ids(columns[item], table, table.names[item])
    title_labels = None if title is None else read_labels(columns[title], table, table.names[title])
    keep = ~labels.blank_rows() & ~labels.holding(words_among_numbers(labels))
    if table.separator:
        keep &= ~_rows_of_no_item(labels, title_labels, table.names[item])
    ids, indices = index_ids(labels, keep, as_text=table.separator is not None)
    titles = None if title_labels is None else commonest_titles(title_labels, keep, indices, len(ids))
    last_rows = np.zeros(len(ids), np.int64)
    np.maximum.at(last_rows, indices, np.flatnonzero(keep))
    attributes = {
        table.names[place]: _attribute(columns[place], table, table.names[place]).take(last_rows)
        for place in free
        if place != title
    }
    filled = {name: values for name, values in attributes.items() if values.null_count < len(ids)}
    return Catalogue(ids, titles, filled)


def _rows_of_no_item(ids: Labels, titles: Labels | None, id_name: str) -> np.ndarray:
    """A repeated header, or a sheet's total. An item may be called Total too, but then it has a title."""
    text = ids.text()
    is_total = ids.rows(pc.match_substring_regex(text, TOTAL))
    if titles is not None:
        is_total &= titles.blank_rows()
    return is_total | ids.rows(pc.equal(text, id_name))


def _attribute(column: pa.ChunkedArray, table: RawTable, name: str) -> pa.Array:
    """Text is cleaned as labels are. Numbers, flags, dates and lists of a typed source keep their type."""
    is_text = column.type in (pa.string(), pa.large_string()) or table.separator is not None
    if not (is_text or pa.types.is_dictionary(column.type) or isinstance(column.type, pa.BaseExtensionType)):
        return column.combine_chunks()
    labels = read_labels(column, table, name)
    return labels.text().take(labels.indices)


def commonest_titles(titles: Labels, keep: np.ndarray, item_indices: np.ndarray, n_items: int) -> pa.Array:
    """Each item's commonest title among the kept rows, which `item_indices` describes. Row order breaks no tie."""
    titled = ~titles.blank_rows()
    texts, title_indices = index_ids(titles, keep & titled, as_text=True)
    # Each (item, title) pair is counted as one number.
    pairs, counts = np.unique(
        item_indices[titled[keep]].astype(np.int64) * len(texts) + title_indices, return_counts=True
    )
    commonest_first = pairs[np.argsort(-counts, kind="stable")]
    items, title_indices = np.divmod(commonest_first, max(len(texts), 1))
    items, first = np.unique(items, return_index=True)
    best = np.full(n_items, -1)
    best[items] = title_indices[first]
    return texts.values.take(pa.array(best, mask=best < 0))


def vary_within_items(titles: Labels, keep: np.ndarray, item_indices: np.ndarray) -> bool:
    """Whether an item's rows mostly differ in their title, as the headlines of reviews do."""
    sampled = slice(None, None, 1 + len(item_indices) // _SAMPLED_ROWS)
    texts = titles.values.take(titles.indices[keep][sampled]).to_pylist()
    pairs = [(item, text) for item, text in zip(item_indices[sampled].tolist(), texts, strict=True) if text]
    n_items = len({item for item, _ in pairs})
    return len(set(pairs)) - n_items > max((len(pairs) - n_items) / 2, _FEW_TITLES)
