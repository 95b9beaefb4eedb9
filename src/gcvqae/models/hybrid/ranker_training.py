"""Fitting a ranker to examples."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gcvqae.kernels.torch_threads import torch_map
from gcvqae.models.hybrid.examples import Examples
from gcvqae.models.hybrid.features import BASE_FEATURE, DISLIKE_FEATURE
from gcvqae.models.hybrid.ranker import Ranker
from gcvqae.training.layers import Dense
from gcvqae.training.optimiser import Optimiser, spawn
from gcvqae.training.step import Step

FOLDS, _BATCH = 4, 64
# The logistic's slope is a quarter, so this lets the hidden units learn as fast as the direct weights.
_OUTPUT_SCALE = 4
_HEAD_PLACES = 24
_SAMPLED_LISTS = 1000


class _Member(nn.Module):
    """A ranker that learns on standardised features. It starts by giving the base feature."""

    def __init__(self, examples: Examples, units: int, random: torch.Generator) -> None:
        super().__init__()
        sample = _sampled_values(examples)
        self.features, self.centre = examples.features, sample.mean(0).nan_to_num()
        self.spread = sample.std(0, correction=0).nan_to_num().clamp(min=0.1)
        self.base = sample.new_tensor([name == BASE_FEATURE for name in self.features])
        self.hidden = Dense(len(self.features), units).to(sample.device)
        self.hidden.reset(random)
        self.output = nn.Parameter(sample.new_zeros(units))
        self.direct = nn.Parameter(torch.zeros_like(self.centre))

    def ranker(self) -> Ranker:
        """For raw features. The direct weights' constant is dropped, since it changes no order."""
        hidden = self.hidden.weight / self.spread
        bias = self.hidden.bias - hidden @ self.centre
        return Ranker(self.features, hidden, bias, _OUTPUT_SCALE * self.output, self.base + self.direct / self.spread)


def _sample(examples: Examples) -> slice:
    return slice(None, None, 1 + len(examples.hits) // _SAMPLED_LISTS)


def _sampled_values(examples: Examples) -> Tensor:
    """Candidates x features."""
    return examples.values[_sample(examples)].mT[examples.offsets[_sample(examples)].isfinite()]


def varying_features(examples: Examples) -> list[str]:
    """A ranker cannot learn about any other, so its weights for one would be noise."""
    if not len(examples.hits):
        return [BASE_FEATURE]
    is_usable = examples.offsets.isfinite()
    varying = []
    for place, name in enumerate(examples.features):
        values = examples.values[:, place]
        lowest = values.masked_fill(~is_usable, torch.inf).min()
        highest = values.masked_fill(~is_usable, -torch.inf).max()
        if name == BASE_FEATURE or lowest < highest:
            varying.append(name)
    return varying


class Schedule(NamedTuple):
    units: int
    most_steps: Callable[[int], int]  # for so many lists
    rate: float
    prior: float  # the weight of the hidden layer's squares, beside the loss of all the lists
    head_weight: float  # that of the order among a list's leading places, beside that of the whole list


_FOLD_SCHEDULE = Schedule(units=12, most_steps=lambda _: 400, rate=0.03, prior=0, head_weight=0)


def fit_ranker(examples: Examples, lists: Tensor, schedule: Schedule, random: torch.Generator) -> Ranker:
    """Maximise the softmax likelihood of the hits among these lists' candidates."""
    member = _Member(examples, schedule.units, random)

    def loss(size: int, step: Step) -> Tensor:
        squares = member.hidden.weight.square().sum() + member.output.square().sum()
        misfit = mean_loss(member.ranker(), examples, lists[step.integers(len(lists), size)], schedule.head_weight)
        return misfit + schedule.prior / len(lists) * squares

    optimiser = Optimiser(member, loss, schedule.rate, random)
    n_steps = min(schedule.most_steps(len(lists)), len(lists) // 2)  # few lists are soon learnt by heart
    for share_done, _ in optimiser.epoch([[_BATCH]] * n_steps):
        optimiser.adam.rate = schedule.rate * (1 - share_done)
    with torch.no_grad():
        return member.ranker()


def mean_loss(ranker: Ranker, examples: Examples, rows: Tensor, head_weight: float) -> Tensor:
    """Of many hits, most lie far down a list, where nobody looks. So its leading places get a softmax of their own."""
    offsets, hits = examples.offsets[rows], examples.hits[rows]
    scores = ranker.scores(examples.values.index_select(0, rows))
    logits, is_unusable = scores + offsets, offsets.isinf()

    def losses(logits: Tensor, hits: Tensor, is_unusable: Tensor) -> Tensor:
        return -(logits.log_softmax(1).masked_fill(is_unusable, 0) * hits).sum(1)

    total = losses(logits, hits, is_unusable)
    if head_weight:
        head = scores.detach().masked_fill(is_unusable, -torch.inf).topk(_HEAD_PLACES).indices
        of_head = losses(*(each.gather(1, head) for each in (logits, hits, is_unusable)))
        total = total + head_weight * (1 - 1 / hits.sum(1)) * of_head
    return (total * examples.weights[rows]).mean()


def cross_fit(examples: Examples, random: torch.Generator) -> tuple[Ranker, Tensor]:
    """The mean of one ranker for each fold of users, and each list's scores from the one that was blind to it."""
    folds = examples.users.unique(return_inverse=True)[1] % FOLDS
    scores = torch.empty_like(examples.hits)

    def fit_fold(task: tuple[int, torch.Generator]) -> Ranker:
        fold, source = task
        lists = ((folds != fold) & (examples.hits.sum(1) > 0)).nonzero().squeeze(1)
        ranker = wary_of_dislikes(fit_ranker(examples, lists, _FOLD_SCHEDULE, source), examples)
        scores[folds == fold] = ranker.scores(examples.values[folds == fold])
        return ranker

    members = torch_map(fit_fold, list(enumerate(spawn(random, FOLDS))))
    return mean_of(members), scores + examples.offsets


def wary_of_dislikes(ranker: Ranker, examples: Examples) -> Ranker:
    """A dislike may lower the items that are like it. Where it would raise them, it counts for nothing."""
    if DISLIKE_FEATURE not in ranker.features:
        return ranker
    place, values = ranker.features.index(DISLIKE_FEATURE), examples.values[_sample(examples)]
    heeded = torch.arange(len(ranker.features), device=values.device) != place
    blind = ranker._replace(hidden=ranker.hidden * heeded, direct=ranker.direct * heeded)
    closeness = values[:, place] * examples.offsets[_sample(examples)].isfinite()
    return ranker if ((ranker.scores(values) - blind.scores(values)) * closeness).sum() < 0 else blind


def mean_of(members: Sequence[Ranker]) -> Ranker:
    """Their hidden units side by side."""
    return Ranker(
        members[0].features,
        torch.cat([member.hidden for member in members]),
        torch.cat([member.hidden_bias for member in members]),
        torch.cat([member.output for member in members]) / len(members),
        torch.stack([member.direct for member in members]).mean(0),
    )
