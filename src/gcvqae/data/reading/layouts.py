"""Tables in which a line is not one event, but a user's list, a basket, or a user's row of a matrix."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import count, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcvqae.data.reading.labels import TOTAL, encode
from gcvqae.data.reading.names import name_fit
from gcvqae.data.reading.options import ReadOptions
from gcvqae.data.reading.shape import is_number, usual_length
from gcvqae.data.reading.table import WHOLE_LINES, RawTable, Run, flattened, is_list, join_parts, packed, shown
from gcvqae.errors import GcvqaeError

LINE_NUMBER = "number of the line"
_NAMES = {
    "lists": ["first on each line", "rest of the line"],
    "baskets": [LINE_NUMBER, "all of the line"],
    "wide": ["first on each line", "name of the column", "the cell"],
}
_EMPTY_IN_A_MATRIX = r"(?i)^\s*(0*([.,]0*)?(e[+-]?0+)?|false|no|n/?a|nan|null|none|-)\s*$"
FLAGS = {"", "0", "1", "true", "false"}

Lines = list[list[str]]


def laid_out(tables: list[RawTable], options: ReadOptions) -> list[RawTable]:
    """Each with one event to a row. Lines are numbered through all of them."""
    line_numbers = count(1)
    layouts = [options.layout or _guessed_layout(table) for table in tables]
    return [
        table if layout == "table" else _as_events(table, layout, options, line_numbers)
        for table, layout in zip(tables, layouts, strict=True)
    ]


def _as_events(table: RawTable, layout: str, options: ReadOptions, line_numbers: Iterator[int]) -> RawTable:
    has_counts = _start_with_counts(table.sample)
    if has_counts and layout == "lists":
        raise _counts_refused(table.sample)
    is_numbered = layout == "baskets" or str(options.user_column or "").lower() == "none"
    user_names = [name for name in table.names if name_fit(name, "user") in (0, 1)]
    if not is_numbered and user_names and table.names[0] not in user_names:
        raise GcvqaeError(f"With --layout {layout}, the users come first. Move the column {user_names[0]!r} there.")
    first_item = 0 if is_numbered and not has_counts else 1

    def runs(places: list[int]) -> Iterator[Run]:
        for first_cells, lines in _lines_of(table):
            users = _numbered(lines, line_numbers) if is_numbered else first_cells
            rows, columns, cells = _filled_cells(lines, first_item, _EMPTY_IN_A_MATRIX if layout == "wide" else "^$")
            run = [users.take(rows), cells]
            if layout == "wide":
                run = _without_totals([run[0], _items_of_columns(table, columns, first_item), cells])
            yield [packed(run[place]) if table.separator else run[place] for place in places]

    names = [LINE_NUMBER, *_NAMES[layout][1:]] if is_numbered else _NAMES[layout]
    return replace(table, names=names, runs=runs, has_header=False, layout=layout)


def _lines_of(table: RawTable) -> Iterator[tuple[pa.Array, pa.Array]]:
    """Runs of rows: the first cells in their own type, and each row as a list of all its cells."""
    for run in table.runs([WHOLE_LINES] if table.separator else list(range(len(table.names)))):
        (by_column,) = join_parts(([column] for column in run), 1)
        if is_list(by_column.type):
            lines = by_column.combine_chunks()
            yield _first_cells(lines), lines
        else:
            n_rows, width = len(run[0]), len(run)
            by_row = by_column.take(np.arange(n_rows * width).reshape(width, n_rows).T.ravel())
            yield run[0], pa.FixedSizeListArray.from_arrays(by_row.combine_chunks(), width)


def _numbered(lines: pa.Array, line_numbers: Iterator[int]) -> pa.Array:
    """An empty line takes no number."""
    is_empty = _lengths(lines) == 0
    numbers = np.zeros(len(lines), np.int64)
    numbers[~is_empty] = list(islice(line_numbers, len(lines) - int(is_empty.sum())))
    return pa.array(numbers, mask=is_empty)


def _first_cells(lines: pa.Array) -> pa.Array:
    lengths = _lengths(lines)
    return lines.flatten().take(pa.array(lengths.cumsum() - lengths, mask=lengths == 0))


def _lengths(lists: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return pc.list_value_length(lists).fill_null(0).to_numpy()


def _filled_cells(lines: pa.Array, first: int, empty: str) -> tuple[np.ndarray, pa.Array, pa.Array]:
    """The row, column and value of each. A line with none gets a null one, so that it is accounted for."""
    rows, cells = flattened(lines)
    lengths = _lengths(lines)
    columns = np.arange(len(cells)) - (lengths.cumsum() - lengths)[rows]
    labels = encode(pa.chunked_array([cells]))
    is_empty = labels.rows(pc.match_substring_regex(labels.text(), empty).fill_null(True))
    filled = np.flatnonzero((columns >= first) & ~is_empty)
    empty_rows = np.flatnonzero(np.bincount(rows[filled], minlength=len(lines)) == 0)
    chosen = pa.concat_arrays([pa.array(filled), pa.nulls(len(empty_rows), pa.int64())])
    return np.append(rows[filled], empty_rows), pa.array(columns).take(chosen), cells.take(chosen)


def _without_totals(run: Run) -> Run:
    """A pivot table has a row and a column of them."""
    labels = [encode(pa.chunked_array([ids])) for ids in run[:2]]
    is_total = [ids.rows(pc.match_substring_regex(ids.text(), TOTAL)) for ids in labels]
    return [column.filter(~(is_total[0] | is_total[1])) for column in run]


def _items_of_columns(table: RawTable, columns: pa.Array, first: int) -> pa.Array:
    """Their names, or with no header their numbers from 1."""
    if not table.has_header:
        return pc.add(columns, 1 - first)
    if (pc.max(columns).as_py() or 0) >= len(table.names):
        raise GcvqaeError(f"The table has {len(table.names)} columns, but one of its rows has more.")
    return pa.array(table.names, pa.string()).take(columns)


def one_row_per_item(columns: dict[int, pa.ChunkedArray], item: int) -> dict[int, pa.ChunkedArray]:
    """Where a row holds a list of items, as an order does. Lists beside it, such as quantities, go with them."""
    if not is_list(columns[item].type):
        return columns
    n_items = _lengths(columns[item])
    rows = np.arange(len(n_items)).repeat(np.maximum(n_items, 1))
    is_member = n_items[rows] > 0
    members = pa.array(is_member.cumsum() - 1, mask=~is_member)

    def spread(column: pa.ChunkedArray) -> pa.ChunkedArray:
        is_beside = is_list(column.type) and np.array_equal(_lengths(column), n_items)
        return pc.list_flatten(column).take(members) if is_beside else column.take(rows)

    return {place: spread(column) for place, column in columns.items()}


def _guessed_layout(table: RawTable) -> str:
    """Only lists are ever taken unasked, and only where nothing else fits the first lines."""
    lines = [cells for cells in map(_without_padding, table.sample) if cells]
    longer = [cells for cells in lines if len(cells) > 1]
    if table.has_header or not longer:
        return "table"
    if _start_with_counts(lines):
        raise _counts_refused(lines)
    has_one_line_each = len({cells[0] for cells in lines}) == len(lines)
    if has_one_line_each and _is_matrix(table.sample):
        raise _ambiguous(table, "a user and a cell for each item", "wide")
    usual, share = usual_length(longer)
    lengths = set(map(len, longer))
    is_spaced = table.separator == " "
    is_ragged = share < 0.8 and all(map(all, lines))
    if not is_spaced:
        is_ragged &= max(lengths) > 4 and (table.separator == "\t" or len(lengths) > 2)
    words = {cell for cells in lines for cell in cells[1:] if not is_number(cell)}
    start_with_items = sum(cells[0] in words for cells in lines) > len(lines) / 4
    if is_ragged and has_one_line_each and not start_with_items:
        return "lists"
    later = [cell for cells in longer for cell in cells[2:]]
    are_codes = all(re.fullmatch("[0-9]{1,8}", cell) for cell in later) and any(int(cell) > 10 for cell in later)
    if (
        (is_ragged and (is_spaced or are_codes or not any(map(is_number, later))))
        or (is_spaced and are_codes and (usual > 3 or has_one_line_each))
        or _later_columns_hold_items(longer)
    ):
        raise _ambiguous(table, "a user and their items, or a basket", "lists", "baskets")
    return "table"


def _without_padding(cells: list[str]) -> list[str]:
    return cells[: max((place + 1 for place, cell in enumerate(cells) if cell), default=0)]


def _start_with_counts(lines: Lines) -> bool:
    lines = [cells for cells in map(_without_padding, lines) if cells]
    firsts = {cells[0] for cells in lines}
    return 1 < len(firsts) < len(lines) and all(cells[0] == str(len(cells) - 1) for cells in lines)


def _counts_refused(lines: Lines) -> GcvqaeError:
    return GcvqaeError(
        f"Each line starts with the count of the items after it, and not with a user: {shown(lines[0])}. "
        "To take each line for a user of its own, add --layout baskets."
    )


def _is_matrix(lines: Lines) -> bool:
    """The first line may be a header of numbers."""
    width, body = len(lines[0]), lines[1:]
    if width < 4 or len(body) < 2 or any(len(cells) != width for cells in body):
        return False
    cells = [cell.lower() for cells in body for cell in cells[1:]]
    if set(cells) <= FLAGS:
        return True
    return width > 10 and all(is_number(cell) for cell in cells if cell) and len(set(cells)) < len(cells) / 4


def _later_columns_hold_items(lines: Lines) -> bool:
    """Whether each column after the second shares values with other lines' items, as ratings or counts would not."""
    width = min(max(map(len, lines)), 6)

    def could_be_item(cell: str) -> bool:
        return not is_number(cell) or (width > 3 and len(cell) > 2)

    def holds_items(place: int) -> bool:
        others = {cell for cells in lines for cell in cells[1:place] if cell and could_be_item(cell)}
        own = [cells[place] for cells in lines if place < len(cells) and cells[place] != cells[1]]
        return sum(cell in others for cell in own) > len(own) / 4

    return width > 2 and all(map(holds_items, range(2, width)))


def _ambiguous(table: RawTable, other_meaning: str, *layouts: str) -> GcvqaeError:
    choices = ", ".join(f"--layout {layout}" for layout in layouts) + " or --layout table"
    return GcvqaeError(f"The line {shown(table.sample[0], 6)} could be one event, or {other_meaning}. Add {choices}.")
