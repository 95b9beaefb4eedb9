"""Replies as plain data, made through the same calls as the Python API."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from gcvqae.io.results import Result
from gcvqae.recommender import Recommender
from gcvqae.serving.schemas import MAX_EXPLAINED, AudienceSettings, Listing, ListRequest, Person, ScoreRequest

Entry = dict[str, Any]
_REASONS = 3
_LOOKUP_IDS = 1000


def id_array(ids: Iterable[str | int]) -> pa.Array:
    """The one form that the library always takes as ids. Text in a Python list could name a file for it to read."""
    texts = [str(value).encode() for value in ids]
    offsets = np.fromiter(accumulate(map(len, texts), initial=0), np.int32)
    # pa.array would import pandas.
    return pa.StringArray.from_buffers(len(texts), pa.py_buffer(offsets), pa.py_buffer(b"".join(texts)))


def entries(result: Result, **renamed: str) -> list[Entry]:
    """Rows with the columns that a reply has, under the reply's names."""
    wanted = renamed or {name: name for name in ("item_id", "score", "rank", "title", "support")}
    columns = {name: result[column] for name, column in wanted.items() if column in result.by_name}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _filters(listing: Listing) -> dict[str, Any]:
    given = {"allow": listing.allow, "deny": listing.deny}
    filters = {name: id_array(ids) for name, ids in given.items() if ids is not None}
    rules = {"only": listing.only, "except_": listing.except_, "max_per": listing.max_per}
    return filters | {name: texts for name, texts in rules.items() if texts}


def _knows_any(model: Recommender, ids: Sequence[str | int]) -> bool:
    parts = (ids[start : start + _LOOKUP_IDS] for start in range(0, len(ids), _LOOKUP_IDS))
    return any((model.log.items.find(part) >= 0).any() for part in parts)


def _notes(model: Recommender, listing: Listing) -> Entry:
    """The reply's `notes` field, or nothing."""
    notes = []
    if listing.allow and not _knows_any(model, listing.allow):
        notes.append("The model knows none of the ids in allow, so no item is allowed.")
    if listing.deny and not _knows_any(model, listing.deny):
        notes.append("The model knows none of the ids in deny, so no item is denied.")
    if listing.only or listing.except_:
        notes += model.resolver.rulebook.passing(tuple(listing.only), tuple(listing.except_)).notes
    return {"notes": notes} if notes else {}


def group_of(request: ListRequest) -> Hashable:
    """Requests of one group can be scored together. On a large catalogue, k decides which items are scored at all."""
    if request.user_id is not None and request.history:
        return id(request)
    given = request.allow, request.deny, request.only, request.except_, request.max_per
    filters = (None if values is None else tuple(values) for values in given)
    return request.user_id is None, request.k, *filters, request.include_seen, request.variety


def _spelled_as_stored(model: Recommender, users: list[str]) -> list[str]:
    """A result spells a known user as the model does, which "7.0" for 7 does not."""
    stored = model.log.users
    indices = stored.find(users)
    return [stored.text[at].as_py() if at >= 0 else user for user, at in zip(users, indices, strict=True)]


def lists(model: Recommender, requests: Sequence[ListRequest]) -> list[Entry]:
    """One reply for each request of a group."""
    first = requests[0]
    history: Any
    if first.user_id is None:
        owners = [str(place) for place in range(len(requests))]
        users = None
        history = {owner: id_array(request.history) for owner, request in zip(owners, requests, strict=True)}
    else:
        owners = _spelled_as_stored(model, [str(request.user_id) for request in requests])
        users = id_array(dict.fromkeys(owners))
        history = id_array(first.history) if first.history else None
    result = model.recommend(
        users, history=history, k=first.k, include_seen=first.include_seen, variety=first.variety, **_filters(first)
    )
    found, personal = defaultdict(list), {}
    for owner, is_personal, entry in zip(map(str, result["user_id"]), result["personal"], entries(result), strict=True):
        found[owner].append(entry)
        personal[owner] = is_personal
    notes = _notes(model, first)
    return [{"items": found[owner], "personal": personal.get(owner, False), **notes} for owner in owners]


def similar(model: Recommender, item: str, listing: Listing) -> Entry:
    result = model.similar_items(id_array([item]), listing.k, **_filters(listing))
    return {"items": entries(result), **_notes(model, listing)}


def together(model: Recommender, item: str, listing: Listing) -> Entry:
    result = model.together(id_array([item]), listing.k, **_filters(listing))
    return {"items": entries(result), **_notes(model, listing)}


def audience(model: Recommender, item: str, settings: AudienceSettings) -> Entry:
    return _scored_users(model.audience(id_array([item]), settings.k, include_seen=settings.include_seen))


def similar_users(model: Recommender, user: str, k: int) -> Entry:
    return _scored_users(model.similar_users(id_array([user]), k))


def _scored_users(result: Result) -> Entry:
    return {"users": entries(result, user_id="user_id", score="score", rank="rank", seen="seen")}


def scores(model: Recommender, request: ScoreRequest) -> Entry:
    rows: list[Entry] = []
    if request.items:
        user = None if request.user_id is None else id_array([request.user_id])
        rows += model.score(id_array(request.items), user=user, history=id_array(request.history))
    if request.pairs:
        rows += model.score([(str(pair.user_id), str(pair.item_id)) for pair in request.pairs])
    # A client gets its ids back as it sent them.
    asked = [(request.user_id, item) for item in request.items]
    asked += [(pair.user_id, pair.item_id) for pair in request.pairs]
    return {"scores": [row | {"user_id": user, "item_id": item} for row, (user, item) in zip(rows, asked, strict=True)]}


def stored_history_length(model: Recommender, user: str | int) -> int:
    is_known = model.log.users.find([user])[0] >= 0
    return len(model.history(id_array([user]))) if is_known else 0


def reasons(model: Recommender, person: Person, items: Sequence[str | int], k: int) -> dict[str, list[Entry]]:
    user = None if person.user_id is None else id_array([person.user_id])
    result = model.explain(id_array(items), user=user, history=id_array(person.history), k=k)
    rows = entries(result, item_id="because_of", title="because_of_title", reason="reason", contribution="contribution")
    found = defaultdict(list)
    for item, row in zip(result["item_id"], rows, strict=True):
        found[str(item)].append(row)
    return found


def explained_list(model: Recommender, request: ListRequest) -> Entry:
    (reply,) = lists(model, [request])
    leading = reply["items"][:MAX_EXPLAINED]
    if leading:
        found = reasons(model, request, [entry["item_id"] for entry in leading], _REASONS)
        for entry in leading:
            entry["reasons"] = found[str(entry["item_id"])]
    return reply
