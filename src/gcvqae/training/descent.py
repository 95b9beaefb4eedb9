"""Gradient descent for one epoch, with each batch shared among threads and ranks."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Generic, TypeVar

import torch
from torch import Tensor, nn

from gcvqae.kernels.dense import large_empty
from gcvqae.kernels.row_updates import Piece, adagrad_step, adam_step, dense_adam_step
from gcvqae.kernels.sparse import SparseRows
from gcvqae.kernels.team import Team, Tensors
from gcvqae.kernels.threads import pool_only
from gcvqae.nn.layers import Table
from gcvqae.nn.quantiser import Quantiser
from gcvqae.nn.step import Step
from gcvqae.training.trainable import Learner, Steps

Batch = TypeVar("Batch")
_PIECE_PARTS = "starts", "columns", "values", "sources"


def spawn(random: torch.Generator, count: int) -> list[torch.Generator]:
    seeds = torch.randint(2**62, (count,), generator=random, device=random.device).tolist()
    return [torch.Generator(random.device).manual_seed(seed) for seed in seeds]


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
    """Row-wise Adagrad for the tables that have a rate of their own, and Adam for all other weights.

    Every rank applies every shard's findings in the same order, so all keep the same weights and codebooks.
    """

    def __init__(
        self, network: nn.Module, loss: Callable[[Batch, Step], Tensor], rate: float, random: torch.Generator,
        team: Team | None = None,
    ) -> None:  # fmt: skip
        self.loss, self.random, self.team = loss, random, team or Team()
        self.tables = [module for module in network.modules() if isinstance(module, Table)]
        self.quantisers = [module for module in network.modules() if isinstance(module, Quantiser)]
        by_rows = {table.weight: table for table in self.tables if table.rate}
        self.dense = [weight for weight in network.parameters() if weight.requires_grad and weight not in by_rows]
        self.inputs = [*self.dense, *by_rows]
        self.adam = Adam(self.dense, rate)
        self.epochs_done = torch.zeros((), device="cpu")

    def learner(self, batches: Callable[[], Sequence[Sequence[Batch]]]) -> Learner:
        """`batches` is called as each epoch starts."""
        moments = [moment for _, *moments in self.adam.states.values() for moment in moments]
        return Learner(lambda: self.epoch(batches()), [self.epochs_done, *moments], self.random)

    def epoch(self, batches: Sequence[Sequence[Batch]]) -> Steps:
        """Each batch comes cut into shards, which are taken side by side. Their losses are averaged."""
        randoms, epochs_done = spawn(self.random, max(map(len, batches), default=0)), float(self.epochs_done)
        for number, shards in enumerate(batches):
            steps = [Step(source, epochs_done + number / len(batches)) for source in randoms[: len(shards)]]
            tasks = [(shard, step, 1 / len(shards)) for shard, step in zip(shards, steps, strict=True)]
            with pool_only() if len(shards) > 1 else nullcontext():
                findings = self.team.map(self._findings, tasks)
                self._apply(findings)
            for found in findings:
                readings = {key.removeprefix("reading "): found[key] for key in found if key.startswith("reading ")}
                yield (number + 1) / len(batches), {key: on.to(self.random.device) for key, on in readings.items()}
        self.epochs_done += 1

    def _findings(self, task: tuple[Batch, Step, float]) -> Tensors:
        """All that one shard wants changed, as named tensors that can be sent to other ranks."""
        shard, step, share = task
        with torch.enable_grad():
            loss = self.loss(shard, step)
            gradients = torch.autograd.grad(loss * share, self.inputs, allow_unused=True)[: len(self.dense)]
        found = {f"reading {name}": reading for name, reading in (step.readings | {"loss": loss.detach()}).items()}
        found |= {f"gradient {place}": gradient for place, gradient in enumerate(gradients) if gradient is not None}
        found |= {
            f"tally {at}": step.tallies[layer] for at, layer in enumerate(self.quantisers) if layer in step.tallies
        }
        for place, table in enumerate(self.tables):
            for number, (rows, sources) in enumerate(step.pieces[table]):
                sent = sources.bfloat16() if self.team.size > 1 else sources  # they are nearly all of a message
                parts = zip(_PIECE_PARTS, (rows.starts, rows.columns, rows.values, sent), strict=True)
                found |= {f"{part} {place} {number:03}": tensor for part, tensor in parts}
        return found

    def _apply(self, findings: list[Tensors]) -> None:
        parts = defaultdict(list)
        for found in findings:
            for key in sorted(found):
                parts[" ".join(key.split()[:2])].append(found[key].to(self.random.device))
        for place, table in enumerate(self.tables):  # a table learns from pieces or a dense gradient, never from both
            columns = zip(*(parts[f"{part} {place}"] for part in _PIECE_PARTS), strict=True)
            pieces = [Piece(SparseRows(a, b, c, len(table.weight)), sources) for a, b, c, sources in columns]
            if pieces and table.rate:
                adagrad_step(table.weight.data, table.squares, pieces, table.rate, table.on_sphere)
            elif pieces:
                self.adam.step_rows(table.weight, pieces)
        gradients = {weight: parts[f"gradient {place}"] for place, weight in enumerate(self.dense)}
        self.adam.step({weight: sum(terms[1:], terms[0]) for weight, terms in gradients.items() if terms})
        for place, quantiser in enumerate(self.quantisers):
            for tally in parts[f"tally {place}"]:
                quantiser.absorb(tally)
