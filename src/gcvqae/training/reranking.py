"""Teaching a ranker on validation users, and scoring each of them with a ranker that has not met them."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from gcvqae.data.matrix import row_lengths
from gcvqae.evaluation.holdout import Holdout
from gcvqae.evaluation.metrics import Evaluation, find_hits, ideal_gain
from gcvqae.kernels.sparse import SparseRows
from gcvqae.kernels.threads import parallel_map
from gcvqae.kernels.top_k import NO_ITEM
from gcvqae.nn.ranker import Ranker
from gcvqae.nn.step import Step
from gcvqae.ranking import block_spans
from gcvqae.training.descent import Descent, spawn
from gcvqae.training.run import Run

FOLDS, UNITS_PER_FOLD = 4, 12
_BATCH, _MOST_STEPS, _RATE = 64, 400, 0.03


def teach(
    ranker: Ranker, described: Callable[[SparseRows], tuple[Tensor, Tensor]], cells_per_row: int, validation: Holdout,
    run: Run,
) -> tuple[Evaluation, Evaluation]:  # fmt: skip
    """`described` gives histories' candidates and their features. Returns how good lists are reranked, and as given."""
    unliked = torch.from_numpy(validation.item_counts == 0).to(run.device)

    def describe(span: tuple[int, int]) -> tuple[Tensor, Tensor]:
        block = SparseRows.of(validation.queries.histories[slice(*span)], run.device)
        items, features = described(block)
        cells = items + block.width * torch.arange(len(block), device=run.device)[:, None]
        return items.masked_fill(torch.isin(cells, block.cells) | unliked[items], NO_ITEM), features

    with torch.no_grad():
        blocks = parallel_map(describe, block_spans(len(validation), cells_per_row, run.device))
    candidates, features = (torch.cat(parts) for parts in zip(*blocks, strict=True))
    items, targets = candidates.cpu().numpy(), validation.targets
    lessons = find_hits(items, targets), 1 / ideal_gain(row_lengths(targets), 100)
    hits, weights = (torch.from_numpy(array).float().to(run.device) for array in lessons)
    users = torch.from_numpy(validation.users).to(run.device)
    scores = cross_fit(ranker, features, candidates != NO_ITEM, hits, weights, users, run.random())
    reranked = candidates.gather(1, scores.argsort(descending=True, stable=True))
    return validation.judge(reranked.cpu().numpy()), validation.judge(items)


def cross_fit(
    ranker: Ranker,
    features: Tensor,
    usable: Tensor,
    hits: Tensor,
    weights: Tensor,
    users: Tensor,
    random: torch.Generator,
) -> Tensor:
    """Make `ranker` the mean of one member per fold of users. Returns each list's scores from outside its fold."""
    folds = users.unique(return_inverse=True)[1] % FOLDS
    sample = features[:1000].mT[usable[:1000]]
    centre, spread = sample.mean(0).nan_to_num(), sample.std(0, correction=0).nan_to_num().clamp(min=0.1)
    closed = ~usable * -1e6
    scores = torch.empty_like(hits)

    def loss(member: Ranker, lessons: Tensor, size: int, step: Step) -> Tensor:
        rows = lessons[step.integers(len(lessons), size)]
        logits = member(features.index_select(0, rows)) + closed[rows]
        return -((logits.log_softmax(1) * hits[rows]).sum(1) * weights[rows]).mean()

    def fit_fold(task: tuple[int, torch.Generator]) -> Ranker:
        fold, source = task
        member = Ranker(features.shape[1], UNITS_PER_FOLD).to(features.device)
        member.reset(source)
        member.centre, member.spread = centre, spread
        lessons = ((folds != fold) & (hits.sum(1) > 0)).nonzero().squeeze(1)
        descent = Descent(member, partial(loss, member, lessons), _RATE, source)
        steps = min(_MOST_STEPS, len(lessons) // 2)  # few lessons are soon learnt by heart
        for done, _ in descent.epoch([[_BATCH]] * steps):
            descent.adam.rate = _RATE * (1 - done)
        with torch.no_grad():
            scores[folds == fold] = member(features[folds == fold])
        return member

    ranker.become_mean_of(parallel_map(fit_fold, list(enumerate(spawn(random, FOLDS)))))
    return scores + closed
