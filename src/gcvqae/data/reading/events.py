"""Read a log of events from any source."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from gcvqae.data.ids import Ids
from gcvqae.data.log import Log
from gcvqae.data.reading.options import ReadOptions, flag
from gcvqae.data.reading.rows import Rows, Threshold
from gcvqae.data.reading.sources import open_table, unreadable_values_explained
from gcvqae.data.reading.table import Table
from gcvqae.data.reading.titles import titles_from_items_file
from gcvqae.errors import GcvqaeError


@unreadable_values_explained()
def read(source: Any, *, default_min_rating: Threshold = "middle", **options: Any) -> Log:
    """Read a log from a path, folder, pattern or list of paths, "-", a data frame, or a SciPy sparse matrix.

    `options` are the fields of `ReadOptions`. To judge a short history as the training log was judged, pass that
    log's `account.min_rating` as `default_min_rating`. It applies if the source has ratings and `min_rating` is unset.
    None says that the training log had no ratings, so that an unnamed column of small numbers holds counts.
    """
    checked = ReadOptions(**options)
    if isinstance(source, Log):
        if given := checked.model_dump(exclude_defaults=True):
            raise GcvqaeError(f"This log has been read already. Give {flag(next(iter(given)))} when first reading it.")
        return source
    if hasattr(source, "tocoo"):
        return _read_matrix(source, checked)
    return read_table(open_table(source, checked), checked, default_min_rating)


def _read_matrix(matrix: Any, options: ReadOptions) -> Log:
    if matrix.ndim != 2 or matrix.dtype.kind == "c" or max(matrix.shape) >= 2**31:
        raise GcvqaeError("A matrix must be users x items, with real values and under 2**31 rows and columns.")
    cells = matrix.tocoo()
    columns = [pa.chunked_array([values]) for values in (cells.row, cells.col, cells.data)]
    table = Table(["row", "column", "value"], lambda places: [columns[place] for place in places])
    is_rating = options.min_rating is not None or options.rating_column is not None
    roles = {"user_column": 1, "item_column": 2, "rating_column" if is_rating else "weight_column": 3}
    users, items = (Ids(pa.array(np.arange(size))) for size in matrix.shape)
    log = read_table(table, options.model_copy(update=roles | {"items": None}))
    user_codes = log.users.values.to_numpy().astype(np.int32)[log.user_codes]
    item_codes = log.items.values.to_numpy().astype(np.int32)[log.item_codes]
    return _with_items_file(
        replace(log, users=users, items=items, user_codes=user_codes, item_codes=item_codes), options
    )


def read_table(table: Table, options: ReadOptions, default_min_rating: Threshold = "middle") -> Log:
    rows = Rows(table, options)
    users, items = rows.read_ids()
    pa.default_memory_pool().release_unused()  # the ids' text, which NumPy could not otherwise reuse
    rows.drop_blank(users, items)
    rows.drop_filtered()
    rows.drop("no_user", users.blank_rows())
    rows.drop("no_item", items.blank_rows())
    ratings, weights = rows.read_numbers(may_guess_ratings=default_min_rating is not None)
    rows.drop_not_positive(weights)
    rows.require_some()
    min_rating = rows.min_rating(ratings, default_min_rating)
    likes = None if ratings is None or min_rating is None else ratings >= np.float32(min_rating)
    rows.drop_rare(users, items, likes)
    rows.require_some()
    return _with_items_file(
        rows.to_log(users, items, likes, ratings if weights is None else weights, min_rating), options
    )


def _with_items_file(log: Log, options: ReadOptions) -> Log:
    if options.items is None:
        return log
    titles, files = titles_from_items_file(log.items, log.account.columns["item"], options)
    return replace(log, titles=titles, account=replace(log.account, files=log.account.files + files))
