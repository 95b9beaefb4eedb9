"""The shape of delimited text, worked out from its first lines: its separator and header."""

import re
from collections import Counter
from dataclasses import dataclass

from gcvqae.data.reading.names import ROLES, name_fit, plain
from gcvqae.data.reading.options import ReadOptions
from gcvqae.data.reading.quoting import split_rows
from gcvqae.errors import EmptyLogError

_SEPARATORS = ("\t", "::", ";", ",", "|")
_HEADER_ROWS = 30
_NUMBER = re.compile(r"[+-]?\d+([.,]\d*)?([eE][+-]?\d+)?")
_DATE = re.compile(r"(\d{1,4}[-/.]\d\d?[-/.]\d{2,4}|\d\d?[ -][A-Za-z]{3,9}[ -]\d{2,4})([ T]\d\d?:.*)?")
_DIGIT = re.compile(r"\d")
_REMARK = re.compile("#( |$)|```|sep=")
_MARK = re.compile("(?i)|true|false|yes|no|n/?a|nan|x")
_NUMBERED_ITEM = re.compile(r"((item|product)s?\d*)?")
_LIST_HEADING = re.compile("(id|item|product|title|name|(item|product)(name|title))s?")

Rows = list[list[str]]


@dataclass(frozen=True)
class Shape:
    separator: str
    header: list[str] | None
    first_line: int  # how many lines precede the data
    width: int
    sample: Rows


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_date(cell: str) -> bool:
    return _DATE.fullmatch(cell) is not None


def find_shape(head: str, options: ReadOptions, one_column: bool = False) -> Shape:
    """`one_column` says that a bare list of ids is likely, and that ids may hold spaces and commas."""
    separator = options.separator or _find_separator(head, options, one_column)
    numbered = [(end, [cell.strip() for cell in row]) for end, row in split_rows(head, separator)]
    rows = [row for _, row in numbered]
    start, has_header = _find_start(rows, options, separator, one_column)
    header = rows[start] if has_header else None
    if has_header:
        start += 1
    sample = [row for row in rows[start:] if any(row)]
    if not sample and not header:
        raise EmptyLogError("The file has no rows.")
    width = len(header) if header else usual_length(sample)[0]
    first_line = numbered[start - 1][0] if start else 0
    return Shape(separator, header, first_line, width, sample)


def usual_length(rows: Rows) -> tuple[int, float]:
    """The commonest number of cells, and the share of rows that have it."""
    count, length = max((count, length) for length, count in Counter(map(len, rows)).items())
    return length, count / len(rows)


def _find_separator(head: str, options: ReadOptions, one_column: bool) -> str:
    declared = re.match(r'"?sep=([^"\r\n])"?[\r\n]', head)
    if declared:
        return declared[1]
    splits = {
        separator: [row for _, row in split_rows(head, separator) if "".join(row).strip()]
        for separator in (*_SEPARATORS, " ")
        if separator in head
    }
    for separator, rows in splits.items():
        # Among spaces, a title such as "Customer product list" reads like a header.
        if (separator != " " or len(splits) == 1) and any(names_ids(row, options) for row in rows[:_HEADER_ROWS]):
            return separator
    spaced = splits.pop(" ", [])
    for separator, rows in splits.items():
        if one_column and any(len(row) > 1 and _names_an_id(row) for row in rows[:_HEADER_ROWS]):
            return separator
    if one_column and all(sum(map(bool, row)) == 1 for row in spaced):  # only padding
        spaced = []
    if options.layout == "baskets" and splits:  # many a basket has one item
        return max(splits, key=lambda separator: sum(len(row) > 1 for row in splits[separator]))
    least = 1 if one_column else 0.5
    regularity = {
        separator: usual_length(rows)[1]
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


def _names_an_id(row: list[str]) -> bool:
    return any(name_fit(cell, role) == 0 for cell in row[:200] if len(cell) < 80 for role in ("user", "item"))


def _find_start(rows: Rows, options: ReadOptions, separator: str, one_column: bool) -> tuple[int, bool]:
    """The table's first row, and whether it is a header."""
    if options.layout not in (None, "table"):
        return _find_first_line(rows, options)
    notes = _length_of_notes(rows)
    if options.header is not False:
        first = notes if separator == " " else 0  # there, a sentence about users and items reads like a header
        named = [place for place, row in enumerate(rows[:_HEADER_ROWS]) if place >= first and names_ids(row, options)]
        if named:
            # A title may name users and items too, but the header is as wide as the data.
            width = usual_length([row for row in rows[named[0] :] if any(row)])[0]
            return next((place for place in named if len(rows[place]) == width), named[0]), True
        for place, row in enumerate(rows[:_HEADER_ROWS]):
            is_widest = all(len(below) <= len(row) for below in rows[place:])
            if (len(row) == 1 or one_column) and is_widest and _names_an_id(row):
                return place, True
    filled = [sum(map(bool, row)) for row in rows]
    least = 2 if sum(count > 1 for count in filled) >= sum(count == 1 for count in filled) else 1
    starts = (p for p in range(notes, len(rows)) if filled[p] >= least and not _REMARK.match(rows[p][0]))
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


def _length_of_notes(rows: Rows) -> int:
    """The rows above a blank line, if they are of another length than the even table below it."""
    for blank in reversed([place for place, row in enumerate(rows[:_HEADER_ROWS]) if not any(row)]):
        above, below = ([row for row in part if any(row)] for part in (rows[:blank], rows[blank:]))
        if len(above) < len(below):
            width, share = usual_length(below)
            if share == 1 and width > 1 and all(len(row) != width and not is_number(row[0]) for row in above):
                return blank
    return 0


def _find_first_line(rows: Rows, options: ReadOptions) -> tuple[int, bool]:
    """Of lists, baskets or a matrix, and whether it is a header."""
    least = 1 if options.layout == "baskets" else 2
    filled = [sum(map(bool, row)) for row in rows]
    has_title = filled[:2] == [1, 0] and filled.count(0) < max(len(rows) / 4, 2)  # a word or two, and an empty line
    starts = (p for p in range(has_title, len(rows)) if filled[p] >= least and not _REMARK.match(rows[p][0]))
    start = next(starts, len(rows))
    if start == len(rows) or options.header is not None:
        return start, bool(options.header) and start < len(rows)
    first, *others = rows[start]
    if options.layout == "baskets":
        below = {cell for row in rows[start + 1 :] for cell in row if cell}
        return start, all(_NUMBERED_ITEM.fullmatch(plain(cell)) and cell not in below for cell in rows[start])
    if not first or plain(first) == "id" or name_fit(first, "user") is not None:
        return start, True
    return start, options.layout == "wide" and not all(is_number(cell) or _MARK.fullmatch(cell) for cell in others)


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
    if _names_an_id(names):
        return True
    if not below or any(map(is_date, row)):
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
