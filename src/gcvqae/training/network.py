"""What the loop needs of a model that learns in epochs."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from scipy.sparse import csr_array
from torch import Tensor, nn

from gcvqae.kernels.arrays import Arrays, to_numpy
from gcvqae.training.layers import Layer
from gcvqae.training.optimiser import Optimiser, Steps
from gcvqae.training.run import Run


class Learner(NamedTuple):
    """Runs an epoch. Besides the network's weights, `state` and `random` are all that one epoch leaves to the next."""

    epoch: Callable[[], Steps]
    state: Sequence[Tensor] = ()  # a checkpoint restores these in place
    random: torch.Generator | None = None

    @classmethod
    def by_gradients(cls, optimiser: Optimiser, batches: Callable[[], Sequence[Sequence[object]]]) -> Learner:
        """`batches` is called as each epoch starts."""
        return cls(lambda: optimiser.epoch(batches()), optimiser.state, optimiser.random)


class Network[OptionsType](nn.Module):
    """A model's weights while it learns."""

    item_counts: Tensor

    def __init__(self, options: OptionsType, n_users: int, n_items: int) -> None:
        super().__init__()
        self.options, self.n_users, self.n_items = options, n_users, n_items
        self.register_buffer("item_counts", torch.empty(n_items))

    @property
    def device(self) -> torch.device:
        return self.item_counts.device

    def initialise(self, matrix: csr_array, run: Run) -> None:
        random = run.random()
        for layer in self.modules():
            if isinstance(layer, Layer):
                layer.reset(random)

    def learner(self, examples: Any, run: Run, /) -> Learner:
        """Prepare to learn, starting at the present weights. For most, the examples are the matrix of likes."""
        raise NotImplementedError

    def arrays(self) -> Arrays:
        """On a CPU these are views of the weights."""
        return {name: to_numpy(weights) for name, weights in self.state_dict().items()}
