"""`gcvqae.train`."""

import hashlib
import time
from typing import Any

from gcvqae.data.log import Log
from gcvqae.errors import GcvqaeError
from gcvqae.fitting.budget import fit_within
from gcvqae.fitting.fit import fit, read_likes
from gcvqae.io.files import FilePath, Origin
from gcvqae.io.saved_model import digest_of_all
from gcvqae.models import DEFAULT, Options, options_for
from gcvqae.recommender import Recommender
from gcvqae.support.version import VERSION
from gcvqae.training.checkpoints import Checkpoints
from gcvqae.training.progress import Callback
from gcvqae.training.run import Run, running


def train(
    log: Any,
    model: str | Options = DEFAULT,
    *,
    items: Any = None,
    ordered: bool | None = None,
    goal: str | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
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
        minutes: Give the best model that this much time allows, which may be of a cheaper kind than `model`. More time
            never gives one that validates worse.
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
    if minutes is not None and (epochs is not None or not minutes >= 0):
        raise GcvqaeError("--minutes must be 0 or more, and does not go with --epochs.")
    deadline = None if minutes is None else time.monotonic() + 60 * minutes
    with running(seed, device, threads, progress, distributed, callback) as run:
        if deadline is not None and run.processes.size > 1:
            raise GcvqaeError("--minutes is for one process, since ranks' clocks differ. Give --epochs.")
        reading = {"items": items, "ordered": ordered, "goal": goal}
        log = read_likes(log, **{name: value for name, value in reading.items() if value is not None}).grouped()
        if checkpoints is not None or run.processes.size > 1:
            job = _job_name(log, options, epochs if deadline is None else "within a time", run)
            run.checkpoints = Checkpoints(checkpoints, job, run.processes)
        saved = fit(options, log, run, epochs) if deadline is None else fit_within(options, log, run, deadline)
        origin = Origin(job=run.checkpoints.job, interrupted=run.interrupted).including(log)
        return Recommender(saved, run.scoring_device, origin)


def _job_name(log: Log, options: Options, length: int | str | None, run: Run) -> str:
    """A digest of all that decides the model, so that neither checkpoints nor ranks of two jobs are ever mixed."""
    settings = VERSION, options, length, run.seed, run.device.type
    digest = hashlib.sha256(f"{settings!r} {digest_of_all(log)}".encode())
    start = int.from_bytes(digest.digest()[:7])
    if run.processes.fewest(start) != -run.processes.fewest(-start):
        raise GcvqaeError("The ranks differ in their log, options, seed or version. Give every host the same.")
    return digest.hexdigest()
