"""Delimited text, parsed a block at a time on all cores."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from gcvqae.data.reading.bounds import in_parallel
from gcvqae.data.reading.options import ReadOptions
from gcvqae.data.reading.quoting import delimiter_for, ends_inside_quotes, split_rows, standard_text
from gcvqae.data.reading.shape import Shape, find_shape
from gcvqae.data.reading.table import WHOLE_LINES, Expected, RawTable, Run, packed, shown
from gcvqae.data.reading.text import LONGEST_LINE, OpenText, blocks_of_lines, next_line
from gcvqae.errors import GcvqaeError

_HEAD_LINES, _LEAST_HEAD_LINES = 200, 5
_LONG_NUMBER = re.compile(rb"\d{10}")
_HEAD_SIZE = 1 << 18


def open_delimited(open_text: OpenText, options: ReadOptions, expected: Expected) -> RawTable:
    head = ""
    with open_text() as text:
        for n_lines, line in enumerate(islice(_lines(text), _HEAD_LINES)):
            head += line
            if len(head) > _HEAD_SIZE and n_lines >= _LEAST_HEAD_LINES:
                break
    shape = find_shape(head, options, one_column=expected is Expected.FILTER)

    def runs(places: list[int]) -> Iterator[Run]:
        parse = partial(_parse_lines, shape) if places == [WHOLE_LINES] else partial(_parse_table, shape, places)
        with open_text() as text:
            for _ in range(shape.first_line):
                text.readline()
            yield from in_parallel(parse, _blocks(text, shape.separator))

    has_header = shape.header is not None
    return RawTable(
        shape.header or [f"column {place + 1}" for place in range(shape.width)],
        runs,
        has_header=has_header,
        sample=shape.sample or [[]],
        separator=shape.separator,
        lines_skipped=shape.first_line - has_header,
    )


def _lines(text: TextIO) -> Iterator[str]:
    return iter(partial(next_line, text), "")


def _blocks(text: TextIO, separator: str) -> Iterator[str]:
    """Runs of whole rows."""
    for block in blocks_of_lines(text):
        rest = []
        size = 0
        if ends_inside_quotes(block, separator):
            for line in islice(_lines(text), 10_000):
                rest.append(line)
                size += len(line)
                if line.count('"') % 2 or size > LONGEST_LINE:
                    break
        yield block + "".join(rest)


def _parse_table(shape: Shape, places: list[int], block: str) -> Run:
    if shape.separator == " " and ("  " in block or "\n " in block):
        return _parse_uneven(shape, places, block)
    data = standard_text(block, shape.separator).encode()
    delimiter = delimiter_for(shape.separator)
    names = [str(place) for place in range(shape.width)]
    wanted = [names[place] for place in places]
    has_quotes = b'"' in data
    parsing = pyarrow.csv.ParseOptions(
        delimiter=delimiter, quote_char=has_quotes and '"', newlines_in_values=has_quotes, ignore_empty_lines=False
    )
    for kind in (*_integer_types(data, delimiter), pa.string()):
        with suppress(pa.ArrowInvalid):  # a blank or huge number, or an uneven row
            columns = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
                parsing,
                pyarrow.csv.ConvertOptions(
                    check_utf8=False, include_columns=wanted, column_types=dict.fromkeys(wanted, kind), null_values=[]
                ),
            ).columns
            return [
                packed(column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()) for column in columns
            ]
    return _parse_uneven(shape, places, block)


def _integer_types(data: bytes, delimiter: str) -> list[pa.DataType]:
    """The one to try, if the block starts with whole numbers alone, and Arrow would lose no sign or leading zero."""
    start = data[:1000]
    if start.translate(None, b"0123456789\r\n" + delimiter.encode()) or any(mark in data for mark in b"+-xX"):
        return []
    characters = np.frombuffer(data, np.uint8)
    is_digit = characters - ord("0") < 10
    is_zero_before_digit = (characters[:-1] == ord("0")) & is_digit[1:]
    if is_zero_before_digit[:1].any() or (is_zero_before_digit[1:] > is_digit[:-2]).any():
        return []
    return [pa.int64() if _LONG_NUMBER.search(start) else pa.int32()]


def _parse_uneven(shape: Shape, places: list[int], block: str) -> Run:
    """Short rows are filled with blanks. In a long row, there is no telling which value belongs where."""
    rows = [row for _, row in split_rows(block, shape.separator)]
    for row in rows:
        if len(row) > shape.width and "".join(row[shape.width :]).strip():
            hint = "" if shape.header else " If a line holds several items, add --layout lists or --layout baskets."
            raise GcvqaeError(
                f"The table has {shape.width} columns, but this row has {len(row)}: {shown(row)}. "
                f"Put quotes around values that hold {shape.separator!r}, or set --separator.{hint}"
            )
    return [packed(pa.array([row[p] if p < len(row) else "" for row in rows], pa.string())) for p in places]


def _parse_lines(shape: Shape, block: str) -> Run:
    rows = [row if any(row) else [] for _, row in split_rows(block, shape.separator)]
    return [pa.array(rows, pa.list_(pa.string()))]
