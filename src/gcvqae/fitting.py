"""From a log to a trained recommender: validate, stop early, then learn from every row."""

import hashlib
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from scipy.sparse import csr_array

from gcvqae import __version__, models
from gcvqae.data.log import Log
from gcvqae.data.matrix import with_values
from gcvqae.data.merging import distinct_pairs, joined
from gcvqae.data.recency import clock_of, recent_likes
from gcvqae.errors import GcvqaeError
from gcvqae.evaluation.holdout import Holdout
from gcvqae.evaluation.metrics import DECIDING_METRIC, Evaluation
from gcvqae.evaluation.splits import MIN_USERS_TO_VALIDATE, validation_split
from gcvqae.io.files import FilePath, Origin
from gcvqae.kernels.team import Team
from gcvqae.kernels.threads import limit_threads
from gcvqae.models.base import Model, Options
from gcvqae.models.popular import Popular
from gcvqae.recommender import Recommender
from gcvqae.training.checkpoints import Checkpoints
from gcvqae.training.loop import Trace
from gcvqae.training.report import TrainingReport
from gcvqae.training.run import Observer, Run, choose_device


@contextmanager
def running(
    seed: int, device: str | None = None, threads: int | None = None, progress: bool = False, team: Team | None = None
) -> Iterator[Run]:
    from gcvqae.training.progress import ProgressBar

    if threads is not None and not 1 <= threads <= 1024:
        raise GcvqaeError("threads must be between 1 and 1024.")
    team = team or Team()
    with limit_threads(threads), team.connected():
        yield Run(seed, choose_device(device), ProgressBar() if progress and team.leads else Observer(), team=team)


def read_likes(source: Any) -> Log:
    """A log that there is something to learn from."""
    if not isinstance(source, Log):
        from gcvqae.data.reading import read

        source = read(source)
    if not (len(source) if source.likes is None else source.likes.any()):
        raise GcvqaeError("The log holds no likes: every rating is below the threshold. Lower --min-rating.")
    return source


def validated(options: Options, validation: Holdout, run: Run) -> tuple[Model, Trace, Evaluation]:
    """A model that has not seen the validation's targets, and how well it finds them."""
    model = options.create(validation.train, run)
    trace = model.fit(validation.train, run, validation=validation)
    return model, trace, trace.evaluations.get(options.name) or validation.evaluate(model)


def fit(options: Options, matrix: csr_array, run: Run, epochs: int | None = None) -> tuple[Model, TrainingReport]:
    """The values of `matrix` say how recent each like is."""
    started, report = time.perf_counter(), TrainingReport(seed=run.seed)
    is_timed = matrix.data.min() < 1
    recency, matrix = matrix, with_values(matrix) if is_timed else matrix
    validation = None if epochs else validation_split(matrix, run.seed)
    if validation is None:
        model = options.create(matrix, run)
        trace = model.fit(matrix, run, epochs)
        if not epochs:
            report.notes.append(
                f"The log is too small to validate: that takes {MIN_USERS_TO_VALIDATE} users who like two or more "
                "items that others like too. The model has learnt from every row, and its quality is unmeasured."
            )
    else:
        validation = replace(validation, team=run.team)
        model, trace, evaluation = validated(options, validation, run)
        popularity = validation.evaluate(Popular().create(validation.train, run))
        evaluations = {options.name: evaluation} | trace.evaluations | {Popular.name: popularity}
        report.validation = {name: found.to_dict() for name, found in evaluations.items()}
        if options.name != Popular.name and evaluation[DECIDING_METRIC] <= popularity[DECIDING_METRIC]:
            report.notes.append("On the validation users, nothing that was learnt beats recommending popular items.")
        model = _refitted_unless_interrupted(model, matrix, run, trace, report)
    if is_timed:
        model.follow_time(recency)
    report.epochs, report.best_epoch, report.interrupted = trace.epochs, trace.best_epoch, run.interrupted
    report.notes += trace.notes
    if run.interrupted:
        report.notes.append("Training was interrupted. This is the best model so far.")
    report.seconds = time.perf_counter() - started
    return model, report


def _refitted_unless_interrupted(
    model: Model, matrix: csr_array, run: Run, trace: Trace, report: TrainingReport
) -> Model:
    try:
        if not run.interrupted:
            refitted = model.refitted(matrix, run, trace)
            if not run.interrupted:
                return refitted
    except KeyboardInterrupt:
        run.interrupted = True
    report.notes.append("The model has not learnt from the validation users' rows.")
    return model


def _job_name(matrix: csr_array, options: Options, epochs: int | None, run: Run) -> str:
    """A digest of all that decides the model, so that neither checkpoints nor ranks of two jobs are ever mixed."""
    digest = hashlib.sha256(repr((__version__, options, epochs, run.seed, run.device.type, matrix.shape)).encode())
    for part in (matrix.indptr, matrix.indices):
        digest.update(part.data)
    start = int.from_bytes(digest.digest()[:7])
    if run.team.fewest(start) != -run.team.fewest(-start):
        raise GcvqaeError("The ranks differ in their log, options, seed or version. Give every host the same.")
    return digest.hexdigest()


def train(
    log: Any,
    model: str | Options = models.DEFAULT,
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
        epochs: Run exactly this many on every row, and validate nothing. By default some users are held out to
            decide when to stop, and the model then learns from them too.
        seed: The same seed on the same machine gives the same model.
        device: "cpu" or "cuda". The default is a GPU if there is one.
        threads: The default is every core that the process may use.
        progress: Show a progress bar on standard error.
        checkpoints: A folder to save progress in, so that the same call resumes. Delete it once the model is saved.
        distributed: Under torchrun, share the work with the other ranks, which must all make the same call.
    """
    options = models.options_for(model)
    if epochs is not None and epochs < 1:
        raise GcvqaeError("epochs must be 1 or more.")
    with running(seed, device, threads, progress, Team.of_torchrun() if distributed else None) as run:
        log = distinct_pairs(read_likes(log))
        if checkpoints is not None or run.team.size > 1:
            run.checkpoints = Checkpoints(checkpoints, _job_name(log.liked, options, epochs, run), run.team)
        trained, report = fit(options, recent_likes(log, clock := clock_of(log)), run, epochs)
    report.min_rating, report.clock = log.account.min_rating, clock
    return Recommender(trained, log, report, origin=Origin(job=run.checkpoints.job, interrupted=report.interrupted))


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

    `hybrid` and `gcvqae` go on from their weights. Other models refit on the stored histories and the new events.
    """
    from gcvqae.data.reading import read

    if not len(recommender.log.users):
        raise GcvqaeError("This model was saved without histories, so it cannot be updated. Update the full file.")
    old = recommender.report
    with running(seed, device, threads, progress) as run:
        log = distinct_pairs(joined(recommender.log, read(log, default_min_rating=old.min_rating)))
        recommender.options.require_room(log.liked, run)
        model = recommender.model.updated(log.liked, run, Trace(best_epoch=old.best_epoch))
        if clock := clock_of(log):
            model.follow_time(recent_likes(log, clock))
    if run.interrupted:
        raise KeyboardInterrupt  # the old model is better than half an update
    note = "The validation figures are from before an update."
    notes = list(dict.fromkeys([*old.notes, *[note] * bool(old.validation)]))
    report = old.model_copy(update={"notes": notes, "clock": clock})
    return Recommender(model, log, report, origin=recommender.origin.updated(log))
