"""JSON Lines. Values are read as text, so that long numbers keep their digits and a key may change type."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from gcvqae.data.ids import id_text
from gcvqae.data.reading.bounds import in_parallel, within_memory
from gcvqae.data.reading.table import RawTable, Run, field_paths, is_list, leaf, shown
from gcvqae.data.reading.text import OpenText, blocks_of_lines
from gcvqae.errors import GcvqaeError

_NOT_A_RECORD = re.compile(r"\s*($|#|//|```)")
_LARGEST_EXACT = 2**53


def looks_like_json(head: str) -> bool:
    if re.match(r'\[\s*\{\s*"', head):
        raise GcvqaeError("The file is one JSON array. Save it as JSON Lines, with one object on each line.")
    first = next((line for line in head.splitlines() if not _NOT_A_RECORD.match(line)), "")
    return re.match(r'\s*\{\s*("|$)', first) is not None


def open_json_lines(open_text: OpenText) -> RawTable:
    """All of it is parsed now, since any line may bring a new key."""
    with open_text() as text:
        blocks = list(within_memory(in_parallel(_parse, blocks_of_lines(text)), lambda block: block.columns))
    names = sorted({name for block in blocks for name in block.column_names})

    def runs(places: list[int]) -> Iterator[Run]:
        for block in blocks:
            present = set(block.column_names)
            yield [_as_text(block[names[p]]) if names[p] in present else pa.nulls(len(block)) for p in places]

    return RawTable(names, runs)


def _parse(block: str) -> pa.Table:
    try:
        return _parse_with_arrow(block)
    except ValueError, AttributeError, RecursionError, pa.ArrowException:
        return _parse_by_line(block)


def _parse_with_arrow(block: str) -> pa.Table:
    data = block.encode()
    first = json.loads(block[: block.find("\n") + 1] or block)
    # Otherwise, text that looks like a date would lose its spelling.
    texts = pa.schema([(key, pa.string()) for key, value in first.items() if isinstance(value, str)])
    table = pyarrow.json.read_json(
        pa.BufferReader(data),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
        pyarrow.json.ParseOptions(explicit_schema=texts),
    )
    columns = {".".join(path): leaf(table[path[0]], path) for field in table.schema for path in field_paths(field)}
    for column in columns.values():
        values = pc.list_flatten(column, recursive=True) if is_list(column.type) else column
        if pa.types.is_floating(values.type) and (pc.max(pc.abs(values)).as_py() or 0) > _LARGEST_EXACT:
            raise ValueError("a long number has lost digits")
    return pa.table(columns)


def _parse_by_line(block: str) -> pa.Table:
    records = [_record(line) for line in re.split("[\r\n]", block) if not _NOT_A_RECORD.match(line)]
    columns = {}
    for name in dict.fromkeys(name for record in records for name in record):
        cells = [record.get(name) for record in records]
        if any(isinstance(cell, list) for cell in cells):
            cells = [cell if cell is None or isinstance(cell, list) else [cell] for cell in cells]
        columns[name] = pa.array(cells)
    return pa.table(columns)


def _record(line: str) -> dict[str, Any]:
    try:
        record = json.loads(line, parse_int=str)
        if isinstance(record, dict):
            return _flat(record)
    except ValueError, RecursionError:
        pass
    raise GcvqaeError(f"Each line must be one JSON object, but this is not: {shown([line])}.")


def _flat(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Text and lists of text, under the names that `field_paths` would give."""
    cells: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, dict):
            cells |= _flat(value, f"{prefix}{key}.")
        elif isinstance(value, list) and any(isinstance(member, dict) for member in value):
            lists: dict[str, list[str | None]] = defaultdict(lambda: [None] * len(value))  # noqa: B023 (used at once)
            for place, member in enumerate(value):
                for name, cell in _flat({key: member}, prefix).items():
                    lists[name][place] = _text(cell)
            cells |= lists
        else:
            cells[prefix + key] = list(map(_text, value)) if isinstance(value, list) else _text(value)
    return cells


def _text(value: Any) -> str | None:
    return None if value is None else str(value).lower() if isinstance(value, bool) else id_text(value)


def _as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_floating(column.type):  # whole numbers among them must not turn to 1.2e+10
        is_whole = pc.and_(pc.is_finite(column), pc.equal(column, pc.floor(column)))
        wholes = pc.if_else(is_whole, column, None).cast(pa.int64()).cast(pa.string())
        return wholes if wholes.null_count == column.null_count else pc.coalesce(wholes, column.cast(pa.string()))
    if not is_list(column.type):
        return column.cast(pa.string())
    return column if pa.types.is_nested(column.type.value_type) else column.cast(pa.list_(pa.string()))
