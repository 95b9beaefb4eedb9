"""The one loop: epochs, weight averaging, validation, early stopping and checkpoints."""

import json
import math
import time
from collections import defaultdict
from collections.abc import Callable
from copy import deepcopy
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import nn

from gcvqae.evaluation.metrics import DECIDING_METRIC, Evaluation
from gcvqae.kernels.buffers import release_scratch
from gcvqae.training.distributed import Tensors
from gcvqae.training.network import Learner, Network
from gcvqae.training.run import Run
from gcvqae.training.trace import Trace, require_finite

_RECORDED_METRICS = ("ndcg@20", DECIDING_METRIC, "recall@20")


@dataclass(frozen=True)
class Schedule:
    max_epochs: int
    patience: int  # epochs without a worthwhile gain before stopping
    unvalidated_epochs: int  # for a log that is too small to validate
    averaging: float = 0.0  # the share of the averaged weights that survives an epoch
    check_every: int = 1
    watched_users: int = 1000
    watched_targets: int = 0  # more users are watched until they have so many targets, since fewer make a noisy curve


def train_epochs(
    network: Network,
    examples: Any,
    run: Run,
    label: str,
    schedule: Schedule,
    epochs: int | None = None,
    validate: Callable[[], Evaluation] | None = None,
) -> Trace:
    """Run exactly `epochs`, or stop early by `validate`. The network ends with its best weights, also on Ctrl-C."""
    last = epochs or (schedule.max_epochs if validate else schedule.unvalidated_epochs)
    run.checkpoints.stage += 1
    stage = _Stage(network, schedule, run.checkpoints.load("epochs"))
    trace = stage.trace
    started = time.perf_counter() - (trace.epochs[-1]["seconds"] if trace.epochs else 0)
    run.observer.begin(label, "validating" if validate else "fitting", last)
    try:
        if trace.epochs:
            run.observer.resume(trace.epochs[-1])
        if not trace.ended:
            stage.start(examples, run)
        while not trace.ended:
            number = len(trace.epochs) + 1
            record = stage.run_epoch(run, label)
            trace.out_of_time = number < last and time.perf_counter() - started > (run.seconds or math.inf)
            is_final = number == last or trace.out_of_time
            if validate and (is_final or number % schedule.check_every == 0):
                evaluation = validate()
                record |= {name: evaluation[name] for name in _RECORDED_METRICS}
            trace.epochs.append(record | {"seconds": time.perf_counter() - started})
            if trace.quality(number) >= trace.quality(trace.best_epoch):  # with nothing measured, the latest is best
                stage.best = {} if is_final else {name: part.clone() for name, part in network.state_dict().items()}
                trace.best_epoch = number
            has_stalled = DECIDING_METRIC in record and not epochs and trace.epochs_since_gain() >= schedule.patience
            trace.ended = is_final or has_stalled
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
        network.load_state_dict(stage.best)
    return trace


class _Stage:
    """One training, as a checkpoint holds it. If weights are averaged, `live` learns and `network` follows."""

    def __init__(self, network: Network, schedule: Schedule, saved: Tensors) -> None:
        self.network, self.live, self.averaging = network, network, schedule.averaging
        self.saved = defaultdict[str, Tensors](dict)
        for key in list(saved):
            group, _, name = key.partition("/")
            self.saved[group][name] = saved.pop(key)
        self.trace = Trace(**json.loads(self.saved["trace"][""].numpy().tobytes())) if self.saved else Trace()
        self.best = self.saved.pop("best", {})

    def start(self, examples: Any, run: Run) -> None:
        self.live = deepcopy(self.network) if self.averaging else self.network
        self.learner: Learner = self.live.learner(examples, run)
        if self.trace.epochs:
            self.network.load_state_dict(self.saved.get("network", self.best))
            if self.averaging:
                self.live.load_state_dict(self.saved["live"])
            for place, tensor in enumerate(self.learner.state):
                tensor.copy_(self.saved["learner"][str(place)])
            if self.learner.random:
                self.learner.random.set_state(self.saved["random"][""].clone())  # given a view, PyTorch crashes
        self.saved.clear()

    def state(self) -> Tensors:
        trace = torch.frombuffer(bytearray(json.dumps(asdict(self.trace)), "ascii"), dtype=torch.uint8)
        groups = {"trace": {"": trace}, "best": self.best or self.network.state_dict()}
        if not self.trace.ended:
            groups["network"] = self.network.state_dict() if self.trace.best_epoch < len(self.trace.epochs) else {}
            groups["live"] = self.live.state_dict() if self.averaging else {}
            groups["learner"] = {str(place): tensor for place, tensor in enumerate(self.learner.state)}
            groups["random"] = {"": self.learner.random.get_state()} if self.learner.random else {}
        return {f"{group}/{name}": tensor for group, tensors in groups.items() for name, tensor in tensors.items()}

    def run_epoch(self, run: Run, label: str) -> dict[str, float]:
        number, collected = len(self.trace.epochs) + 1, defaultdict(list)
        started, sent_before = time.perf_counter(), run.processes.bytes_sent
        for share, readings in self.learner.epoch():
            for name, reading in readings.items():
                collected[name].append(reading)
            run.observer.advance(number - 1 + share)
        means = {name: float(torch.stack(readings).mean()) for name, readings in collected.items()}
        record = {"epoch": number, **means, "epoch_seconds": time.perf_counter() - started}
        record |= run.processes.traffic_since(sent_before)
        if self.averaging:
            _average(self.network, self.live, max(1 - self.averaging, min(1, 2 / number)))
        sums = [float(weight.sum()) for weight in self.network.state_dict().values() if weight.is_floating_point()]
        require_finite([record.get("loss", 0.0), *sums], label, number)
        return record


def _average(averaged: nn.Module, live: nn.Module, share: float) -> None:
    for mean, weight in zip(averaged.parameters(), live.parameters(), strict=True):
        mean.data.lerp_(weight.data, share)
    for copy, buffer in zip(averaged.buffers(), live.buffers(), strict=True):
        copy.copy_(buffer)
