"""How time and memory grow on synthetic logs: python benchmarks/scale.py FOLDER [JOB...]

FOLDER keeps the logs and models, which take 9 GB. The jobs are growth, turns, default, timed, timed-small, catalogues,
requests, first and users.
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pyarrow as pa
from accuracy import parts_of
from harness import agreement, header, measured, row, timed
from synthetic import synthetic_log

import gcvqae
from gcvqae.io.results import write_tables
from gcvqae.scoring.audience import finder

FOLDER = Path(sys.argv[1]).resolve()
_FIRST_ANSWER = """
import sys, time
started = time.perf_counter()
import gcvqae
model = gcvqae.load(sys.argv[1])
loaded = time.perf_counter()
model.recommend(history=sys.argv[2:])["item_id"]
print(loaded - started, time.perf_counter() - loaded)
"""
_FIT_WHEN_WOKEN = """
import os, signal, sys
import gcvqae
from gcvqae.training.run import running
gcvqae.train(gcvqae.sample_shop(100), "sparse-ease", epochs=1)
log = gcvqae.read(sys.argv[1]).grouped()
log.liked
with running(seed=0) as run:
    os.kill(os.getpid(), signal.SIGSTOP)
    gcvqae.models.SparseEASE().build_trainer(run).fit(log)
    os._exit(0)
"""


def train(log: Path, model: str, *words: Any) -> tuple[Path, float, float]:
    """The model's file, and the command's seconds and peak gigabytes."""
    path = FOLDER / f"{log.stem}-{model}.gcvqae"
    return path, *measured(sys.executable, "-m", "gcvqae", "train", log, "-o", path, "--model", model, *words)[1:]


def growth() -> None:
    header("rows", "users", "items", "model", "one epoch", "times the last", "whole command", "peak memory")
    for name in ("gcvqae", "sparse-ease"):
        gcvqae.train(gcvqae.sample_shop(100), name, epochs=1)  # compiles the kernels
        last = np.nan
        for rows, epochs in ((10**6, 5), (10**7, 3), (10**8, 1)):
            path, seconds, peak = train(synthetic_log(FOLDER, rows), name, "--epochs", epochs)
            model = gcvqae.load(path)
            epoch, sizes = np.median([record["epoch_seconds"] for record in model.report.epochs]), model.log.shape
            figures = f"{epoch:.1f} s", f"{epoch / last:.1f}", f"{seconds:.0f} s", f"{peak:.1f} GB"
            row(*(f"{count:,}" for count in (rows, *sizes)), name, *figures)
            last = epoch
            del model


def in_turns() -> None:
    """Two sizes of `sparse-ease` take turns on the cores, so that a machine whose speed drifts slows both alike."""
    header("rows", "fit")
    gcvqae.train(gcvqae.sample_shop(100), "sparse-ease", epochs=1)  # compiles the kernels
    turns = {10**7: 1, 10**8: 12}  # seconds
    command = sys.executable, "-c", _FIT_WHEN_WOKEN
    fits = {rows: subprocess.Popen([*command, synthetic_log(FOLDER, rows)]) for rows in turns}
    for fit in fits.values():
        os.waitpid(fit.pid, os.WUNTRACED)
    awake = dict.fromkeys(turns, 0.0)
    while any(fit.poll() is None for fit in fits.values()):
        for rows, fit in fits.items():
            awake[rows] += timed(_wake_for, fit, turns[rows])[1]
    for rows, fit in fits.items():
        row(f"{rows:,}", "failed" if fit.returncode else f"{awake[rows]:.1f} s")


def _wake_for(process: subprocess.Popen[bytes], seconds: float) -> None:
    process.send_signal(signal.SIGCONT)
    with suppress(subprocess.TimeoutExpired):
        process.wait(seconds)
    process.send_signal(signal.SIGSTOP)


def default() -> None:
    header("default training on 10 million rows", "peak memory", "epochs", "validation NDCG@100", "of popularity")
    path, seconds, peak = train(synthetic_log(FOLDER, 10**7), "hybrid")
    report = gcvqae.load(path).report
    scores = (report.validation[name]["ndcg@100"] for name in ("hybrid", "popular"))
    row(f"{seconds:.0f} s", f"{peak:.1f} GB", len(report.epochs), *scores)


def with_times(sizes: tuple[int, ...] = (10**6, 10**7)) -> None:
    header("timed rows", "default training", "peak memory", "validation NDCG@100", "of recent")
    for rows in sizes:
        path, seconds, peak = train(synthetic_log(FOLDER, rows, timed=True), "hybrid")
        validation = gcvqae.load(path).report.validation
        row(
            f"{rows:,}",
            f"{seconds:.0f} s",
            f"{peak:.1f} GB",
            *(validation[name]["ndcg@100"] for name in ("hybrid", "recent")),
        )


def catalogues() -> None:
    """Synthetic titles and categories, added to a model of 10,000 items. All the others are new."""
    header("items", "update with the catalogue", "peak memory")
    log = synthetic_log(FOLDER, 10**6)
    path, random = train(log, "hybrid", "--epochs", 1)[0], np.random.default_rng(0)
    for n_items in (10**4, 10**5, 10**6):
        words = (random.random((n_items, 6)) ** 3 * 50_000).astype(int).tolist()
        titles = [" ".join(f"w{word}" for word in title) for title in words]
        items = pa.table({"item_id": np.arange(n_items), "title": titles, "category_id": np.arange(n_items) % 500})
        write_tables([items], FOLDER / "items.parquet")
        command = "update", path, "--items", FOLDER / "items.parquet", "-o", FOLDER / "catalogued.gcvqae"
        _, seconds, peak = measured(sys.executable, "-m", "gcvqae", *command)
        row(f"{n_items:,}", f"{seconds:.1f} s", f"{peak:.1f} GB")


def _wide_hybrid() -> Path:
    """A million items, and ten million rows."""
    log = synthetic_log(FOLDER, 10**7, n_items=10**6)
    path = FOLDER / f"{log.stem}-hybrid.gcvqae"
    return path if path.exists() else train(log, "hybrid", "--epochs", 2)[0]


def first_answer() -> None:
    """In a fresh process, with the file in the page cache. Loading includes the imports."""
    header("file", "load", "first answer after it", "both", "peak memory")
    path = _wide_hybrid()
    runs = [measured(sys.executable, "-c", _FIRST_ANSWER, path, *gcvqae.load(path).items[:20]) for _ in range(5)]
    loading, answering = np.median([list(map(float, output.split())) for output, _, _ in runs], axis=0)
    times = (f"{seconds:.2f} s" for seconds in (loading, answering, loading + answering))
    row(f"{path.stat().st_size / 1e9:.1f} GB", *times, f"{runs[-1][2]:.1f} GB")


def requests() -> None:
    header("model", "items", "median", "99th percentile", "of the exact top 10", "lists a second in a batch")
    hybrid = gcvqae.load(_wide_hybrid())
    parts = parts_of(hybrid)
    for model in (hybrid, parts["gcvqae"], parts["sparse-ease"]):
        users = model.log.users.values[:: len(model.log.users) // 5000].to_pylist()
        histories = [model.history(user)["item_id"] for user in users[::10]]
        model.warm_up()
        seconds = [timed(model.recommend, history=items)[1] for items in histories]
        latencies = (f"{1000 * latency:.1f} ms" for latency in np.quantile(seconds, [0.5, 0.99]))
        rate = len(users) / timed(model.recommend, users)[1]
        row(
            model.options.name,
            f"{len(model.log.items):,}",
            *latencies,
            agreement(model, users[::10], 10),
            f"{rate:,.0f}",
        )


def many_users() -> None:
    """A million users, with ten timed rows each."""
    log = synthetic_log(FOLDER, 10**7, n_items=20_000, timed=True, n_users=1_020_000)
    path = FOLDER / f"{log.stem}-gcvqae-next.gcvqae"
    model = gcvqae.load(path if path.exists() else train(log, "gcvqae-next", "--epochs", 1)[0])
    most_liked = np.argsort(-model.scorer.item_counts)
    items = model.catalogue.ids.values.take(np.append(most_liked[:10], most_liked[10::500])).to_pylist()
    users = model.log.users.values[:: len(model.log.users) // 50].to_pylist()
    model.warm_up()
    header(f"top 100 among {len(model.log.users):,} users", "first", "median", "slowest", "of the exact ones")
    for name, ask, ids in (("audience", model.audience, items), ("similar users", model.similar_users, users[:50])):
        first = timed(ask, ids[-1], 100)[1]
        found, seconds = zip(*(timed(ask, one, 100) for one in ids), strict=True)
        with patch.object(finder, "LEAST_CANDIDATES", 2**31), patch.dict(vars(model.lookups), user_index=None):
            shares = [np.isin(ask(ids[n], 100)["user_id"], found[n]["user_id"]).mean() for n in range(0, 50, 10)]
        times = (f"{1000 * taken:.0f} ms" for taken in (first, np.median(seconds), max(seconds)))
        row(name, *times, f"{np.mean(shares):.0%}")


JOBS = {
    "growth": growth,
    "turns": in_turns,
    "default": default,
    "timed": with_times,
    "timed-small": lambda: with_times((10**6,)),
    "catalogues": catalogues,
    "requests": requests,
    "first": first_answer,
    "users": many_users,
}
for job in sys.argv[2:] or JOBS:
    JOBS[job]()
