"""Save a tiny model of each kind for a release, with its lists: python tests/released/freeze.py

Later releases must open these files and give these lists, so a release's folder is never written twice.
"""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa

import gcvqae
from gcvqae.models import options_for, registry

TINY = {"width": 8, "hidden": 8, "latent": 10, "factors": 4, "codes": 16, "neighbours": 8, "candidates": 20}
TINY |= {"units": 8}
QUARTER = 91 * 86_400


def shop_events(shoppers, n_items):
    """The synthetic shop, cut to its most liked items."""
    log = gcvqae.sample_shop(shoppers)
    most_liked = np.argsort(-log.liked.sum(0), kind="stable")[:n_items]
    log = log.select(np.isin(log.item_indices, most_liked))
    return log, {"user_id": log.users.values.take(log.user_indices), "item_id": log.items.values.take(log.item_indices)}


def train(name, events, **reading):
    values = {key: value for key, value in TINY.items() if key in registry()[name].model_fields}
    return gcvqae.train(gcvqae.read(pa.table(events), **reading), options_for(name, values), device="cpu")


def freeze(folder, name, model, histories=True):
    path = model.save(folder / f"{name}.gcvqae", histories=histories)
    model = gcvqae.load(path)
    queries = [{"history": model.items[3:6], "k": 5}, {"history": [], "k": 2}]
    if histories:
        queries += [{"users": model.users[:2], "k": 5}, {"users": model.users[:1], "k": 5, "include_seen": True}]
    expected = {
        "options": model.options.model_dump(),
        "sizes": [len(model.users), len(model.items), len(model.log)],
        "best_epoch": model.report.best_epoch,
        "lists": [[query, model.recommend(**query).table.to_pydict()] for query in queries],
    }
    path.with_suffix(".json").write_text(json.dumps(expected) + "\n")


def freeze_all(folder):
    folder.mkdir()
    log, events = shop_events(150, 40)
    item_ids = events["item_id"].unique()
    random = np.random.default_rng(0)
    vectors = random.random((len(item_ids), 8)).tolist()  # near ties could fall another way on another processor
    described = {"items": pa.table({"item_id": item_ids, "title": item_ids, "vector": vectors})}
    for name in registry():
        freeze(folder, name, train(name, events, **(described if name == "content" else {})))
    freeze(folder, "hybrid-ordered", train("hybrid", events, ordered=True))
    in_baskets = events | {"timestamp": (log.times - log.times % QUARTER).astype(np.int64)}
    for name in ("hybrid", "gcvqae-next", "recent", "repeat"):
        freeze(folder, f"{name}-timed", train(name, in_baskets))
    freeze(folder, "ease-by-users", train("ease", shop_events(10, 60)[1]))
    freeze(folder, "hybrid-shared", train("hybrid", events), histories=False)
    rich = {"user_id": log.user_indices, "item_id": log.item_indices, "title": events["item_id"]}
    rich |= {
        "rating": random.integers(2, 6, len(log)),
        "timestamp": 1.6e9 + 1e4 * log.item_indices * random.random(len(log)),
    }
    freeze(folder, "hybrid-rated-timed-titled", train("hybrid", rich))
    # The rest of what a file can hold: kinds of event, weights, attributes, and an item that has no events.
    rich["event"] = random.choice(["view", "purchase", "dislike"], len(log), p=[0.6, 0.3, 0.1])
    rich["quantity"] = random.integers(1, 4, len(log))
    ids = np.append(np.unique(log.item_indices), len(log.items))
    items = pa.table({"item_id": ids, "title": [f"Item {item}" for item in ids], "price": ids / 2})
    freeze(folder, "hybrid-kinds-attributes", train("hybrid", rich, items=items))


if __name__ == "__main__":
    freeze_all(Path(__file__).with_name(gcvqae.__version__))
