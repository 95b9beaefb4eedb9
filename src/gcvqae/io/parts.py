"""The folder of Parquet parts that several ranks write."""

from contextlib import suppress

import pyarrow as pa

from gcvqae.errors import GcvqaeError
from gcvqae.io.files import Origin, make_folder
from gcvqae.support.places import Place

_PARTS = "part-?????-of-?????.parquet"
_COLUMNS = {"user_id", "item_id", "score", "rank", "personal"}


def check_parts_folder(folder: Place | None) -> Place:
    if folder is None or folder.suffix.lower() not in ("", ".parquet") or folder.is_file():
        raise GcvqaeError("Several ranks write a folder of Parquet parts. Name it with -o, such as -o lists.parquet.")
    for part in folder.glob(_PARTS):  # other programs name their parts in the same way
        with suppress(FileNotFoundError):  # another rank has removed it
            if not _holds_lists(part):
                raise GcvqaeError(f"{part} does not hold gcvqae's lists, so it is left as it is. Give another folder.")
    return folder


def _holds_lists(part: Place) -> bool:
    from pyarrow.parquet import read_schema

    try:
        with part.open("rb") as file:
            return set(read_schema(file).names) >= _COLUMNS
    except pa.ArrowInvalid:
        return False


def part_file(folder: Place, rank: int, ranks: int, origin: Origin) -> Place:
    """Where one rank writes its share, in a checked folder. Parts that another number of ranks left are removed."""
    make_folder(folder, origin)
    ending = f"-of-{ranks:05}.parquet"
    for old in folder.glob(_PARTS):
        if not old.name.endswith(ending):
            old.unlink(missing_ok=True)
    return folder / f"part-{rank:05}{ending}"
