"""Lists as columns, under the user's own ids."""

import numpy as np
import pyarrow as pa

from gcvqae.data.catalogue import Catalogue
from gcvqae.data.events import NO_KIND
from gcvqae.data.histories import Histories
from gcvqae.data.ids import text_array
from gcvqae.data.log import Log
from gcvqae.io.results import Columns, Taken
from gcvqae.kernels.arrays import NO_ITEM
from gcvqae.kernels.sparse import starts_of
from gcvqae.scoring.explanations import Reasons
from gcvqae.scoring.top_lists import Lists


def entries(lists: Lists) -> tuple[np.ndarray, np.ndarray, Columns]:
    """For each entry of the lists: its list, its index, and the columns `score` and `rank`."""
    is_filled = lists.items != NO_ITEM
    if is_filled.all():  # as nearly always, and then nothing need be searched or copied
        n_lists, k = is_filled.shape
        ranks = np.arange(1, k + 1)[None].repeat(n_lists, 0)
        return np.arange(n_lists).repeat(k), lists.items.ravel(), {"score": lists.scores.ravel(), "rank": ranks.ravel()}
    rows, places = is_filled.nonzero()
    return rows, lists.items[is_filled], {"score": lists.scores[is_filled], "rank": places + 1}


def titles_of(catalogue: Catalogue, indices: np.ndarray) -> Columns:
    return {} if catalogue.titles is None else {"title": Taken(catalogue.titles, indices)}


def item_columns(catalogue: Catalogue, indices: np.ndarray, between: Columns | None = None) -> Columns:
    return {"item_id": Taken(catalogue.ids.values, indices), **(between or {}), **titles_of(catalogue, indices)}


def list_columns(catalogue: Catalogue, users: pa.Array, lists: Lists) -> Columns:
    rows, items, figures = entries(lists)
    figures["personal"] = lists.personal[rows]
    return {"user_id": Taken(users, rows), **item_columns(catalogue, items, figures)}


def audience_columns(log: Log, items: np.ndarray, found: list[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> Columns:
    """`found` has each item's users, their chances, and whether they have seen it."""
    nobody = np.empty(0, np.int64), np.empty(0, np.float32), np.empty(0, bool)
    users, chances, have_seen = map(np.concatenate, zip(nobody, *found, strict=True))
    lengths = np.array([len(each) for each, _, _ in found], np.int64)
    ranks = np.arange(len(users)) - starts_of(lengths)[:-1].repeat(lengths) + 1
    columns: Columns = {"user_id": Taken(log.users.values, users), "score": chances, "rank": ranks, "seen": have_seen}
    return {"item_id": Taken(log.items.values, items.repeat(lengths)), **columns}


def reason_columns(catalogue: Catalogue, user: pa.Array, reasons: Reasons) -> Columns:
    causes = pa.array(reasons.causes, mask=reasons.causes == NO_ITEM)
    columns = {
        "user_id": user.take(np.zeros(len(causes), np.int64)),
        "item_id": catalogue.ids.values.take(reasons.items),
        "because_of": catalogue.ids.values.take(causes),
        "contribution": reasons.contributions,
        "rank": reasons.ranks,
    }
    if catalogue.titles is not None:
        columns |= {"title": catalogue.titles.take(reasons.items), "because_of_title": catalogue.titles.take(causes)}
    return columns | {"reason": text_array(reasons.words)}


def event_columns(catalogue: Catalogue, histories: Histories) -> Columns:
    columns: Columns = {}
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
