"""Gradient descent for one epoch, with each batch shared among threads and ranks."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from gcvqae.kernels.buffers import large_empty
from gcvqae.kernels.row_updates import GradientTerm, adagrad_step, adam_step, dense_adam_step
from gcvqae.kernels.tensor_rows import TensorRows
from gcvqae.kernels.torch_threads import pool_only
from gcvqae.training.distributed import ProcessGroup, Tensors
from gcvqae.training.layers import Embedding, Layer
from gcvqae.training.step import Step

# After each step of an epoch: the share of it that is done, and figures such as the loss.
Steps = Iterator[tuple[float, dict[str, Tensor]]]
_TERM_PARTS = "starts", "columns", "values", "sources"


def spawn(random: torch.Generator, count: int) -> list[torch.Generator]:
    seeds = torch.randint(2**62, (count,), generator=random, device=random.device).tolist()
    return [torch.Generator(random.device).manual_seed(seed) for seed in seeds]


class _Moments(NamedTuple):
    means: Tensor
    squares: Tensor
    n_steps: Tensor


class Adam:
    def __init__(self, weights: Sequence[Tensor], rate: float) -> None:
        def zeros(weight: Tensor) -> Tensor:
            return large_empty(weight.shape, weight.device).zero_()

        self.rate = rate
        self.moments = {weight: _Moments(zeros(weight), zeros(weight), weight.new_zeros(())) for weight in weights}

    def step(self, gradients: dict[Tensor, Tensor]) -> None:
        if not gradients:
            return
        means, squares, counts = map(list, zip(*(self.moments[weight] for weight in gradients), strict=True))
        weights = [weight.data for weight in gradients]
        dense_adam_step(weights, [part.contiguous() for part in gradients.values()], means, squares, counts, self.rate)

    def step_rows(self, weight: Tensor, terms: list[GradientTerm]) -> None:
        adam_step(weight.data, *self.moments[weight], terms, self.rate)


class Optimiser:
    """Row-wise Adagrad for the embeddings that have a rate of their own, and Adam for all other weights.

    Every rank applies every shard's changes in the same order, so all keep the same weights and codebooks.
    """

    def __init__(
        self,
        network: nn.Module,
        loss: Callable[[Any, Step], Tensor],
        rate: float,
        random: torch.Generator,
        processes: ProcessGroup | None = None,
    ) -> None:
        self.loss, self.random, self.processes = loss, random, processes or ProcessGroup()
        self.layers = [module for module in network.modules() if isinstance(module, Layer)]
        self.embeddings = [layer for layer in self.layers if isinstance(layer, Embedding)]
        by_rows = {embedding.weight: embedding for embedding in self.embeddings if embedding.rate}
        self.dense = [weight for weight in network.parameters() if weight.requires_grad and weight not in by_rows]
        self.inputs = [*self.dense, *by_rows]
        self.adam = Adam(self.dense, rate)
        self.epochs_done = torch.zeros((), device="cpu")

    @property
    def state(self) -> list[Tensor]:
        return [self.epochs_done, *(moment for moments in self.adam.moments.values() for moment in moments)]

    def epoch(self, batches: Sequence[Sequence[Any]]) -> Steps:
        """Each batch comes cut into shards, which are taken side by side. Their losses are averaged."""
        randoms = spawn(self.random, max(map(len, batches), default=0))
        epochs_done = float(self.epochs_done)
        for number, shards in enumerate(batches):
            steps = [Step(source, epochs_done + number / len(batches)) for source in randoms[: len(shards)]]
            tasks = [(shard, step, 1 / len(shards)) for shard, step in zip(shards, steps, strict=True)]
            with pool_only() if len(shards) > 1 else nullcontext():
                changes = self.processes.map(self._changes, tasks)
                self._apply(changes)
            for named in changes:
                yield (number + 1) / len(batches), self._readings(named)
        self.epochs_done += 1

    def _changes(self, task: tuple[Any, Step, float]) -> Tensors:
        """All that one shard wants changed, as named tensors that can be sent to other ranks."""
        shard, step, share = task
        with torch.enable_grad():
            loss = self.loss(shard, step)
            gradients = torch.autograd.grad(loss * share, self.inputs, allow_unused=True)[: len(self.dense)]
        named = {f"reading {name}": reading for name, reading in (step.readings | {"loss": loss.detach()}).items()}
        for place, gradient in enumerate(gradients):
            if gradient is not None:
                named[f"gradient {place}"] = gradient
        for place, layer in enumerate(self.layers):
            if layer in step.tallies:
                named[f"tally {place}"] = step.tallies[layer]
        for place, embedding in enumerate(self.embeddings):
            for number, (pattern, sources) in enumerate(step.gradient_terms[embedding]):
                sent = sources.bfloat16() if self.processes.size > 1 else sources  # they are nearly all of a message
                parts = pattern.starts, pattern.columns, pattern.values, sent
                named |= {f"{name} {place} {number:03}": part for name, part in zip(_TERM_PARTS, parts, strict=True)}
        return named

    def _readings(self, named: Tensors) -> Tensors:
        readings = {key.removeprefix("reading "): named[key] for key in named if key.startswith("reading ")}
        return {name: reading.to(self.random.device) for name, reading in readings.items()}

    def _apply(self, changes: list[Tensors]) -> None:
        parts = defaultdict(list)
        for named in changes:
            for key in sorted(named):
                kind, owner, *_ = key.split()
                parts[kind, owner].append(named[key].to(self.random.device))
        for place, embedding in enumerate(self.embeddings):  # each learns from terms or a dense gradient, never both
            received = zip(*(parts[name, str(place)] for name in _TERM_PARTS), strict=True)
            terms = [
                GradientTerm(TensorRows(starts, columns, values, len(embedding.weight)), sources)
                for starts, columns, values, sources in received
            ]
            if terms and embedding.rate:
                adagrad_step(embedding.weight.data, embedding.squares, terms, embedding.rate, embedding.on_sphere)
            elif terms:
                self.adam.step_rows(embedding.weight, terms)
        gradients = {weight: parts["gradient", str(place)] for place, weight in enumerate(self.dense)}
        self.adam.step({weight: sum(shards[1:], shards[0]) for weight, shards in gradients.items() if shards})
        for place, layer in enumerate(self.layers):
            for tally in parts["tally", str(place)]:
                layer.absorb(tally)
