"""How a log was read, and what became of each of its rows."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal

from pydantic import Field

from gcvqae.support.settings import Settings


class Reading(Settings):
    """What decided the meaning of a log's rows. A model reads later logs likewise, where they have those columns."""

    columns: dict[str, str] = Field(default_factory=dict)  # role -> a column's name, or "none"
    where: tuple[str, ...] = ()
    min_rating: float | None = None
    unrated: float | None = None
    guests: tuple[str, ...] = ()  # the ids that stood for no user
    users_are_lines: bool = False  # whether each line was a user of its own, as a basket is
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    ordered: bool = False  # whether each user's rows were in the order that they happened
    goal: str | None = None  # the kind of event to predict, if one was named
    has_titles: bool = False  # whether the titles came from its rows, and not from a catalogue
    repeats_are_lost: bool = False  # whether only the latest event of each user and item was kept


def _fate(label: str) -> Any:
    return field(default=0, metadata={"label": label})


@dataclass(frozen=True)
class Account:
    """Each row has exactly one fate, so the counts add up to `rows`."""

    files: tuple[str, ...] = ()
    columns: dict[str, str] = field(default_factory=dict)  # role -> the column's name
    table: str = ""  # the sheet, or the database's table
    first_event: dict[str, str] = field(default_factory=dict)  # role -> its value, as it was understood
    placeholders: dict[str, tuple[str, ...]] = field(default_factory=dict)  # role -> the values taken for blanks
    min_rating: float | None = None
    lines_skipped: int = 0  # lines that are not rows, such as a title above the header
    untimed: int = 0  # events kept although their time is missing
    where: tuple[str, ...] = ()

    used: int = _fate("used")
    repeated: int = _fate("repeated")
    low_rated: int = _fate("low-rated or disliked")
    blank: int = _fate("blank or not data")
    filtered_out: int = _fate("filtered out")
    no_user: int = _fate("with no user")
    no_item: int = _fate("with no item")
    no_number: int = _fate("with a missing or infinite number")
    not_positive: int = _fate("not positive (returns, zeros)")
    too_rare: int = _fate("below the minimum counts")

    @property
    def fates(self) -> dict[str, int]:
        return {fate.metadata["label"]: getattr(self, fate.name) for fate in fields(self) if fate.metadata}

    @property
    def rows(self) -> int:
        return sum(self.fates.values())

    def lines(self) -> list[str]:
        """The summary that every run prints, as plain text."""
        lines = []
        if self.table:
            lines.append(f"Table: {self.table}")
        if self.columns:
            lines.append("Columns: " + ", ".join(f"{role} = {name}" for role, name in self.columns.items()))
        if self.first_event:
            lines.append("For example: " + ", ".join(f"{role} {value}" for role, value in self.first_event.items()))
        if self.where:
            lines.append("Only rows where " + ", ".join(self.where))
        if self.rows:
            fates = ", ".join(f"{count:,} {label}" for label, count in self.fates.items() if count)
            lines.append(f"Rows: {self.rows:,} = {fates}")
        for role, values in self.placeholders.items():
            advice = " (--guest changes this)" if role == "user" else ""
            lines.append(f"A placeholder, and so no {role}: {', '.join(map(repr, values))}{advice}")
        if self.min_rating is not None:
            lines.append(f"Ratings below {self.min_rating:g} count as seen but not liked (--min-rating moves this)")
        if self.untimed:
            lines.append(f"Events with no time: {self.untimed:,}")
        if self.lines_skipped:
            lines.append(f"Lines skipped above the table: {self.lines_skipped:,}")
        return lines
