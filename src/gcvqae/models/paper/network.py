"""The autoencoder's weights and loss."""

import math

import torch
from scipy.sparse import csr_array
from torch import Tensor, nn

from gcvqae.data.log import Log
from gcvqae.kernels.softmax import multinomial_loss
from gcvqae.kernels.tensor_rows import TensorRows
from gcvqae.models.gcvqae.copula import copula_noise, correlation_log_determinant
from gcvqae.models.gcvqae.quantiser import Quantiser, straight_through
from gcvqae.models.network_trainer import NetworkTrainer
from gcvqae.models.paper.options import Autoencoder, GCVQAEPaper, Variational
from gcvqae.models.paper.scorer import decoded, input_layer, latent_mean
from gcvqae.support.settings import given
from gcvqae.training.batches import Shard, shuffled_batches
from gcvqae.training.layers import Dense, Embedding
from gcvqae.training.loop import Schedule
from gcvqae.training.network import Learner, Network
from gcvqae.training.optimiser import Optimiser
from gcvqae.training.run import Run
from gcvqae.training.step import Step


class InputLayer(nn.Module):
    def __init__(self, n_items: int, width: int) -> None:
        super().__init__()
        self.table = Embedding(n_items, width)
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, x: TensorRows, step: Step) -> Tensor:
        return input_layer(self.table.pool(x, step), self.bias)


class AutoencoderNetwork(Network[Autoencoder]):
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
        self.output = Embedding(n_items, options.hidden)
        self.output_bias = nn.Parameter(torch.zeros(n_items))

    def initialise(self, matrix: csr_array, run: Run) -> None:
        super().initialise(matrix, run)
        self.output_bias.data.copy_((self.item_counts + 0.1).log())  # starting at popularity saves the first epochs
        if self.log_variance is not None:
            self.log_variance.bias.data.fill_(2 * math.log(self.options.start_sigma))

    def loss_terms(self, histories: TensorRows, step: Step) -> dict[str, Tensor]:
        """Each weighted term of the loss, summed within a user."""
        options = self.options
        layers = dict(self.named_parameters())
        terms = {}
        x = step.drop_entries(histories.unit_rows(), options.dropout)
        features = self.inference(x, step)
        z = mu = latent_mean(features, layers)
        if self.log_variance is not None:
            log_variance = self.log_variance(features)  # Equation 1
            sigma = (log_variance / 2).exp()
            zeta = self.correlation(x, step) if self.correlation else None  # Equation 4
            noise = step.normal(*mu.shape) if zeta is None else copula_noise(zeta, step)
            z = mu + sigma * noise  # Equations 5 and 6
            step.readings["sigma"] = sigma.detach().mean()
            if zeta is not None:
                step.readings["zeta"] = zeta.detach().abs().mean()
            if isinstance(options, Variational):  # Equation 7
                divergence = (mu.square() + sigma.square() - 1 - log_variance).sum(1) / 2
                if zeta is not None:
                    divergence = divergence - correlation_log_determinant(zeta) / 2
                annealing = min(1, step.epochs_done / options.anneal_epochs)
                terms["kl"] = options.kl_weight * annealing * divergence
        if self.quantiser and isinstance(options, GCVQAEPaper):
            e = self.quantiser(z, step)  # Equation 8
            terms["codebook"] = options.alpha * (z.detach() - e).square().sum(1)  # Equation 9
            terms["commitment"] = options.beta * (z - e.detach()).square().sum(1)
            z = straight_through(z, e)
        likelihood = multinomial_loss(decoded(z, layers), self.output.weight, self.output_bias, histories)
        return terms | {"likelihood": likelihood}

    def learner(self, matrix: csr_array, run: Run) -> Learner:
        log = TensorRows.on(self.device, matrix)
        random = run.random()

        def loss(shard: Shard, step: Step) -> Tensor:
            terms = self.loss_terms(shard.histories(log), step)
            return torch.stack(list(terms.values())).sum(0).mean()

        def batches() -> list[list[Shard]]:
            """One shard each: the large matrix products keep every core busy by themselves."""
            return shuffled_batches(log, given(self.options.batch_size), random)

        return Learner.by_gradients(Optimiser(self, loss, self.options.learning_rate, random), batches)


class AutoencoderTrainer(NetworkTrainer[Autoencoder]):
    network = AutoencoderNetwork
    schedule = Schedule(max_epochs=100, patience=6, unvalidated_epochs=50)

    def memory_needed(self, log: Log) -> float:
        logits = min(given(self.options.batch_size), len(log.users)) * len(log.items)
        return super().memory_needed(log) + 4.0 * logits
