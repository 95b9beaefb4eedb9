"""The default model: GC-VQAE and item-item regressions under a small learnt ranker."""

from collections.abc import Callable
from copy import deepcopy
from typing import ClassVar, NamedTuple

import torch
from scipy.sparse import csr_array
from torch import Tensor

from gcvqae.evaluation.holdout import Holdout
from gcvqae.evaluation.metrics import DECIDING_METRIC, Evaluation
from gcvqae.kernels.products import dense_product, largest_cells, term_moments
from gcvqae.kernels.shortlist import DotIndex, Shortlist, are_in_rows, rising, uses_shortlists
from gcvqae.kernels.sparse import SparseRows, sorted_order
from gcvqae.kernels.top_k import NO_ITEM, top_k
from gcvqae.models.base import Model
from gcvqae.models.ease import EASE
from gcvqae.models.gcvqae import GCVQAE, GCVQAEModel, NetworkOptions
from gcvqae.models.sparse_ease import SparseEASE
from gcvqae.nn.ranker import Ranker
from gcvqae.nn.trend import favouring_recent, item_trends
from gcvqae.support.settings import given, option
from gcvqae.training.loop import Trace
from gcvqae.training.reranking import FOLDS, UNITS_PER_FOLD, teach
from gcvqae.training.run import Run

_DENSE_ITEMS = 5000
_NETWORK_SHARE = 0.45  # of the fixed blend that picks candidates
_FEATURES = 10
_LAST = -1e4
_RANKER, _BLEND = -1, -2  # the other choices are the parts, by their place


class Hybrid(NetworkOptions):
    """GC-VQAE and EASE under a learnt ranker. It needs no tuning."""

    name: ClassVar[str] = "hybrid"

    candidates: int = option(300, "Items that the ranker reorders. A fixed blend orders the rest.", ge=1, le=5000)
    neighbours: int = option(200, "Weights kept for each item by the sparse regression.", ge=2, le=5000)
    dense: bool | None = option(None, "Whether dense EASE is a part too. By default, up to 5,000 items.")
    trend: float = option(2.0, "For a log with times: how much an item gains by being liked lately.", ge=0, le=10)
    recency: float = option(1.0, "For a log with times: how much more a user's recent likes count.", ge=0, le=5)

    def suited_to(self, matrix: csr_array) -> dict[str, object]:
        n_users, n_items = matrix.shape
        return super().suited_to(matrix) | {"dense": n_items <= min(_DENSE_ITEMS, 2 * n_users)}

    def build(self, n_users: int, n_items: int) -> "HybridModel":
        return HybridModel(self, n_users, n_items)


def squash(scores: Tensor) -> Tensor:
    """A linear model's scores span orders of magnitude. This puts them on the scale of a logit."""
    return (100 * scores.abs()).log1p_().copysign_(scores)


class Candidates(NamedTuple):
    """Rows x candidates, best first."""

    items: Tensor
    blended: Tensor
    moments: Tensor  # the count, sum and sum of squares of the regression's terms


class HybridModel(Model[Hybrid]):
    choice: Tensor
    trends: Tensor
    reads_recency = shares_work = True
    advice_when_too_big = "Set a smaller width or fewer neighbours, or use the model sparse-ease."

    def __init__(self, options: Hybrid, n_users: int, n_items: int) -> None:
        super().__init__(options, n_users, n_items)
        self.network = GCVQAE(**options.model_dump(include=set(GCVQAE.model_fields))).build(n_users, n_items)
        self.smooth = SparseEASE(neighbours=options.neighbours).build(n_users, n_items)
        # Logs differ most in how much regularisation they want. Two regressions far apart let the ranker decide.
        sharp = SparseEASE(neighbours=options.neighbours // 2, l2=3, dropout=0.3, user_damping=0.6, item_damping=0)
        self.sharp = sharp.build(n_users, n_items)
        self.sharp.label = "sparse-ease (sharp)"
        self.dense = EASE().build(n_users, n_items) if given(options.dense) else None
        self.ranker = Ranker(_FEATURES, FOLDS * UNITS_PER_FOLD)
        self.register_buffer("choice", torch.tensor(_BLEND))
        self.register_buffer("trends", torch.zeros(n_items))

    @property
    def regressions(self) -> list[Model]:
        return [self.smooth, self.sharp, *([self.dense] if self.dense else [])]

    @property
    def parts(self) -> list[Model]:
        return [self.network, *self.regressions]

    def training_bytes(self, matrix: csr_array) -> float:
        """The parts learn one at a time, beside the finished ones and those that validation left."""
        kept = 8.0 * 1.5 * self.options.neighbours * self.n_items + 4.0 * self.network.items.weight.numel()
        return 2 * kept + max(part.training_bytes(matrix) for part in self.parts)

    def count_items(self, matrix: csr_array) -> None:
        super().count_items(matrix)
        for part in self.parts:
            part.item_counts.copy_(self.item_counts)

    def initialise(self, matrix: csr_array, run: Run) -> None:
        self.network.initialise(matrix, run)
        self.ranker.reset(run.random())

    def settle(self) -> None:
        self.log_counts = self.item_counts.clamp(min=1).log()
        self.has_trends, self.chosen = bool(self.trends.any()), int(self.choice)
        if not _BLEND <= self.chosen < len(self.parts):
            raise ValueError("the choice names no part")
        self.lean = torch.where(self.item_counts > 0, self.trends / _NETWORK_SHARE, _LAST)
        for part in self.parts:
            part.settle()
        with_trends = DotIndex(self.network.items.weight, self.network.prior + self.trends / _NETWORK_SHARE)
        self.index = with_trends if self.has_trends else self.network.index

    def follow_time(self, recency: csr_array) -> None:
        self.trends.copy_(torch.from_numpy(self.options.trend * item_trends(recency)))
        self.settle()

    def blend(self, histories: SparseRows) -> Tensor:
        """A fixed mix for every item, on the scale of the network's logits."""
        linear = dense_product(histories, self.smooth.weights.rows)
        return self.network.score(histories).add_(squash(linear), alpha=1 / _NETWORK_SHARE)

    def candidates(self, histories: SparseRows, blend: Tensor | None = None) -> Candidates:
        """The best items by the blend and the trend. Seen items are candidates only where there are too few others."""
        count, weights = self.options.candidates, self.smooth.weights.rows
        if self.pools:  # what neither the network nor the regression ranks high is not high in their blend
            queries, index = self.network.query(histories), self.network.index
            likely = self.index.search(queries, histories, count)[0]
            pool = rising(torch.cat([likely, largest_cells(histories, weights, likely, count)[0]], 1))
            moments = term_moments(histories, weights, pool)
            blend = index.scores(queries, pool.clamp(min=0)).add_(squash(moments[..., 1]), alpha=1 / _NETWORK_SHARE)
            merits = (blend + self.lean.take(pool)).masked_fill_(are_in_rows(pool, histories), 2 * _LAST)
            places = top_k(merits.masked_fill_(pool == NO_ITEM, -torch.inf), count)
            moments = moments.gather(1, places[..., None].expand(-1, -1, 3))
            return Candidates(pool.gather(1, places), blend.gather(1, places), moments)
        blend = self.blend(histories) if blend is None else blend
        merits = blend + self.lean
        merits.view(-1).index_fill_(0, histories.cells, 2 * _LAST)
        items = top_k(merits, count)
        return Candidates(items, blend.gather(1, items), term_moments(histories, weights, items))

    def describe(self, histories: SparseRows, candidates: Candidates) -> Tensor:
        """rows x features x candidates."""
        items, blended, (count, total, squares) = *candidates[:2], candidates.moments.unbind(-1)
        sharp = term_moments(histories, self.sharp.weights.rows, items)[..., 1]
        dense = self.dense.score(histories).gather(1, items) if self.dense else total
        linear = squash(torch.stack([total, sharp, dense, squares.sqrt()], 1)).unbind(1)
        lengths = histories.lengths.clamp(min=1)[:, None]
        network = blended.sub(linear[0], alpha=1 / _NETWORK_SHARE).log_softmax(1)
        taste = histories.row_sums(self.log_counts.index_select(0, histories.columns))[:, None] / lengths
        behind = (blended - blended.amax(1, keepdim=True)).mul_(_NETWORK_SHARE)
        features = behind, network, count.log1p(), self.log_counts.take(items), lengths.log(), taste, *linear
        return torch.stack(torch.broadcast_tensors(*features), 1)

    def ranked(self, histories: SparseRows, candidates: Candidates) -> Tensor:
        if self.chosen == _BLEND:
            return self.trends.take(candidates.items).add_(candidates.blended, alpha=_NETWORK_SHARE)
        return self.ranker(self.describe(histories, candidates)).log_softmax(1) + self.trends.take(candidates.items)

    def weighted(self, histories: SparseRows) -> SparseRows:
        is_timed = not bool((histories.values == 1).all())
        return favouring_recent(histories, self.options.recency) if is_timed else histories

    def score(self, histories: SparseRows) -> Tensor:
        """The candidates lead. The other items follow in the blend's order, so that any k or filter works."""
        histories = self.weighted(histories)
        if self.chosen >= 0:
            scores = (part := self.parts[self.chosen]).score(histories)
            return (scores if part is self.network else squash(scores)).add_(self.trends)
        candidates = self.candidates(histories, scores := self.blend(histories))
        ranked, flat = self.ranked(histories, candidates), scores.mul_(_NETWORK_SHARE).add_(self.trends).view(-1)
        # Seen items stand where they did against the best candidate, for callers who list them too.
        lift = ranked[:, 0] - scores.gather(1, candidates.items[:, :1])[:, 0]
        of_seen = flat.index_select(0, histories.cells) + lift.index_select(0, histories.rows)
        flat.index_fill_(0, histories.cells, _LAST)
        best_other = scores.scatter_(1, candidates.items, _LAST).amax(1, keepdim=True)
        scores += ranked.amin(1, keepdim=True) - best_other - 1e-3
        flat.index_copy_(0, histories.cells, of_seen)
        return scores.scatter_(1, candidates.items, ranked)

    @property
    def pools(self) -> bool:
        return uses_shortlists(self.item_counts)

    @property
    def has_shortlists(self) -> bool:
        return self.pools and (self.chosen < 0 or (self.parts[self.chosen].has_shortlists and not self.has_trends))

    def shortlist(self, histories: SparseRows, size: int) -> Shortlist:
        histories = self.weighted(histories)
        if self.chosen >= 0:
            found = (part := self.parts[self.chosen]).shortlist(histories, size)
            return found if part is self.network else found._replace(scores=squash(found.scores))
        candidates = self.candidates(histories)
        order = sorted_order(candidates.items)
        return Shortlist(candidates.items.gather(1, order), self.ranked(histories, candidates).gather(1, order))

    def fit(self, matrix: csr_array, run: Run, epochs: int | None = None, validation: Holdout | None = None) -> Trace:
        for regression in self.regressions:
            regression.fit(matrix, run)
        trace = self.network.fit(matrix, run, epochs, validation)
        self.settle()
        if validation is not None:
            try:
                trace.evaluations = self.choose(validation, run)
            except KeyboardInterrupt:  # the parts are ready, and the plain blend needs no more
                run.interrupted = True
            if self.chosen >= 0:
                best = self.parts[self.chosen].label
                trace.notes.append(f"{best} alone did best on validation, so it gives the lists.")
        return trace

    def choose(self, validation: Holdout, run: Run) -> dict[str, Evaluation]:
        """Teach the ranker, then keep it only if no part, and not the plain blend, does better on the same users."""

        def described(histories: SparseRows) -> tuple[Tensor, Tensor]:
            return (candidates := self.candidates(histories)).items, self.describe(histories, candidates)

        cells_per_row = self.options.candidates if self.pools else self.n_items
        found = dict(zip((_RANKER, _BLEND), teach(self.ranker, described, cells_per_row, validation, run), strict=True))
        found |= {place: validation.evaluate(part) for place, part in enumerate(self.parts)}
        self.choice.fill_(best := max(found, key=lambda choice: found[choice][DECIDING_METRIC]))
        self.settle()
        return {self.label: found[best]} | {
            f"{part.label} alone": found[place] for place, part in enumerate(self.parts)
        }

    def refitted(self, matrix: csr_array, run: Run, trace: Trace) -> "HybridModel":
        return self.rebuilt(self.network.refitted, matrix, run, trace)

    def updated(self, matrix: csr_array, run: Run, trace: Trace) -> "HybridModel":
        return self.rebuilt(self.network.updated, matrix, run, trace)

    def rebuilt(self, network: Callable[..., GCVQAEModel], matrix: csr_array, run: Run, trace: Trace) -> "HybridModel":
        """Parts that have learnt from `matrix`, under the same ranker and choice."""
        model = self.options.blank(matrix, run)
        model.ranker, model.choice = deepcopy(self.ranker).to(run.device), self.choice.to(run.device)
        model.network = network(matrix, run, trace)
        for regression in model.regressions:
            regression.fit(matrix, run)
        model.settle()
        return model

    def item_vectors(self) -> Tensor:
        return self.network.item_vectors()

    def user_vectors(self, histories: SparseRows) -> Tensor:
        return self.network.user_vectors(histories)

    def codes(self, histories: SparseRows) -> Tensor | None:
        return self.network.codes(histories)

    def forget_users(self) -> None:
        for part in self.parts:
            part.forget_users()
