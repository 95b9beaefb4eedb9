"""Columns of ids, titles and other labels. Each distinct value is cleaned once, however many rows hold it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcvqae.data.ids import Ids
from gcvqae.data.reading.table import RawTable
from gcvqae.data.spreadsheet import unguard_formulas
from gcvqae.errors import GcvqaeError
from gcvqae.support.threads import parallel_map, spans, thread_count

_MOST_PARTS, _LEAST_PART_ROWS = 4, 1_000_000  # each part has its own copy of the distinct values
_CACHED_ROWS = 1 << 16  # NumPy widens indices first, which is quick while they fit the cache
_PADDING = " \t\r\n\0\xa0\u202f\u3000\u200b\ufeff"
TOTAL = r"(?i)^(grand |sub)?(totals?|sum|summe|gesamt):?$"
NOBODY = r"(?i)^[(<#]?(n/?a|nan|null|nil|none|undefined|unknown|not set|guest|anon(ymous)?|\\N|[-?.])[)>]?$"
_UUID_BYTES, _NOT_TEXT = 16, re.compile(b"[^ -~]")
_INTEGER = r"^(0|-?[1-9]\d*)(\.0+)?$"


@dataclass(frozen=True)
class Labels:
    """Row r holds `values[indices[r]]`. Values may repeat or be in no row, and null is a blank."""

    values: pa.Array
    indices: np.ndarray

    def rows(self, marked: pa.Array) -> np.ndarray:
        """Which rows hold one of the marked values."""
        if not pc.any(marked).as_py():
            return np.zeros(len(self.indices), bool)
        return marked.fill_null(False).to_numpy(zero_copy_only=False)[self.indices]

    def holding(self, texts: Sequence[str]) -> np.ndarray:
        if not texts:
            return np.zeros(len(self.indices), bool)
        return self.rows(pc.is_in(self.text(), pa.array(texts, pa.large_string())))

    def blank_rows(self) -> np.ndarray:
        return self.rows(self.values.is_null())

    def text(self) -> pa.Array:
        return self.values.cast(pa.large_string())


def encode(column: pa.ChunkedArray) -> Labels:
    """Null is a value like any other."""
    if pa.types.is_dictionary(column.type):
        column = pa.chunked_array([chunk.dictionary_decode() for chunk in column.chunks], column.type.value_type)
    if pa.types.is_null(column.type):
        column = column.cast(pa.large_string())
    if not len(column):
        return Labels(pa.array([], column.type), np.zeros(0, np.int32))
    if pa.types.is_integer(column.type) and not column.null_count:
        low, high = (end.as_py() for end in pc.min_max(column).values())
        if low >= 0 and high < 2**31 and high - low < len(column) // 2:  # close numbers need no hashing
            indices = _joined([(chunk, -low) for chunk in column.chunks])
            return Labels(pa.array(np.arange(low, high + 1), column.type), indices)
    n_parts = min(thread_count(), _MOST_PARTS, len(column) // _LEAST_PART_ROWS)
    parts = [column[start:stop] for start, stop in spans(len(column), n_parts)]
    encoded = parallel_map(lambda part: part.dictionary_encode(null_encoding="encode").chunks, parts)
    values = [chunks[-1].dictionary for chunks in encoded]
    firsts = accumulate(map(len, values[:-1]), initial=0)
    pieces = [(chunk.indices, first) for chunks, first in zip(encoded, firsts, strict=True) for chunk in chunks]
    return Labels(pa.concat_arrays(values), _joined(pieces))


def _joined(pieces: list[tuple[pa.Array, int]]) -> np.ndarray:
    """Integers as one array of indices, each piece plus its own number."""
    ends = np.cumsum([len(piece) for piece, _ in pieces])
    indices = np.empty(ends[-1], np.int32)
    for (piece, shift), part in zip(pieces, np.split(indices, ends[:-1]), strict=True):
        np.add(piece.to_numpy(), np.int32(shift), out=part, casting="unsafe")
    return indices


def read_labels(column: pa.ChunkedArray, table: RawTable, name: str) -> Labels:
    """Integers or text. Delimited text loses its padding and its formula guard; other text stays as given."""
    if pa.types.is_nested(column.type):
        raise GcvqaeError(f"The column {name!r} holds lists or records. Give one value in each row.")
    if isinstance(column.type, pa.BaseExtensionType):
        column = pa.chunked_array([chunk.storage for chunk in column.chunks], column.type.storage_type)
    labels = encode(column)
    values = labels.values
    if values.type in (pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(_UUID_BYTES)):
        values = _with_uuids_spelt(values)
    if pa.types.is_floating(values.type):
        values = _whole_numbers(values, name)
    if not pa.types.is_integer(values.type):
        values = values.cast(pa.large_string())
        trimmed = pc.utf8_trim(values, _PADDING)
        is_blank = pc.is_in(trimmed, pa.array(["", "```"]))  # the second closes a table pasted from Markdown
        cleaned = unguard_formulas(trimmed) if table.separator else values
        values = pc.if_else(is_blank, None, cleaned)
    return Labels(values, labels.indices)


def _with_uuids_spelt(values: pa.Array) -> pa.Array:
    """Other bytes must be text."""
    cells = values.to_pylist()
    filled = [cell for cell in cells if cell is not None]
    if any(len(cell) != _UUID_BYTES for cell in filled) or not any(map(_NOT_TEXT.search, filled)):
        return values
    return pa.array([cell and str(UUID(bytes=cell)) for cell in cells], pa.large_string())


def _whole_numbers(floats: pa.Array, name: str) -> pa.Array:
    """pandas turns integers to floats when one is blank. Turn them back."""
    floats = pc.if_else(pc.is_finite(floats), floats, None)
    known = floats.drop_null().to_numpy()
    if (known != np.round(known)).any():
        return floats
    largest_exact = 2.0 ** (np.finfo(known.dtype).nmant + 1)
    if (np.abs(known) > largest_exact).any():
        raise GcvqaeError(f"The column {name!r} holds floats too large to keep every digit. Load it as text.")
    return floats.cast(pa.int64())


def read_ids(column: pa.ChunkedArray, table: RawTable, name: str) -> Labels:
    labels = read_labels(column, table, name)
    ids = labels.values
    if pa.types.is_integer(ids.type):
        return labels
    is_integer = pc.match_substring_regex(ids, _INTEGER)
    if pc.any(is_integer).as_py():
        # Among numbers alone, 17850.0 is 17850, and a sheet's "Total" is not an id.
        is_total = pc.and_(pc.match_substring_regex(ids, TOTAL), table.separator is not None)
        if pc.all(pc.or_(is_integer, pc.or_(is_total, pc.match_substring_regex(ids, NOBODY)))).as_py():
            ids = pc.if_else(is_total, None, pc.replace_substring_regex(ids, r"(\d)\.0+$", r"\1"))
    return Labels(ids, labels.indices)


def index_ids(labels: Labels, keep: np.ndarray | None, as_text: bool) -> tuple[Ids, np.ndarray]:
    """The ids of the kept rows, and each kept row's index."""
    values, indices = labels.values, labels.indices
    indices = indices if keep is None else indices[keep]
    present = np.zeros(len(values), bool)
    pieces = [indices[start : start + _CACHED_ROWS] for start in range(0, len(indices), _CACHED_ROWS)]
    for piece in pieces:
        present[piece.astype(np.intp)] = True
    distinct = values.filter(present).dictionary_encode()
    distinct_values = distinct.dictionary.cast(pa.large_string()) if as_text else distinct.dictionary
    ids, order = Ids.in_order(distinct_values)
    index_of = np.zeros(len(values), np.int32)
    index_of[present] = order[distinct.indices.to_numpy()]
    if np.array_equal(index_of, np.arange(len(values))):
        return ids, indices
    return ids, np.concatenate([indices[:0], *map(index_of.take, pieces)])
