"""One whole training: validate, stop early, then learn from every row."""

import time
from dataclasses import replace
from typing import Any

from gcvqae.data.log import Log
from gcvqae.data.reading.events import read
from gcvqae.errors import GcvqaeError
from gcvqae.evaluation.future import LEAST_USERS
from gcvqae.evaluation.holdout import Holdout
from gcvqae.evaluation.metrics import DECIDING_METRIC, Evaluation
from gcvqae.evaluation.splits import MIN_USERS_TO_VALIDATE
from gcvqae.io.report import TrainingReport
from gcvqae.io.saved_model import LazyLog, SavedModel, digest_of
from gcvqae.kernels.arrays import Arrays
from gcvqae.models import Options
from gcvqae.models.standings import report_validation
from gcvqae.models.trainer import Trainer
from gcvqae.training.progress import logger
from gcvqae.training.run import Run
from gcvqae.training.trace import Fit


def read_likes(source: Any, **options: Any) -> Log:
    """A log that there is something to learn from."""
    log = read(source, **options)
    if not log.liked.nnz:
        raise GcvqaeError("The log holds no likes: every event is a dislike or a low rating. Lower --min-rating.")
    return log


def trainer_for(options: Options, log: Log, run: Run) -> Trainer:
    """With its options suited to the log. A training that cannot fit in memory is refused."""
    trainer = options.resolved(log.without_cold_items()).build_trainer(run)
    trainer.require_room(trainer.part_of_log(log))
    return trainer


def validated(trainer: Trainer, validation: Holdout, epochs: int | None = None) -> tuple[Fit, Evaluation]:
    """A model that has not seen the validation's targets, and how well it finds them."""
    fitted = trainer.fit(validation.train, epochs, validation)
    return fitted, fitted.trace.evaluations.get(trainer.label) or trainer.evaluate(fitted.arrays, validation)


def fit(
    options: Options, whole: Log, run: Run, epochs: int | None = None, validation: Holdout | None = None
) -> SavedModel:
    """`validation` stands in for the model's own, so that several models can be told apart on it."""
    started = time.perf_counter()
    trainer = trainer_for(options, whole, run)
    log = trainer.part_of_log(whole)
    logger.info("Training %s on %d events of %d users on %d items", options.name, len(log), *log.shape)
    report = TrainingReport(seed=run.seed, by_the_log=options.unset())
    wants_validation = trainer.always_validates or not epochs
    if validation is None and wants_validation:
        validation = trainer.validation_for(log)
    if validation is None:
        fitted = trainer.fit(log, epochs)
        arrays, report.too_small_to_validate = fitted.arrays, wants_validation
    else:
        fitted, evaluation = validated(trainer, validation, epochs)
        report_validation(report, trainer, evaluation, fitted.trace, validation)
        del validation  # its copy of the log is not needed beside the refit
        arrays = _refitted_unless_interrupted(trainer, log, fitted, epochs, report)
    if report.too_small_to_validate:
        report.notes.append(
            f"The log is too small to validate: that takes {MIN_USERS_TO_VALIDATE} users who like two or more "
            f"items that others like too or, where order counts, {LEAST_USERS} with something to predict at its end. "
            "The model has learnt from every row, and its quality is unmeasured."
        )
    report.epochs, report.best_epoch, report.interrupted = fitted.trace.epochs, fitted.trace.best_epoch, run.interrupted
    report.notes += fitted.trace.notes
    if run.interrupted:
        report.notes.append("Training was interrupted. This is the best model so far.")
    report.seconds = time.perf_counter() - started
    _log_findings(options.name, report)
    return saved_model(trainer.options, arrays, whole, report)


def _log_findings(name: str, report: TrainingReport) -> None:
    for model, figures in report.validation.items():
        logger.info("%s: validation %s %.4f, finding %s", model, DECIDING_METRIC, figures[DECIDING_METRIC], report.task)
    for note in report.notes:
        logger.info("%s", note)
    logger.info("Trained %s in %.1f s", name, report.seconds)


def _refitted_unless_interrupted(
    trainer: Trainer, log: Log, fitted: Fit, epochs: int | None, report: TrainingReport
) -> Arrays:
    run = trainer.run
    try:
        if not run.interrupted:
            arrays = trainer.refit(log, fitted, epochs)
            if not run.interrupted:
                return arrays
    except KeyboardInterrupt:
        run.interrupted = True
    report.notes.append("The model has not learnt from the validation users' rows.")
    return fitted.arrays


def saved_model(options: Options, arrays: Arrays, log: Log, report: TrainingReport) -> SavedModel:
    log = replace(log.grouped())  # a copy, which has none of the matrices that training cached
    return SavedModel(
        name=options.name,
        options=options.model_dump(),
        weights=arrays,
        catalogue=log.catalogue,
        reading=log.reading,
        report=report,
        n_users=len(log.users),
        data_digest=digest_of(log),
        log=LazyLog.of(log),
    )
