"""A user's past with an item, in words."""

import numpy as np

from gcvqae.data.events import NOW, PURCHASE, filled_column
from gcvqae.data.histories import Histories

SELLING_FAST = "selling fast"
_DAY = 86_400
_VERBS = {"cart": "carted", "view": "viewed", "click": "clicked", "play": "played", "watch": "watched"}


def own_past_in_words(history: Histories, item: int, end: float | None) -> str:
    """Such as "bought 6 times, last 12 days ago". `end` is the time of the model's last event, if it has times."""
    on_item = np.flatnonzero(history.item_indices == item)
    verbs = np.array([*map(_verb, history.kind_names), "taken"])[filled_column(history, "kinds")[on_item]]
    verb = "bought" if "bought" in verbs else verbs[-1]
    times = filled_column(history, "times")[on_item[verbs == verb]]
    dated = times[np.isfinite(times)]
    count = len(np.unique(dated)) + len(times) - len(dated)  # several rows at one moment are one occasion
    words = f"{verb} once" if count == 1 else f"{verb} {count:,} times"
    if end is None or history.times is None or np.isnan(times[-1]):
        return words
    now = history.times[np.isfinite(history.times)].max(initial=end)
    days = 0 if times[-1] == NOW else round((now - times[-1]) / _DAY)
    when = {0: "today", 1: "yesterday"}.get(days, f"{days:,} days ago")
    return f"{words}, {when}" if count == 1 else f"{words}, last {when}"


def _verb(kind: str) -> str:
    if PURCHASE.search(kind):
        return "bought"
    return next((verb for stem, verb in _VERBS.items() if stem in kind.replace("review", "")), "taken")
