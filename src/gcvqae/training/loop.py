"""The one loop: epochs, weight averaging, validation, early stopping and checkpoints."""

import json
import math
import time
from collections import defaultdict
from copy import deepcopy
from dataclasses import asdict, dataclass, field

import torch
from scipy.sparse import csr_array
from torch import nn

from gcvqae.errors import GcvqaeError
from gcvqae.evaluation.holdout import Holdout
from gcvqae.evaluation.metrics import DECIDING_METRIC, Evaluation
from gcvqae.kernels.dense import release_scratch
from gcvqae.kernels.team import Tensors
from gcvqae.training.run import Run
from gcvqae.training.trainable import Learner, Trainable

_WORTHWHILE_GAIN = 1.001
_RECORDED_METRICS = ("ndcg@20", DECIDING_METRIC, "recall@20")


@dataclass
class Trace:
    """One record per epoch, and the epoch whose weights were kept."""

    epochs: list[dict[str, float]] = field(default_factory=list)
    best_epoch: int = 0
    out_of_time: bool = False
    ended: bool = False
    evaluations: dict[str, Evaluation] = field(default_factory=dict)  # what a model of several parts measured
    notes: list[str] = field(default_factory=list)

    def quality(self, epoch: int) -> float:
        return self.epochs[epoch - 1].get(DECIDING_METRIC, -math.inf) if epoch else -math.inf

    def epochs_since_gain(self) -> int:
        to_beat, last_gain = -math.inf, 0
        for epoch in range(1, len(self.epochs) + 1):
            if self.quality(epoch) > to_beat:
                to_beat, last_gain = self.quality(epoch) * _WORTHWHILE_GAIN, epoch
        return len(self.epochs) - last_gain


def train_epochs(
    model: Trainable, matrix: csr_array, run: Run, epochs: int | None = None, validation: Holdout | None = None
) -> Trace:
    """Run exactly `epochs`, or stop early by `validation`. The model ends with its best weights, also on Ctrl-C."""
    schedule = model.schedule
    if schedule.max_epochs == 1:  # a closed form: there is nothing to repeat, and no epoch to choose
        epochs, validation = 1, None
    last = epochs or (schedule.max_epochs if validation else min(schedule.unvalidated_epochs, schedule.max_epochs))
    watched = validation.rows(slice(schedule.watched_users)) if validation else None
    run.checkpoints.stage += 1
    stage = _Stage(model, run.checkpoints.load("epochs"))
    trace = stage.trace
    started = time.perf_counter() - (trace.epochs[-1]["seconds"] if trace.epochs else 0)
    run.observer.begin(f"{model.label} ({'validating' if watched else 'fitting'})", last)
    try:
        if trace.epochs:
            run.observer.resume(trace.epochs[-1])
        if not trace.ended:
            stage.start(matrix, run)
        while not trace.ended:
            number, record = len(trace.epochs) + 1, stage.run_epoch(run)
            trace.out_of_time = number < last and time.perf_counter() - started > (run.seconds or math.inf)
            is_final = number == last or trace.out_of_time
            if watched and (is_final or number % schedule.check_every == 0):
                model.settle()
                evaluation = watched.evaluate(model, (20, 100))
                record |= {name: evaluation[name] for name in _RECORDED_METRICS}
            trace.epochs.append(record | {"seconds": time.perf_counter() - started})
            if trace.quality(number) >= trace.quality(trace.best_epoch):  # with nothing measured, the latest is best
                stage.best = {} if is_final else {name: part.clone() for name, part in model.state_dict().items()}
                trace.best_epoch = number
            stalled = DECIDING_METRIC in record and not epochs and trace.epochs_since_gain() >= schedule.patience
            trace.ended = is_final or stalled
            run.checkpoints.save_if_due("epochs", stage.state)
            run.observer.record(trace.epochs[-1])
    except KeyboardInterrupt:
        if not trace.best_epoch:
            raise
        run.interrupted = True
    finally:
        release_scratch()
        run.observer.end()
    if stage.best:
        model.load_state_dict(stage.best)
    model.settle()
    return trace


class _Stage:
    """One model's training, as a checkpoint holds it. If weights are averaged, `live` learns and `model` follows."""

    def __init__(self, model: Trainable, saved: Tensors) -> None:
        self.model, self.live, self.saved = model, model, defaultdict[str, Tensors](dict)
        for key in list(saved):
            group, _, name = key.partition("/")
            self.saved[group][name] = saved.pop(key)
        self.trace = Trace(**json.loads(self.saved["trace"][""].numpy().tobytes())) if self.saved else Trace()
        self.best = self.saved.pop("best", {})

    def start(self, matrix: csr_array, run: Run) -> None:
        self.live = deepcopy(self.model) if self.model.schedule.averaging else self.model
        self.learner: Learner = self.live.learner(matrix, run)
        if self.trace.epochs:
            self.model.load_state_dict(self.saved.get("model", self.best))
            if self.live is not self.model:
                self.live.load_state_dict(self.saved["live"])
            for place, tensor in enumerate(self.learner.state):
                tensor.copy_(self.saved["learner"][str(place)])
            if self.learner.random:
                self.learner.random.set_state(self.saved["random"][""].clone())  # given a view, PyTorch crashes
        self.saved.clear()

    def state(self) -> Tensors:
        trace = torch.frombuffer(bytearray(json.dumps(asdict(self.trace)), "ascii"), dtype=torch.uint8)
        groups = {"trace": {"": trace}, "best": self.best or self.model.state_dict()}
        if not self.trace.ended:
            groups["model"] = self.model.state_dict() if self.trace.best_epoch < len(self.trace.epochs) else {}
            groups["live"] = {} if self.live is self.model else self.live.state_dict()
            groups["learner"] = {str(place): tensor for place, tensor in enumerate(self.learner.state)}
            groups["random"] = {"": self.learner.random.get_state()} if self.learner.random else {}
        return {f"{group}/{name}": tensor for group, tensors in groups.items() for name, tensor in tensors.items()}

    def run_epoch(self, run: Run) -> dict[str, float]:
        number, collected = len(self.trace.epochs) + 1, defaultdict(list)
        started, sent = time.perf_counter(), run.team.bytes_sent
        for share, readings in self.learner.epoch():
            for name, reading in readings.items():
                collected[name].append(reading)
            run.observer.advance(number - 1 + share)
        means = {name: float(torch.stack(readings).mean()) for name, readings in collected.items()}
        record = {"epoch": number, **means, "epoch_seconds": time.perf_counter() - started}
        if self.live is not self.model:
            _average(self.model, self.live, max(1 - self.model.schedule.averaging, min(1, 2 / number)))
        _refuse_broken(self.model, record)
        return record | ({"bytes_sent": run.team.bytes_sent - sent} if run.team.size > 1 else {})


def _average(averaged: nn.Module, live: nn.Module, share: float) -> None:
    for mean, weight in zip(averaged.parameters(), live.parameters(), strict=True):
        mean.data.lerp_(weight.data, share)
    for copy, buffer in zip(averaged.buffers(), live.buffers(), strict=True):
        copy.copy_(buffer)


def _refuse_broken(model: Trainable, record: dict[str, float]) -> None:
    weights = [weight for weight in model.state_dict().values() if weight.is_floating_point()]
    if not all(map(math.isfinite, [record.get("loss", 0.0), *(float(weight.sum()) for weight in weights)])):
        raise GcvqaeError(
            f"Training {model.label} stopped in epoch {record['epoch']:.0f}: its loss or weights became NaN or "
            "infinite, so no model was kept. Try a lower learning rate or stronger regularisation."
        )
