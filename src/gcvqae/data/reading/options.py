"""The options of reading, declared once for Python and the command line."""

import re
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from pydantic import Field, field_validator

from gcvqae.support.settings import Settings

Column = str | int | None
_CONDITION = re.compile(r"(.+?)(!?=)(.*)", re.DOTALL)


class Condition(NamedTuple):
    column: str
    operator: str
    value: str


def flag(option: str) -> str:
    return "--" + option.replace("_", "-")


class ReadOptions(Settings):
    """How to read a log. What is left unset is worked out from the file."""

    user_column: Column = Field(None, description="Column of user ids: a name, or a position from 1.")
    item_column: Column = Field(None, description="Column of item ids.")
    rating_column: Column = Field(None, description="Column of ratings, or 'none'.")
    weight_column: Column = Field(None, description="Column of quantities or counts, or 'none'.")
    time_column: Column = Field(None, description="Column of dates or times, or 'none'.")
    title_column: Column = Field(None, description="Column of titles (in the items file, if given), or 'none'.")
    event_column: Column = Field(None, description="Column of kinds of event, such as view or purchase, or 'none'.")
    basket_column: Column = Field(None, description="Column of order or invoice numbers, or 'none'.")
    ordered: bool | None = Field(None, description="Each user's rows are in the order that they happened.")
    goal: str | None = Field(None, description="The kind of event to predict. Default: the purchase, if there is one.")
    min_rating: float | None = Field(None, description="Lowest rating that is a like. Default: mid-scale.")
    unrated: float | None = Field(None, description="A rating, such as 0, that means 'not rated'. It is a like.")
    guest: tuple[str, ...] = Field(
        (), description="A user id that stands for any guest. Repeatable. '' says none does."
    )
    where: tuple[str, ...] = Field((), description="Keep rows with COLUMN=VALUE or COLUMN!=VALUE. Repeatable.")
    min_user_items: int = Field(0, ge=0, description="Leave out users who like fewer items than this.")
    min_item_users: int = Field(0, ge=0, description="Leave out items that fewer users like than this.")
    items: Any = Field(None, description="File of item ids, with their titles and attributes.")
    items_encoding: str | None = Field(None, description="Encoding of the items file, if not that of the log.")
    encoding: str | None = Field(None, description="Text encoding, such as cp1252. Default: UTF-8.")
    separator: str | None = Field(None, min_length=1, description="Text between values, or 'tab' or 'space'.")
    header: bool | None = Field(None, description="Whether the table starts with column names.")
    layout: Literal["table", "lists", "baskets", "wide"] | None = Field(
        None,
        description="What a line is: 'table' (an event), 'lists' (a user, then their items), 'baskets' (items alone) "
        "or 'wide' (a user, then a cell for each item).",
    )
    decimal: Literal["point", "comma"] | None = Field(None, description="Decimal mark: 'point' or 'comma'.")
    date_order: Literal["dmy", "mdy", "ymd"] | None = Field(
        None, description="How to read 01/02/03: 'dmy', 'mdy' or 'ymd'."
    )
    table: str | None = Field(None, description="Sheet of a workbook, or table of a database.")
    query: str | None = Field(None, description="A SELECT statement, in place of a database's table.")

    @classmethod
    def spelled(cls, name: str) -> str:
        return flag(name)

    @property
    def conditions(self) -> list[Condition]:
        parts = (_CONDITION.findall(condition)[0] for condition in self.where)
        return [Condition(column.strip(), operator, value.strip()) for column, operator, value in parts]

    @field_validator("where", mode="before")
    @classmethod
    def _as_conditions(cls, where: Any) -> Any:
        if isinstance(where, Mapping):
            return [
                f"{column}={value}"
                for column, values in where.items()
                for value in (values if isinstance(values, list | tuple | set) else [values])
            ]
        if isinstance(where, str):
            return [where]
        return where or ()

    @field_validator("guest", mode="before")
    @classmethod
    def _as_texts(cls, guests: Any) -> Any:
        listed = guests if isinstance(guests, list | tuple | set) else [guests]
        return [str(guest) for guest in listed if guest is not None]

    @field_validator("where")
    @classmethod
    def _are_conditions(cls, where: tuple[str, ...]) -> tuple[str, ...]:
        if not all(map(_CONDITION.fullmatch, where)):
            raise ValueError("write COLUMN=VALUE or COLUMN!=VALUE")
        return where

    @field_validator("separator")
    @classmethod
    def _spelled_out(cls, separator: str | None) -> str | None:
        if separator and set(separator) & set('"\r\n\0'):
            raise ValueError("a quote or line break cannot separate values")
        return separator and {"tab": "\t", "\\t": "\t", "space": " "}.get(separator, separator)

    @field_validator("encoding", "items_encoding")
    @classmethod
    def _is_encoding(cls, encoding: str | None) -> str | None:
        try:
            "a".encode(encoding or "utf-8")
        except LookupError:
            raise ValueError(f"{encoding!r} is not a text encoding") from None
        return encoding
