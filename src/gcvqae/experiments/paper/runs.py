"""Running the paper's experiments. Each run leaves one JSON file, so a second call goes on from there."""

import json
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from gcvqae.data.histories import Histories
from gcvqae.data.log import Log
from gcvqae.data.matrix import column_lengths, row_lengths
from gcvqae.data.public import PUBLIC_SETS, load_public
from gcvqae.data.sample import sample_shop
from gcvqae.errors import GcvqaeError
from gcvqae.evaluation.holdout import Holdout
from gcvqae.evaluation.metrics import DECIDING_METRIC
from gcvqae.evaluation.splits import PARTS, learnable_holdout, shuffled_users, without_users
from gcvqae.experiments.paper.plan import METRICS, SETS, VAE_FAMILY, Job, Plan
from gcvqae.fitting.fit import trainer_for
from gcvqae.io.files import replacing
from gcvqae.kernels.arrays import to_numpy
from gcvqae.models import options_for
from gcvqae.scoring.fallback import WithFallback
from gcvqae.scoring.similarity import codebook_use
from gcvqae.scoring.user_index import user_codes
from gcvqae.support.threads import thread_count
from gcvqae.training.run import Run, running

_QUICK_EPOCHS = 2
_QUICK_OPTIONS = {"hidden": 32, "latent": 40, "pretraining_epochs": 2}
_ACTIVE_VARIANCE = 0.01


def paper_split(log: Log) -> tuple[Holdout, Holdout]:
    """Validation and test users, a tenth each. The split is the same for every model and seed.

    As in the paper, a log is only its likes: it has no times, and no low ratings to keep out of the lists.
    """
    log = log.without_cold_items().without_times()
    log = log if log.likes is None else log.select(log.likes)
    users = shuffled_users(log.liked, seed=0)
    tenth = len(users) // 10
    validation, test = users[:tenth], users[tenth : 2 * tenth]
    train = without_users(log, users[: 2 * tenth])
    turns = min(PARTS, -(-3000 // len(validation)))
    validation_holdout = learnable_holdout(log, validation, train, seed=0, turns=turns)
    test_holdout = learnable_holdout(log, test, train, seed=0)
    return validation_holdout, test_holdout


def run_plan(
    plan: Plan, folder: Path, data: Path | None, minutes: float | None, announce: Callable[[str], None], **settings: Any
) -> None:
    runs = folder / "runs"
    runs.mkdir(parents=True, exist_ok=True)
    if any(json.loads(path.read_text())["synthetic"] != plan.quick for path in runs.glob("*.data.json")):
        raise GcvqaeError(f"{folder} holds {'real' if plan.quick else 'quick'} runs. Give another folder.")
    for name in plan.sets:
        jobs = [job for job in plan.jobs(name) if not (runs / f"{job.name}.json").exists()]
        if not jobs:
            continue
        if plan.quick:
            log = sample_shop(300, seed=SETS.index(name))
        else:
            announce(f"Terms of {name}: {PUBLIC_SETS[name].terms}")
            log = load_public(name, data, min_rating=4 if name == "ml-1m" else None)
        validation, test = paper_split(log)
        _write(runs / f"{name}.data.json", _sizes(log) | {"test_users": len(test), "synthetic": plan.quick})
        for number, job in enumerate(jobs, 1):
            with running(job.seed, **settings) as run:
                run.seconds = None if minutes is None else 60 * minutes
                result = _run_job(job, validation, test, run, plan.quick)
            _write(runs / f"{job.name}.json", result)
            quality = result["test"][DECIDING_METRIC]
            announce(f"{number}/{len(jobs)} {job.name}: {DECIDING_METRIC} {quality:.4f} ({result['seconds']:.0f} s)")


def _sizes(log: Log) -> dict[str, int]:
    users = int(np.count_nonzero(row_lengths(log.liked)))
    items = int(np.count_nonzero(column_lengths(log.liked)))
    return {"users": users, "items": items, "likes": log.liked.nnz}


def _write(path: Path, result: dict[str, Any]) -> None:
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(result))


def _run_job(job: Job, validation: Holdout, test: Holdout, run: Run, quick: bool) -> dict[str, Any]:
    """As in the paper, the validation users choose the epoch and are never trained on."""
    options = options_for(job.model, job.options)
    started = time.perf_counter()
    if quick:
        smaller = {name: value for name, value in _QUICK_OPTIONS.items() if name in type(options).model_fields}
        options = options.replace(**smaller)
    trainer = trainer_for(options, validation.train, run)
    fitted = trainer.fit(validation.train, _QUICK_EPOCHS if quick else job.epochs, validation)
    if run.interrupted:
        raise KeyboardInterrupt
    seconds = time.perf_counter() - started
    trace = fitted.trace
    scorer = trainer.scorer_of(fitted.arrays, validation.train)
    evaluation = test.evaluate(scorer)
    return asdict(job) | {
        "options": trainer.options.model_dump(),
        "test": {metric: evaluation[metric] for metric in METRICS},
        "per_user": evaluation.per_user[DECIDING_METRIC].round(5).tolist(),
        "curve": trace.epochs,
        "best_epoch": trace.best_epoch,
        "capped_at_seconds": run.seconds if trace.out_of_time else None,
        "seconds": seconds,
        "threads": thread_count(),
        "latent": _latent_use(scorer, test.queries.histories) if job.model in VAE_FAMILY else {},
    }


def _latent_use(scorer: WithFallback, histories: Histories) -> dict[str, float]:
    """A unit is active if its posterior mean varies between users (Burda et al., 2016)."""
    means = to_numpy(scorer.model.user_vectors(scorer.known_part(histories)))
    is_active = means.var(0, ddof=1) > _ACTIVE_VARIANCE
    use = {"units": float(means.shape[1]), "active_units": float(is_active.sum())}
    codes = user_codes(scorer, histories)
    return use if codes is None else use | codebook_use(codes)
