"""What happens next: python benchmarks/whats_next.py DATA [JOB...] [--sets A,B] [--models FOLDER]

DATA has a folder for each split, with train.csv, history.csv and target.csv, and any of items.csv and allow.csv.
A folder whose name ends in -next has rows in order and no times. The job together needs later.csv: every row of the
target's period, with its time.
"""

import argparse
import sys
import time
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import pyarrow as pa
from harness import WORK, Split, header, measured, row, run_peer, timed
from scipy.sparse import csr_array, save_npz

import gcvqae
from gcvqae.data.matrix import binary_matrix, keep_entries
from gcvqae.data.merging import under_items
from gcvqae.evaluation.given_targets import given_targets
from gcvqae.evaluation.holdout import Targets
from gcvqae.evaluation.metrics import find_hits
from gcvqae.kernels.arrays import NO_ITEM
from gcvqae.kernels.sparse import SparseRows
from gcvqae.kernels.top_k import top_entries
from gcvqae.models.content.features import item_features
from gcvqae.models.hybrid import recipes
from gcvqae.models.hybrid.examples import Examples
from gcvqae.models.hybrid.features import FEATURES
from gcvqae.models.hybrid.ranker_training import fit_ranker
from gcvqae.models.hybrid.trainer import HybridTrainer
from gcvqae.scoring.top_lists import Queries, top_lists

GROUPS = "taste", "order", "attributes", "item", "own", "user", "kinds", "strength"
SASREC = {"epochs": 30, "n_factors": 64, "session_max_len": 20, "dropout_rate": 0.5, "loss": "softmax"}
_DAY, _DAYS_OF_UPDATES = 86_400, 20


@dataclass
class NextSplit:
    folder: Path
    models: Path

    @cached_property
    def reading(self) -> dict[str, Any]:
        items = {"items": self.folder / "items.csv"} if (self.folder / "items.csv").exists() else {}
        return items | ({"ordered": True} if self.folder.name.endswith("-next") else {})

    @cached_property
    def train(self) -> gcvqae.Log:
        return gcvqae.read(self.folder / "train.csv", **self.reading).grouped()

    def trained(self, model: str, *words: str) -> tuple[gcvqae.Recommender, float, float]:
        """By the command, with its seconds and peak gigabytes."""
        flags = ["--ordered"] * ("ordered" in self.reading) + ["--items", self.reading.get("items")] * (
            "items" in self.reading
        )
        path = self._path(model, *words)
        command = "-m", "gcvqae", "train", self.folder / "train.csv", "-o", path, "--model", model, *flags, *words
        _, seconds, peak = measured(sys.executable, *command)
        return gcvqae.load(path), seconds, peak

    def model(self, model: str, *words: str) -> gcvqae.Recommender:
        path = self._path(model, *words)
        return gcvqae.load(path) if path.exists() else self.trained(model, *words)[0]

    def _path(self, model: str, *words: str) -> Path:
        return self.models / f"{'_'.join([self.folder.name, model, *words])}.gcvqae"

    def targets(self, model: gcvqae.Recommender, repeats: bool) -> Targets:
        target, history = (model.resolver.read(self.folder / name) for name in ("target.csv", "history.csv"))
        histories = model.resolver.of_log(history).histories
        allowed = None
        if (self.folder / "allow.csv").exists():
            allowed = np.zeros(len(model.catalogue), bool)
            allowed[model.resolver.item_indices((self.folder / "allow.csv").read_text().split()[1:])] = True
        found = given_targets(target, history, histories, model.catalogue, repeats)
        return Targets(found.users, Queries(found.queries.histories, allowed, include_seen=repeats), found.wanted)

    def ndcg(self, model: gcvqae.Recommender, repeats: bool = False) -> float:
        return self.targets(model, repeats).evaluate(model.scorer, [10])["ndcg@10"]

    def ndcg_of_lists(self, model: gcvqae.Recommender, lists: np.ndarray) -> float:
        """A peer's, in the model's item indices, with a row for each user of history.csv."""
        target, history = (model.resolver.read(self.folder / name) for name in ("target.csv", "history.csv"))
        targets = self.targets(model, repeats=False)
        rows = history.users.find(target.users)[targets.users]
        return targets.judge(model.scorer, lists[rows], [10])["ndcg@10"]

    @cached_property
    def has_repeats(self) -> bool:
        return self.train.seen.nnz < 0.95 * len(self.train)


def accuracy(split: NextSplit) -> None:
    header("model", "NDCG@10", "with repeats", "whole command", "peak memory")
    for name in ("hybrid", "repeat", *["content"] * (split.folder / "allow.csv").exists()):
        model, seconds, peak = split.trained(name)
        row(
            name,
            split.ndcg(model),
            split.ndcg(model, True) if split.has_repeats else "",
            f"{seconds:.0f} s",
            f"{peak:.1f} GB",
        )


def new_items(split: NextSplit) -> None:
    header("hybrid", "NDCG@10", "targets that were new", "their recall@10", "new items' share of lists", "training")
    for words in ((), ("--set", "attributes=false")):
        model = split.model("hybrid", *words)
        seconds = model.report.seconds
        targets, is_new = split.targets(model, repeats=False), model.scorer.item_counts == 0
        lists = top_lists(model.scorer, targets.queries, 10).items
        of_new = keep_entries(targets.wanted, np.append(is_new, True).take(targets.wanted.indices, mode="clip"))
        shares = (
            of_new.nnz / targets.wanted.nnz,
            find_hits(lists, of_new).sum() / max(of_new.nnz, 1),
            is_new[lists].mean(),
        )
        row(" ".join(words) or "default", split.ndcg(model), *(f"{share:.2%}" for share in shares), f"{seconds:.0f} s")


def groups(split: NextSplit) -> None:
    """Rankers that each lack a group of features, on the validation of one training. The blend stays as it is."""
    header("ranker", "mean NDCG@10 over the validation's tasks")
    recipe_for_future = HybridTrainer._recipe_for_future

    def with_each_left_out(trainer: HybridTrainer, fitted: Any, scorer: Any, found: list[Examples], future: Any) -> Any:
        n_taught = sum(len(examples.hits) for examples in found[:-1])
        examples, places = recipes.places_for(Examples.stacked(found), scorer)
        lists = examples.hits[:n_taught].any(1).nonzero().squeeze(1)
        for group in (None, *GROUPS):
            kept = [name for name in examples.features if FEATURES[name].group != group]
            if group is None or len(kept) < len(examples.features):
                ranker = fit_ranker(examples.of_features(kept), lists, recipes.SCHEDULE, trainer.run.random())
                arrays = scorer.model.weights.arrays | places | recipes.ranker_arrays(ranker)
                figures = [task["ndcg@10"] for task in trainer.evaluate_tasks(arrays, future).values()]
                row(f"without {group}" if group else "whole", float(np.mean(figures)))
        return recipe_for_future(trainer, fitted, scorer, found, future)

    with patch.object(HybridTrainer, "_recipe_for_future", with_each_left_out):
        gcvqae.train(split.train)


def queries(split: NextSplit) -> None:
    """Stored users' top tens, one at a time. The models take turns, so that the machine's drift touches all alike."""
    default = split.model("hybrid")
    blind = ["order=none", "attributes=false"]
    same_parts = [f"{name}={getattr(default.options, name)}" for name in ("width", "neighbours", "sharp", "dense")]
    plain = split.model("hybrid", *(f"--set={setting}" for setting in blind + same_parts), "--epochs", "2")
    asked: dict[str, tuple[gcvqae.Recommender, dict[str, Any]]] = {
        "blind to order and attributes": (plain, {}),
        "default": (default, {}),
        "default, seen items included": (default, {"include_seen": True}),
    }
    for column in list(default.catalogue.attributes)[:2]:
        values = default.catalogue.attributes[column].drop_null()
        value = values[len(values) // 2].as_py().split("|")[-1]
        asked[f"only {column}={value}"] = default, {"only": f"{column}={value}"}
        asked[f"except {column}={value}"] = default, {"except_": f"{column}={value}"}
        asked[f"max-per {column}=3"] = default, {"max_per": f"{column}=3"}
    users = default.users[:: 1 + len(default.users) // 300]
    seconds: dict[str, list[float]] = {name: [] for name in asked}
    for _ in range(3):
        for name, (model, request) in asked.items():
            seconds[name] += [timed(model.recommend, user, **request)[1] for user in users]
    header("query", "median")
    for name, taken in seconds.items():
        row(name, f"{1000 * np.median(taken):.2f} ms")


def updates(split: NextSplit) -> None:
    """The last twenty days of the training log arrive one by one."""
    log = split.train
    assert log.times is not None
    days_left = (log.times.max() - log.times) // _DAY

    def events(wanted: np.ndarray) -> pa.Table:
        assert log.times is not None
        users, items = log.users.values.take(log.user_indices[wanted]), log.items.values.take(log.item_indices[wanted])
        return pa.table({"user_id": users, "item_id": items, "timestamp": log.times[wanted].astype(np.int64)})

    stale = model = gcvqae.train(events(days_left >= _DAYS_OF_UPDATES), **split.reading)
    seconds = []
    for day in np.unique(days_left[days_left < _DAYS_OF_UPDATES])[::-1]:
        model, taken = timed(gcvqae.update, model, events(days_left == day))
        seconds.append(taken)
    retrained = gcvqae.train(log)
    header("hybrid", "NDCG@10", "with repeats", "time")
    times = {"stale": "", "updated": f"{np.median(seconds):.1f} s", "retrained": f"{retrained.report.seconds:.1f} s"}
    for (name, taken), each in zip(times.items(), (stale, model, retrained), strict=True):
        row(name, split.ndcg(each), split.ndcg(each, True) if split.has_repeats else "", taken)


def sasrec(split: NextSplit) -> None:
    """RecTools takes over an hour. Both run on one thread, and their times are the CPU's for fitting alone."""
    header("model", "NDCG@10", "fit")
    options = gcvqae.models.GCVQAENext(attributes=False)
    gcvqae.train(gcvqae.sample_shop(100), options, epochs=1)  # loads the kernels
    for epochs in (4, 6, 8):
        started = time.process_time()
        model = gcvqae.train(split.train, options, epochs=epochs, threads=1)
        seconds = time.process_time() - started
        row(f"gcvqae-next, {epochs} epochs", split.ndcg(model), f"{seconds:.0f} s")
    peers = Split(split.folder.name, split.folder, split.models)
    history = under_items(model.resolver.read(split.folder / "history.csv"), model.catalogue)
    for name, log in (("train", split.train), ("history", history)):
        np.save(peers.arrays / f"{name}_events.npy", [log.user_indices, log.item_indices])
    seconds = run_peer("rectools", peers, "SASRec", **SASREC)["fit"]
    lists = np.load(peers.arrays / "sequence_lists.npy")
    row("RecTools SASRec", split.ndcg_of_lists(model, lists), f"{seconds:.0f} s")


def lightfm(split: NextSplit) -> None:
    """Lists of new items alone. LightFM gets the features that our models get."""
    header("model", "NDCG@10", "fit")
    for name in ("hybrid", "content"):
        model = split.model(name)
        row(name, split.ndcg(model), f"{model.report.seconds:.0f} s")
    peers = Split(split.folder.name, split.folder, split.models)
    history = under_items(model.resolver.read(split.folder / "history.csv"), model.catalogue)
    save_npz(peers.arrays / "likes.npz", history.liked)
    save_npz(peers.arrays / "features.npz", item_features(model.catalogue))
    seconds = run_peer("lightfm", peers, "new-items", no_components=128)["fit"]
    lists = np.load(peers.arrays / "new_item_lists.npy")
    row("LightFM", split.ndcg_of_lists(model, lists), f"{seconds:.0f} s")


def films(split: NextSplit) -> None:
    """Its train.csv is MovieLens' whole ratings.csv. Each of the 500 most liked films is a history of one."""
    model = gcvqae.train(split.train)
    counts = model.scorer.item_counts
    most_liked = [model.items[index] for index in np.argsort(-counts, kind="stable")[:500]]
    listed = model.recommend(history={film: [film] for film in most_liked})["item_id"]
    similar = model.similar_items(most_liked)
    is_rare = counts[model.resolver.item_indices(similar["item_id"])] <= 2
    header("top tens that hold the commonest film", "similar lists that hold a film with two likes or fewer")
    row(
        f"{Counter(listed).most_common(1)[0][1] / 500:.1%}",
        f"{len(set(np.array(similar['similar_to'])[is_rare])) / 500:.1%}",
    )


def audiences(split: NextSplit) -> None:
    """Precision at 100, on the users who were in training. A best seller is among the most frequent in baskets."""
    model, past = split.model("hybrid"), pd.read_csv(split.folder / "train.csv", dtype=str).drop_duplicates()
    takers = pd.read_csv(split.folder / "target.csv", dtype=str).groupby("item_id")["user_id"].agg(set)
    by_sales = past["item_id"].value_counts().index
    header("items", "audience", "past buyers, most frequent first", "the most active users")
    most_active = past["user_id"].value_counts().index[:100]
    for name, items in (
        ("the 50 best sellers", by_sales[:50]),
        ("every tenth of the next 1,000", by_sales[50:1050:10]),
    ):
        hits = []
        for item in items:
            buyers = past.loc[past["item_id"] == item, "user_id"].value_counts().index[:100]
            audiences = model.audience(item, 100)["user_id"], buyers, most_active
            hits.append([len(takers.get(item, set()).intersection(users)) for users in audiences])
        row(name, *(np.mean(hits, axis=0) / 100))


def together(split: NextSplit) -> None:
    """Given each item of each later basket, how much of its top 10 is in that basket."""
    model = split.model("hybrid")
    past, later = (
        pd.read_csv(split.folder / name, dtype={"item_id": str}, parse_dates=["timestamp"]).drop_duplicates()
        for name in ("train.csv", "later.csv")
    )
    items = sorted(set(later["item_id"]) & set(past["item_id"]))

    def shared_baskets(events: pd.DataFrame) -> csr_array:
        baskets = events.groupby(["user_id", "timestamp"]).ngroup().to_numpy()
        indices = model.catalogue.ids.find(events["item_id"].tolist())
        matrix = binary_matrix(baskets[indices >= 0], indices[indices >= 0], (len(events), len(model.catalogue)))
        return (matrix.T @ matrix).tocsr()

    given, wanted = model.resolver.item_indices(items), shared_baskets(later)
    counts = shared_baskets(past[past["timestamp"] > past["timestamp"].max() - pd.Timedelta("60D")])
    counts.setdiag(0)
    entries = top_entries(SparseRows.of(counts[given]), 10)
    rows, places = np.nonzero(entries != NO_ITEM)
    found = {"co-purchases of the last 60 days": (given[rows], counts[given].indices[entries[rows, places]])}
    for name, column, lists in (
        ("together", "together_with", model.together(items)),
        ("similar", "similar_to", model.similar_items(items)),
    ):
        found[name] = tuple(model.resolver.item_indices(lists[side]) for side in (column, "item_id"))
    header("lists", "precision at 10")
    for name, cells in found.items():
        row(name, float(wanted[cells].sum() / (10 * wanted.diagonal()[given].sum())))


TIMED = "retail-future,journey-future,beauty-future"
JOBS = {
    "accuracy": (accuracy, f"beauty-next,ml-1m-next,{TIMED},retail-cart,yoochoose-session,tmall-kinds,beauty-cold"),
    "new-items": (new_items, "retail-future,beauty-future"),
    "groups": (groups, "retail-future,beauty-future,yoochoose-session,tmall-kinds,ml-latest-small"),
    "queries": (queries, "ml-1m-next,retail-future,journey-future"),
    "updates": (updates, "retail-future,beauty-future"),
    "films": (films, "ml-latest-small"),
    "audience": (audiences, TIMED),
    "together": (together, "retail-future,journey-future"),
    "sasrec": (sasrec, "beauty-next"),
    "lightfm": (lightfm, "beauty-cold"),
}

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("data", type=Path)
parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(JOBS))
parser.add_argument("--sets", help="Use these splits for every job.")
parser.add_argument("--models", type=Path, default=WORK, help="A folder that keeps trained models between runs.")
arguments = parser.parse_args()
arguments.models.mkdir(parents=True, exist_ok=True)
for job_name in arguments.jobs or JOBS:
    job, names = JOBS[job_name]
    for split_name in (arguments.sets or names).split(","):
        print(f"\n### {job_name}: {split_name}")
        job(NextSplit((arguments.data / split_name).resolve(), arguments.models.resolve()))
