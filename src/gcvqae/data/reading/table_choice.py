"""Which of a workbook's sheets, or of a database's tables, is meant."""

from collections.abc import Mapping

from gcvqae.data.reading.names import name_fit
from gcvqae.data.reading.options import ReadOptions
from gcvqae.data.reading.shape import names_ids
from gcvqae.data.reading.table import Expected, shown
from gcvqae.errors import GcvqaeError


def choose_table(columns: Mapping[str, list[str]], options: ReadOptions, expected: Expected, kind: str) -> str:
    """The one asked for, the only one, or the only one whose columns are those of a log, or of a catalogue."""
    if not columns:
        raise GcvqaeError(f"There is no {kind} with data.")
    if options.table is not None:
        fitting = [name for name in columns if _bare(name) == _bare(options.table)]
    elif len(columns) == 1:
        fitting = list(columns)
    elif expected is Expected.EVENTS:
        fitting = [name for name, names in columns.items() if names_ids(names, options)]
    elif expected is Expected.CATALOGUE:
        fitting = [name for name, names in columns.items() if _names_items_alone(names)]
    else:
        fitting = []  # a filter that took the log for its list would deny all that was ever seen
    if len(fitting) != 1:
        advice = "--table NAME" if expected is Expected.EVENTS else "a file of its own, or ?table=NAME after a URL"
        raise GcvqaeError(f"There are these {kind}s: {shown(columns)}. Choose one with {advice}.")
    return fitting[0]


def _bare(name: str) -> str:
    return name.replace('"', "").casefold().removeprefix("public.")


def _names_items_alone(names: list[str]) -> bool:
    def has(role: str) -> bool:
        return any(name_fit(name, role) is not None for name in names)

    return len(names) > 1 and (has("item") or has("title")) and not has("user")
