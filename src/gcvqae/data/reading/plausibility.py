"""A look at what the guesses about a table have produced. What the user has chosen is never questioned."""

import numpy as np
import pyarrow.compute as pc

from gcvqae.data.account import Account
from gcvqae.data.ids import Ids
from gcvqae.data.log import Log
from gcvqae.data.reading.labels import read_labels
from gcvqae.data.reading.layouts import FLAGS
from gcvqae.data.reading.likes import look_like_ratings
from gcvqae.data.reading.names import name_fit
from gcvqae.data.reading.numbers import plain_floats
from gcvqae.data.reading.options import ReadOptions
from gcvqae.data.reading.table import RawTable, is_list
from gcvqae.errors import GcvqaeError

_FEW_ROWS, _FEWER_ROWS = 10, 3
_ENOUGH_TO_JUDGE = 20
_LACKS = {"user": "no user", "item": "no item", "rating": "no number", "weight": "no number above zero"}


def check_most_is_used(
    table: RawTable, options: ReadOptions, account: Account, lacking: dict[str, int], is_first_log: bool
) -> None:
    """`lacking` counts the rows that each role's column has cost."""
    n_rows = account.rows - account.blank - account.filtered_out
    guessed = {role: count for role, count in lacking.items() if getattr(options, f"{role}_column") is None}
    together = sum(guessed.values()) > max(n_rows / 2, _FEW_ROWS)
    one_alone = is_first_log and max(guessed.values(), default=0) > max(n_rows / 2, _FEWER_ROWS)
    if not (together or one_alone):
        return
    role = max(guessed, key=guessed.__getitem__)
    name, option = account.columns[role], f"--{role}-column"
    cause = f"{guessed[role]:,} of {n_rows:,} rows have {_LACKS[role]} in {name!r}."
    accepting = f"{option} {_as_given(table, name)} to leave them out."
    if role not in ("user", "item"):
        raise GcvqaeError(f"{cause} Add {option} none to use them all, or {accepting}")
    fuller = _fuller_column(table, role, name, n_rows - guessed[role])
    if fuller is not None:
        raise GcvqaeError(f"{cause} {fuller!r} is fuller. Add {option} {fuller!r} to use that, or {accepting}")
    raise GcvqaeError(f"{cause} Name another column with {option}, or add {accepting}")


def _as_given(table: RawTable, name: str) -> str:
    return repr(name) if table.has_header else str(table.names.index(name) + 1)


def _fuller_column(table: RawTable, role: str, chosen: str, n_filled: int) -> str | None:
    fits = {place: name_fit(name.rpartition(".")[2], role) for place, name in enumerate(table.names) if name != chosen}
    places = sorted((place for place in fits if fits[place] is not None), key=lambda place: fits[place] or 0)
    for place, column in zip(places, table.load(places) if places else [], strict=True):
        name = table.names[place]
        if not is_list(column.type) and np.count_nonzero(~read_labels(column, table, name).blank_rows()) > n_filled:
            return name
    return None


def check_users_and_items(table: RawTable, options: ReadOptions, log: Log) -> None:
    """Of a table with no header, whose first columns were taken for them."""
    if table.layout == "wide" and options.user_column is None and _are_marks(log.users):
        raise GcvqaeError("The first column holds marks, and no users. To number the rows, add --user-column none.")
    if table.has_header or table.layout != "table" or len(table.names) < 3:
        return
    names, first = log.account.columns, log.account.first_event
    has_spare_columns = len(table.names) > len(names)
    is_long = len(log) >= _ENOUGH_TO_JUDGE
    advice = "Say which columns hold them, with --user-column N and --item-column N."
    for role, ids in (("user", log.users), ("item", log.items)):
        if getattr(options, f"{role}_column") is not None:
            continue
        taken = f"{names[role].capitalize()}, which starts with {first[role]}, was taken for the {role}s"
        numbers = plain_floats(ids.values)
        is_numbering = numbers is not None and len(ids) > 2 and np.ptp(numbers) == len(ids) - 1
        if len(ids) == len(log) and (is_long or (role == "user" and is_numbering and has_spare_columns)):
            raise GcvqaeError(f"{taken}, but no value comes twice, as with row numbers or order numbers. {advice}")
        if role == "item" and is_long and _are_few(log, table) and (numbers is None or look_like_ratings(numbers)):
            raise GcvqaeError(f"{taken}, but it has only {len(ids)} values, as ratings or kinds of event do. {advice}")


def _are_marks(users: Ids) -> bool:
    return len(users) <= 2 and set(pc.utf8_lower(users.text).to_pylist()) <= FLAGS


def _are_few(log: Log, table: RawTable) -> bool:
    """Fewer than the next column has values, by far."""
    after_item = table.names.index(log.account.columns["item"]) + 1
    if (
        len(log.items) > 10
        or after_item == len(table.names)
        or table.names[after_item] == log.account.columns.get("time")
    ):
        return False
    return len({cells[after_item] for cells in table.sample if after_item < len(cells)}) > max(2 * len(log.items), 11)
