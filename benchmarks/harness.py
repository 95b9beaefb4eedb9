"""What the benchmarks share: splits, the peers' environments, and measured processes."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array, save_npz

import gcvqae
from gcvqae.data.matrix import row_lengths
from gcvqae.data.merging import under_items
from gcvqae.evaluation.metrics import find_hits, user_metrics
from gcvqae.evaluation.splits import split_log
from gcvqae.io.results import write_tables

HERE = Path(__file__).parent
SCRATCH = tempfile.TemporaryDirectory()
WORK = Path(SCRATCH.name)
REQUIREMENTS = {
    "implicit": ["implicit==0.7.3", "faiss-cpu", "optuna", "fastapi", "uvicorn[standard]"],
    "irspack": ["irspack==0.5.2", "optuna"],
    "lightfm": ["--no-use-pep517", "lightfm==1.17", "optuna"],
    "recbole": ["recbole==1.2.1", "numpy<2", "pandas<3", "setuptools<80"],
    "rectools": ["rectools[torch]==0.19.*"],
}
BUILD_TOOLS = {"lightfm": ["pip<25", "setuptools<80", "wheel"]}  # its setup.py fails under PEP 517
OLDER_PYTHON = dict.fromkeys(("lightfm", "recbole", "rectools"), "python3.11")  # they do not install on ours


@cache
def peer_python(peer: str) -> Path:
    """Each peer has an environment of its own, installed from PyPI on first use."""
    folder = HERE.parent / ".peers" / peer
    if not (folder / "installed").exists():
        subprocess.run([OLDER_PYTHON.get(peer, sys.executable), "-m", "venv", folder], check=True)
        for words in filter(None, (BUILD_TOOLS.get(peer), REQUIREMENTS[peer])):
            subprocess.run([folder / "bin/pip", "install", "-q", *words], check=True)
        (folder / "installed").touch()
    return folder / "bin/python"


def measured(*command: Any) -> tuple[str, float, float]:
    """A process's output, its seconds and its peak gigabytes. A small go-between keeps our own memory out of it."""
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, HERE / "peak.py", *map(str, command)], capture_output=True, text=True, cwd=WORK
    )
    if done.returncode:
        raise RuntimeError(done.stderr[-2000:])
    output, _, peak = done.stdout.rpartition("peak=")
    return output, time.perf_counter() - started, float(peak)


def run_peer(peer: str, split: Split, job: str, **settings: Any) -> dict[str, float]:
    """Its timings, and the NDCG@100 of its lists if it made any."""
    lists = split.arrays / "lists.npy"
    lists.unlink(missing_ok=True)
    script = HERE / "peers" / f"run_{peer}.py"
    output, _, _ = measured(peer_python(peer), script, split.arrays, job, json.dumps(settings))
    figures = json.loads(output.rpartition("figures=")[2])
    if lists.exists():
        figures["ndcg@100"] = split.ndcg(np.load(lists))
    return figures


def _write_split(log: gcvqae.Log, folder: Path) -> None:
    """The likes alone, which is all that the peers take."""
    holdout = split_log(log, "users", seed=0)
    users = holdout.train.users.values
    test_users = users.take(holdout.users)
    parts = {
        "train": (users, holdout.train.liked),
        "history": (test_users, holdout.queries.histories.liked.to_scipy()),
        "target": (test_users, holdout.wanted),
    }
    folder.mkdir()
    for part, (row_ids, matrix) in parts.items():
        rows, items = matrix.nonzero()
        table = pa.table({"user_id": row_ids.take(rows), "item_id": holdout.train.items.values.take(items)})
        write_tables([table], folder / f"{part}.csv")


@dataclass
class Split:
    """A folder of train.csv, history.csv and target.csv."""

    name: str
    folder: Path
    models: Path

    @classmethod
    def find(cls, data: Path, name: str, models: Path) -> Split:
        """DATA/NAME holds a ready split, or the publisher's files, of which a fifth of the users are held out."""
        if (data / name / "target.csv").exists():
            return cls(name, (data / name).resolve(), models)
        folder = WORK / name
        if not folder.exists():
            if name == "amazon-beauty":
                log = gcvqae.read(data / name / "Beauty.txt")
            else:
                log = gcvqae.load_public(name, data, min_rating=4 if name == "ml-1m" else None)
            _write_split(log, folder)
        return cls(name, folder, models)

    @cached_property
    def train(self) -> gcvqae.Log:
        return gcvqae.read(self.folder / "train.csv")

    @cached_property
    def test(self) -> tuple[csr_array, csr_array]:
        history = under_items(gcvqae.read(self.folder / "history.csv"), self.train.catalogue)
        target = under_items(gcvqae.read(self.folder / "target.csv"), self.train.catalogue)
        histories = history.histories.take(history.users.find(target.users))
        return histories.liked.to_scipy(), target.liked

    @cached_property
    def arrays(self) -> Path:
        """The same data for the peers, which take matrices."""
        folder = Path(tempfile.mkdtemp(dir=WORK))
        save_npz(folder / "train.npz", self.train.liked, compressed=False)
        save_npz(folder / "history.npz", self.test[0], compressed=False)
        save_npz(folder / "target.npz", self.test[1], compressed=False)
        return folder

    def ndcg(self, lists: np.ndarray) -> float:
        targets = self.test[1]
        return float(user_metrics(find_hits(lists, targets), row_lengths(targets), 100)["ndcg@100"].mean())

    def evaluate(self, model: gcvqae.Recommender) -> Any:
        return model.evaluate(self.folder / "target.csv", self.folder / "history.csv")

    def history_codes(self, count: int) -> list[list[int]]:
        """The first test histories, as the items' indices."""
        histories = self.test[0]
        return [items.tolist() for items in np.split(histories.indices, histories.indptr[1:-1])[:count]]

    def _path(self, model: str, *words: str) -> Path:
        return self.models / f"{'_'.join([self.name, model, *words])}.gcvqae"

    def trained(self, model: str, *words: str) -> tuple[Path, float, float]:
        """The file that `gcvqae train` writes, its seconds and its peak gigabytes."""
        path = self._path(model, *words)
        arguments = ["train", self.folder / "train.csv", "-o", path, "--model", model, *words]
        _, seconds, peak = measured(sys.executable, "-m", "gcvqae", *arguments)
        return path, seconds, peak

    def model_file(self, model: str, *words: str) -> Path:
        """The same file, trained only if no earlier job has."""
        path = self._path(model, *words)
        if not path.exists():
            self.trained(model, *words)
        return path


def agreement(model: gcvqae.Recommender, users: list[Any], k: int) -> str:
    """How much of the lists that come from scoring every item is in those that the model gives."""
    found = model.recommend(users, k=k)
    with patch("gcvqae.scoring.index.LARGE_CATALOGUE", 2**31):
        # A scorer decides on shortlists as it is built, so this takes a new one.
        exhaustive = gcvqae.Recommender(replace(model.saved, weights=dict(model.saved.weights)), model.device)
        exact = exhaustive.recommend(users, k=k)
    found_pairs, exact_pairs = (set(zip(lists["user_id"], lists["item_id"], strict=True)) for lists in (found, exact))
    return f"{len(found_pairs & exact_pairs) / len(exact_pairs):.2%}"


def timed(action: Callable[..., Any], *arguments: Any, **keywords: Any) -> tuple[Any, float]:
    started = time.perf_counter()
    result = action(*arguments, **keywords)
    return result, time.perf_counter() - started


def row(*cells: Any) -> None:
    """One line of a Markdown table."""
    shown = (f"{cell:.4f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("| " + " | ".join(shown) + " |", flush=True)


def header(*names: str) -> None:
    print()
    row(*names)
    row(*["---"] * len(names))
