"""Replies as plain data, made through the same calls as the Python API."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

from gcvqae.data.ids import id_text
from gcvqae.io.results import Result
from gcvqae.recommender import Recommender
from gcvqae.serving.schemas import MAX_EXPLAINED, ListRequest, Person

Entry = dict[str, Any]
_REASONS = 3


def entries(result: Result, **renamed: str) -> list[Entry]:
    """Rows with the columns that a reply has, under the reply's names."""
    wanted = renamed or {name: name for name in ("item_id", "score", "rank", "title")}
    columns = {name: result[column] for name, column in wanted.items() if column in result.table.column_names}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def group_of(request: ListRequest) -> Hashable:
    """Requests of one group can be scored together. k may differ, since a short list is a prefix of a long one."""
    if request.user_id is not None and request.history:
        return id(request)
    filters = (None if items is None else tuple(items) for items in (request.allow, request.deny))
    return request.user_id is None, *filters, request.include_seen, request.variety


def lists(model: Recommender, requests: Sequence[ListRequest]) -> list[Entry]:
    """One reply for each request of a group."""
    first = requests[0]
    if first.user_id is None:
        owners = [str(place) for place in range(len(requests))]
        who: dict[str, Any] = {"history": dict(zip(owners, (request.history for request in requests), strict=True))}
    else:
        # The result spells a known user as the model does, which "7.0" for 7 does not.
        owners, known = [id_text(request.user_id) for request in requests], model.log.users
        owners = [
            known.text[code].as_py() if code >= 0 else o for o, code in zip(owners, known.find(owners), strict=True)
        ]
        who = {"users": list(dict.fromkeys(owners)), "history": first.history or None}
    settings = first.model_dump(include={"allow", "deny", "include_seen", "variety"})
    result = model.recommend(**who, k=max(request.k for request in requests), **settings)
    found, personal = defaultdict(list), {}
    for owner, is_personal, entry in zip(map(str, result["user_id"]), result["personal"], entries(result), strict=True):
        found[owner].append(entry)
        personal[owner] = is_personal
    return [
        {"items": found[owner][: request.k], "personal": personal.get(owner, False)}
        for owner, request in zip(owners, requests, strict=True)
    ]


def reasons(model: Recommender, person: Person, items: Sequence[Any], k: int) -> dict[str, list[Entry]]:
    result = model.explain(list(items), user=person.user_id, history=person.history, k=k)
    rows = entries(result, item_id="because_of", title="because_of_title", contribution="contribution")
    found = defaultdict(list)
    for item, row in zip(result["item_id"], rows, strict=True):
        found[str(item)].append(row)
    return found


def explained_list(model: Recommender, request: ListRequest) -> Entry:
    (reply,) = lists(model, [request])
    if leading := reply["items"][:MAX_EXPLAINED]:
        found = reasons(model, request, [entry["item_id"] for entry in leading], _REASONS)
        for entry in leading:
            entry["reasons"] = found[str(entry["item_id"])]
    return reply
