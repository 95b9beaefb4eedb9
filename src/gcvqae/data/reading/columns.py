"""Which column plays which role."""

import re
from collections.abc import Callable
from dataclasses import replace

from gcvqae.data.reading.names import EVENT_VALUE, REVIEW_TEXT, ROLES, TIME_OF_DAY, name_fit, plain
from gcvqae.data.reading.options import ReadOptions, flag
from gcvqae.data.reading.shape import is_date, is_number
from gcvqae.data.reading.table import RawTable, shown
from gcvqae.errors import GcvqaeError

_CLOCK = re.compile(r"\d\d?:\d\d.*")
_DURATION = re.compile(r"\d:\d\d")  # as of a song; few logs have most of their events before ten in the morning
_UNIX_TIME = re.compile(r"([3-9]\d\d|[12][,.\s]?\d{3})([,.\s]?\d{3}){2,5}([.,]\d+)?|\d\.\d+[eE]\+?0?[89]")
_SHEETS_DAY = re.compile(r"(3[6-9]|4\d)\d{3}([.,]\d+)?")  # from 1998 to 2036
_OTHER_LAYOUTS = " If each item has a column, add --layout wide. If a row lists items, add --layout lists or baskets."


def describe(table: RawTable) -> str:
    if table.has_header or not table.sample:
        return f"The columns are {shown(table.names, 30)}."
    return f"No header was found, and the first row is {shown(table.sample[0])}."


def find_column(table: RawTable, wanted: str | int, option: str) -> int:
    """The position of the column that the user asked for."""
    wanted = str(wanted)
    for spelling in (str.strip, plain):
        found = [place for place, name in enumerate(table.names) if spelling(name) == spelling(wanted)]
        if len(found) == 1:
            return found[0]
    if re.fullmatch("[0-9]{1,6}", wanted) and 1 <= int(wanted) <= len(table.names):
        return int(wanted) - 1
    raise GcvqaeError(f"{flag(option)}: no single column is {wanted!r}. {describe(table)} Give a name or a position.")


def named_column(table: RawTable, role: str, free: list[int]) -> int | None:
    """The free column whose name fits the role best."""
    all_fits = {place: name_fit(table.names[place], role) for place in free}
    fits = {place: fit for place, fit in all_fits.items() if fit is not None}
    best = [place for place, fit in fits.items() if fit == min(fits.values())]
    if len(best) > 1 and role not in ("title", "event", "basket"):
        candidates = shown(table.names[place] for place in best)
        raise GcvqaeError(f"The {role} could be in any of {candidates}. Choose with --{role}-column NAME.")
    return best[0] if best else None


def choose_columns(table: RawTable, options: ReadOptions) -> dict[str, int]:
    """The position of each role's column.

    The role "number" is a rating or weight that no name tells apart.
    The role "value" is a rating in those events whose kind says so.
    The role "clock" may hold the time of day, if the time has only dates.
    """
    given = {role: getattr(options, f"{role}_column") for role in ROLES}
    asked = {role: wanted for role, wanted in given.items() if wanted is not None}
    if options.items is not None:
        asked["title"] = "none"
    chosen = {
        role: find_column(table, wanted, f"{role}_column")
        for role, wanted in asked.items()
        if str(wanted).lower() != "none"
    }
    open_roles = [role for role in ROLES if role not in asked]
    if table.has_header:
        _choose_by_name(table, chosen, open_roles)
    elif table.layout != "table":
        chosen = {"user": 0, "item": 1} | chosen
        if table.layout == "wide" and {"rating", "weight"} <= set(open_roles):
            chosen["number"] = 2
    else:
        _choose_by_position(table, chosen, open_roles)
    missing = [role for role in ("user", "item") if role not in chosen]
    if missing:
        fix = " ".join(f"--{role}-column NAME" for role in missing)
        no_header = ", or --no-header if that row is data" if table.has_header and table.separator else ""
        layouts = _OTHER_LAYOUTS if "item" in missing and len(table.names) > 2 else ""
        raise GcvqaeError(
            f"Cannot tell which column holds the {' and the '.join(missing)}. {describe(table)} "
            f"Add {fix}{no_header}.{layouts}"
        )
    if chosen["user"] == chosen["item"]:
        raise GcvqaeError("--user-column and --item-column must be different columns.")
    return chosen


def _free(table: RawTable, chosen: dict[str, int]) -> list[int]:
    return [place for place in range(len(table.names)) if place not in chosen.values()]


def _choose_by_name(table: RawTable, chosen: dict[str, int], open_roles: list[str]) -> None:
    table = replace(table, names=_short_names(table, chosen))
    names = list(map(plain, table.names))
    misleading = set()
    if {"score", "rank"} <= set(names):  # a ranking's scores are not ratings
        misleading.add("score")
    if any(map(REVIEW_TEXT.fullmatch, names)) and any(name_fit(name, "item") in (0, 1, 2) for name in names):
        misleading.add("title")  # that of the review
    for role in open_roles:
        place = named_column(table, role, [place for place in _free(table, chosen) if names[place] not in misleading])
        if place is not None:
            chosen[role] = place
    values = [place for place in _free(table, chosen) if EVENT_VALUE.fullmatch(names[place])]
    if values and "event" in chosen and "rating" in open_roles and "rating" not in chosen:
        chosen["value"] = values[0]
    clocks = [place for place in _free(table, chosen) if TIME_OF_DAY.fullmatch(names[place])]
    if clocks and "time" in chosen:
        chosen["clock"] = clocks[0]
    missing = {"user", "item"} - set(chosen)
    free = _free(table, chosen)
    if len(table.names) == 2 and len(missing) == len(free) == 1:
        chosen[missing.pop()] = free[0]


def _short_names(table: RawTable, chosen: dict[str, int]) -> list[str]:
    """The fields of a record that holds the user or the item go by their own names: product_id, and rating too."""
    names = table.names
    for role in ("user", "item"):
        if role in chosen or all(name_fit(name, role) is None for name in names):
            fields = [name.rpartition(".")[2] for name in names]
            place = chosen.get(role, _best_fit(fields, role))
            record = "" if place is None else names[place].removesuffix(fields[place])
            names = [name.removeprefix(record) for name in names]
    return names


def _best_fit(names: list[str], role: str) -> int | None:
    fits = [(name_fit(name, role), place) for place, name in enumerate(names)]
    return min((pair for pair in fits if pair[0] is not None), default=(None, None))[1]


def _choose_by_position(table: RawTable, chosen: dict[str, int], open_roles: list[str]) -> None:
    """The user and the item come first, then perhaps a number. The time is told by its look."""

    def mostly(place: int, test: Callable[[str], object]) -> bool:
        cells = [row[place] for row in table.sample if place < len(row) and row[place]]
        return sum(bool(test(cell)) for cell in cells) > 0.8 * len(cells)

    for role in ("user", "item"):
        if role in open_roles:
            undated = [place for place in _free(table, chosen) if not mostly(place, is_date)]
            if undated:
                chosen[role] = undated[0]
    looks_of_times = is_date, _UNIX_TIME.fullmatch, _SHEETS_DAY.fullmatch
    times = [place for place in _free(table, chosen) if any(mostly(place, look) for look in looks_of_times)]
    if times and "time" in open_roles:
        chosen["time"] = times[0]
    clocks = [p for p in _free(table, chosen) if mostly(p, _CLOCK.fullmatch) and not mostly(p, _DURATION.fullmatch)]
    if clocks and "time" in chosen:
        chosen["clock"] = clocks[0]
    rest = [place for place in _free(table, chosen) if place not in times and place > chosen.get("item", 0)]
    if rest and {"rating", "weight"} <= set(open_roles) and mostly(rest[0], is_number):
        chosen["number"] = rest[0]
