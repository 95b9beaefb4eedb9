"""Columns of ids, titles and other labels. Each distinct value is cleaned once, however many rows hold it."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcvqae.data.ids import Ids
from gcvqae.data.reading.factorize import factorize
from gcvqae.data.reading.table import RawTable
from gcvqae.data.spreadsheet import unguard_formulas
from gcvqae.errors import GcvqaeError

_PADDING = " \t\r\n\0\xa0\u202f\u3000\u200b\ufeff"
TOTAL = r"(?i)^(grand |sub)?(totals?|sum|summe|gesamt):?$"
_INTEGER = r"^(0|-?[1-9]\d*)(\.0+)?$"


@dataclass(frozen=True)
class Labels:
    """Row r holds `values[indices[r]]`. Values may repeat, and null is a blank."""

    values: pa.Array
    indices: np.ndarray

    def rows(self, marked: pa.Array) -> np.ndarray:
        """Which rows hold one of the marked values."""
        if not pc.any(marked).as_py():
            return np.zeros(len(self.indices), bool)
        return marked.fill_null(False).to_numpy(zero_copy_only=False)[self.indices]

    def blank_rows(self) -> np.ndarray:
        return self.rows(self.values.is_null())

    def text(self) -> pa.Array:
        return self.values.cast(pa.large_string())


def encode(column: pa.ChunkedArray) -> Labels:
    return Labels(*factorize(column))


def read_labels(column: pa.ChunkedArray, table: RawTable, name: str) -> Labels:
    """Integers or text. Delimited text loses its padding and its formula guard; other text stays as given."""
    if pa.types.is_nested(column.type):
        raise GcvqaeError(f"The column {name!r} holds lists or records. Give one value in each row.")
    if isinstance(column.type, pa.BaseExtensionType):
        texts = [None if value is None else str(value) for value in column.to_pylist()]
        column = pa.chunked_array([texts], pa.string())
    labels = encode(column)
    values = labels.values
    if pa.types.is_floating(values.type):
        values = _whole_numbers(values, name)
    if not pa.types.is_integer(values.type):
        values = values.cast(pa.large_string())
        trimmed = pc.utf8_trim(values, _PADDING)
        is_blank = pc.is_in(trimmed, pa.array(["", "```"]))  # the second closes a table pasted from Markdown
        cleaned = unguard_formulas(trimmed) if table.separator else values
        values = pc.if_else(is_blank, None, cleaned)
    return Labels(values, labels.indices)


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
        # Among numbers alone, 17850.0 is 17850, and a sheet's "Total" or a float's "nan" is not an id.
        were_floats = pc.all(pc.match_substring(ids.filter(is_integer), ".")).as_py()
        is_total = pc.and_(pc.match_substring_regex(ids, TOTAL), table.separator is not None)
        is_nan = pc.and_(pc.equal(pc.utf8_lower(ids), "nan"), were_floats)
        if pc.all(pc.or_(is_integer, pc.or_(is_total, is_nan))).as_py():
            ids = pc.if_else(is_integer, pc.replace_substring_regex(ids, r"\.0+$", ""), None)
    return Labels(ids, labels.indices)


def index_ids(labels: Labels, keep: np.ndarray | None, as_text: bool) -> tuple[Ids, np.ndarray]:
    """The ids of the kept rows, and each kept row's index."""
    values, indices = labels.values, labels.indices
    present = np.full(len(values), keep is None)
    if keep is not None:
        indices = indices[keep]
        present[indices] = True
    distinct = values.filter(present).dictionary_encode()
    distinct_values = distinct.dictionary.cast(pa.large_string()) if as_text else distinct.dictionary
    ids, order = Ids.in_order(distinct_values)
    index_of = np.zeros(len(values), np.int32)
    index_of[present] = order[distinct.indices.to_numpy()]
    if np.array_equal(index_of, np.arange(len(values))):
        return ids, indices
    return ids, index_of[indices]
