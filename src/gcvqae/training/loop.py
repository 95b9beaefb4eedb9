"""The one loop: epochs, weight averaging, validation and early stopping."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field

import torch
from scipy.sparse import csr_array
from torch import Tensor, nn

from gcvqae.errors import GcvqaeError
from gcvqae.evaluation.holdout import Holdout
from gcvqae.evaluation.metrics import DECIDING_METRIC, Evaluation
from gcvqae.kernels.dense import release_scratch
from gcvqae.kernels.shortlist import Shortlist
from gcvqae.kernels.sparse import SparseRows
from gcvqae.training.run import Run

# Runs one epoch. After each step it yields the share of the epoch that is done, and figures such as the loss.
Epoch = Callable[[], Iterator[tuple[float, dict[str, Tensor]]]]

_WORTHWHILE_GAIN = 1.001
_RECORDED_METRICS = ("ndcg@20", DECIDING_METRIC, "recall@20")


@dataclass(frozen=True)
class Schedule:
    max_epochs: int = 1
    patience: int = 1  # epochs without a worthwhile gain before stopping
    unvalidated_epochs: int = 1  # for a log that is too small to validate
    averaging: float = 0.0  # the share of the averaged weights that survives an epoch
    check_every: int = 1
    watched_users: int = 1000


@dataclass
class Trace:
    """One record per epoch, and the epoch whose weights were kept."""

    epochs: list[dict[str, float]] = field(default_factory=list)
    best_epoch: int = 0
    out_of_time: bool = False
    evaluations: dict[str, Evaluation] = field(default_factory=dict)  # what a model of several parts measured
    notes: list[str] = field(default_factory=list)


class Trainable(nn.Module):
    """Maps a block of sparse histories to scores, and knows how to learn."""

    label: str
    schedule = Schedule()
    fits_to_score = False  # whether scoring takes gradients
    reads_recency = False  # if so, a history's values say how recent each like is; if not, they are ones

    @property
    def device(self) -> torch.device:
        return next(self.buffers()).device

    def score(self, histories: SparseRows) -> Tensor:
        """A fresh rows x items block, which the caller may overwrite."""
        raise NotImplementedError

    def score_known(self, histories: SparseRows, users: Tensor) -> Tensor:
        """The same for users who were in training."""
        return self.score(histories)

    @property
    def has_shortlists(self) -> bool:
        return False

    def shortlist(self, histories: SparseRows, size: int) -> Shortlist:
        """About `size` items for each row that hold its best, with the scores that `score` gives them."""
        raise NotImplementedError

    def learner(self, matrix: csr_array, random: torch.Generator) -> Epoch:
        """Prepare to learn from `matrix`, starting at the present weights."""
        raise NotImplementedError

    def settle(self) -> None:
        """Bring whatever scoring derives from the weights up to date."""


def train_epochs(
    model: Trainable, matrix: csr_array, run: Run, epochs: int | None = None, validation: Holdout | None = None
) -> Trace:
    """Run exactly `epochs`, or stop early by `validation`. The model ends with its best weights, also on Ctrl-C."""
    schedule, trace, started = model.schedule, Trace(), time.perf_counter()
    if schedule.max_epochs == 1:  # a closed form: there is nothing to repeat, and no epoch to choose
        epochs, validation = 1, None
    last = epochs or (schedule.max_epochs if validation else min(schedule.unvalidated_epochs, schedule.max_epochs))
    watched = validation.rows(slice(schedule.watched_users)) if validation else None
    best_weights, best, to_beat, last_gain = None, -math.inf, -math.inf, 0
    run.observer.begin(f"{model.label} ({'validating' if watched else 'fitting'})", last)
    try:
        live = deepcopy(model) if schedule.averaging else model
        run_epoch = live.learner(matrix, run.random())
        for number in range(1, last + 1):
            record = _one_epoch(run_epoch, number, run)
            if live is not model:
                _average(model, live, max(1 - schedule.averaging, min(1, 2 / number)))
            _refuse_broken(model, record)
            trace.out_of_time = number < last and time.perf_counter() - started > (run.seconds or math.inf)
            checked = number % schedule.check_every == 0 or number == last or trace.out_of_time
            if watched and checked:
                model.settle()
                evaluation = watched.evaluate(model, (20, 100))
                record |= {name: evaluation[name] for name in _RECORDED_METRICS}
            trace.epochs.append(record | {"seconds": time.perf_counter() - started})
            quality = record.get(DECIDING_METRIC, -math.inf)
            if quality >= best:  # with nothing measured yet, the latest is the best
                best_weights = _copy_weights(model) if number < last and not trace.out_of_time else None
                best, trace.best_epoch = quality, number
            if quality > to_beat:
                to_beat, last_gain = quality * _WORTHWHILE_GAIN, number
            run.observer.record(trace.epochs[-1])
            if trace.out_of_time or (watched and checked and not epochs and number - last_gain >= schedule.patience):
                break
    except KeyboardInterrupt:
        if not trace.best_epoch:
            raise
        run.interrupted = True
    finally:
        release_scratch()
        run.observer.end()
    if best_weights is not None:
        model.load_state_dict(best_weights)
    model.settle()
    return trace


def _one_epoch(run_epoch: Epoch, number: int, run: Run) -> dict[str, float]:
    collected = defaultdict(list)
    started = time.perf_counter()
    for share, readings in run_epoch():
        for name, reading in readings.items():
            collected[name].append(reading)
        run.observer.advance(number - 1 + share)
    means = {name: float(torch.stack(readings).mean()) for name, readings in collected.items()}
    return {"epoch": number, **means, "epoch_seconds": time.perf_counter() - started}


def _average(averaged: nn.Module, live: nn.Module, share: float) -> None:
    for mean, weight in zip(averaged.parameters(), live.parameters(), strict=True):
        mean.data.lerp_(weight.data, share)
    for copy, buffer in zip(averaged.buffers(), live.buffers(), strict=True):
        copy.copy_(buffer)


def _copy_weights(model: nn.Module) -> dict[str, Tensor]:
    return {name: weight.clone() for name, weight in model.state_dict().items()}


def _refuse_broken(model: Trainable, record: dict[str, float]) -> None:
    totals = [record.get("loss", 0.0), *(float(weight.sum()) for weight in model.state_dict().values())]
    if not all(map(math.isfinite, totals)):
        raise GcvqaeError(
            f"Training {model.label} stopped in epoch {record['epoch']:.0f}: its loss or weights became NaN or "
            "infinite, so no model was kept. Try a lower learning rate or stronger regularisation."
        )
