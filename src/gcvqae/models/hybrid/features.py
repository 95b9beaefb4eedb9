"""What the ranker knows of each candidate. A new signal is one more entry of FEATURES.

A model file names the features that its ranker learnt from, so a feature's meaning must never change.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from gcvqae.kernels.arrays import Array, at_least, namespace, pick, row_maxima
from gcvqae.kernels.rowwise import log_softmax
from gcvqae.kernels.sparse import SparseRows
from gcvqae.models.hybrid.sources import Signals, squash


class Candidates(NamedTuple):
    """Some histories, and rows x places items for them."""

    likes: SparseRows
    items: Array
    signals: Signals  # every source's, and "blend"
    log_counts: Array  # of the users of each item in the catalogue


class Feature(NamedTuple):
    values: Callable[[Candidates], Array]  # rows x places, or a column
    source: str | None = None  # the one that it needs


def _behind_best(candidates: Candidates) -> Array:
    return candidates.signals["blend"] - row_maxima(candidates.signals["blend"])


def _history_popularity(candidates: Candidates) -> Array:
    likes = candidates.likes
    return (likes.row_sums(pick(candidates.log_counts, likes.columns)) / at_least(likes.lengths, 1))[:, None]


def _log(values: Array) -> Array:
    return namespace(values).log(values)


BASE_FEATURE = "behind_best"  # a ranker starts by giving this as its score
FEATURES = {
    BASE_FEATURE: Feature(_behind_best),
    "network": Feature(lambda candidates: log_softmax(candidates.signals["network"]), "network"),
    "smooth": Feature(lambda candidates: candidates.signals["smooth"], "smooth"),
    "sharp": Feature(lambda candidates: candidates.signals["sharp"], "sharp"),
    "dense": Feature(lambda candidates: candidates.signals["dense"], "dense"),
    "support": Feature(lambda candidates: _log(1 + candidates.signals["smooth_terms"]), "smooth"),
    "concentration": Feature(lambda candidates: squash(candidates.signals["smooth_squares"] ** 0.5), "smooth"),
    "popularity": Feature(lambda candidates: candidates.log_counts[candidates.items]),
    "history_length": Feature(lambda candidates: _log(at_least(candidates.likes.lengths, 1))[:, None]),
    "history_popularity": Feature(_history_popularity),
}


def features_for(sources: Sequence[str]) -> list[str]:
    """The names of those that these sources can give."""
    return [name for name, feature in FEATURES.items() if feature.source in (None, *sources)]


def feature_values(candidates: Candidates, names: Sequence[str]) -> Array:
    """Rows x features x places."""
    blend = candidates.signals["blend"]
    n_rows, n_places = blend.shape
    values = namespace(blend).empty((n_rows, len(names), n_places), dtype=blend.dtype, device=blend.device)
    for place, name in enumerate(names):
        values[:, place] = FEATURES[name].values(candidates)
    return values
