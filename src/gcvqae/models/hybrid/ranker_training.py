"""Fitting a ranker on validation users, and scoring each of them with a ranker that has not met them."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gcvqae.kernels.torch_threads import torch_map
from gcvqae.models.hybrid.features import BASE_FEATURE
from gcvqae.models.hybrid.ranker import Ranker
from gcvqae.training.layers import Dense
from gcvqae.training.optimiser import Optimiser, spawn
from gcvqae.training.step import Step

FOLDS, UNITS_PER_FOLD = 4, 12
_BATCH, _MOST_STEPS, _RATE = 64, 400, 0.03
_OUTPUT_SCALE = (
    4  # the logistic's slope is a quarter, so this lets the hidden units learn as fast as the direct weights
)
_SAMPLED_LISTS = 1000


class Examples(NamedTuple):
    """Lists of candidates, and which of them their users went on to like."""

    features: Sequence[str]
    values: Tensor  # lists x features x places
    usable: Tensor  # lists x places; false for a candidate that would never be listed
    hits: Tensor  # lists x places
    weights: Tensor  # of each list
    users: Tensor  # whose each list is


class _Member(nn.Module):
    """A ranker that learns on standardised features. It starts by giving the base feature."""

    def __init__(self, features: Sequence[str], centre: Tensor, spread: Tensor, random: torch.Generator) -> None:
        super().__init__()
        self.features, self.centre, self.spread = features, centre, spread
        self.base = centre.new_tensor([name == BASE_FEATURE for name in features])
        self.hidden = Dense(len(features), UNITS_PER_FOLD).to(centre.device)
        self.hidden.reset(random)
        self.output = nn.Parameter(centre.new_zeros(UNITS_PER_FOLD))
        self.direct = nn.Parameter(torch.zeros_like(centre))

    def ranker(self) -> Ranker:
        """For raw features. The direct weights' constant is dropped, since it changes no order."""
        hidden = self.hidden.weight / self.spread
        bias = self.hidden.bias - hidden @ self.centre
        return Ranker(self.features, hidden, bias, _OUTPUT_SCALE * self.output, self.base + self.direct / self.spread)


def cross_fit(examples: Examples, random: torch.Generator) -> tuple[Ranker, Tensor]:
    """The mean of one ranker for each fold of users, and each list's scores from the one that was blind to it."""
    folds = examples.users.unique(return_inverse=True)[1] % FOLDS
    sample = examples.values[:_SAMPLED_LISTS].mT[examples.usable[:_SAMPLED_LISTS]]
    centre = sample.mean(0).nan_to_num()
    spread = sample.std(0, correction=0).nan_to_num().clamp(min=0.1)
    scores = torch.empty_like(examples.hits)

    def fit_fold(task: tuple[int, torch.Generator]) -> Ranker:
        fold, source = task
        member = _Member(examples.features, centre, spread, source)
        _fit(member, examples, ((folds != fold) & (examples.hits.sum(1) > 0)).nonzero().squeeze(1), source)
        with torch.no_grad():
            ranker = member.ranker()
            scores[folds == fold] = ranker.scores(examples.values[folds == fold])
        return ranker

    members = torch_map(fit_fold, list(enumerate(spawn(random, FOLDS))))
    return _mean_of(members), scores.masked_fill_(~examples.usable, -torch.inf)


def _fit(member: _Member, examples: Examples, lists: Tensor, random: torch.Generator) -> None:
    """Maximise the softmax likelihood of the hits among these lists' candidates."""

    def loss(size: int, step: Step) -> Tensor:
        rows = lists[step.integers(len(lists), size)]
        logits = member.ranker().scores(examples.values.index_select(0, rows))
        unusable = ~examples.usable[rows]
        log_chances = logits.masked_fill(unusable, -torch.inf).log_softmax(1).masked_fill(unusable, 0)
        return -((log_chances * examples.hits[rows]).sum(1) * examples.weights[rows]).mean()

    optimiser = Optimiser(member, loss, _RATE, random)
    n_steps = min(_MOST_STEPS, len(lists) // 2)  # few lists are soon learnt by heart
    for share_done, _ in optimiser.epoch([[_BATCH]] * n_steps):
        optimiser.adam.rate = _RATE * (1 - share_done)


def _mean_of(members: list[Ranker]) -> Ranker:
    """Their hidden units side by side."""
    return Ranker(
        members[0].features,
        torch.cat([member.hidden for member in members]),
        torch.cat([member.hidden_bias for member in members]),
        torch.cat([member.output for member in members]) / len(members),
        torch.stack([member.direct for member in members]).mean(0),
    )
