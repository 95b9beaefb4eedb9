"""The shape of delimited text, worked out from its first lines: separator, header and layout."""

import re
from collections import Counter
from dataclasses import dataclass

from gcvqae.data.reading.names import ROLES, name_fit, plain
from gcvqae.data.reading.options import ReadOptions
from gcvqae.data.reading.quoting import split_rows
from gcvqae.data.reading.table import shown
from gcvqae.errors import EmptyLogError, GcvqaeError

_SEPARATORS = ("\t", "::", ";", ",", "|")
_HEADER_ROWS = 30
_NUMBER = re.compile(r"[+-]?\d+([.,]\d*)?([eE][+-]?\d+)?")
_DIGIT = re.compile(r"\d")
_LIST_HEADING = re.compile("(id|item|product|title|name|(item|product)(name|title))s?")

Rows = list[list[str]]


@dataclass(frozen=True)
class Shape:
    separator: str
    header: list[str] | None
    first_line: int  # how many lines precede the data
    width: int
    sample: Rows
    is_lists: bool


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def find_shape(head: str, options: ReadOptions, one_column: bool = False) -> Shape:
    """`one_column` says that a bare list of ids is likely, and that ids may hold spaces and commas."""
    separator = options.separator or _find_separator(head, options, one_column)
    numbered = [(end, [cell.strip() for cell in row]) for end, row in split_rows(head, separator)]
    rows = [row for _, row in numbered]
    start, has_header = _find_start(rows, options)
    header = rows[start] if has_header else None
    if has_header:
        start += 1
    sample = [row for row in rows[start:] if any(row)]
    if not sample and not header:
        raise EmptyLogError("The file has no rows.")
    is_lists = options.layout == "lists" or (not options.layout and not header and _are_lists(sample, separator))
    width = len(header) if header else _usual_length(sample)[0]
    first_line = numbered[start - 1][0] if start else 0
    return Shape(separator, header, first_line, width, sample, is_lists)


def _usual_length(rows: Rows) -> tuple[int, float]:
    """The commonest number of cells, and the share of rows that have it."""
    count, length = max((count, length) for length, count in Counter(map(len, rows)).items())
    return length, count / len(rows)


def _find_separator(head: str, options: ReadOptions, one_column: bool) -> str:
    declared = re.match(r'"?sep=([^"\r\n])"?[\r\n]', head)
    if declared:
        return declared[1]
    splits = {
        separator: [row for _, row in split_rows(head, separator) if row]
        for separator in (*_SEPARATORS, " ")
        if separator in head
    }
    for separator, rows in splits.items():
        # Among spaces, a title such as "Customer product list" reads like a header.
        if (separator != " " or len(splits) == 1) and any(names_ids(row, options) for row in rows[:_HEADER_ROWS]):
            return separator
    spaced = splits.pop(" ", [])
    least = 1 if one_column else 0.5
    regularity = {
        separator: _usual_length(rows)[1]
        for separator, rows in splits.items()
        if rows and sum(len(row) > 1 for row in rows) >= least * len(rows)
    }
    if regularity:
        return max(regularity, key=regularity.__getitem__)
    if spaced and (not one_column or all(cell.isdigit() for row in spaced for cell in row if cell)):
        return " "
    return "\t"


def _roles_named(row: list[str], options: ReadOptions) -> set[str]:
    cells = [cell for cell in row[:200] if len(cell) < 80 and not is_number(cell)]
    roles = {role for role in ROLES for cell in cells if name_fit(cell, role) is not None}
    for role in ("user", "item"):
        asked = plain(str(getattr(options, f"{role}_column") or ""))
        if asked and asked in map(plain, cells):
            roles.add(role)
    return roles


def names_ids(row: list[str], options: ReadOptions) -> bool:
    return len(row) > 1 and _roles_named(row, options) >= {"user", "item"}


def _find_start(rows: Rows, options: ReadOptions) -> tuple[int, bool]:
    """The table's first row, and whether it is a header."""
    if options.header is not False:
        named = [place for place, row in enumerate(rows[:_HEADER_ROWS]) if names_ids(row, options)]
        if named:
            # A title may name users and items too, but the header is as wide as the data.
            width = _usual_length([row for row in rows[named[0] :] if any(row)])[0]
            return next((place for place in named if len(rows[place]) == width), named[0]), True
        for place, row in enumerate(rows[:_HEADER_ROWS]):
            if len(row) == 1 and name_fit(row[0], "item") == 0 and all(len(below) < 2 for below in rows[place:]):
                return place, True
    filled = [sum(map(bool, row)) for row in rows]
    least = 2 if sum(count > 1 for count in filled) >= sum(count == 1 for count in filled) else 1
    starts = (p for p, row in enumerate(rows) if filled[p] >= least and not re.match("#( |$)|```|sep=", row[0]))
    start = next(starts, len(rows))
    if start == len(rows):
        return start, False
    if options.header is not None:
        return start, options.header
    below = [row for row in rows[start + 1 :] if any(row)]
    if _is_header(rows[start], below, options):
        return start, True
    if below and _names_id_and_title(below[0]):  # an items file, with a row that groups its columns on top
        return rows.index(below[0], start + 1), True
    return start, False


def _names_id_and_title(row: list[str]) -> bool:
    names_id = any(name_fit(cell, "item") in (0, 1) or plain(cell) == "id" for cell in row)
    names_title = any(name_fit(cell, "title") in (0, 1, 2) or plain(cell) == "name" for cell in row)
    return names_id and names_title


def _heads_a_list(cell: str, options: ReadOptions) -> bool:
    """Stricter than for a table: in a bare list, "book" is more likely an id than a heading."""
    return name_fit(cell, "item") in (0, 1) or bool(_LIST_HEADING.fullmatch(plain(cell))) or cell == options.item_column


def _is_header(row: list[str], below: Rows, options: ReadOptions) -> bool:
    if any(map(is_number, row)):
        return False
    names = [cell for cell in row if cell]
    if len(row) == 1:
        return _heads_a_list(row[0], options)
    familiar = [name for name in names if _roles_named([name], options) or plain(name) == "id"]
    if 2 * len(familiar) > len(names):
        return True
    if any(name_fit(name, role) == 0 for name in names for role in ("user", "item")):
        return True
    if not below:
        return False
    # Names rarely hold digits, so a column that has them in nearly every row but the first is a named one.
    if all(map(_DIGIT.search, names)):
        return False
    for place, name in enumerate(row):
        if name and not _DIGIT.search(name):
            with_digits = [cells for cells in below if place < len(cells) and _DIGIT.search(cells[place])]
            if len(with_digits) > 0.9 * len(below):
                return True
    return False


def _are_lists(rows: Rows, separator: str) -> bool:
    """Lists have one line for each user, and lines of many lengths."""
    without_blanks = (list(filter(None, row)) for row in rows)
    rows = [row for row in without_blanks if len(row) > 1]
    if not rows or separator not in (" ", "\t"):
        return False
    usual, share = _usual_length(rows)
    one_line_each = len({row[0] for row in rows}) == len(rows)
    if one_line_each and share < 0.8 and (separator == " " or max(map(len, rows)) > 4):
        return True
    later = [cell for row in rows for cell in row[2:]]
    could_be_items = all(re.fullmatch("[0-9]{1,8}", cell) for cell in later) and any(int(cell) > 10 for cell in later)
    if separator == " " and (share < 0.8 or (could_be_items and (usual > 3 or one_line_each))):
        raise GcvqaeError(
            f"The line {shown([' '.join(rows[0])])} could be one event, or a user and then their items. "
            "Add --layout table or --layout lists."
        )
    return False
