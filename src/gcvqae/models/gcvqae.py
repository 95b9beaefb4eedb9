"""GC-VQAE tuned for accuracy and speed: one table of unit item vectors serves as encoder and decoder."""

import math
from typing import Any, ClassVar, Self

import numpy as np
import torch
from pydantic import model_validator
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn.functional import normalize

from gcvqae.data.matrix import column_lengths, row_lengths
from gcvqae.kernels.shortlist import DotIndex, Shortlist
from gcvqae.kernels.softmax import log_partition
from gcvqae.kernels.sparse import SparseRows
from gcvqae.kernels.threads import thread_count
from gcvqae.models.base import Model, Options
from gcvqae.nn.copula import copula_noise
from gcvqae.nn.layers import Dense, Table
from gcvqae.nn.negatives import NegativeSampler
from gcvqae.nn.quantiser import Quantiser, require_whole_groups, straight_through
from gcvqae.nn.spectral import USER_FLOATS, spectral_vectors
from gcvqae.nn.step import Step
from gcvqae.support.settings import Search, given, option
from gcvqae.training.batches import GROUP_USERS, Shard, cut_into_shards, groups_of_similar
from gcvqae.training.descent import Descent
from gcvqae.training.loop import Trace
from gcvqae.training.run import Run
from gcvqae.training.trainable import Learner, Schedule

_DENSE_RATE = 3e-3
_CODE_DECAY = 0.95
_BATCH_SIZES = (8000, 256), (200_000, 1024), (1_000_000, 2048), (math.inf, 8192)  # by the most users that each suits
_OWN_NEGATIVES = 0.7
_NEW_ITEM_PULL = 0.3  # any closer to its users, and a new item would top the lists of everyone like them


class NetworkOptions(Options):
    """The options of the network, which `hybrid` has too."""

    width: int = option(256, "Latent dimensions, M.", Search(choices=(128, 256, 512)), ge=2, le=4096)
    group_size: int = option(2, "Dimensions in a quantised group, K.", ge=1)
    codes: int = option(256, "Vectors in the codebook.", ge=2, le=32768)
    quantise: bool = option(True, "Whether users are quantised.")
    copula: bool = option(True, "Whether the training noise is correlated by the copula, or independent.")
    sigma: float = option(0.2, "Standard deviation of that noise.", Search(0, 0.6), ge=0, le=10)
    temperature: float | None = option(None, "tau: divides each cosine.", Search(0.05, 0.16, log=True), ge=0.02, le=10)
    hidden_share: float | None = option(
        None, "Share of a history that is hidden and predicted.", Search(0.2, 0.7), gt=0, lt=1
    )
    input_damping: float | None = option(None, "a: an item counts as (its users)^-a.", Search(0, 0.5), ge=-1, le=2)
    length_damping: float | None = option(None, "c: a user counts as (history length)^-c.", Search(0, 0.8), ge=0, le=2)
    popularity: float | None = option(None, "Weight of log(an item's users) in its logit.", Search(0, 0.8), ge=-2, le=2)
    negatives: int | None = option(None, "Items sampled for each group's softmax.", ge=1, le=2**20)
    spectral_rounds: int | None = option(
        None, "Rounds of smoothing over the log that item vectors start from.", ge=0, le=50
    )
    learning_rate: float | None = option(
        None, "Adagrad's step size for item vectors.", Search(0.003, 0.03, log=True), gt=0
    )
    batch_size: int | None = option(None, "Users in a step of each rank, in groups of 128.", ge=128, le=65536)

    @model_validator(mode="after")
    def _whole_groups(self) -> Self:
        require_whole_groups(self.width, self.group_size)
        return self

    def suited_to(self, matrix: csr_array) -> dict[str, Any]:
        n_users, n_items = np.count_nonzero(row_lengths(matrix)), matrix.shape[1]
        counts = column_lengths(matrix).astype(float)
        overlap = counts @ counts / (matrix.nnz * n_users)  # the chance that another user shares a given like
        niche = float(np.interp(math.log(overlap), np.log([0.003, 0.04]), [1, 0]))
        # Short histories of niche items are thin evidence, which wants softer scores and a smoother start.
        thin = niche * float(np.interp(matrix.nnz / n_users, [10, 25], [1, 0]))
        sharpness = math.log(max(n_items, 100))  # more items take sharper scores to tell apart
        return {
            "temperature": round((0.78 + 0.2 * thin) / sharpness, 3),
            "hidden_share": round(0.4 + 0.1 * thin, 2),
            "input_damping": round(0.03 + 0.2 * (niche - thin), 2),
            "length_damping": round(0.3 * (1 - thin), 2),
            "popularity": round(0.5 - 0.17 * niche, 2),
            "spectral_rounds": round(4 - 2 * (niche - thin)),
            "learning_rate": round(0.012 + 0.008 * thin, 3),
            "negatives": 768 if n_users > 8000 else 2048,
            "batch_size": next(size for most, size in _BATCH_SIZES if n_users <= most),
        }


class GCVQAE(NetworkOptions):
    """GC-VQAE with tied unit vectors, a denoising loss and a sampled softmax."""

    name: ClassVar[str] = "gcvqae"

    def build(self, n_users: int, n_items: int) -> "GCVQAEModel":
        return GCVQAEModel(self, n_users, n_items)


class GCVQAEModel(Model[GCVQAE]):
    schedule = Schedule(max_epochs=60, patience=6, unvalidated_epochs=30, averaging=0.8)
    exports_to_onnx = shares_work = can_shortlist = True
    advice_when_too_big = "Set a smaller width, or use the model sparse-ease."

    def __init__(self, options: GCVQAE, n_users: int, n_items: int) -> None:
        super().__init__(options, n_users, n_items)
        self.items = Table(n_items, options.width, rate=given(options.learning_rate), on_sphere=True)
        self.correlation = Dense(options.width, options.width) if options.copula else None
        self.quantiser = Quantiser(options.codes, options.group_size, decay=_CODE_DECAY) if options.quantise else None

    def training_bytes(self, matrix: csr_array) -> float:
        return (
            4.0 * (5 * self.items.weight.numel() + min(self.n_users * self.options.width, USER_FLOATS))
            + 32.0 * matrix.nnz
        )

    def initialise(self, matrix: csr_array, run: Run) -> None:
        super().initialise(matrix, run)
        log, table = SparseRows.of(matrix, self.device), self.items.weight.data
        table.copy_(spectral_vectors(log, self.item_counts, table, given(self.options.spectral_rounds), run.team))

    def settle(self) -> None:
        counts = self.item_counts.clamp(min=1)
        # An item that no one else likes says little about taste, and would let the network learn its user by heart.
        self.input_weights = (1 - 0.9 / counts) * counts ** -given(self.options.input_damping)
        self.prior = given(self.options.popularity) * counts.log()
        self.index = DotIndex(self.items.weight, self.prior)

    def mean(self, histories: SparseRows, step: Step | None = None) -> Tensor:
        """mu, scaled so that each dimension has about unit variance."""
        return normalize(self.items.pool(histories.scaled(self.input_weights), step)) * math.sqrt(self.options.width)

    def query(self, histories: SparseRows, step: Step | None = None) -> Tensor:
        z = self.mean(histories, step)
        if step is not None:
            noise = copula_noise(self.correlation(z).tanh(), step) if self.correlation else step.normal(*z.shape)
            z = z.add(noise, alpha=self.options.sigma)
            step.readings["sigma"] = z.new_full((), self.options.sigma)
        if self.quantiser:
            z = self.quantiser(z) if step is None else straight_through(z, self.quantiser(z, step))
        return normalize(z) * ((histories.lengths > 0)[:, None] / given(self.options.temperature))

    def score(self, histories: SparseRows) -> Tensor:
        return self.items.scores(self.query(histories), self.prior)

    def shortlist(self, histories: SparseRows, size: int) -> Shortlist:
        return self.index.shortlist(self.query(histories), histories, size)

    def item_vectors(self) -> Tensor:
        return self.items.weight

    def user_vectors(self, histories: SparseRows) -> Tensor:
        return self.mean(histories)

    def codes(self, histories: SparseRows) -> Tensor | None:
        return self.quantiser.codes(self.mean(histories)) if self.quantiser else None

    def loss(self, histories: SparseRows, n_groups: int, sampler: NegativeSampler, step: Step) -> Tensor:
        """The softmax likelihood of the hidden items given the shown ones, which stay out of the softmax."""
        is_hidden = step.uniform(len(histories.columns)) < given(self.options.hidden_share)
        shown, hidden = histories.masked(~is_hidden), histories.masked(is_hidden)
        query, negatives = self.query(shown, step), sampler.draw(histories, n_groups, step)
        logits = self.items.dots(query, hidden, step) + self.prior.index_select(0, hidden.columns)
        bias = negatives.without_own(self.prior.take(negatives.items) - negatives.chances.log(), len(histories))
        keys = self.items.gather(negatives.items, step)
        others = log_partition(query.unflatten(0, (n_groups, -1)), keys, bias).flatten()
        own = (hidden.row_sums(logits.double().exp() * hidden.values) + 1e-100).log().float()
        n_hidden = hidden.row_sums(hidden.values)
        losses = n_hidden * torch.logaddexp(others, own) - hidden.row_sums(logits * hidden.values)
        weights = (n_hidden < histories.lengths) * histories.lengths ** -given(self.options.length_damping)
        return (losses * weights).mean()

    def learner(self, matrix: csr_array, run: Run) -> Learner:
        self.settle()
        log, random, team = SparseRows.of(matrix, self.device), run.random(), run.team
        users = (log.lengths >= min(2, int(log.lengths.max()))).nonzero().squeeze(1)  # one item predicts nothing
        sampler = NegativeSampler(self.item_counts, given(self.options.negatives), _OWN_NEGATIVES, random)
        per_step = team.size * (given(self.options.batch_size) // GROUP_USERS)
        n_shards = team.size * team.fewest(thread_count() if log.values.is_cpu else 1)

        def loss(shard: Shard, step: Step) -> Tensor:
            return self.loss(shard.histories(log), len(shard.users), sampler, step)

        def batches() -> list[list[Shard]]:
            sampler.shuffle()
            groups = groups_of_similar(users, lambda pool: self.mean(log.take(pool)), random, team)
            return cut_into_shards(groups.split(per_step), n_shards, log)

        return Descent(self, loss, _DENSE_RATE, random, team).learner(batches)

    def refitted(self, matrix: csr_array, run: Run, trace: Trace) -> "GCVQAEModel":
        return self.continued(matrix, run, math.ceil(trace.best_epoch / 2))

    def updated(self, matrix: csr_array, run: Run, trace: Trace) -> "GCVQAEModel":
        return self.continued(matrix, run, math.ceil(trace.best_epoch / 8))

    def continued(self, matrix: csr_array, run: Run, epochs: int) -> "GCVQAEModel":
        """Go on from these weights. An item that is new starts out leaning towards its users."""
        model = self.options.blank(matrix, run)
        Model.initialise(model, matrix, run)
        for name, weights in self.state_dict().items():
            if name != "item_counts":
                model.state_dict()[name][: len(weights)] = weights
        model.settle()
        is_new = model.item_counts > 0
        is_new[: self.n_items] &= self.item_counts == 0
        new = is_new.nonzero().squeeze(1)
        fans = matrix[:, new.cpu().numpy()].T.tocsr()
        users = np.unique(fans.indices)
        histories, table = SparseRows.of(matrix[users], run.device), model.items.weight.data
        centres = SparseRows.of(fans[:, users], run.device).times(
            model.mean(histories.masked(~is_new[histories.columns]))
        )
        table[new] = normalize(table[new] + _NEW_ITEM_PULL * normalize(centres))
        normalize(table, out=table)  # averaging leaves rows a little inside the sphere
        model.fit(matrix, run, epochs)
        return model
