"""Small synthetic logs with a known answer, and what else the tests share."""

import importlib
import pkgutil
import sys
from dataclasses import replace

import numpy as np
import pyarrow as pa

import gcvqae
from gcvqae.data.sample import sample_shop
from gcvqae.models.hybrid import recipes

CLUSTERS, ITEMS_PER_CLUSTER = 4, 15
LOOPBACK = "lo" if sys.platform == "linux" else "lo0"


def table(pairs, **columns):
    users, items = zip(*pairs, strict=True)
    return pa.table({"user_id": list(users), "item_id": list(items), **columns})


def planted_pairs(n_users=240, seed=0):
    """User n likes eight items of cluster n % 4."""
    random = np.random.default_rng(seed)
    return [
        (f"u{user}", f"c{user % CLUSTERS}-{item}")
        for user in range(n_users)
        for item in random.choice(ITEMS_PER_CLUSTER, 8, replace=False)
    ]


def planted_log(n_users=240, seed=0):
    return gcvqae.read(table(planted_pairs(n_users, seed)))


def planted_catalogue(pairs):
    """It tells each item's cluster."""
    items = sorted({item for _, item in pairs})
    return pa.table({"item_id": items, "cluster": [item[:2] for item in items]})


def walks(n_users=300, n_items=40, length=8, seed=0):
    """Each user starts anywhere and takes the items in turn, so only order says what is next."""
    firsts = np.random.default_rng(seed).integers(n_items, size=n_users)
    return [(f"u{user}", f"i{(first + step) % n_items}") for user, first in enumerate(firsts) for step in range(length)]


def timed(pairs, days, **columns):
    return table(pairs, timestamp=1_600_000_000 + (86400 * np.asarray(days)).astype(int), **columns)


def lists_by_user(result):
    found = {}
    for row in result:
        found.setdefault(row["user_id"], []).append(row["item_id"])
    return found


def write_csv(path, pairs):
    path.write_text("user_id,item_id\n" + "".join(f"{user},{item}\n" for user, item in pairs))
    return path


def assert_same_lists(first, second):
    """Up to the rounding that differs between one row and many."""
    assert first["user_id"] == second["user_id"]
    np.testing.assert_allclose(first["score"], second["score"], rtol=1e-3, atol=2e-3)
    assert np.mean(np.array(first["item_id"]) == second["item_id"]) > 0.95


def assert_same_weights(first, second):
    np.testing.assert_equal(first.saved.weights, second.saved.weights)


def with_weights(model, weights):
    """The same model with other arrays. It takes up any constant that a test has patched."""
    return gcvqae.Recommender(replace(model.saved, weights=dict(weights)))


def use_plain_expressions(monkeypatch):
    """Tensors take the paths that they would on a GPU."""
    for found in pkgutil.walk_packages(gcvqae.__path__, "gcvqae."):
        if found.name.split(".")[1] in ("kernels", "models", "scoring", "training"):
            module = importlib.import_module(found.name)
            if "compiled_for" in vars(module):
                monkeypatch.setattr(module, "compiled_for", lambda array: isinstance(array, np.ndarray))


def hurry(patch):
    """For tests of other things than accuracy: fewer windows, rankers and steps, and a smaller sample shop."""
    patch.setattr("gcvqae.evaluation.future._N_WINDOWS", 2)
    patch.setattr(recipes, "_MEMBERS", 1)
    patch.setattr(recipes, "SCHEDULE", recipes.SCHEDULE._replace(most_steps=lambda _: 60))
    patch.setattr("gcvqae.models.next.options._MOST_EVENTS_MET", 8000)
    patch.setattr(gcvqae, "sample_shop", lambda shoppers=300: sample_shop(shoppers), raising=False)
