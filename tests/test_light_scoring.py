"""Scoring needs neither PyTorch nor the trainer, and is a good guest in another program's process."""

import subprocess
import sys
import tracemalloc
from unittest.mock import Mock

import numpy as np
import pytest
from logs import hurry, lists_by_user, planted_catalogue, planted_pairs, table, timed, with_weights

import gcvqae
from gcvqae.kernels.screening import ScreenedTable
from gcvqae.models import options_for, registry
from gcvqae.models.hybrid.blend import SET_BLEND, blend_arrays
from gcvqae.models.hybrid.ranker import Ranker
from gcvqae.scoring.weights import under

LIGHT = sorted(set(registry()) - {"cdae", "cmn", "neumf", "ngcf"})
HEAVY = "[name for name in sys.modules if name in ('torch', 'gcvqae.training', 'gcvqae.fitting') or 'trainer' in name]"
QUERIES = f"""
import sys, gcvqae, gcvqae.serving.server
from gcvqae.cli import app

for path in sys.argv[1:]:
    model = gcvqae.load(path)
    model.warm_up()
    users, items = model.users[:40], model.items[:2]
    model.recommend(users, deny=items, variety=0.5), model.similar_items(items), model.similar_users(users[0])
    model.explain(items, user=users[0]), model.describe(), model.save("copy.gcvqae")
    model.evaluate({{"user": users, "item": model.items[:40]}})
    app(["recommend", path, "--all-users", "-o", "lists.csv"], standalone_mode=False)
print({HEAVY})
"""
FORKING = """
import os, sys, threading, time, gcvqae

model = gcvqae.load(sys.argv[1])
for ask in (lambda: model.recommend(all_users=True), lambda: model.evaluate({"user": ["shopper-1"], "item": ["rug"]})):
    (first := threading.Thread(target=ask)).start()
    while first.is_alive():
        if not (child := os.fork()):
            ask()
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
"""
HOSTING = """
import sys, threading, torch, gcvqae
from gcvqae.training.progress import Observer


def note_what_a_new_thread_gets(*_):
    (host := threading.Thread(target=lambda: found.add(torch.get_num_threads()))).start()
    host.join()


torch.set_num_threads(3)
found, model = set(), gcvqae.load(sys.argv[1])
score, Observer.advance = model.scorer.known_part, note_what_a_new_thread_gets
model.scorer.known_part = lambda histories: note_what_a_new_thread_gets() or score(histories)
model.recommend(all_users=True)
for threads in (1, 2):
    gcvqae.train(gcvqae.sample_shop(300), "gcvqae", epochs=1, threads=threads)
print(found, torch.get_num_threads())
"""


def python(script, *arguments, **settings):
    return subprocess.check_output([sys.executable, "-c", script, *arguments], text=True, timeout=200, **settings)


def test_loading_and_querying_import_neither_pytorch_nor_a_trainer(tmp_path, request):
    pairs = planted_pairs()
    log = gcvqae.read(timed(pairs, np.arange(len(pairs)) % 50), items=planted_catalogue([*pairs, ("", "c0-new")]))

    def saved(name):
        small = {key: 10 for key in ("hidden", "latent", "width") if key in registry()[name].model_fields}
        return gcvqae.train(log, options_for(name, small), epochs=1).save(tmp_path / f"{name}.gcvqae")

    released = request.path.with_name("released") / "0.1.0" / "hybrid.gcvqae"
    assert python(QUERIES, *map(saved, LIGHT), released, cwd=tmp_path) == "[]\n"


def test_a_fork_during_another_threads_first_query(shop_file):
    python(FORKING, shop_file)


def test_a_thread_of_the_hosts_keeps_its_cores(shop_file):
    assert python(HOSTING, shop_file) == "{3} 3\n"


@pytest.mark.parametrize("many", ["items to explain", "items in the history"])
def test_explaining_100_000_items_takes_bounded_memory(many):
    model = gcvqae.train(table(planted_pairs() + [(f"bot{n % 50}", f"i{n}") for n in range(100_000)]), "popular")
    items, history = (model.items, model.items[:300]) if many == "items to explain" else (model.items[:3], model.items)
    tracemalloc.start()
    model.explain(items, history=history)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 600e6


def test_explaining_many_items_equals_explaining_each(shop_model):
    items = shop_model.items[:40] + shop_model.items[:2]
    each = [row for item in items for row in shop_model.explain(item, user="shopper-1")]
    together = shop_model.explain(items, user="shopper-1")
    assert together["because_of"] == [row["because_of"] for row in each]
    np.testing.assert_allclose(together["contribution"], [row["contribution"] for row in each])


def test_a_lone_query_is_screened_and_gives_the_list_of_a_batch(monkeypatch):
    hurry(monkeypatch)
    model = gcvqae.train(gcvqae.sample_shop(600), gcvqae.models.Hybrid(candidates=60), epochs=3, device="cpu")
    ranker = Ranker(["smooth"], *(np.ones(shape, np.float32) for shape in ((1, 1), 1, 1, 1)))
    parts = {name: array for name, array in model.saved.weights.items() if not name.startswith(("blend", "ranker"))}
    model = with_weights(model, parts | blend_arrays(SET_BLEND) | under("ranker", ranker.arrays()))
    screened = Mock(side_effect=ScreenedTable.best_rows)
    monkeypatch.setattr(ScreenedTable, "best_rows", lambda *arguments: screened(*arguments))
    users = model.users[:100]
    together = lists_by_user(model.recommend(users, k=60))
    assert not screened.called
    for user in users:
        assert set(model.recommend(user, k=60)["item_id"]) == set(together[user])
    assert screened.call_count == len(users)
