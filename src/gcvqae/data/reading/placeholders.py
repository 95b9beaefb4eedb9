"""Values that stand for no user or no item, such as NA or the 0 that a shop gives all its guests."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gcvqae.data.reading.labels import NOBODY, Labels
from gcvqae.errors import GcvqaeError

_NUMBER_FOR_NOBODY = re.compile(r"0[0-]*|-\d+")
_SAMPLED_ROWS, _FIRST_IDS = 100_000, 100
_LEAST_ROWS, _MANY_IDS = 5, 20
_DWARFING, _DWARFING_WITH_ANY_NAME = 3, 10  # times the rows of the next busiest
_LARGE_SHARE = 0.2


class _Busiest(NamedTuple):
    id: str
    next_id: str
    lead: float
    share: float
    n_ids: int


def words_among_numbers(ids: Labels) -> list[str]:
    """Such words as NA and NULL, where every other id is a whole number."""
    if pa.types.is_integer(ids.values.type) or _words_among(ids.values[:_FIRST_IDS]) is None:
        return []
    words = _words_among(ids.values)
    if words is None or len(words) + ids.values.null_count == len(ids.values):
        return []
    return words.unique().to_pylist()


def _words_among(ids: pa.Array) -> pa.Array | None:
    """The ids that are no numbers, or None if any of those could be somebody's."""
    words = ids.filter(pc.invert(pc.match_substring_regex(ids, r"^-?\d+$")))
    return words if pc.all(pc.match_substring_regex(words, NOBODY), min_count=0).as_py() else None


def lone_minus_one(ids: Labels) -> list[str]:
    """-1, if no other id is negative."""
    if pa.types.is_integer(ids.values.type):
        return ["-1"] if pc.min(ids.values).as_py() == -1 else []
    negatives = ids.values.filter(pc.starts_with(ids.values, "-")).unique().to_pylist()
    return negatives if negatives == ["-1"] else []


def dwarfing_placeholder(ids: Labels, items: Labels, keep: np.ndarray, role: str) -> list[str]:
    """An id with far more rows than any other, if it is spelt as a placeholder. Another such user is asked about."""
    busiest = _busiest(ids, keep)
    if busiest is None:
        return []
    if re.search(NOBODY, busiest.id) or (role == "user" and _is_number_for_nobody(busiest, ids)):
        return [busiest.id]
    is_suspect = busiest.lead >= _DWARFING_WITH_ANY_NAME and busiest.share >= _LARGE_SHARE
    is_suspect = is_suspect and role == "user" and busiest.n_ids >= _MANY_IDS
    if is_suspect and _takes_what_others_take(ids.holding([busiest.id]), items, keep):
        raise GcvqaeError(
            f"The user {busiest.id[:60]!r} has {busiest.share:.0%} of the rows, {busiest.lead:,.0f} times as many as "
            f"any other. If that stands for guests, add --guest {busiest.id[:60]!r}. If not, add --guest ''."
        )
    return []


def _takes_what_others_take(is_own: np.ndarray, items: Labels, keep: np.ndarray) -> bool:
    """Guests do. A crawler of the whole catalogue is one user, however odd."""
    of_others = np.bincount(items.indices[keep & ~is_own], minlength=len(items.values)) > 0
    return bool(of_others[items.indices[keep & is_own]].mean() >= _LARGE_SHARE)


def _is_number_for_nobody(busiest: _Busiest, ids: Labels) -> bool:
    """0 is a real user where it only heads the numbering."""
    if not _NUMBER_FOR_NOBODY.fullmatch(busiest.id):
        return False
    if busiest.id != "0" or not ids.holding(["1"]).any():
        return True
    return busiest.n_ids >= _MANY_IDS and (busiest.next_id != "1" or busiest.lead >= _DWARFING_WITH_ANY_NAME)


def _busiest(ids: Labels, keep: np.ndarray) -> _Busiest | None:
    """If it dwarfs the others."""
    step = 1 + len(keep) // _SAMPLED_ROWS
    counted = ids.values.take(ids.indices[::step][keep[::step]]).drop_null().value_counts()
    counts = counted.field("counts").to_numpy()
    if len(counts) < 2:
        return None
    second, first = np.argsort(counts, kind="stable")[-2:]
    if counts[first] < max(_LEAST_ROWS, _DWARFING * counts[second]):
        return None
    names = (str(counted.field("values")[place].as_py()) for place in (first, second))
    return _Busiest(next(names), next(names), counts[first] / counts[second], counts[first] / counts.sum(), len(counts))
