"""Delimited text, parsed a block at a time on all cores."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import partial
from itertools import islice
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from gcvqae.data.reading.bounds import LONGEST_LINE, within_memory
from gcvqae.data.reading.digits import integer_columns, packed
from gcvqae.data.reading.options import ReadOptions
from gcvqae.data.reading.quoting import delimiter_for, ends_inside_quotes, split_rows, standard_text
from gcvqae.data.reading.shape import Shape, find_shape
from gcvqae.data.reading.table import RawTable, join_parts, shown
from gcvqae.errors import GcvqaeError

BLOCK_SIZE = 1 << 20
_HEAD_LINES = 200
_HEAD_LINE_SIZE = 50_000
_MAX_THREADS = 8  # one thread feeds them, and keeps no more than these busy

OpenText = Callable[[], AbstractContextManager[TextIO]]


def open_delimited(open_text: OpenText, options: ReadOptions, one_column: bool = False) -> RawTable:
    with open_text() as text:
        lines = islice(text, _HEAD_LINES)
        head = "".join(line if len(line) < _HEAD_LINE_SIZE else line[:_HEAD_LINE_SIZE] + "\n" for line in lines)
    shape = find_shape(head, options, one_column)
    if shape.is_lists:
        names = ["first on each line", "rest of the line"]
        parse = _parse_lists
    else:
        names = shape.header or [f"column {place + 1}" for place in range(shape.width)]
        parse = _parse_table

    def load(places: list[int]) -> list[pa.ChunkedArray]:
        with open_text() as text:
            for _ in range(shape.first_line):
                text.readline()
            parts = _in_parallel(partial(parse, shape, places), _blocks(text, shape.separator))
            return join_parts(within_memory(parts), len(places))

    has_header = shape.header is not None
    return RawTable(
        names,
        load,
        has_header=has_header and not shape.is_lists,
        sample=shape.sample or [[]],
        separator=shape.separator,
        lines_skipped=shape.first_line - has_header,
    )


def _blocks(text: TextIO, separator: str) -> Iterator[str]:
    """Runs of whole rows."""
    while block := text.read(BLOCK_SIZE) + text.readline():
        rest = []
        size = 0
        if ends_inside_quotes(block, separator):
            for line in islice(text, 10_000):
                rest.append(line)
                size += len(line)
                if line.count('"') % 2 or size > LONGEST_LINE:
                    break
        yield block + "".join(rest)


def _in_parallel(parse: Callable[[str], list[pa.Array]], blocks: Iterator[str]) -> Iterator[list[pa.Array]]:
    """Like `Executor.map`, but holding only a few blocks at a time."""
    threads = min(pa.cpu_count(), _MAX_THREADS)
    # Once it has freed a large array, glibc keeps each block's scratch memory instead of faulting it in again.
    np.empty(30 << 20, np.uint8)
    pending: deque[Future[list[pa.Array]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for block in blocks:
            pending.append(pool.submit(parse, block))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _parse_table(shape: Shape, places: list[int], block: str) -> list[pa.Array]:
    if shape.separator == " " and ("  " in block or "\n " in block):
        return _parse_uneven(shape, places, block)
    data = standard_text(block, shape.separator).encode()
    delimiter = delimiter_for(shape.separator)
    columns = integer_columns(data, delimiter, shape.width, places)
    if columns is not None:
        return columns
    names = [str(place) for place in range(shape.width)]
    wanted = [names[place] for place in places]
    try:
        columns = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                check_utf8=False, include_columns=wanted, column_types=dict.fromkeys(wanted, pa.string())
            ),
        ).columns
    except pa.ArrowInvalid:
        return _parse_uneven(shape, places, block)
    return [packed(column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()) for column in columns]


def _parse_uneven(shape: Shape, places: list[int], block: str) -> list[pa.Array]:
    """Short rows are filled with blanks. In a long row, there is no telling which value belongs where."""
    rows = [row for _, row in split_rows(block, shape.separator)]
    for row in rows:
        if len(row) > shape.width and "".join(row[shape.width :]).strip():
            hint = "" if shape.header else " If each line is a user and then their items, add --layout lists."
            raise GcvqaeError(
                f"The table has {shape.width} columns, but this row has {len(row)}: {shown(row)}. "
                f"Put quotes around values that hold {shape.separator!r}, or set --separator.{hint}"
            )
    return [packed(pa.array([row[p] if p < len(row) else "" for row in rows], pa.string())) for p in places]


def _parse_lists(shape: Shape, places: list[int], block: str) -> list[pa.Array]:
    users: list[str] = []
    items: list[str] = []
    for _, row in split_rows(block, shape.separator):
        user = row[0] if row else ""
        their_items = list(filter(None, row[1:])) or [""]
        users += [user] * len(their_items)
        items += their_items
    columns = users, items
    return [packed(pa.array(columns[place], pa.string())) for place in places]
