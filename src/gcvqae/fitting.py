"""From a log to a trained recommender: validate, stop early, then learn from every row."""

import hashlib
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

from gcvqae.data.catalogue import Catalogue
from gcvqae.data.log import Log
from gcvqae.data.merging import joined, revised
from gcvqae.data.reading.events import read
from gcvqae.errors import EmptyLogError, GcvqaeError
from gcvqae.evaluation.future import LEAST_USERS
from gcvqae.evaluation.holdout import Holdout
from gcvqae.evaluation.metrics import DECIDING_METRIC, Evaluation
from gcvqae.evaluation.splits import MIN_USERS_TO_VALIDATE
from gcvqae.io.files import FilePath, Origin
from gcvqae.io.report import TrainingReport
from gcvqae.io.saved_model import LazyLog, SavedModel, digest_of, digest_of_all
from gcvqae.kernels.arrays import Arrays
from gcvqae.models import DEFAULT, Options, options_for
from gcvqae.models.standings import report_validation
from gcvqae.models.trainer import Trainer
from gcvqae.recommender import Recommender
from gcvqae.scoring.forgetting import without
from gcvqae.support.access import files_read
from gcvqae.support.version import VERSION
from gcvqae.training.checkpoints import Checkpoints
from gcvqae.training.progress import Callback, logger
from gcvqae.training.run import Run, running
from gcvqae.training.trace import Fit, Trace


def train(
    log: Any,
    model: str | Options = DEFAULT,
    *,
    items: Any = None,
    ordered: bool | None = None,
    goal: str | None = None,
    epochs: int | None = None,
    seed: int = 0,
    device: str | None = None,
    threads: int | None = None,
    progress: bool = False,
    callback: Callback | None = None,
    checkpoints: FilePath | None = None,
    distributed: bool = False,
) -> Recommender:
    """Train a recommender. Its `report` has the validation metrics and each epoch's figures.

    Args:
        log: A `Log`, or anything that `gcvqae.read` takes.
        model: A model's name, or its options, such as `gcvqae.models.GCVQAE(group_size=4)`.
        items: A catalogue, as a file or frame of item ids with any titles and attributes.
        ordered: For a log with no times: each user's rows are in the order that they happened.
        goal: The kind of event to predict. The default is the purchase, if there is one.
        epochs: Run exactly this many on every row. By default some users are held out to decide when to stop, and
            the model then learns from them too. `hybrid` holds some out either way, for its ranker.
        seed: The same seed on the same machine gives the same model.
        device: "cpu" or "cuda". The default is a GPU if there is one.
        threads: The default is every core that the process may use.
        progress: Show a progress bar on standard error.
        callback: Called after each epoch of each part, with a dict of the `model`, its `stage`, the `epoch` and that
            epoch's figures. The logger `gcvqae.training` gets the same, at the level INFO.
        checkpoints: A folder to save progress in, so that the same call resumes. Delete it once the model is saved.
        distributed: Under torchrun, share the work with the other ranks, which must all make the same call.
    """
    options = options_for(model)
    if epochs is not None and epochs < 1:
        raise GcvqaeError("epochs must be 1 or more.")
    with running(seed, device, threads, progress, distributed, callback) as run:
        reading = {"items": items, "ordered": ordered, "goal": goal}
        log = read_likes(log, **{name: value for name, value in reading.items() if value is not None}).grouped()
        if checkpoints is not None or run.processes.size > 1:
            run.checkpoints = Checkpoints(checkpoints, _job_name(log, options, epochs, run), run.processes)
        saved = fit(options, log, run, epochs)
        origin = Origin(job=run.checkpoints.job, interrupted=run.interrupted).including(log)
        return Recommender(saved, run.scoring_device, origin)


def update(
    recommender: Recommender,
    log: Any = None,
    *,
    items: Any = None,
    seed: int = 0,
    device: str | None = None,
    threads: int | None = None,
    progress: bool = False,
    callback: Callback | None = None,
) -> Recommender:
    """A new recommender that has also learnt from `log`, which may bring new users and items.

    `items` is a catalogue that adds items or changes their attributes. With no new events, that takes no training.
    `hybrid`, `gcvqae` and `gcvqae-next` go on from their weights. Other models refit on the stored events and the new
    ones. If nothing is new, the result is `recommender` itself.
    """
    old, whole, origin = recommender.saved, recommender.log, recommender.origin
    if not len(whole.users):
        raise GcvqaeError("This model was saved without histories, so it cannot be updated. Update the full file.")
    if log is None and items is None:
        raise GcvqaeError("Give a log of new events, a catalogue with --items, or both.")
    if log is not None:
        with suppress(EmptyLogError):
            new_log = recommender.resolver.read(log)
            whole, origin = joined(whole, new_log), origin.updated(new_log)
    if items is not None:
        with files_read() as files:
            whole = revised(
                whole, items if isinstance(items, Catalogue) else recommender.resolver.read_catalogue(items)
            )
        origin = origin.including(files)
    has_new_events = len(whole) > len(recommender.log)
    if not has_new_events and whole.catalogue.equals(recommender.catalogue) and whole.goal == recommender.log.goal:
        return recommender
    options = _open_to_the_log(recommender)
    with running(seed, device, threads, progress, callback=callback) as run:
        saved = None
        if whole.goal == recommender.log.goal:
            saved = _carried_on(options, old, whole, run) if has_new_events else _recatalogued(recommender, whole, run)
        saved = saved or fit(options, whole, run)
        if run.interrupted:
            raise KeyboardInterrupt  # the old model is better than half an update
        return Recommender(saved, run.scoring_device, origin)


def forget(
    recommender: Recommender,
    users: Any = None,
    *,
    items: Any = None,
    seed: int = 0,
    device: str | None = None,
    threads: int | None = None,
    progress: bool = False,
) -> Recommender:
    """A new recommender that holds nothing of some users, or of some items: neither their ids nor their events.

    Each is an id, several, or a file or frame of them. An id that the model does not have gives a warning.
    `hybrid`, `gcvqae` and `gcvqae-next` keep what their network has learnt until the next `train`. Other models refit.
    Saving the result also deletes the checkpoints, study and interrupted model beside its file and the old one.
    """
    old, whole = recommender.saved, recommender.resolver.stored
    with files_read() as files:
        rest = without(recommender.resolver, users, items)
    origin = replace(recommender.origin.updated(files), erases=True)
    if rest.shape == whole.shape:
        return Recommender(old, recommender.device, origin, recommender.checksum)
    with running(seed, device, threads, progress) as run:
        trainer = trainer_for(recommender.options, rest, run) if rest.order == whole.order else None
        earlier = Fit(old.weights, Trace(best_epoch=old.report.best_epoch))
        arrays = trainer and trainer.forgetting(trainer.part_of_log(rest), earlier, whole.items.find(rest.items))
        if trainer and arrays:
            saved = _saved(trainer.options, arrays, rest, old.report)
        else:
            saved = fit(_open_to_the_log(recommender), rest, run)
        if run.interrupted:
            raise KeyboardInterrupt
        return Recommender(saved, run.scoring_device, origin)


def _open_to_the_log(recommender: Recommender) -> Options:
    """Its options, with those that followed the log's statistics left to do so again."""
    return recommender.options.replace(**dict.fromkeys(recommender.report.by_the_log))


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


def fit(options: Options, whole: Log, run: Run, epochs: int | None = None) -> SavedModel:
    started = time.perf_counter()
    trainer = trainer_for(options, whole, run)
    log = trainer.part_of_log(whole)
    logger.info("Training %s on %d events of %d users on %d items", options.name, len(log), *log.shape)
    report = TrainingReport(seed=run.seed, by_the_log=options.unset())
    wants_validation = trainer.always_validates or not epochs
    validation = trainer.validation_for(log) if wants_validation else None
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
    return _saved(trainer.options, arrays, whole, report)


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


def _carried_on(options: Options, old: SavedModel, whole: Log, run: Run) -> SavedModel | None:
    """The old model's choices on the whole log, or None if the log has outgrown them."""
    trainer = trainer_for(_with_its_shape(options, old), read_likes(whole), run)
    log = trainer.part_of_log(whole)
    if old.report.too_small_to_validate and trainer.validation_for(log) is not None:
        return None
    arrays = trainer.update(log, Fit(old.weights, Trace(best_epoch=old.report.best_epoch)))
    if arrays is None:
        return None
    report = old.report.model_copy(deep=True)
    if report.validation:
        report = report.with_note("The validation figures are from before an update.")
    return _saved(trainer.options, arrays, whole, report)


def _with_its_shape(options: Options, old: SavedModel) -> Options:
    """Most options may follow the log as it grows, but weights go on only in their own shape and meaning."""
    return options.replace(**{name: old.options[name] for name in ("width", "baskets") if name in old.options})


def _recatalogued(recommender: Recommender, whole: Log, run: Run) -> SavedModel | None:
    """The old model with another catalogue and the same events, or None if that takes a training."""
    old, trainer = recommender.saved, recommender.options.build_trainer(run)
    arrays = trainer.with_catalogue(trainer.part_of_log(whole), Fit(old.weights, Trace()))
    return None if arrays is None else _saved(trainer.options, arrays, whole, old.report)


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
    settings = VERSION, options, epochs, run.seed, run.device.type
    digest = hashlib.sha256(f"{settings!r} {digest_of_all(log)}".encode())
    start = int.from_bytes(digest.digest()[:7])
    if run.processes.fewest(start) != -run.processes.fewest(-start):
        raise GcvqaeError("The ranks differ in their log, options, seed or version. Give every host the same.")
    return digest.hexdigest()
