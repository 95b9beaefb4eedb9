"""What a caller's argument is: ids, ids for each user, or a table to read. Every query asks here."""

import os
from collections.abc import Iterable, Mapping
from enum import Enum, auto
from typing import Any

import numpy as np
import pyarrow as pa

from gcvqae.data.account import Reading
from gcvqae.data.ids import UNKNOWN, Ids
from gcvqae.data.log import Log
from gcvqae.data.reading.frames import is_frame
from gcvqae.data.reading.names import name_fit, plain
from gcvqae.errors import GcvqaeError
from gcvqae.support.places import Url, names_remote_data

_FILE_ENDINGS = (
    *(".csv", ".tsv", ".txt", ".dat", ".data", ".inter", ".parquet", ".pq", ".gz", ".bz2", ".xz", ".zst"),
    *(".json", ".jsonl", ".ndjson", ".xls", ".xlsx", ".db", ".sqlite", ".sqlite3"),
)
_MOST_COLUMNS = 1000
_PLAIN_TYPES = {str, int}


class Form(Enum):
    IDS = auto()  # one id, or a flat collection of them
    PER_USER = auto()  # a mapping of users to ids
    TABLE = auto()  # anything that `read` takes
    SEVERAL = auto()  # a collection that holds some of the above


def form_of(value: Any, items: Ids, reading: Reading) -> Form:
    """Text is an id if the catalogue has it. In an Arrow array it always is, so that is the form for untrusted ids."""
    if isinstance(value, list | tuple | set | frozenset):
        return Form.IDS if _are_all_ids(value, items) else Form.SEVERAL
    if isinstance(value, pa.Array | pa.ChunkedArray):
        return Form.SEVERAL if pa.types.is_nested(value.type) else Form.IDS
    if isinstance(value, str):  # a mistyped file name must fail, not pass for an unknown item
        is_like_file = _has_file_ending(value) or names_remote_data(value)
        is_like_file = is_like_file or os.path.exists(value)  # noqa: PTH110 (Path raises on odd text)
        return Form.TABLE if is_like_file and items.find([value])[0] == UNKNOWN else Form.IDS
    if isinstance(value, Mapping):
        return Form.TABLE if is_dict_of_columns(value, reading) else Form.PER_USER
    if _is_table(value):
        return Form.TABLE
    return Form.IDS if _is_one_id(value) else form_of(as_list(value), items, reading)


def rewindable(value: Any) -> Any:
    """An iterator as a list, since telling its form would use it up."""
    return list(value) if hasattr(value, "__next__") and not _is_table(value) else value


def as_list(value: Any) -> list[Any]:
    """One thing, or any collection of things, as a list."""
    if type(value) is list:
        return value
    for method in ("to_pylist", "to_list", "tolist"):
        if hasattr(value, method):
            value = getattr(value, method)()
            break
    return [value] if _is_one_id(value) else list(value)


def as_ids(value: Any, what: str) -> list[Any]:
    """Where only ids make sense."""
    if not _is_table(value) and not isinstance(value, Mapping):
        ids = as_list(value)
        if set(map(type, ids)) <= _PLAIN_TYPES or all(map(_is_one_id, ids)):
            return ids
    raise GcvqaeError(f"Give {what} as one id or a flat list of ids.")


def is_an_id_among(member: Any, items: Ids) -> bool:
    """Within a collection, text names a file only by its ending."""
    if isinstance(member, str):
        return not _has_file_ending(member) or items.find([member])[0] != UNKNOWN
    return _is_one_id(member)


def _are_all_ids(members: Iterable[Any], items: Ids) -> bool:
    types = set(map(type, members))
    if types == {str} and "." not in "".join(members):
        return True
    return types <= {int} or all(is_an_id_among(member, items) for member in members)


def _is_one_id(value: Any) -> bool:
    if isinstance(value, str | bytes | np.generic):
        return True
    return not (isinstance(value, Iterable) or _is_table(value))


def _is_table(value: Any) -> bool:
    return is_frame(value) or isinstance(value, Log | os.PathLike | Url) or hasattr(type(value), "tocoo")


def _has_file_ending(text: str) -> bool:
    return text.lower().endswith(_FILE_ENDINGS)


def is_dict_of_columns(mapping: Mapping[Any, Any], reading: Reading) -> bool:
    """Its keys name an item column and a user column, or else it has a key that can only be an item column's."""
    if len(mapping) > _MOST_COLUMNS:
        return False
    names = [key for key in mapping if isinstance(key, str) and not key.isdecimal()]

    def naming(role: str) -> set[str]:
        trained_on = plain(reading.columns.get(role, ""))
        return {name for name in names if name_fit(name, role) is not None or plain(name) == trained_on != ""}

    item_names = naming("item")
    if any(name_fit(name, "item") == 0 or plain(name) in ("item", "sku") for name in item_names):
        return True
    return bool(item_names) and bool(naming("user") - item_names)
