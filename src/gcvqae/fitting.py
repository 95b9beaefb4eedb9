"""From a log to a trained recommender: validate, stop early, then learn from every row."""

import hashlib
import time
from dataclasses import replace
from typing import Any

from gcvqae.data.log import Log
from gcvqae.data.merging import joined
from gcvqae.data.reading.events import read
from gcvqae.errors import EmptyLogError, GcvqaeError
from gcvqae.evaluation.holdout import Holdout
from gcvqae.evaluation.metrics import DECIDING_METRIC, Evaluation
from gcvqae.evaluation.splits import MIN_USERS_TO_VALIDATE, validation_split
from gcvqae.io.files import FilePath, Origin
from gcvqae.io.report import TrainingReport
from gcvqae.io.saved_model import LazyLog, SavedModel, digest_of
from gcvqae.kernels.arrays import Arrays
from gcvqae.models import DEFAULT, Options, Popular, options_for
from gcvqae.models.trainer import Trainer, item_counts_of
from gcvqae.recommender import Recommender
from gcvqae.support.version import VERSION
from gcvqae.training.checkpoints import Checkpoints
from gcvqae.training.run import Run, running
from gcvqae.training.trace import Fit, Trace


def train(
    log: Any,
    model: str | Options = DEFAULT,
    *,
    epochs: int | None = None,
    seed: int = 0,
    device: str | None = None,
    threads: int | None = None,
    progress: bool = False,
    checkpoints: FilePath | None = None,
    distributed: bool = False,
) -> Recommender:
    """Train a recommender. Its `report` has the validation metrics and each epoch's figures.

    Args:
        log: A `Log`, or anything that `gcvqae.read` takes.
        model: A model's name, or its options, such as `gcvqae.models.GCVQAE(group_size=4)`.
        epochs: Run exactly this many on every row. By default some users are held out to decide when to stop, and
            the model then learns from them too. `hybrid` holds some out either way, for its ranker.
        seed: The same seed on the same machine gives the same model.
        device: "cpu" or "cuda". The default is a GPU if there is one.
        threads: The default is every core that the process may use.
        progress: Show a progress bar on standard error.
        checkpoints: A folder to save progress in, so that the same call resumes. Delete it once the model is saved.
        distributed: Under torchrun, share the work with the other ranks, which must all make the same call.
    """
    options = options_for(model)
    if epochs is not None and epochs < 1:
        raise GcvqaeError("epochs must be 1 or more.")
    with running(seed, device, threads, progress, distributed) as run:
        log = read_likes(log).grouped()
        if checkpoints is not None or run.processes.size > 1:
            run.checkpoints = Checkpoints(checkpoints, _job_name(log, options, epochs, run), run.processes)
        saved = fit(options, log, run, epochs)
        origin = Origin(job=run.checkpoints.job, interrupted=run.interrupted).including(log)
        return Recommender(saved, run.scoring_device, origin)


def update(
    recommender: Recommender,
    log: Any,
    *,
    seed: int = 0,
    device: str | None = None,
    threads: int | None = None,
    progress: bool = False,
) -> Recommender:
    """A new recommender that has also learnt from `log`, which may bring new users and items.

    `hybrid` and `gcvqae` go on from their weights. Other models refit on the stored events and the new ones. If `log`
    holds nothing new, the result is `recommender` itself.
    """
    old = recommender.saved
    if not len(recommender.log.users):
        raise GcvqaeError("This model was saved without histories, so it cannot be updated. Update the full file.")
    try:
        new_log = recommender.resolver.read(log)
    except EmptyLogError:
        return recommender
    whole = joined(recommender.log, new_log, recommender.scorer.model.n_items)
    if len(whole) == len(recommender.log) and new_log.titles is None:
        return recommender
    options = recommender.options.replace(**dict.fromkeys(old.report.by_the_log))
    with running(seed, device, threads, progress) as run:
        saved = _carried_on(options, old, whole, run) or fit(options, whole, run)
        if run.interrupted:
            raise KeyboardInterrupt  # the old model is better than half an update
        return Recommender(saved, run.scoring_device, recommender.origin.updated(new_log))


def read_likes(source: Any) -> Log:
    """A log that there is something to learn from."""
    log = read(source)
    if not log.liked.nnz:
        raise GcvqaeError("The log holds no likes: every event is a dislike or a low rating. Lower --min-rating.")
    return log


def trainer_for(options: Options, log: Log, run: Run) -> Trainer:
    """With its options suited to the log. A training that cannot fit in memory is refused."""
    trainer = options.resolved(log.liked).build_trainer(run)
    trainer.require_room(log)
    return trainer


def validated(trainer: Trainer, validation: Holdout, epochs: int | None = None) -> tuple[Fit, Evaluation]:
    """A model that has not seen the validation's targets, and how well it finds them."""
    fitted = trainer.fit(validation.train, epochs, validation)
    return fitted, fitted.trace.evaluations.get(trainer.label) or trainer.evaluate(fitted.arrays, validation)


def fit(options: Options, whole: Log, run: Run, epochs: int | None = None) -> SavedModel:
    started, log = time.perf_counter(), whole.without_cold_items()
    trainer = trainer_for(options, log, run)
    report = TrainingReport(seed=run.seed, by_the_log=options.unset())
    wants_validation = trainer.always_validates or not epochs
    validation = validation_split(log, run.seed) if wants_validation else None
    if validation is None:
        fitted = trainer.fit(log, epochs)
        arrays, report.too_small_to_validate = fitted.arrays, wants_validation
    else:
        fitted, evaluation = validated(trainer, validation, epochs)
        _report_validation(report, trainer, evaluation, fitted.trace, validation)
        del validation  # its copy of the log is not needed beside the refit
        arrays = _refitted_unless_interrupted(trainer, log, fitted, epochs, report)
    if report.too_small_to_validate:
        report.notes.append(
            f"The log is too small to validate: that takes {MIN_USERS_TO_VALIDATE} users who like two or more "
            "items that others like too. The model has learnt from every row, and its quality is unmeasured."
        )
    report.epochs, report.best_epoch, report.interrupted = fitted.trace.epochs, fitted.trace.best_epoch, run.interrupted
    report.notes += fitted.trace.notes
    if run.interrupted:
        report.notes.append("Training was interrupted. This is the best model so far.")
    report.seconds = time.perf_counter() - started
    return _saved(trainer.options, arrays, whole, report)


def _report_validation(
    report: TrainingReport, trainer: Trainer, evaluation: Evaluation, trace: Trace, validation: Holdout
) -> None:
    popularity = Popular().build_trainer(trainer.run).evaluate(item_counts_of(validation.train), validation)
    evaluations = {trainer.label: evaluation} | trace.evaluations | {Popular.name: popularity}
    report.validation = {name: found.to_dict() for name, found in evaluations.items()}
    if trainer.label != Popular.name and evaluation[DECIDING_METRIC] <= popularity[DECIDING_METRIC]:
        report.notes.append("On the validation users, nothing that was learnt beats recommending popular items.")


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


def _carried_on(options: Options, old: SavedModel, whole: Log, run: Run) -> SavedModel | None:
    """The old model's choices on the whole log, or None if the log has outgrown them."""
    log = read_likes(whole.without_cold_items(least=len(old.weights["item_counts"])))
    if old.report.too_small_to_validate and validation_split(log, run.seed) is not None:
        return None
    trainer = trainer_for(options, log, run)
    arrays = trainer.update(log, Fit(old.weights, Trace(best_epoch=old.report.best_epoch)))
    if arrays is None:
        return None
    report = old.report.model_copy(deep=True)
    if report.validation:
        report = report.with_note("The validation figures are from before an update.")
    return _saved(trainer.options, arrays, whole, report)


def _saved(options: Options, arrays: Arrays, log: Log, report: TrainingReport) -> SavedModel:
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


def _job_name(log: Log, options: Options, epochs: int | None, run: Run) -> str:
    """A digest of all that decides the model, so that neither checkpoints nor ranks of two jobs are ever mixed."""
    digest = hashlib.sha256(repr((VERSION, options, epochs, run.seed, run.device.type, log.shape)).encode())
    for matrix in (log.liked, log.seen):
        digest.update(matrix.indptr.data)
        digest.update(matrix.indices.data)
    start = int.from_bytes(digest.digest()[:7])
    if run.processes.fewest(start) != -run.processes.fewest(-start):
        raise GcvqaeError("The ranks differ in their log, options, seed or version. Give every host the same.")
    return digest.hexdigest()
