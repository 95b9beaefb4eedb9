"""Replies that show what a model holds, for its page."""

from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from gcvqae.data.events import filled_column
from gcvqae.data.ids import UNKNOWN
from gcvqae.data.order import date_text
from gcvqae.io.results import Result
from gcvqae.recommender import Recommender
from gcvqae.scoring import tables
from gcvqae.serving.answers import Entry, entries, id_array

_LONGEST_VALUE = 500


def summary(model: Recommender) -> Entry:
    return {
        "model": model.options.name,
        "users": len(model.log.users),
        "items": len(model.catalogue),
        "events": len(model.log),
        "columns": list(model.resolver.rulebook.columns),
        "validation": [table._asdict() for table in model.report.tables()],
        "notes": model.report.notes,
    }


def items_matching(model: Recommender, text: str, k: int) -> Entry:
    found, total = model.lookups.search.find(text, k)
    return {"items": entries(Result(tables.item_columns(model.catalogue, found))), "total": total}


def item_details(model: Recommender, item: str) -> Entry:
    indices = model.resolver.item_indices(id_array([item]))
    (named,) = entries(Result(tables.item_columns(model.catalogue, indices)))
    values = {name: column[indices[0]].as_py() for name, column in model.catalogue.attributes.items()}
    texts = {name: str(value)[:_LONGEST_VALUE] for name, value in values.items() if value is not None}
    return named | {"likes": int(model.scorer.item_counts[indices[0]]), "attributes": texts}


def users_matching(model: Recommender, text: str, k: int) -> Entry:
    """The one whose id it is, and then those whose id holds it. With no text, users from all over the model."""
    users = model.resolver.stored.users
    if not text:
        return {"users": _named(model, np.arange(0, len(users), max(len(users) // k, 1))[:k]), "total": len(users)}
    matches = np.flatnonzero(pc.match_substring(users.text, text, ignore_case=True).to_numpy(zero_copy_only=False))
    (named,) = users.find([text])
    if named != UNKNOWN:
        matches = np.append(named, matches[matches != named])
    return {"users": _named(model, matches[:k]), "total": len(matches)}


def _named(model: Recommender, users: np.ndarray) -> list[Entry]:
    return [{"user_id": model.log.users.values[user].as_py()} for user in users.tolist()]


def latest_events(model: Recommender, user: str, k: int) -> Entry:
    history = model.resolver.batch(id_array([user]), strict=True).histories
    total = len(history.item_indices)
    latest = history.select(np.arange(total) >= total - k)
    events = list(Result(tables.event_columns(model.catalogue, replace(latest, times=None))))
    for event, time in zip(events, filled_column(latest, "times"), strict=True):
        event["time"] = None if np.isnan(time) else date_text(time)
    return {"events": events, "total": total}
