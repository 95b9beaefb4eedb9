"""The items: their ids, titles and attributes. It may hold items that have no events."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from gcvqae.data.ids import UNKNOWN, Ids


@dataclass(frozen=True, eq=False)
class Catalogue:
    """Every column has one value for each item, which is null where the item has none."""

    ids: Ids
    titles: pa.Array | None = None
    attributes: dict[str, pa.Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.ids)

    def equals(self, other: "Catalogue") -> bool:
        mine, theirs = ([each.ids.values, each.titles, each.attributes] for each in (self, other))
        return mine == theirs

    def take(self, indices: np.ndarray) -> "Catalogue":
        return self._rows(self.ids.take(indices), pa.array(indices))

    def describing(self, ids: Ids) -> "Catalogue":
        """What this catalogue says of other ids."""
        places = self.ids.find(ids)
        return self._rows(ids, pa.array(places, mask=places == UNKNOWN))

    def _rows(self, ids: Ids, places: pa.Array) -> "Catalogue":
        titles = None if self.titles is None else self.titles.take(places)
        return Catalogue(ids, titles, {name: column.take(places) for name, column in self.attributes.items()})

    def revised_by(self, newer: "Catalogue") -> "Catalogue":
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
        if pa.types.is_nested(old.type) or pa.types.is_nested(new.type):
            return new
        old, new = old.cast(pa.large_string()), new.cast(pa.large_string())
    is_new = new.is_valid().to_numpy(zero_copy_only=False)
    return pa.concat_arrays([old, new]).take(np.arange(len(old)) + len(old) * is_new)
