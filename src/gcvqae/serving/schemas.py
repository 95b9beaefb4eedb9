"""Requests, replies and their limits. The OpenAPI description is made from these."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, StrictInt, ValidationInfo
from pydantic.json_schema import SkipJsonSchema

from gcvqae.scoring.rules import CAP, MAX_RULE_LENGTH, MAX_RULES, RULE_START

MAX_BODY_BYTES = 4 * 2**20
MAX_K = 1000
MAX_HISTORY = 10_000
MAX_FILTER = 100_000
MAX_BATCH = 256
MAX_PAIRS = 1000
MAX_EXPLAINED = 100
MAX_ID_LENGTH = 1000

# JSON does not tell 5.0 from 5.
_WHOLE = BeforeValidator(lambda value: int(value) if isinstance(value, float) and value.is_integer() else value)
Text = Annotated[str, Field(max_length=MAX_ID_LENGTH)]
# In this order, the usual kinds of id are checked with no call to Python.
Id = Annotated[Text | StrictInt | SkipJsonSchema[Annotated[StrictInt, _WHOLE]], Field(union_mode="left_to_right")]
Count = Annotated[int, Field(ge=1, le=MAX_K, description="Length of the list."), _WHOLE]
# Only the first error is reported, so no list in a body is checked past it.
IdFilter = Annotated[list[Id], Field(max_length=MAX_FILTER, fail_fast=True)]
_RULE_LIST = Field(max_length=MAX_RULES, fail_fast=True)
Rules = Annotated[list[Annotated[str, Field(max_length=MAX_RULE_LENGTH, pattern=f"^{RULE_START}")]], _RULE_LIST]
Caps = Annotated[list[Annotated[str, Field(max_length=MAX_RULE_LENGTH, pattern=f"^{CAP}$")]], _RULE_LIST]


class Message(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, protected_namespaces=())


class Listing(Message):
    k: Count = 10
    # None means absent: a query string cannot spell null, so the schema does not offer it.
    allow: list[Text] | SkipJsonSchema[None] = Field(None, max_length=MAX_FILTER, description="Only these items.")
    deny: list[Text] | SkipJsonSchema[None] = Field(None, max_length=MAX_FILTER, description="Never these items.")
    only: Rules = Field([], description="Rules that an item must match, such as genres=Horror or price<20.")
    except_: Rules = Field([], alias="except", description="Rules that it must not match.")
    max_per: Caps = Field([], description="Such as brand=2: at most so many items may share a value of the column.")


class ListSettings(Listing):
    include_seen: bool = Field(False, description="Also list seen items, for repeat purchases.")
    variety: float = Field(0.0, ge=0, le=1, description="How far to trade accuracy for less popular items.")


class Explained(Message):
    explain: bool = Field(False, description=f"Give the reasons for the first {MAX_EXPLAINED} items. Slower.")


class UserSettings(ListSettings, Explained):
    pass


class Body(Message):
    """JSON has types of its own, so nothing is coerced."""

    model_config = ConfigDict(strict=True)


class Person(Body):
    user_id: Id | None = Field(None, description="A user whose stored history is used.")
    history: list[Id] = Field(
        [], max_length=MAX_HISTORY, fail_fast=True, description="Items, oldest first, that follow any stored history."
    )


class ListRequest(ListSettings, Person):
    allow: IdFilter | None = Field(None, description="Only these items.")  # type: ignore[assignment]
    deny: IdFilter | None = Field(None, description="Never these items.")  # type: ignore[assignment]


class SingleRequest(ListRequest, Explained):
    model_config = Body.model_config


def _pause(request: ListRequest, info: ValidationInfo) -> ListRequest:
    """The parser's context, if it gives one, is a function that lets other work run."""
    if info.context:
        info.context()
    return request


class BatchRequest(Body):
    requests: list[Annotated[ListRequest, AfterValidator(_pause)]] = Field(max_length=MAX_BATCH, fail_fast=True)


class ExplanationRequest(Person):
    item_id: Id
    k: Count = 5


class Pair(Body):
    user_id: Id
    item_id: Id


class ScoreRequest(Person):
    items: list[Id] = Field(
        [], max_length=MAX_HISTORY, fail_fast=True, description="Items to score for that user or history."
    )
    pairs: list[Pair] = Field([], max_length=MAX_PAIRS, fail_fast=True, description="Their rows follow the items'.")


class AudienceSettings(Message):
    k: Count = 10
    include_seen: bool | SkipJsonSchema[None] = Field(
        None, description="Whether to list users who have seen the item. By default, if the log has repeats."
    )


class Item(Message):
    item_id: str | int
    title: str | None = None


class Reason(Message):
    item_id: str | int | None = Field(description="An item of the history. Null where the item is selling fast.")
    title: str | None = None
    reason: str | None = Field(None, description='Such as "selling fast" or "bought 6 times, last 12 days ago".')
    contribution: float


class ScoredItem(Item):
    score: float
    rank: int
    reasons: list[Reason] | None = None


class Reply(Message):
    model_version: str


class ScoredItems(Message):
    items: list[ScoredItem]
    notes: list[str] = Field([], description="What may be a mistake, such as a filter of unknown ids. Absent if none.")


class ItemList(ScoredItems):
    personal: bool = Field(description="False if the list is of popular items, for want of a known history.")


class ListReply(Reply, ItemList):
    pass


class BatchReply(Reply):
    lists: list[ItemList]


class SimilarReply(Reply, ScoredItems):
    pass


class Companion(ScoredItem):
    support: int = Field(description="How many baskets held both items.")


class TogetherReply(Reply, ScoredItems):
    items: list[Companion]  # type: ignore[assignment]


class SearchReply(Reply):
    items: list[Item]
    total: int = Field(description="How many items match.")


class ItemReply(Reply, Item):
    likes: int = Field(description="How many users like it.")
    attributes: dict[str, str] = Field(description="Its values in the catalogue, as text.")


class Score(Item):
    user_id: str | int | None
    score: float | None = Field(description="Null for an item that the model knows nothing of.")
    rank: int = Field(description="Among the same user's rows.")
    seen: bool
    known_user: bool
    known_item: bool


class ScoreReply(Reply):
    scores: list[Score]


class User(Message):
    user_id: str | int


class UsersReply(Reply):
    users: list[User]
    total: int = Field(description="How many users match.")


class ScoredUser(User):
    score: float
    rank: int
    seen: bool | None = Field(None, description="In an audience: whether the user has seen the item.")


class ScoredUsersReply(Reply):
    users: list[ScoredUser]


class Event(Item):
    liked: bool
    time: str | None = Field(None, description="In UTC, such as 2025-01-31T18:00:00.")
    event: str | None = None
    rating: float | None = None
    weight: float | None = None


class EventsReply(Reply):
    events: list[Event] = Field(description="The latest, oldest first.")
    total: int = Field(description="How many the user has.")


class Table(Message):
    caption: str
    header: list[str]
    rows: list[list[str]]


class ModelReply(Reply):
    model: str
    users: int
    items: int
    events: int
    columns: list[str] = Field(description="Those of the catalogue that a rule may name.")
    validation: list[Table]
    notes: list[str]


class ExplanationReply(Reply):
    reasons: list[Reason]


class Health(Reply):
    status: str
    model: str
    reload_error: str | None = Field(description="Why the file on disk is not the model being served, if it is not.")


class Problem(Message):
    detail: str
    model_version: str
