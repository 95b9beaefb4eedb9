"""What the ranker knows of each candidate. A new signal is one more entry of FEATURES.

A model file names the features that its ranker learnt from, so a feature's meaning must never change.
"""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from gcvqae.kernels.arrays import Array, at_least, namespace, pick
from gcvqae.models.hybrid.candidates import N_PROFILES, Candidates
from gcvqae.models.hybrid.fact_names import FACTS
from gcvqae.models.hybrid.past import ALL, KINDS, OWN, USER, WEIGHTINGS
from gcvqae.models.hybrid.sources import squash


class Feature(NamedTuple):
    group: str
    values: Callable[[Candidates], Array]  # rows x places, or a column
    needs: tuple[str, ...] = ()  # sources, item facts, or what `HybridScorer.features` says of the log


def _log(values: Array) -> Array:
    return namespace(values).log(values)


def _history_popularity(candidates: Candidates) -> Array:
    likes = candidates.evidence.likes
    return (likes.row_sums(pick(candidates.tables.log_counts, likes.columns)) / at_least(likes.lengths, 1))[:, None]


def _history_trend(candidates: Candidates) -> Array:
    """Whether the user takes what is rising or what is fading, as their recent items tell."""
    likes, trends = candidates.evidence.likes, candidates.tables.facts["trend_long"]
    total = likes.row_sums(likes.values * pick(trends, likes.columns))
    return (total / at_least(likes.row_sums(likes.values), 1e-6))[:, None]


def _shared_trend(candidates: Candidates) -> Array:
    return _history_trend(candidates) * candidates.tables.facts["trend_long"][candidates.items]


def _signal(group: str, source: str) -> Feature:
    return Feature(group, lambda candidates: candidates.signal(source), (source,))


def _weighted(group: str, source: str, weighting: str, *needs: str) -> Feature:
    place = WEIGHTINGS.index(weighting)
    return Feature(group, lambda candidates: candidates.weighted(source)[:, :, place], ("past", source, *needs))


def _against_best(feature: Feature, *needs: str) -> Feature:
    values = feature.values
    return Feature(
        feature.group, lambda candidates: candidates.behind_best(values(candidates)), (*feature.needs, *needs)
    )


def _cosine(place: int) -> Feature:
    needs = ("attributes",) if place == ALL else ("attributes", "order")
    return Feature("attributes", lambda candidates: candidates.cosines()[place], needs)


def _fact(name: str) -> Feature:
    group = {"rating": "strength", "disliked": "strength", "new": "attributes"}.get(name, "item")
    return Feature("kinds" if "kind" in name else group, lambda found: found.tables.facts[name][found.items], (name,))


def _own(place: int, name: str) -> Feature:
    return Feature("kinds" if "kind" in name else "own", lambda candidates: candidates.own()[place], ("past",))


def _user(place: int) -> Feature:
    return Feature("user", lambda candidates: candidates.user()[place], ("order",))


BASE_FEATURE = "behind_best"  # a ranker starts by giving this as its score
DISLIKE_FEATURE = "smooth_disliked"
FEATURES = {
    BASE_FEATURE: Feature("base", lambda candidates: candidates.behind_best(candidates.signal("blend"))),
    "network": Feature("taste", lambda candidates: candidates.log_shares(candidates.signal("network")), ("network",)),
    "smooth": _signal("taste", "smooth"),
    "sharp": _signal("taste", "sharp"),
    "dense": _signal("taste", "dense"),
    "support": Feature("taste", lambda candidates: _log(1 + candidates.detail("smooth", "terms")), ("no order",)),
    "concentration": Feature(
        "taste", lambda candidates: squash(candidates.detail("smooth", "squares") ** 0.5), ("no order",)
    ),
    "like_leaders": Feature("taste", Candidates.likeness_to_leaders, ("no order",)),
    "popularity": Feature("base", lambda candidates: candidates.tables.log_counts[candidates.items]),
    "history_length": Feature("base", lambda candidates: _log(at_least(candidates.evidence.likes.lengths, 1))[:, None]),
    "history_popularity": Feature("base", _history_popularity),
    "network_logit": Feature("taste", lambda candidates: candidates.signal("network"), ("order",)),
    "smooth_behind_best": _against_best(_signal("taste", "smooth"), "order"),
    **{f"smooth_{name}": _weighted("taste", "smooth", name, "order") for name in ("all", "recent", "last")},
    "smooth_strong": _weighted("strength", "smooth", "strong"),
    DISLIKE_FEATURE: _weighted("strength", "smooth", "disliked"),
    **{f"smooth_{kind}": _weighted("kinds", "smooth", kind, "kinds") for kind in KINDS[:-1]},
    **{f"after_{name}": _weighted("order", "after", name) for name in ("recent", "last")},
    "after_behind_best": _against_best(_signal("order", "after")),
    **{f"beside_{name}": _weighted("order", "beside", name) for name in ("recent", "last")},
    **{f"alike_{name}": _cosine(place) for place, name in enumerate(WEIGHTINGS[:N_PROFILES])},
    "borrowed": _signal("attributes", "borrowed"),
    **{f"item_{name}": _fact(name) for name in FACTS},
    "history_trend": Feature("item", _history_trend, ("timed sequences",)),
    "shared_trend": Feature("item", _shared_trend, ("timed sequences",)),
    **{name: _own(place, name) for place, name in enumerate(OWN)},
    **{f"user_{name}": _user(place) for place, name in enumerate(USER)},
}


def features_for(available: Collection[str]) -> list[str]:
    """The names of those whose needs are met."""
    return [name for name, feature in FEATURES.items() if all(need in available for need in feature.needs)]


def feature_values(candidates: Candidates, names: Sequence[str]) -> Array:
    """Rows x features x places."""
    blend = candidates.signal("blend")
    n_rows, n_places = blend.shape
    values = namespace(blend).empty((n_rows, len(names), n_places), dtype=blend.dtype, device=blend.device)
    for place, name in enumerate(names):
        values[:, place] = FEATURES[name].values(candidates)
    return values
