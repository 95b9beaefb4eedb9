"""Reading a later log as a model's training log was read."""

from gcvqae.data.account import Reading
from gcvqae.data.reading.names import plain
from gcvqae.data.reading.options import ReadOptions
from gcvqae.data.reading.table import RawTable
from gcvqae.errors import GcvqaeError

_ID_ROLES = ("user", "item")


def expecting_ids(options: ReadOptions, earlier: Reading) -> ReadOptions:
    """For opening a file: the earlier names of the user and item columns help to tell its header."""
    names = {f"{role}_column": earlier.columns.get(role) for role in _ID_ROLES}
    return options.model_copy(update={key: name for key, name in names.items() if getattr(options, key) is None})


def recalled(options: ReadOptions, earlier: Reading, table: RawTable) -> ReadOptions:
    """What `options` leave open is set as it was before, wherever the table has those columns."""
    if earlier.users_are_lines and options.layout is None and not table.has_header:
        raise GcvqaeError("The model was trained on baskets. Say what a line is here, such as with --layout baskets.")
    present = set(map(plain, table.names))
    if not table.has_header and not all(plain(earlier.columns.get(role, "")) in present for role in _ID_ROLES):
        present = set()  # positions mean something else in a narrower table
    asked = options.model_dump(exclude_none=True)
    taken = {plain(str(name)) for key, name in asked.items() if key.endswith("_column")}
    columns = {
        f"{role}_column": name
        for role, name in earlier.columns.items()
        if name == "none" or plain(name) in present - taken
    }
    if options.min_rating is not None and columns.get("rating_column") == "none":
        del columns["rating_column"]
    values = columns | {"date_order": earlier.date_order, "ordered": earlier.ordered, "unrated": earlier.unrated}
    changes: dict[str, object] = {key: value for key, value in values.items() if key not in asked}

    unfiltered = present - {plain(condition.column) for condition in options.conditions}
    conditions = zip(earlier.where, ReadOptions(where=earlier.where).conditions, strict=True)
    kept = [text for text, condition in conditions if plain(condition.column) in unfiltered]
    return options.model_copy(
        update=changes | {"where": (*options.where, *kept), "guest": options.guest or earlier.guests}
    )
