"""Options, each declared once: default, limits, help text and search range."""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from gcvqae.errors import GcvqaeError


@dataclass(frozen=True)
class Search:
    """Where tuning looks: among `choices`, or else between two bounds."""

    low: float = 0
    high: float = 0
    log: bool = False
    choices: Sequence[Any] = ()


def option(default: Any, description: str, search: Search | None = None, **limits: Any) -> Any:
    field = Field(default, description=description, **limits)
    field.metadata.append(search)
    return field


def given[Value](value: Value | None) -> Value:
    """An option that was None until the log's statistics filled it in."""
    if value is None:
        raise ValueError("an option has no value")
    return value


class Settings(BaseModel):
    """Frozen and checked. A mistake is refused in words."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise GcvqaeError(" ".join(map(self._explain, error.errors()))) from None

    @classmethod
    def _explain(cls, problem: Any) -> str:
        if not problem["loc"]:
            return str(problem["ctx"]["error"])
        name = str(problem["loc"][0])
        if problem["type"] == "extra_forbidden":
            known = get_close_matches(name, cls.model_fields, cutoff=0.5) or cls.model_fields
            return f"There is no option {name!r}. " + (f"Try: {', '.join(known)}." if known else "This takes none.")
        reason = problem["msg"].removeprefix("Value error, ")
        return f"Option {cls.spelled(name)}={problem['input']!r:.80}: {reason[:1].lower()}{reason[1:]}."

    @classmethod
    def spelled(cls, name: str) -> str:
        """An option's name as the user writes it."""
        return name

    @classmethod
    def search_space(cls) -> dict[str, Search]:
        notes = ((name, note) for name, field in cls.model_fields.items() for note in field.metadata)
        return {name: note for name, note in notes if isinstance(note, Search)}
