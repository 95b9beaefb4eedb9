"""Read a log of events from any source."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from gcvqae.data.account import Reading
from gcvqae.data.catalogue import Catalogue
from gcvqae.data.ids import Ids
from gcvqae.data.log import Log
from gcvqae.data.merging import with_catalogue
from gcvqae.data.reading.assembling import checked_goal, log_of
from gcvqae.data.reading.catalogues import catalogue_for_log
from gcvqae.data.reading.options import ReadOptions, flag
from gcvqae.data.reading.plausibility import check_most_is_used, check_users_and_items
from gcvqae.data.reading.recalling import expecting_ids, recalled
from gcvqae.data.reading.rows import Rows, Threshold
from gcvqae.data.reading.sources import open_table, unreadable_values_explained
from gcvqae.data.reading.table import RawTable
from gcvqae.errors import GcvqaeError

_MATRIX_COLUMNS = ["row", "column", "value"]


def read(source: Any, *, default_min_rating: Threshold = "middle", **options: Any) -> Log:
    """Read a log from a path, folder, pattern or URL, a list of such, "-", a data frame, or a SciPy sparse matrix.

    `options` are the fields of `ReadOptions`. To judge a short history as the training log was judged, pass that
    log's `account.min_rating` as `default_min_rating`. It applies if the source has ratings and `min_rating` is unset.
    None says that the training log had no ratings, so that an unnamed column of small numbers holds counts.
    """
    return _read(source, ReadOptions(**options), Reading(), default_min_rating)


def read_like(earlier: Reading, source: Any, **options: Any) -> Log:
    """Read a log as an earlier one was read, but for `options`."""
    return _read(source, ReadOptions(**options), earlier, earlier.min_rating)


@unreadable_values_explained()
def _read(source: Any, options: ReadOptions, earlier: Reading, default_min_rating: Threshold) -> Log:
    is_first_log = not earlier.columns and default_min_rating == "middle"
    if isinstance(source, Log):
        log = _with_meaning(source, options)
    elif hasattr(source, "tocoo"):
        has_ratings = earlier.columns.get("rating") == _MATRIX_COLUMNS[-1]
        log = _read_matrix(source, options, default_min_rating if has_ratings else None)
    else:
        table = open_table(source, expecting_ids(options, earlier))
        as_before = recalled(options, earlier, table)
        log = read_table(table, as_before, default_min_rating, len(options.where), is_first_log)
    if options.items is None:
        return log
    catalogue, files = catalogue_for_log(log.items, log.account.columns.get("item", ""), options)
    log = with_catalogue(log, catalogue, adds_items=not options.min_item_users)
    return replace(log, account=replace(log.account, files=log.account.files + files))


def _with_meaning(log: Log, options: ReadOptions) -> Log:
    """A log that has been read can still be told its order, its goal and its catalogue."""
    given = options.model_dump(exclude_defaults=True, exclude={"ordered", "goal", "items", "items_encoding"})
    if given:
        raise GcvqaeError(f"This log has been read already. Give {flag(next(iter(given)))} when first reading it.")
    meaning = {"ordered": options.ordered, "goal": checked_goal(options.goal, log.kind_names)}
    meaning = {name: value for name, value in meaning.items() if value is not None}
    return replace(log, reading=log.reading.model_copy(update=meaning)) if meaning else log


def _read_matrix(matrix: Any, options: ReadOptions, default_min_rating: Threshold) -> Log:
    if matrix.ndim != 2 or matrix.dtype.kind == "c" or max(matrix.shape) >= 2**31:
        raise GcvqaeError("A matrix must be users x items, with real values and under 2**31 rows and columns.")
    cells = matrix.tocoo()
    columns = [pa.chunked_array([values]) for values in (cells.row, cells.col, cells.data)]
    table = RawTable(_MATRIX_COLUMNS, lambda places: [[columns[place] for place in places]])
    is_rating = any(value is not None for value in (options.min_rating, options.rating_column, default_min_rating))
    value_option = "rating_column" if is_rating else "weight_column"
    roles = {"user_column": 1, "item_column": 2, value_option: 3}
    log = read_table(table, options.model_copy(update=roles), default_min_rating, is_first_log=False)
    n_users, n_items = matrix.shape
    return replace(
        log,
        users=Ids(pa.array(np.arange(n_users))),
        catalogue=Catalogue(Ids(pa.array(np.arange(n_items)))),
        user_indices=log.users.values.to_numpy().astype(np.int32)[log.user_indices],
        item_indices=log.items.values.to_numpy().astype(np.int32)[log.item_indices],
    )


def read_table(
    table: RawTable,
    options: ReadOptions,
    default_min_rating: Threshold = "middle",
    n_asked_conditions: int | None = None,
    is_first_log: bool = True,
) -> Log:
    """The conditions after the first `n_asked_conditions` are recalled ones, which need not match any row.

    Only a first log is judged by its statistics. A history or a day's events may rightly be few and lopsided.
    """
    rows = Rows(table, options, is_first_log)
    users, items = rows.read_ids()
    pa.default_memory_pool().release_unused()  # the ids' text, which NumPy could not otherwise reuse
    rows.drop_blank(users, items)
    rows.drop_filtered(n_asked_conditions)
    rows.drop_without("user", users, items)
    rows.drop_without("item", items, items)
    rows.read_kinds()
    rows.read_numbers(may_guess_ratings=default_min_rating is not None)
    rows.drop_not_positive()
    check_most_is_used(table, options, rows.account_so_far(), rows.lacking, is_first_log)
    rows.require_some()
    rows.judge_ratings(default_min_rating)
    rows.drop_rare(users, items)
    rows.require_some()
    log = log_of(rows, users, items)
    if is_first_log:
        check_users_and_items(table, options, log)
    return log
