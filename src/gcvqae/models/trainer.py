"""How a model learns: from a log to named arrays."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from gcvqae.data.log import Log
from gcvqae.data.matrix import column_lengths, row_lengths
from gcvqae.data.order import Order
from gcvqae.errors import GcvqaeError
from gcvqae.evaluation.future import Future, future_split
from gcvqae.evaluation.holdout import Holdout
from gcvqae.evaluation.metrics import CUTOFFS, Evaluation
from gcvqae.evaluation.splits import validation_split
from gcvqae.kernels.arrays import Arrays
from gcvqae.kernels.buffers import release_scratch
from gcvqae.models.options import Options
from gcvqae.scoring.fallback import WithFallback
from gcvqae.scoring.top_lists import Lists, Queries, top_lists
from gcvqae.scoring.weights import Weights
from gcvqae.support.memory import require_memory
from gcvqae.training.distributed import Tensors
from gcvqae.training.run import Run
from gcvqae.training.trace import Fit, Trace, require_finite


class Attempt(NamedTuple):
    """One of the trainings that a time limit chooses among."""

    options: Options
    epochs: int | None = None

    def __str__(self) -> str:
        settings = self.options.model_dump(exclude_unset=True) | ({"epochs": self.epochs} if self.epochs else {})
        words = ", ".join(f"{name}={value}" for name, value in settings.items())
        return f"{self.options.name} with {words}" if words else self.options.name


class Trainer[OptionsType: Options]:
    """For a model that is solved in one pass, `solve` is all there is to write."""

    shares_work = False  # whether several ranks can share its training
    always_validates = False  # whether it needs validation users even for a fixed number of epochs
    lists_new_items = False  # whether its log has the whole catalogue, and not only the items that have events
    advice_when_too_big = "Use the model sparse-ease or gcvqae, or smaller options."

    def __init__(self, options: OptionsType, run: Run) -> None:
        self.options, self.run, self.label = options, run, options.name

    def solve(self, log: Log) -> Arrays:
        """What the model's scorer needs, besides `item_counts`."""
        raise NotImplementedError

    def fit(self, log: Log, epochs: int | None = None, validation: Holdout | None = None) -> Fit:
        observer, started = self.run.observer, time.perf_counter()
        sent_before = self.run.processes.bytes_sent
        self.run.checkpoints.stage += 1
        observer.begin(self.label, "fitting", 1)
        try:
            arrays = item_counts_of(log) | self.solve(log)
            require_finite([float(array.sum()) for array in arrays.values()], self.label, epoch=1)
            seconds = time.perf_counter() - started
            record = {"epoch": 1, "epoch_seconds": seconds, "seconds": seconds}
            record |= self.run.processes.traffic_since(sent_before)
            observer.record(record)
        finally:
            release_scratch()
            observer.end()
        return Fit(arrays, Trace([record], best_epoch=1))

    def refit(self, log: Log, earlier: Fit, epochs: int | None = None) -> Arrays:
        """Learn from all of `log`, with the choices that `earlier` made on validation, or for exactly `epochs`."""
        return self.fit(log, epochs or earlier.trace.best_epoch).arrays

    def update(self, log: Log, earlier: Fit) -> Arrays | None:
        """The same for a log that has the earlier users and items first, and may have more.

        None says that the earlier choices no longer apply, so that it takes a whole training.
        """
        return self.refit(log, earlier)

    def with_catalogue(self, log: Log, earlier: Fit) -> Arrays | None:
        """The same where the events are as they were, and only the items' attributes have changed or grown."""
        return self.update(log, earlier) if self.lists_new_items else earlier.arrays

    def forgetting(self, log: Log, earlier: Fit, items: np.ndarray) -> Arrays | None:
        """The same for a log that has lost users or items. `items` has each of its items' earlier index."""
        return self.refit(log, earlier)

    def attempts(self, asked: OptionsType) -> list[Attempt]:
        """For a time limit: trainings that cost ever more. `asked` are its options as the user gave them."""
        return [Attempt(asked)]

    def part_of_log(self, whole: Log) -> Log:
        """What the other methods take."""
        return whole if self.lists_new_items else whole.without_cold_items()

    def validation_for(self, log: Log) -> Holdout | None:
        """The part of a log that judges this model while it learns, or None if the log is too small."""
        order: Order = getattr(self.options, "order", "none")
        if order != "none":
            baskets = getattr(self.options, "baskets", None)
            return future_split(log, order, log.comes_in_baskets(order) if baskets is None else baskets, self.run.seed)
        return validation_split(log, self.run.seed, self.lists_new_items)

    def memory_needed(self, log: Log) -> float:
        """In bytes, at the peak of a fit and a refit."""
        return 32.0 * len(log)

    def require_room(self, log: Log) -> None:
        """Refuse a training that cannot run, before it starts."""
        if getattr(self.options, "order", None) == "times" and log.order != "times":
            raise GcvqaeError("order=times needs a log in which most events have a time, and not all the same one.")
        if self.run.processes.size > 1 and not self.shares_work:
            raise GcvqaeError(
                f"{self.label} trains in one process. Ranks can share hybrid, gcvqae, gcvqae-next, sparse-ease or slim."
            )
        free = None
        if self.run.device.type == "cuda":
            torch.cuda.empty_cache()
            free = torch.cuda.mem_get_info(self.run.device)[0]
        job = f"{self.label} on {len(log.users):,} users and {len(log.items):,} items"
        require_memory(self.memory_needed(log), job, self.advice_when_too_big, free)

    def scorer_of(self, arrays: Arrays, trained_on: Log) -> WithFallback:
        """An index that the scorer builds is not added to `arrays`, which may go on learning."""
        model = self.options.build_scorer(Weights(dict(arrays), self.run.scoring_device))
        return WithFallback(model, len(trained_on.items), n_users_with_likes(trained_on))

    def evaluate_tasks(self, arrays: Arrays, future: Future) -> dict[str, Evaluation]:
        scorer = self.scorer_of(arrays, future.train)
        return {words: task.evaluate(scorer, CUTOFFS, self._lists_by_all_ranks) for words, task in future.tasks.items()}

    def evaluate(self, arrays: Arrays, holdout: Holdout, cutoffs: Sequence[int] = CUTOFFS) -> Evaluation:
        return holdout.evaluate(self.scorer_of(arrays, holdout.train), cutoffs, self._lists_by_all_ranks)

    def _lists_by_all_ranks(self, scorer: WithFallback, queries: Queries, k: int) -> Lists:
        def lists_of(rows: np.ndarray) -> Tensors:
            lists = top_lists(scorer, queries.take(rows), k)
            return {name: torch.from_numpy(part) for name, part in lists._asdict().items()}

        shares = self.run.processes.map(lists_of, np.array_split(np.arange(len(queries)), self.run.processes.size))
        return Lists.stacked([Lists(**{name: part.numpy() for name, part in share.items()}) for share in shares])


def item_counts_of(log: Log) -> Arrays:
    return {"item_counts": column_lengths(log.liked).astype(np.float32)}


def n_users_with_likes(log: Log) -> int:
    return int(np.count_nonzero(row_lengths(log.liked)))
