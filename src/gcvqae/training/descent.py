"""Gradient descent for one epoch, with each batch shared among threads."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn

from gcvqae.kernels.dense import large_empty
from gcvqae.kernels.row_updates import Piece, adagrad_step, adam_step, dense_adam_step
from gcvqae.kernels.threads import parallel_map, pool_only
from gcvqae.nn.layers import Table
from gcvqae.nn.step import Step

Batch = TypeVar("Batch")


def spawn(random: torch.Generator, count: int) -> list[torch.Generator]:
    seeds = torch.randint(2**62, (count,), generator=random, device=random.device).tolist()
    return [torch.Generator(random.device).manual_seed(seed) for seed in seeds]


def shuffled_batches(members: Tensor, size: int, random: torch.Generator, shards: int = 1) -> list[tuple[Tensor, ...]]:
    """Batches of nearly equal size, so that none is a noisy remnant, each cut into at most `shards`."""
    order = torch.randperm(len(members), generator=random, device=random.device)
    batches = members[order].tensor_split(-(-len(members) // size))
    return [batch.tensor_split(min(shards, len(batch)) if batch.is_cpu else 1) for batch in batches]


def _zeros(like: Tensor) -> Tensor:
    return large_empty(like.shape, like.device).zero_()


class Adam:
    def __init__(self, weights: Sequence[Tensor], rate: float) -> None:
        self.rate = rate
        self.states = {
            weight: (weight.data, _zeros(weight), _zeros(weight), weight.new_zeros(())) for weight in weights
        }

    def step(self, gradients: dict[Tensor, Tensor]) -> None:
        if gradients:
            weights, means, squares, counts = map(list, zip(*map(self.states.get, gradients), strict=True))
            dense_adam_step(weights, [g.contiguous() for g in gradients.values()], means, squares, counts, self.rate)

    def step_rows(self, weight: Tensor, pieces: list[Piece]) -> None:
        adam_step(*self.states[weight], pieces, self.rate)


class Descent(Generic[Batch]):
    """Row-wise Adagrad for the tables that have a rate of their own, and Adam for all other weights."""

    def __init__(self, network: nn.Module, loss: Callable[[Batch, Step], Tensor], rate: float) -> None:
        self.loss = loss
        self.tables = [module for module in network.modules() if isinstance(module, Table)]
        by_rows = {table.weight: table for table in self.tables if table.rate}
        self.dense = [weight for weight in network.parameters() if weight.requires_grad and weight not in by_rows]
        self.inputs = [*self.dense, *by_rows]
        self.adam = Adam(self.dense, rate)
        self.epochs_done = 0

    def epoch(
        self, batches: Sequence[Sequence[Batch]], random: torch.Generator
    ) -> Iterator[tuple[float, dict[str, Tensor]]]:
        """Each batch comes cut into shards, which threads take side by side. Their losses are averaged."""
        randoms: list[torch.Generator] = []
        n_batches = len(batches)
        for number, shards in enumerate(batches):
            randoms = randoms if len(randoms) >= len(shards) else spawn(random, len(shards))
            steps = [Step(source, self.epochs_done + number / n_batches) for source in randoms[: len(shards)]]
            with pool_only() if len(shards) > 1 else nullcontext():
                tasks = list(zip(shards, steps, strict=True))
                self._apply(parallel_map(partial(self._gradients, len(shards)), tasks), steps)
            yield from (((number + 1) / n_batches, step.readings) for step in steps)
        self.epochs_done += 1

    def _gradients(self, n_shards: int, task: tuple[Batch, Step]) -> Sequence[Tensor | None]:
        shard, step = task
        with torch.enable_grad():
            loss = self.loss(shard, step)
            step.readings["loss"] = loss.detach()
            return torch.autograd.grad(loss / n_shards, self.inputs, allow_unused=True)[: len(self.dense)]

    def _apply(self, shard_gradients: list[Sequence[Tensor | None]], steps: list[Step]) -> None:
        for table in self.tables:  # a table learns from pieces or from a dense gradient, never from both
            if not (pieces := [piece for step in steps for piece in step.pieces[table]]):
                continue
            if table.rate:
                adagrad_step(table.weight.data, table.squares, pieces, table.rate, table.on_sphere)
            else:
                self.adam.step_rows(table.weight, pieces)
        by_weight = zip(self.dense, zip(*shard_gradients, strict=True), strict=True)
        found = {weight: [part for part in parts if part is not None] for weight, parts in by_weight}
        self.adam.step({weight: sum(parts[1:], parts[0]) for weight, parts in found.items() if parts})
        for step in steps:
            for change in step.afterwards:
                change()
