"""Scoring through a PyTorch network."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from gcvqae.data.histories import Histories
from gcvqae.kernels.arrays import Array, Arrays, to_device, to_numpy
from gcvqae.kernels.tensor_rows import TensorRows
from gcvqae.kernels.torch_threads import limit_torch_threads, torch_map
from gcvqae.scoring.scorer import Scorer
from gcvqae.scoring.weights import Weights
from gcvqae.training.network import Network

_NUMPY_TYPES = {torch.float32: np.float32, torch.int32: np.int32}


class ScoringNetwork[OptionsType](Network[OptionsType]):
    def prepare_to_score(self) -> None:
        """Compute whatever scoring derives from the weights."""

    def score(self, histories: TensorRows) -> Tensor:
        raise NotImplementedError

    def score_known(self, histories: TensorRows, users: Tensor) -> Tensor:
        """The same for users who were in training."""
        raise NotImplementedError

    def user_vectors(self, histories: TensorRows) -> Tensor:
        raise NotImplementedError

    def item_vectors(self) -> Tensor:
        raise NotImplementedError


class NetworkScorer[OptionsType](Scorer[OptionsType]):
    network_class: ClassVar[type[ScoringNetwork]]

    def __init__(self, options: OptionsType, weights: Weights) -> None:
        super().__init__(options, weights)
        with torch.device("meta"):  # so that options cannot ask for more memory than the file's weights take
            self.network: Any = self.network_class(options, self.count_users(weights), self.n_items)
        state = {
            name: to_device(weights.on_host(name, *part.shape, dtype=_NUMPY_TYPES[part.dtype]), self.device or "cpu")
            for name, part in self.network.state_dict().items()
        }
        self.network.load_state_dict(state, assign=True)
        with _scoring():
            self.network.prepare_to_score()

    def count_users(self, weights: Weights) -> int:
        return len(weights.on_host("users.weight", None, None))

    def inputs(self, histories: Histories) -> Histories:
        return histories

    def score(self, histories: Histories) -> Array:
        likes = TensorRows.on(self.network.device, histories.liked)
        with _scoring():
            if histories.users is None:
                return self._result(self.network.score(likes))
            if histories.users.max() >= self.network.n_users:
                raise ValueError("its weights are for fewer users than its histories")
            users = to_device(histories.users.clip(min=0), likes.device)
            return self._result(self.network.score_known(likes, users))

    def user_vectors(self, histories: Histories) -> Array:
        with _scoring():
            return self._result(self.network.user_vectors(TensorRows.on(self.network.device, histories.liked)))

    def item_vectors(self) -> Array:
        return self._result(self.network.item_vectors())

    def map_blocks[Task, Result](self, function: Callable[[Task], Result], blocks: Sequence[Task]) -> list[Result]:
        return torch_map(function, blocks) if self.device is None else list(map(function, blocks))

    def layers_named(self, *names: str) -> Arrays:
        return {name: array for name, array in self.network.arrays().items() if name.partition(".")[0] in names}

    def shared_embedding(self, name: str, vectors: np.ndarray) -> Arrays:
        """With none of the optimiser's state."""
        return {f"{name}.weight": vectors, f"{name}.squares": np.ones(len(vectors), np.float32)}

    def _result(self, tensor: Tensor) -> Array:
        return to_numpy(tensor) if self.device is None else tensor.detach()


@contextmanager
def _scoring() -> Iterator[None]:
    with limit_torch_threads(), torch.no_grad():
        yield
