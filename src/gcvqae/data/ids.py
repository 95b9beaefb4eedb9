"""Users' own ids, and the row or column number of each."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

UNKNOWN = -1


def id_text(value: Any) -> str:
    """The spelling by which an id is matched, so that 17850, 17850.0 and "17850" are one id."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)


class Ids:
    """Distinct ids, either all text or all integers. An id's position is its code."""

    def __init__(self, values: pa.Array) -> None:
        self.values = values

    @classmethod
    def in_order(cls, distinct: pa.Array) -> tuple["Ids", np.ndarray]:
        """Sort distinct ids, and give the code of each.

        Short before long puts digit strings in numeric order, so codes depend neither on the order of a log's rows
        nor on whether its ids came as text or as integers.
        """
        text = distinct.cast(pa.large_string())
        keys = pa.table({"length": pc.binary_length(text), "text": text})
        order = pc.sort_indices(keys, [("length", "ascending"), ("text", "ascending")]).to_numpy()
        codes = np.empty(len(order), np.int32)
        codes[order] = np.arange(len(order), dtype=np.int32)
        return cls((distinct if pa.types.is_integer(distinct.type) else text).take(order)), codes

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def text(self) -> pa.Array:
        return self.values.cast(pa.large_string())

    @cached_property
    def _codes(self) -> dict[str, int]:
        return dict(zip(self.text.to_pylist(), range(len(self)), strict=True))

    def find(self, wanted: "Ids | Iterable[Any]") -> np.ndarray:
        """The code of each wanted id, or UNKNOWN."""
        if isinstance(wanted, Ids):
            return pc.index_in(wanted.text, self.text).fill_null(UNKNOWN).to_numpy().astype(np.int32)
        codes = self._codes
        texts = [value if type(value) is str else id_text(value) for value in wanted]
        return np.array(
            [codes[text] if text in codes else codes.get(text.removesuffix(".0"), UNKNOWN) for text in texts], np.int32
        )

    def take(self, codes: np.ndarray) -> "Ids":
        return Ids(self.values.take(codes))
