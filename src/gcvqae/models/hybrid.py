"""The default model: GC-VQAE and item-item regressions under a small learnt ranker."""

from collections.abc import Callable
from copy import deepcopy
from typing import ClassVar

import torch
from scipy.sparse import csr_array
from torch import Tensor

from gcvqae.data.matrix import row_lengths
from gcvqae.evaluation.holdout import Holdout
from gcvqae.evaluation.metrics import DECIDING_METRIC, Evaluation, find_hits, ideal_gain
from gcvqae.kernels.products import sparse_product, term_moments
from gcvqae.kernels.sparse import SparseRows
from gcvqae.kernels.threads import parallel_map
from gcvqae.kernels.top_k import NO_ITEM, top_k
from gcvqae.models.base import Model
from gcvqae.models.ease import EASE
from gcvqae.models.gcvqae import GCVQAE, GCVQAEModel, NetworkOptions
from gcvqae.models.sparse_ease import SparseEASE
from gcvqae.nn.ranker import Ranker
from gcvqae.nn.trend import favouring_recent, item_trends
from gcvqae.options import given, option
from gcvqae.ranking import block_spans
from gcvqae.training.loop import Trace
from gcvqae.training.reranking import FOLDS, UNITS_PER_FOLD, cross_fit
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


class HybridModel(Model[Hybrid]):
    choice: Tensor
    trends: Tensor
    reads_recency = True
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
        return sum(part.training_bytes(matrix) for part in self.parts)

    def count_items(self, matrix: csr_array) -> None:
        super().count_items(matrix)
        for part in self.parts:
            part.item_counts.copy_(self.item_counts)

    def initialise(self, matrix: csr_array, run: Run) -> None:
        self.network.initialise(matrix, run)
        self.ranker.reset(run.random())

    def settle(self) -> None:
        self.log_counts = self.item_counts.clamp(min=1).log()
        self.has_trends = bool(self.trends.any())
        for part in self.parts:
            part.settle()

    def follow_time(self, recency: csr_array) -> None:
        self.trends.copy_(torch.from_numpy(self.options.trend * item_trends(recency)))
        self.settle()

    def blend(self, histories: SparseRows) -> Tensor:
        """A fixed mix for every item, on the scale of the network's logits."""
        scores = self.network.score(histories)
        cells, values = sparse_product(histories, self.smooth.weights.rows)
        scores.view(-1).index_add_(0, cells, squash(values), alpha=1 / _NETWORK_SHARE)
        return scores

    def describe(self, histories: SparseRows, blend: Tensor) -> tuple[Tensor, Tensor]:
        """The best items by `blend`, and their rows x features x candidates description.

        Seen items come last, so they are candidates only where there are too few others.
        """
        flat, seen = blend.view(-1), histories.cells
        kept = flat.index_select(0, seen)
        flat.index_fill_(0, seen, _LAST)
        items = top_k(blend, self.options.candidates)
        flat.index_copy_(0, seen, kept)
        count, total, squares = term_moments(histories, self.smooth.weights.rows, items).unbind(-1)
        sharp = term_moments(histories, self.sharp.weights.rows, items)[..., 1]
        dense = self.dense.score(histories).gather(1, items) if self.dense else total
        linear = squash(torch.stack([total, sharp, dense, squares.sqrt()], 1)).unbind(1)
        blended, lengths = blend.gather(1, items), histories.lengths.clamp(min=1)[:, None]
        network = blended.sub(linear[0], alpha=1 / _NETWORK_SHARE).log_softmax(1)
        taste = histories.row_sums(self.log_counts.index_select(0, histories.columns))[:, None] / lengths
        behind = (blended - blended[:, :1]).mul_(_NETWORK_SHARE)
        features = behind, network, count.log1p(), self.log_counts.take(items), lengths.log(), taste, *linear
        return items, torch.stack(torch.broadcast_tensors(*features), 1)

    def score(self, histories: SparseRows) -> Tensor:
        if not bool((histories.values == 1).all()):
            histories = favouring_recent(histories, self.options.recency)
        if (choice := int(self.choice)) == _RANKER:
            scores = self.reranked(histories, self.blend(histories))
        elif choice == _BLEND:
            scores = self.blend(histories).mul_(_NETWORK_SHARE)
        else:
            part = self.parts[choice]
            scores = part.score(histories) if part is self.network else squash(part.score(histories))
        return scores.add_(self.trends) if self.has_trends else scores

    def reranked(self, histories: SparseRows, scores: Tensor) -> Tensor:
        """Candidates get log-probabilities. The other items follow in the blend's order, so any k or filter works."""
        items, features = self.describe(histories, scores)
        ranked, blended = self.ranker(features).log_softmax(1), scores.gather(1, items)
        shift = ranked.amin(1, keepdim=True) - blended.amin(1, keepdim=True)
        # Seen items stand where they did against the best candidate, for callers who list them too.
        lift = ranked[:, 0] - blended[:, 0] - shift[:, 0]
        scores.add_(shift - 1e-3).view(-1).index_add_(0, histories.cells, lift.index_select(0, histories.rows))
        return scores.scatter_(1, items, ranked)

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
            if (choice := int(self.choice)) >= 0:
                trace.notes.append(f"{self.parts[choice].label} alone did best on validation, so it gives the lists.")
        return trace

    def choose(self, validation: Holdout, run: Run) -> dict[str, Evaluation]:
        """Teach the ranker, then keep it only if no part, and not the plain blend, does better on the same users."""
        found = {place: validation.evaluate(part) for place, part in enumerate(self.parts)}
        histories = validation.queries.histories

        def describe(span: tuple[int, int]) -> tuple[Tensor, Tensor]:
            block = SparseRows.of(histories[slice(*span)], self.device)
            items, features = self.describe(block, self.blend(block).masked_fill_(self.item_counts == 0, _LAST))
            cells = items + self.n_items * torch.arange(len(block), device=self.device)[:, None]
            unusable = torch.isin(cells, block.cells) | (self.item_counts[items] == 0)
            return items.masked_fill(unusable, NO_ITEM), features

        with torch.no_grad():
            blocks = parallel_map(describe, block_spans(len(validation), self.n_items, self.device))
        candidates, features = (torch.cat(parts) for parts in zip(*blocks, strict=True))
        items = candidates.cpu().numpy()
        lessons = find_hits(items, validation.targets), 1 / ideal_gain(row_lengths(validation.targets), 100)
        hits, weights = (torch.from_numpy(array).float().to(self.device) for array in lessons)
        users = torch.from_numpy(validation.users).to(self.device)
        ranked = cross_fit(self.ranker, features, candidates != NO_ITEM, hits, weights, users, run.random())
        order = ranked.argsort(descending=True, stable=True)
        found = {
            _RANKER: validation.judge(candidates.gather(1, order).cpu().numpy()),
            _BLEND: validation.judge(items),
        } | found
        self.choice.fill_(best := max(found, key=lambda choice: found[choice][DECIDING_METRIC]))
        return {self.label: found[best]} | {
            f"{part.label} alone": found[place] for place, part in enumerate(self.parts)
        }

    def refitted(self, matrix: csr_array, run: Run, trace: Trace) -> "HybridModel":
        return self.rebuilt(matrix, run, lambda: self.network.refitted(matrix, run, trace))

    def updated(self, matrix: csr_array, run: Run, trace: Trace) -> "HybridModel":
        return self.rebuilt(matrix, run, lambda: self.network.updated(matrix, run, trace))

    def rebuilt(self, matrix: csr_array, run: Run, network: Callable[[], GCVQAEModel]) -> "HybridModel":
        """Parts that have learnt from `matrix`, under the same ranker and choice."""
        model = self.options.blank(matrix, run)
        model.ranker, model.choice, model.network = (
            deepcopy(self.ranker).to(run.device),
            self.choice.to(run.device),
            network(),
        )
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
