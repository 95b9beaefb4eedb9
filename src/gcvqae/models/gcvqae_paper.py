"""GC-VQAE as published (Wang et al., CIKM 2021, Equations 1 to 9), and the paper's ablations of it."""

import math
from typing import Any, ClassVar, Self

import torch
from pydantic import model_validator
from scipy.sparse import csr_array
from torch import Tensor, nn

from gcvqae.kernels.softmax import multinomial_loss
from gcvqae.kernels.sparse import SparseRows
from gcvqae.models.base import Model, Options
from gcvqae.nn.copula import copula_noise, correlation_log_determinant
from gcvqae.nn.layers import Dense, Table
from gcvqae.nn.quantiser import Quantiser, require_whole_groups, straight_through
from gcvqae.nn.step import Step
from gcvqae.support.settings import Search, given, option
from gcvqae.training.batches import Shard, shuffled_batches
from gcvqae.training.descent import Descent
from gcvqae.training.run import Run
from gcvqae.training.trainable import Learner, Schedule

_PROBES = 4096


class Autoencoder(Options):
    """The options that every preset of the network has. A preset switches its parts on and off."""

    sampling: ClassVar[bool] = True
    copula: ClassVar[bool] = True

    hidden: int = option(600, "Units in each hidden layer.", Search(choices=(200, 600, 1000)), ge=1, le=8192)
    latent: int = option(200, "Latent dimensions, M.", Search(choices=(100, 200, 400)), ge=1, le=4096)
    dropout: float = option(0.5, "Share of the input dropped in training.", Search(0.2, 0.8), ge=0, lt=1)
    start_sigma: float = option(1.0, "Standard deviation of z at the start.", Search(0.05, 2, log=True), gt=0, le=100)
    learning_rate: float = option(1e-3, "Adam's step size.", gt=0)
    batch_size: int | None = option(None, "Users in a step.", ge=1, le=65536)

    def suited_to(self, matrix: csr_array) -> dict[str, Any]:
        # Every step updates every weight, so steps are dear on a large catalogue.
        return {"batch_size": 128 if matrix.shape[1] < 8000 else 256 if matrix.shape[1] < 25000 else 500}

    def build(self, n_users: int, n_items: int) -> "AutoencoderModel":
        return AutoencoderModel(self, n_users, n_items)


class Variational(Autoencoder):
    """Without quantisation, a KL term keeps the posterior near the prior."""

    kl_weight: float = option(0.2, "Final weight of the KL term.", Search(0.02, 1, log=True), ge=0)
    anneal_epochs: int = option(20, "Epochs over which that weight rises from zero.", ge=1)


class GCVQAEPaper(Autoencoder):
    """GC-VQAE as its paper writes it."""

    name: ClassVar[str] = "gcvqae-paper"

    group_size: int = option(5, "Dimensions in a quantised group, K.", Search(choices=(2, 5, 10)), ge=1)
    codes: int = option(256, "Vectors in the codebook.", Search(choices=(64, 256, 1024)), ge=2, le=32768)
    alpha: float = option(0.4, "Weight of the term that moves codes to the encoder's output.", ge=0)
    beta: float = option(0.2, "Weight of the term that moves the encoder's output to its codes.", ge=0)

    @model_validator(mode="after")
    def _whole_groups(self) -> Self:
        require_whole_groups(self.latent, self.group_size)
        return self


class GCVAE(Variational):
    """The paper's ablation with the copula and no quantisation."""

    name: ClassVar[str] = "gc-vae"


class VQVAE(GCVQAEPaper):
    """The paper's ablation with quantisation and independent noise."""

    name: ClassVar[str] = "vq-vae"
    copula: ClassVar[bool] = False


class GCVQAEStar(GCVQAEPaper):
    """The paper's ablation that quantises the encoder's output with no sampling."""

    name: ClassVar[str] = "gcvqae-star"
    sampling: ClassVar[bool] = False
    copula: ClassVar[bool] = False


class InputLayer(nn.Module):
    """tanh(W x + b) for a sparse x."""

    def __init__(self, n_items: int, width: int) -> None:
        super().__init__()
        self.table, self.bias = Table(n_items, width), nn.Parameter(torch.zeros(width))

    def forward(self, x: SparseRows, step: Step | None) -> Tensor:
        return torch.tanh(self.table.pool(x, step) + self.bias)


class AutoencoderModel(Model[Autoencoder]):
    schedule = Schedule(max_epochs=100, patience=6, unvalidated_epochs=50)
    exports_to_onnx = True

    def __init__(self, options: Autoencoder, n_users: int, n_items: int) -> None:
        super().__init__(options, n_users, n_items)
        self.inference = InputLayer(n_items, options.hidden)
        self.mean = Dense(options.hidden, options.latent)
        self.log_variance = Dense(options.hidden, options.latent) if options.sampling else None
        self.correlation = InputLayer(n_items, options.latent) if options.copula else None
        self.quantiser = None
        if isinstance(options, GCVQAEPaper):
            self.quantiser = Quantiser(options.codes, options.group_size, scale=0.5)
        self.decoder = Dense(options.latent, options.hidden)
        self.output, self.output_bias = Table(n_items, options.hidden), nn.Parameter(torch.zeros(n_items))

    def training_bytes(self, matrix: csr_array) -> float:
        return super().training_bytes(matrix) + 4.0 * min(given(self.options.batch_size), self.n_users) * self.n_items

    def initialise(self, matrix: csr_array, run: Run) -> None:
        super().initialise(matrix, run)
        self.output_bias.data.copy_((self.item_counts + 0.1).log())  # starting at popularity saves the first epochs
        if self.log_variance is not None:
            self.log_variance.bias.data.fill_(2 * math.log(self.options.start_sigma))

    def user_vectors(self, histories: SparseRows) -> Tensor:
        return self.mean(self.inference(histories.unit_rows(), None))

    @torch.no_grad()
    def item_vectors(self) -> Tensor:
        """Output weights as the decoder uses them. In its unused directions they are still their random start."""
        probes = SparseRows.ones_at(self.item_counts.topk(min(_PROBES, self.n_items)).indices[:, None], self.n_items)
        spread, axes = torch.linalg.eigh(torch.atleast_2d(self.decoded(probes).T.cov(correction=0)).double())
        return self.output.weight @ (axes * spread.clamp(min=0).sqrt()).float()

    def codes(self, histories: SparseRows) -> Tensor | None:
        return self.quantiser.codes(self.user_vectors(histories)) if self.quantiser else None

    def decoded(self, histories: SparseRows) -> Tensor:
        z = self.user_vectors(histories)
        return torch.tanh(self.decoder(self.quantiser(z) if self.quantiser else z))

    def score(self, histories: SparseRows) -> Tensor:
        return self.output.scores(self.decoded(histories), self.output_bias)

    def loss_terms(self, histories: SparseRows, step: Step) -> dict[str, Tensor]:
        """Each weighted term of the loss, summed within a user."""
        options, terms = self.options, {}
        x = step.drop_entries(histories.unit_rows(), options.dropout)
        features = self.inference(x, step)
        z = mu = self.mean(features)
        if self.log_variance is not None:
            log_variance = self.log_variance(features)  # Equation 1
            sigma = (log_variance / 2).exp()
            zeta = self.correlation(x, step) if self.correlation else None  # Equation 4
            z = mu + sigma * (step.normal(*mu.shape) if zeta is None else copula_noise(zeta, step))  # 5 and 6
            step.readings["sigma"] = sigma.detach().mean()
            if zeta is not None:
                step.readings["zeta"] = zeta.detach().abs().mean()
            if isinstance(options, Variational):  # Equation 7
                divergence = (mu.square() + sigma.square() - 1 - log_variance).sum(1) / 2
                if zeta is not None:
                    divergence = divergence - correlation_log_determinant(zeta) / 2
                terms["kl"] = options.kl_weight * min(1, step.epochs_done / options.anneal_epochs) * divergence
        if self.quantiser and isinstance(options, GCVQAEPaper):
            e = self.quantiser(z, step)  # Equation 8
            terms["codebook"] = options.alpha * (z.detach() - e).square().sum(1)  # Equation 9
            terms["commitment"] = options.beta * (z - e.detach()).square().sum(1)
            z = straight_through(z, e)
        decoded = torch.tanh(self.decoder(z))
        return terms | {"likelihood": multinomial_loss(decoded, self.output.weight, self.output_bias, histories)}

    def learner(self, matrix: csr_array, run: Run) -> Learner:
        log = SparseRows.of(matrix, self.device)

        def loss(shard: Shard, step: Step) -> Tensor:
            return torch.stack(list(self.loss_terms(shard.histories(log), step).values())).sum(0).mean()

        descent = Descent(self, loss, self.options.learning_rate, random := run.random())
        # One shard: the large matrix products keep every core busy by themselves.
        return descent.learner(lambda: shuffled_batches(log, given(self.options.batch_size), random))
