"""How a model learns in epochs."""

from typing import Any, ClassVar

import numpy as np
import torch

from gcvqae.data.log import Log
from gcvqae.evaluation.holdout import Holdout
from gcvqae.evaluation.metrics import Evaluation
from gcvqae.models.options import Options
from gcvqae.models.trainer import Attempt, Trainer, item_counts_of
from gcvqae.training.loop import Schedule, train_epochs
from gcvqae.training.network import Network
from gcvqae.training.trace import Fit

# Weights, their gradient, two optimiser moments, the best copy so far, and one spare.
_COPIES_IN_TRAINING = 6
_WATCHED_CUTOFFS = (20, 100)
_SHORT_TRAININGS = (1, 4, 16)  # epochs


class NetworkTrainer[OptionsType: Options](Trainer[OptionsType]):
    network: ClassVar[type[Network]]
    schedule: Schedule

    def memory_needed(self, log: Log) -> float:
        with torch.device("meta"):
            outline = self.network(self.options, *log.shape)
        n_weights = sum(weight.numel() for weight in outline.parameters())
        return super().memory_needed(log) + 4.0 * _COPIES_IN_TRAINING * n_weights

    def attempts(self, asked: OptionsType) -> list[Attempt]:
        short = [epochs for epochs in _SHORT_TRAININGS if 2 * epochs <= self.schedule.unvalidated_epochs]
        return [Attempt(asked, epochs) for epochs in (*short, None)]

    def blank(self, log: Log, *arguments: Any) -> Any:
        """A network of the log's shape that has only counted its items."""
        with torch.device(self.run.device):
            network = self.network(self.options, *log.shape, *arguments)
        network.item_counts.copy_(torch.from_numpy(item_counts_of(log)["item_counts"]))
        return network

    def initialised(self, log: Log) -> Any:
        network = self.blank(log)
        network.initialise(log.liked, self.run)
        return network

    def fit(self, log: Log, epochs: int | None = None, validation: Holdout | None = None) -> Fit:
        return self.train(self.initialised(log), log, epochs, validation)

    def train(self, network: Network, log: Log, epochs: int | None, validation: Holdout | None = None) -> Fit:
        validate = None
        if validation is not None:
            watched = _watched_part(validation, self.schedule)

            def validate() -> Evaluation:
                return self.evaluate(network.arrays(), watched, _WATCHED_CUTOFFS)

        trace = train_epochs(network, log.liked, self.run, self.label, self.schedule, epochs, validate)
        return Fit(network.arrays(), trace)


def _watched_part(validation: Holdout, schedule: Schedule) -> Holdout:
    """The first users, whose lists are judged after each epoch."""
    with_enough_targets = int(np.searchsorted(validation.wanted.indptr, schedule.watched_targets))
    return validation.take(np.arange(min(len(validation), max(schedule.watched_users, with_enough_targets))))
