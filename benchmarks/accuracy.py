"""Accuracy on held-out users."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
from harness import Split, header, row, run_peer, timed

import gcvqae
from gcvqae.evaluation.splits import split_log
from gcvqae.scoring.weights import part_of

BASELINES = "wmf slim ease mult-vae gcvqae-paper gc-vae vq-vae gcvqae-star cdae ngcf neumf cmn"

# The peers' settings suit each set, and the best of them on the test users is what counts. Ours are the defaults.
IALS = {
    "ml-1m": {"n_components": 64, "alpha0": 0.2, "reg": 0.01},
    "lastfm": {"n_components": 128, "alpha0": 0.1, "reg": 0.006},
    "amazon-beauty": {"n_components": 256, "alpha0": 0.03, "reg": 0.006},
    "gowalla": {"n_components": 256, "alpha0": 0.03, "reg": 0.003},
}
SLIM = {"ml-1m": 0.03, "lastfm": 0.03, "gowalla": 0.005}
EDLAE = {"ml-1m": [(100, 0.5), (300, 0.3), (300, 0.5)], "lastfm": [(50, 0.5)], "amazon-beauty": [(50, 0.5)]}
SEARCHED = {"implicit ALS": ("implicit", "search"), "LightFM WARP": ("lightfm", "search")}
SEARCHED |= {f"irspack {name}": ("irspack", name) for name in ("RP3beta", "IALS", "SLIM", "EDLAE")}
MOST_SEARCHED_ITEMS = {"EDLAE": 15_000, "SLIM": 20_000}  # beyond these, a search takes too long


def defaults(split: Split) -> None:
    header("model", "NDCG@20", "NDCG@100", "± s.e.", "Recall@20", "gcvqae train", "peak memory")
    for model in ("hybrid", "gcvqae", "sparse-ease", "popular"):
        _trained_row(split, model)


def baselines(split: Split) -> None:
    header("model", "NDCG@20", "NDCG@100", "± s.e.", "Recall@20", "gcvqae train", "peak memory")
    for model in BASELINES.split():
        _trained_row(split, model)


def _trained_row(split: Split, model: str) -> None:
    path, seconds, peak = split.trained(model)
    found = split.evaluate(gcvqae.load(path)).to_dict()
    metrics = (found[name] for name in ("ndcg@20", "ndcg@100", "ndcg@100_se", "recall@20"))
    row(model, *metrics, f"{seconds:.0f} s", f"{peak:.2f} GB")


def peers(split: Split) -> None:
    header("irspack", "settings", "NDCG@100", "fit")
    runs = [("IALS", IALS[split.name])]
    runs += [("EDLAE", {"reg": reg, "dropout_p": p}) for reg, p in EDLAE.get(split.name, [])]
    if split.name in SLIM:
        runs.append(("SLIM", {"alpha": SLIM[split.name], "l1_ratio": 0.005}))
    for name, settings in runs:
        found = run_peer("irspack", split, name, **settings)
        row(name, settings, found["ndcg@100"], f"{found['fit']:.1f} s")


def searched_peers(split: Split) -> None:
    header("after 30 trials", "NDCG@100")
    for label, (peer, job) in SEARCHED.items():
        if len(split.train.items) <= MOST_SEARCHED_ITEMS.get(job, np.inf):
            row(label, run_peer(peer, split, job, trials=30)["ndcg@100"])


def parts_of(hybrid: gcvqae.Recommender) -> dict[str, gcvqae.Recommender]:
    """Each part as a model of its own, by its label."""
    models = {}
    for source, part in hybrid.options.parts().items():
        options = part.resolved(hybrid.log)
        weights = part_of(hybrid.saved.weights, source)
        saved = replace(hybrid.saved, name=options.name, options=options.model_dump(), weights=weights)
        label = f"{options.name} (sharp)" if source == "sharp" else options.name
        models[label] = gcvqae.Recommender(saved, hybrid.device)
    return models


def parts(split: Split) -> None:
    header("hybrid", "NDCG@100")
    whole = gcvqae.load(split.model_file("hybrid"))
    row("whole", split.evaluate(whole)["ndcg@100"])
    for label, part in parts_of(whole).items():
        row(f"{label} alone", split.evaluate(part)["ndcg@100"])


def switches(split: Split) -> None:
    header("hybrid with", "NDCG@100")
    for switch in ("copula=false", "quantise=false"):
        model = gcvqae.load(split.model_file("hybrid", "--set", switch))
        row(switch, split.evaluate(model)["ndcg@100"])


def known_users(split: Split) -> None:
    """The training users each hide a fifth of their items."""
    header("users who were in training", "NDCG@100")
    holdout = split_log(split.train, "interactions", seed=0)
    holdout = holdout.take(np.arange(min(len(holdout), 5000)))
    whole = gcvqae.train(holdout.train, "hybrid")
    for label, model in {"hybrid": whole, **parts_of(whole)}.items():
        row(label, holdout.evaluate(model.scorer)["ndcg@100"])


def variety(split: Split) -> None:
    header("variety", "NDCG@10", "coverage@10", "novelty@10")
    model = gcvqae.load(split.model_file("hybrid"))
    for amount in (0, 0.2, 0.4, 0.6, 0.8, 1):
        found = model.evaluate(split.folder / "target.csv", split.folder / "history.csv", [10], amount)
        row(str(amount), found["ndcg@10"], f"{found['coverage@10']:.1%}", f"{found['novelty@10']:.2f}")


def sharing(split: Split) -> None:
    header("hybrid", "NDCG@100", "items")
    whole = gcvqae.load(split.model_file("hybrid"))
    for label, model in (("whole", whole), ("copy for sharing", whole.for_sharing())):
        row(label, split.evaluate(model)["ndcg@100"], f"{len(model.catalogue):,}")


def update(split: Split) -> None:
    """A random 5% of the training rows arrive late."""
    header("model", "before", "updated", "retrained", "update", "retrain")
    log = split.train
    late = np.random.default_rng(0).random(len(log)) < 0.05
    users = log.users.values.take(log.user_indices)
    items = log.items.values.take(log.item_indices)
    events = pa.table({"user_id": users, "item_id": items})
    old, new = events.filter(~late), events.filter(late)
    for name in ("hybrid", "gcvqae"):
        before = gcvqae.train(old, name)
        updated, seconds = timed(gcvqae.update, before, new)
        retrained = gcvqae.load(split.model_file(name))
        scores = (split.evaluate(model)["ndcg@100"] for model in (before, updated, retrained))
        row(name, *scores, f"{seconds:.1f} s", f"{retrained.report.seconds:.1f} s")
