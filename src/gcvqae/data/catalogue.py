"""The items: their ids, titles and attributes. It may hold items that have no events."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcvqae.data.ids import UNKNOWN, Ids
from gcvqae.errors import GcvqaeError


@dataclass(frozen=True, eq=False)
class Catalogue:
    """Every column has one value for each item, which is null where the item has none."""

    ids: Ids
    titles: pa.Array | None = None
    attributes: dict[str, pa.Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.ids)

    def equals(self, other: Catalogue) -> bool:
        mine, theirs = ([each.ids.values, each.titles, each.attributes] for each in (self, other))
        return mine == theirs

    def take(self, indices: np.ndarray) -> Catalogue:
        return self._rows(self.ids.take(indices), pa.array(indices))

    def describing(self, ids: Ids) -> Catalogue:
        """What this catalogue says of other ids."""
        places = self.ids.find(ids)
        return self._rows(ids, pa.array(places, mask=places == UNKNOWN))

    def _rows(self, ids: Ids, places: pa.Array) -> Catalogue:
        titles = None if self.titles is None else self.titles.take(places)
        return Catalogue(ids, titles, {name: column.take(places) for name, column in self.attributes.items()})

    def revised_by(self, newer: Catalogue) -> Catalogue:
        """The same items. Where `newer` has a value for one, that replaces the old."""
        newer = newer.describing(self.ids)
        attributes = self.attributes | {
            name: _revised(self.attributes.get(name), column) for name, column in newer.attributes.items()
        }
        titles = self.titles if newer.titles is None else _revised(self.titles, newer.titles)
        return Catalogue(self.ids, titles, attributes)


def _revised(old: pa.Array | None, new: pa.Array) -> pa.Array:
    if old is None:
        return new
    if old.type != new.type:
        old, new = _as_text(old), _as_text(new)
    is_new = new.is_valid().to_numpy(zero_copy_only=False)
    return pa.concat_arrays([old, new]).take(np.arange(len(old)) + len(old) * is_new)


def _as_text(column: pa.Array) -> pa.Array:
    """As a text file would have it, with | between the members of a list."""
    text = pa.large_string()
    try:
        if pa.types.is_nested(column.type):
            lists = column.cast(pa.large_list(text))
            members = lists.values.fill_null("")  # or one blank member would blank its whole cell
            lists = pa.LargeListArray.from_arrays(lists.offsets, members, mask=lists.is_null())
            return pc.binary_join(lists, pa.scalar("|", text))
        return column.cast(text)
    except pa.ArrowException:
        raise GcvqaeError(
            f"A column of the items holds {column.type} in one catalogue and something else in the other. "
            "Save it with the same type, or leave it out."
        ) from None
