"""Users' own ids, and the row or column index of each."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcvqae.errors import GcvqaeError
from gcvqae.support.forks import built_once

UNKNOWN = -1
_FLOATS = float, np.floating
_WHOLE_NUMBER = r"^(0|-?[1-9][0-9]*)\.0+$"
_SCANNED_IDS = 100_000  # with more than this, a table of them takes longer to build than a few scans
_MOST_SCANS = 16


def id_text(value: Any) -> str:
    """The spelling by which an id is matched, so that 17850, 17850.0 and "17850" are one id."""
    if isinstance(value, _FLOATS) and float(value).is_integer():
        return str(int(value))
    return str(value)


def text_array(texts: Sequence[str | None]) -> pa.Array:
    """Half of a surrogate pair, which Arrow cannot hold, becomes a question mark."""
    return pa.array([None if text is None else text.encode(errors="replace") for text in texts], pa.large_string())


class Ids:
    """Distinct ids, either all text or all integers. An id's position is its index."""

    def __init__(self, values: pa.Array) -> None:
        self.values = values
        self._scans = 0

    @classmethod
    def in_order(cls, distinct: pa.Array) -> tuple[Ids, np.ndarray]:
        """Sort distinct ids, and give the index of each.

        Short before long puts digit strings in numeric order, so indices depend neither on the order of a log's rows
        nor on whether its ids came as text or as integers.
        """
        text = distinct.cast(pa.large_string())
        keys = pa.table({"length": pc.binary_length(text), "text": text})
        order = pc.sort_indices(keys, [("length", "ascending"), ("text", "ascending")]).to_numpy()
        indices = np.empty(len(order), np.int32)
        indices[order] = np.arange(len(order), dtype=np.int32)
        values = distinct if pa.types.is_integer(distinct.type) else text
        return cls(values.take(order)), indices

    def __len__(self) -> int:
        return len(self.values)

    @property
    def are_integers(self) -> bool:
        return bool(pa.types.is_integer(self.values.type))

    @cached_property
    def text(self) -> pa.Array:
        return self.values.cast(pa.large_string())

    @built_once
    def index_by_text(self) -> dict[str, int]:
        return dict(zip(self.text.to_pylist(), range(len(self)), strict=True))

    def find(self, wanted: Ids | Sequence[Any]) -> np.ndarray:
        """The index of each wanted id, or UNKNOWN. Only a whole number may shed a `.0` to match."""
        if isinstance(wanted, Ids):
            return self._find_by_scanning(wanted.text)
        if "index_by_text" not in vars(self) and len(self) > _SCANNED_IDS and self._scans < _MOST_SCANS:
            self._scans += 1
            return self._find_by_scanning(text_array(list(map(id_text, wanted))))
        try:
            return np.fromiter(map(self.index_by_text.__getitem__, map(str, wanted)), np.int32, len(wanted))
        except KeyError:
            return np.fromiter(map(self._find_one, map(id_text, wanted)), np.int32, len(wanted))

    def _find_one(self, text: str) -> int:
        index = self.index_by_text.get(text, UNKNOWN)
        whole = re.fullmatch(_WHOLE_NUMBER, text) if index == UNKNOWN and "." in text else None
        return self.index_by_text.get(whole[1], UNKNOWN) if whole else index

    def _find_by_scanning(self, wanted: pa.Array) -> np.ndarray:
        found = _places(wanted, self.text)
        missed = np.flatnonzero(found == UNKNOWN)
        whole = pc.replace_substring_regex(wanted.take(missed), _WHOLE_NUMBER, r"\1")
        if not whole.equals(wanted.take(missed)):
            found[missed] = _places(whole, self.text)
        return found

    def take(self, indices: np.ndarray) -> Ids:
        return Ids(self.values.take(indices))

    def fits_type(self, others: Ids) -> np.ndarray:
        """Which of `others` could stand among these ids, with no change to their type or spelling."""
        if not self.are_integers or others.values.type == self.values.type:
            return np.ones(len(others), bool)
        spelled_plainly = pc.match_substring_regex(others.text, r"^(0|-?[1-9][0-9]{0,19})$").fill_null(False)
        fits = spelled_plainly.to_numpy(zero_copy_only=False)
        limits = np.iinfo(self._widest_type.to_pandas_dtype())
        for place in np.flatnonzero(fits & (pc.binary_length(others.text).fill_null(0).to_numpy() > 18)):
            fits[place] = limits.min <= int(others.text[place].as_py()) <= limits.max
        return fits

    def extended(self, added: Ids, role: str) -> Ids:
        """These ids, then `added`. Integers stay integers and text stays text, or it is refused."""
        if not len(added):
            return self
        misfits = added.take(np.flatnonzero(~self.fits_type(added)))
        if len(misfits):
            raise GcvqaeError(
                f"The model's {role} ids are integers, and the new {role} {misfits.text[0].as_py()[:60]!r} is not "
                "one of their kind. Correct it, or train again with ids that are text."
            )
        return Ids(pa.concat_arrays([self.in_own_type(self), self.in_own_type(added)]))

    def in_own_type(self, others: Ids) -> pa.Array:
        return others.values.cast(self._widest_type)

    @property
    def _widest_type(self) -> pa.DataType:
        is_narrow = self.are_integers and self.values.type != pa.uint64()
        return pa.int64() if is_narrow else self.values.type


def _places(wanted: pa.Array, among: pa.Array) -> np.ndarray:
    """The shorter of the two is the one that gets hashed."""
    if len(wanted) >= len(among):
        return pc.index_in(wanted, among).fill_null(UNKNOWN).to_numpy().astype(np.int32)
    distinct = wanted.dictionary_encode(null_encoding="encode")
    matches = pc.index_in(among, distinct.dictionary).fill_null(UNKNOWN).to_numpy()
    matched = np.flatnonzero(matches != UNKNOWN)
    places = np.full(len(distinct.dictionary), UNKNOWN, np.int32)
    places[matches[matched]] = matched
    return places[distinct.indices.to_numpy()]
