"""Choosing, on validation, how to put the parts together."""

from collections.abc import Sequence

import numpy as np
import torch

from gcvqae.data.order import ages
from gcvqae.evaluation.future import Future
from gcvqae.evaluation.holdout import Holdout
from gcvqae.evaluation.metrics import DECIDING_METRIC, Evaluation
from gcvqae.kernels.arrays import NO_ITEM, Arrays, to_numpy
from gcvqae.kernels.top_k import top_k
from gcvqae.kernels.torch_threads import torch_map
from gcvqae.models.hybrid.examples import Examples
from gcvqae.models.hybrid.fact_names import HALF_LIVES
from gcvqae.models.hybrid.features import FEATURES
from gcvqae.models.hybrid.ranker import Ranker
from gcvqae.models.hybrid.ranker_training import (
    Schedule,
    cross_fit,
    fit_ranker,
    mean_loss,
    mean_of,
    varying_features,
    wary_of_dislikes,
)
from gcvqae.models.rules.trainers import recent_popularity
from gcvqae.scoring.fallback import WithFallback
from gcvqae.scoring.weights import under
from gcvqae.training.optimiser import spawn

OWN_PLACES, NEW_PLACES = 100, 20
_LEAST_HITS = 10  # on a kind of candidate, for the ranker to be trusted with it
SCHEDULE = Schedule(
    units=24, most_steps=lambda n_lists: min(200 + n_lists // 12, 1000), rate=0.02, prior=4, head_weight=3
)
_MEMBERS = 4
_STRANGERS_LIST = 20
_NEEDED_FOR_NEW_ITEMS = "item_new", "borrowed"


def places_for(examples: Examples, scorer: WithFallback) -> tuple[Examples, Arrays]:
    """Places for own and new items if enough of those were taken, and the examples less the kinds that get none."""
    arrays, is_new = {}, scorer.model.is_described
    if is_new is not None:
        arrays["new_in_validation"] = np.array(np.count_nonzero(is_new))
    for name, feature, count in (("own", "own", OWN_PLACES), ("new", "item_new", NEW_PLACES)):
        if feature in examples.features:
            is_of_kind = examples.values[:, examples.features.index(feature)] > 0
            is_taught = examples.hits[is_of_kind].sum() >= _LEAST_HITS
            arrays[f"places.{name}"] = np.array(count if is_taught else 0)
            if not is_taught:
                offsets, hits = examples.offsets.masked_fill(is_of_kind, -torch.inf), examples.hits * ~is_of_kind
                examples = examples._replace(
                    items=examples.items.masked_fill(is_of_kind, NO_ITEM), offsets=offsets, hits=hits
                )
    return examples.of_features(varying_features(examples)), arrays


def feature_choices(features: Sequence[str]) -> list[list[str]]:
    """All of them, and those that need no likeness by attributes, if that is another choice."""
    plain = [name for name in features if FEATURES[name].group != "attributes" or name in _NEEDED_FOR_NEW_ITEMS]
    return [list(features)] if len(plain) == len(features) else [plain, list(features)]


def ranker_for_gaps(
    examples: Examples, validation: Holdout, scorer: WithFallback, random: torch.Generator
) -> tuple[Evaluation, Ranker]:
    """And how well its lists find the targets, each list being ranked by a member that was blind to it."""
    items, found = to_numpy(examples.items), []
    for features in feature_choices(examples.features):
        ranker, scores = cross_fit(examples.of_features(features), random)
        order, _ = top_k(to_numpy(scores), items.shape[1])
        reranked = np.where(order == NO_ITEM, NO_ITEM, np.take_along_axis(items, order, 1))
        found.append((validation.judge(scorer, reranked), ranker))
    return max(found, key=lambda choice: choice[0][DECIDING_METRIC])


def rankers_for_future(examples: Examples, n_taught: int, random: torch.Generator) -> tuple[Ranker, Ranker]:
    """One that has learnt from the first `n_taught` lists alone, and one that has learnt from all in the same way."""
    lists = examples.hits.any(1).nonzero().squeeze(1)
    taught, judged = lists[lists < n_taught], lists[lists >= n_taught]

    def fitted(task: tuple[Examples, torch.Tensor, torch.Generator]) -> Ranker:
        chosen, rows, source = task
        return wary_of_dislikes(fit_ranker(chosen, rows, SCHEDULE, source), chosen)

    choices = [examples.of_features(features) for features in feature_choices(examples.features)]
    sources = spawn(random, len(choices))
    blind = torch_map(fitted, [(choice, taught, source) for choice, source in zip(choices, sources, strict=True)])
    judging = zip(blind, choices, strict=True)  # on whole lists, since two rankers have different heads
    losses = [float(mean_loss(ranker, choice, judged, head_weight=0)) for ranker, choice in judging]
    best = int(np.argmin(losses))
    members = torch_map(fitted, [(choices[best], lists, source) for source in spawn(random, _MEMBERS)])
    return blind[best], mean_of(members)


def ranker_arrays(ranker: Ranker) -> Arrays:
    return under("ranker", ranker.arrays())


def half_life_for_strangers(future: Future) -> float:
    """The one whose best sellers were taken most after the first cut."""
    window = future.taught[0]
    taken = sum(task.wanted.sum(axis=0) for task in window.tasks.values())
    event_ages = ages(window.train.histories, future.order)

    def hits(half_life: float) -> float:
        best_sellers, _ = top_k(recent_popularity(window.train, event_ages, half_life)[None], _STRANGERS_LIST)
        return float(np.take(taken, best_sellers).sum())

    return max(HALF_LIVES.values(), key=hits)
