"""Lists as Arrow tables, under the user's own ids."""

from typing import Any

import numpy as np
import pyarrow as pa

from gcvqae.data.catalogue import Catalogue
from gcvqae.data.events import NO_KIND
from gcvqae.data.histories import Histories
from gcvqae.kernels.top_k import NO_ITEM
from gcvqae.scoring.top_lists import Lists

Columns = dict[str, pa.Array]


def table_of(columns: Columns) -> pa.Table:
    return pa.Table.from_arrays(list(columns.values()), list(columns))


def entries(lists: Lists) -> tuple[pa.Array, pa.Array, Columns]:
    """For each entry of the lists: its list, its index, and the columns `score` and `rank`."""
    is_filled = lists.items != NO_ITEM
    rows, places = is_filled.nonzero()
    figures = {"score": pa.array(lists.scores[is_filled]), "rank": pa.array(places + 1)}
    return pa.array(rows), pa.array(lists.items[is_filled]), figures


def titles_of(catalogue: Catalogue, indices: Any, name: str = "title") -> Columns:
    return {} if catalogue.titles is None else {name: catalogue.titles.take(indices)}


def item_columns(catalogue: Catalogue, indices: Any, between: Columns | None = None) -> Columns:
    return {"item_id": catalogue.ids.values.take(indices)} | (between or {}) | titles_of(catalogue, indices)


def event_columns(catalogue: Catalogue, histories: Histories) -> Columns:
    columns = {}
    if histories.times is not None:
        microseconds = pa.array(np.round(histories.times * 1e6), from_pandas=True).cast(pa.int64(), safe=False)
        columns["time"] = microseconds.cast(pa.timestamp("us", "UTC"))
    if histories.kinds is not None:
        kinds = pa.array(histories.kinds, mask=histories.kinds == NO_KIND)
        columns["event"] = pa.array(histories.kind_names, pa.large_string()).take(kinds)
    for name, values in (("rating", histories.ratings), ("weight", histories.weights)):
        if values is not None:
            columns[name] = pa.array(values, from_pandas=True)
    likes = np.ones(len(histories.item_indices), bool) if histories.likes is None else histories.likes
    return item_columns(catalogue, histories.item_indices, columns | {"liked": pa.array(likes)})


def vector_column(rows: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(rows.reshape(-1), rows.shape[1])
