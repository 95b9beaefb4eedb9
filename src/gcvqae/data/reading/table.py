"""What every kind of source is opened as: named columns that load on demand."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcvqae.data.ids import id_text
from gcvqae.errors import GcvqaeError

Run = list[pa.Array | pa.ChunkedArray]  # some columns of some rows
Runs = Callable[[list[int]], Iterable[Run]]  # all rows, of the columns at these positions
WHOLE_LINES = -1  # as a position in delimited text: each line as a list of its cells
_MOST_DIGITS = 18


class Expected(Enum):
    EVENTS = auto()
    CATALOGUE = auto()
    FILTER = auto()  # often a bare list of ids, which may hold spaces and commas


@dataclass(frozen=True)
class RawTable:
    names: list[str]
    runs: Runs
    has_header: bool = True
    sample: list[list[str]] = field(default_factory=list)  # the first rows of delimited text
    separator: str | None = None  # set for delimited text, whose ids are text even if loaded as integers
    layout: str = "table"  # what it was made from
    name: str = ""  # of a sheet or a database's table
    is_query: bool = False
    lines_skipped: int = 0
    rough_rows: int = 0  # before loading; zero if a form gives no hint
    files: tuple[str, ...] = ()

    def load(self, places: list[int]) -> list[pa.ChunkedArray]:
        return join_parts(self.runs(places), len(places))


def with_fields(schema: pa.Schema, runs: Runs) -> RawTable:
    """A table in which each field of a record is a column, named as in properties.product_id."""
    paths = [(place, path) for place, column in enumerate(schema) for path in field_paths(column)]

    def runs_of_fields(places: list[int]) -> Iterator[Run]:
        wanted = [paths[place] for place in places]
        tops = sorted({top for top, _ in wanted})
        for run in runs(tops):
            by_place = dict(zip(tops, run, strict=True))
            yield [leaf(by_place[top], path) for top, path in wanted]

    return RawTable([".".join(path) for _, path in paths], runs_of_fields)


def field_paths(column: pa.Field) -> list[tuple[str, ...]]:
    kind = column.type.value_type if is_list(column.type) else column.type
    if not pa.types.is_struct(kind):
        return [(column.name,)]
    return [(column.name, *path) for inner in kind for path in field_paths(inner)]


def leaf(column: Any, path: tuple[str, ...]) -> Any:
    """The field at `path`, which starts with the column's own name. A list of records gives a list of that field."""
    if len(path) == 1:
        return column
    if not is_list(column.type):
        return leaf(pc.struct_field(column, [path[1]]), path[1:])
    lists = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    ends = np.cumsum(pc.list_value_length(lists).fill_null(0).to_numpy())
    return pa.ListArray.from_arrays(np.append(0, ends), leaf(lists.flatten(), path))


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def flattened(lists: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """The place of each member's list, and the members."""
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    return np.arange(len(lists)).repeat(lengths), lists.flatten()


def packed(text: pa.Array) -> pa.Array:
    """As integers, which are smaller and index faster, unless that would lose anything: 007 stays text."""
    if text.type != pa.string() or not pc.all(pc.ascii_is_decimal(text[:64])).as_py():
        return text
    if not pc.all(pc.ascii_is_decimal(text)).as_py() or pc.max(pc.binary_length(text)).as_py() > _MOST_DIGITS:
        return text
    from_zero = text.filter(pc.starts_with(text, "0"))
    return text if pc.any(pc.not_equal(from_zero, "0")).as_py() else text.cast(pa.int64())


def column_of(values: Sequence[Any]) -> pa.ChunkedArray:
    """Python values as a column: of their own type if they share one, or else as text."""
    try:
        column = pa.array(values, from_pandas=True)
    except pa.ArrowException, OverflowError, TypeError:
        column = pa.array([None if _is_missing(value) else id_text(value) for value in values], pa.large_string())
    return column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])


def _is_missing(value: Any) -> bool:
    return not isinstance(value, str) and str(value) in ("None", "nan", "<NA>", "NaT")


def join_parts(parts: Iterable[Run], width: int) -> list[pa.ChunkedArray]:
    """Stack runs of rows. A column whose type differs between them becomes integers if all are whole, or else text."""
    columns = []
    pieces_by_column = list(zip(*parts, strict=True)) or [()] * width
    for pieces in pieces_by_column:
        types = {piece.type for piece in pieces if piece.null_count < len(piece)}
        if len(types) > 1:
            pieces = tuple(map(_whole_floats_as_integers, pieces))
            types = {piece.type for piece in pieces if piece.null_count < len(piece)}
        if len(types) == 1:
            (shared,) = types
            shared = pa.large_string() if pa.types.is_string_view(shared) else shared  # few functions take those
        elif types and all(map(pa.types.is_integer, types)):
            shared = pa.int64()
        else:
            shared = pa.string()
        chunks = [chunk for piece in pieces for chunk in _chunks(piece.cast(shared))]
        columns.append(pa.chunked_array(chunks, shared))
    return columns


def _whole_floats_as_integers(piece: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """As text, 12345678901.0 would be 1.2345678901e+10, and so another id than the integer in the next part."""
    if not pa.types.is_floating(piece.type):
        return piece
    finite = pc.if_else(pc.is_finite(piece), piece, None)
    if not pc.all(pc.equal(finite, pc.floor(finite)), min_count=0).as_py():
        return pa.array([None if number is None else id_text(number) for number in finite.to_pylist()], pa.string())
    largest = pc.max(pc.abs(finite)).as_py() or 0
    largest_exact = 2.0 ** (np.finfo(piece.type.to_pandas_dtype()).nmant + 1)
    if largest > largest_exact:
        raise GcvqaeError(
            "A column's type differs between the parts, and some hold floats too large to keep every digit. "
            "Save every part with the same types."
        )
    return finite.cast(pa.int64())


def _chunks(piece: pa.Array | pa.ChunkedArray) -> list[pa.Array]:
    return piece.chunks if isinstance(piece, pa.ChunkedArray) else [piece]


def shown(values: Iterable[Any], limit: int = 12) -> str:
    """A short list for a message."""
    values = list(values)
    text = ", ".join(repr(str(value)[:40]) for value in values[:limit])
    return f"{text}, ..." if len(values) > limit else text
