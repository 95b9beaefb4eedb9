"""What every kind of source is opened as: named columns that load on demand."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcvqae.data.ids import id_text
from gcvqae.errors import GcvqaeError


@dataclass(frozen=True)
class RawTable:
    names: list[str]
    load: Callable[[list[int]], list[pa.ChunkedArray]]  # the columns at these positions
    has_header: bool = True
    sample: list[list[str]] = field(default_factory=list)  # the first rows of delimited text
    separator: str | None = None  # set for delimited text, whose ids are text even if loaded as integers
    lines_skipped: int = 0
    rough_rows: int = 0  # before loading; zero if a form gives no hint
    files: tuple[str, ...] = ()


def column_of(values: Sequence[Any]) -> pa.ChunkedArray:
    """Python values as a column: of their own type if they share one, or else as text."""
    try:
        column = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        column = pa.array([None if _is_missing(value) else id_text(value) for value in values], pa.large_string())
    return column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])


def _is_missing(value: Any) -> bool:
    return not isinstance(value, str) and str(value) in ("None", "nan", "<NA>", "NaT")


def join_parts(parts: Iterable[Sequence[pa.Array | pa.ChunkedArray]], width: int) -> list[pa.ChunkedArray]:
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
