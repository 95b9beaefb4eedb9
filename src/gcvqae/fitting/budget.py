"""The best model within a time limit.

Ever dearer trainings run in a fixed order, each to its end, and are judged on one validation. More time only adds
to those that end, so it never gives a model that validates worse.
"""

import time
from dataclasses import replace

from gcvqae.data.log import Log
from gcvqae.evaluation.metrics import DECIDING_METRIC
from gcvqae.fitting.fit import fit, trainer_for
from gcvqae.io.saved_model import SavedModel
from gcvqae.models import Options
from gcvqae.training.progress import OutOfTimeError
from gcvqae.training.run import Run


def fit_within(options: Options, log: Log, run: Run, deadline: float) -> SavedModel:
    """`deadline` is on the monotonic clock. The first attempt always ends."""
    started, trainer = time.monotonic(), trainer_for(options, log, run)
    validation = trainer.validation_for(trainer.part_of_log(log))
    if validation is None:
        return fit(options, log, run)
    attempts, n_ended, last_seconds = trainer.attempts(options), 0, 0.0
    best: SavedModel | None = None
    for attempt in attempts:
        if best and (run.interrupted or time.monotonic() + last_seconds > deadline):
            break
        run.observer.deadline = deadline if best else None
        try:
            saved = fit(attempt.options, log, run, attempt.epochs, validation)
        except (OutOfTimeError, KeyboardInterrupt) as error:
            if not best:
                raise
            run.interrupted = isinstance(error, KeyboardInterrupt)
            break
        finally:
            run.observer.deadline = None
        if run.interrupted and best:  # the earlier ones have learnt from every row
            break
        if not best or _quality(saved) >= _quality(best):
            best, chosen = saved, attempt
        n_ended, last_seconds = n_ended + 1, saved.report.seconds
    assert best
    note = f"There was time for {n_ended} of {len(attempts)} trainings. The best on validation was {chosen}."
    if n_ended < len(attempts):
        note += f" The next would be {attempts[n_ended]}."
    changes = {"seconds": time.monotonic() - started, "interrupted": run.interrupted}
    return replace(best, report=best.report.with_note(note).model_copy(update=changes))


def _quality(model: SavedModel) -> float:
    return model.report.validation[model.name][DECIDING_METRIC]
