"""Lists that come from shortlists, against those from scoring every item."""

import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pyarrow as pa
import pytest
from logs import hurry, lists_by_user, with_weights
from scipy.sparse import random_array

import gcvqae
from gcvqae.kernels.sparse import SparseRows
from gcvqae.scoring import index
from gcvqae.scoring.scorer import Scorer
from gcvqae.scoring.weights import Weights

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="shortlists are used on Linux alone")
USERS = list(range(100))
MOST_FALLING_BACK = 2


@pytest.fixture(scope="module", autouse=True)
def small_catalogues_count_as_large():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(index, "LARGE_CATALOGUE", 1000)
        hurry(patch)
        yield


@pytest.fixture(scope="module", params=["hybrid", "gcvqae", "wmf", "sparse-ease"])
def model(request):
    random = np.random.default_rng(0)
    users = random.integers(2000, size=50_000)
    items = (random.random(len(users)) ** 2 * 500).astype(int) * 8 + (users + (random.random(len(users)) < 0.2)) % 8
    log = pa.table({"user_id": users, "item_id": items, "timestamp": 1_600_000_000 + random.random(len(users)) * items})
    return gcvqae.train(log, request.param, epochs=4, device="cpu")


def agreement(model, monkeypatch, **request):
    found = lists_by_user(model.recommend(USERS, **request))
    with monkeypatch.context() as patch:
        patch.setattr(index, "LARGE_CATALOGUE", 10**9)
        exact = lists_by_user(with_weights(model, model.saved.weights).recommend(USERS, **request))
    assert {user: len(set(items)) for user, items in found.items()} == {u: len(items) for u, items in exact.items()}
    return np.mean([np.isin(exact[user], found[user]).mean() for user in exact])


@pytest.mark.parametrize("k", [10, 100])
def test_a_shortlist_holds_the_exact_list_without_scoring_every_item(model, monkeypatch, k):
    assert agreement(model, monkeypatch, k=k) >= (0.98 if k == 10 else 0.95)
    every_item = Mock(wraps=model.scorer.score)
    monkeypatch.setattr(model.scorer, "score", every_item)
    assert len(model.recommend(USERS, k=k)) == len(USERS) * k
    assert sum(len(call.args[0]) for call in every_item.call_args_list) <= MOST_FALLING_BACK


def test_its_scores_are_those_of_the_full_ranking(model):
    short, full = model.recommend(3, k=20), model.recommend(3, k=10_000)
    assert short["item_id"] == full["item_id"][:20] and len(full) == len(model.items) - len(model.history(3))
    np.testing.assert_allclose(short["score"], full["score"][:20], atol=1e-3)
    assert lists_by_user(model.recommend(USERS, k=20))[3] == short["item_id"]


def test_filters_that_empty_a_shortlist_still_give_full_lists(model, monkeypatch):
    best = model.recommend(USERS, k=5)
    for request in ({"allow": model.items[::50]}, {"deny": lists_by_user(best)}, {"allow": {3: model.items[:4]}}):
        assert agreement(model, monkeypatch, **request) >= 0.95
    assert not set(model.recommend(3, deny=lists_by_user(best))["item_id"]) & set(lists_by_user(best)[3])


def test_odd_histories(model):
    left = model.items[:7]
    result = model.recommend(history={"nothing": [], "nearly all": model.items[7:]})
    assert sorted(lists_by_user(result)["nearly all"]) == left and len(result) == 17
    assert len(model.similar_items(left[0], k=5)) == 5


@pytest.mark.parametrize("width", [30, 64])
def test_a_table_with_no_clusters_and_uneven_lengths(width):
    random = np.random.default_rng(0)
    table = (random.normal(size=(30_000, width)) * random.lognormal(0, 0.3, (30_000, 1))).astype(np.float32)
    queries, bias = random.standard_normal((50, width), np.float32), 3 * random.random(30_000, np.float32)
    seen = SparseRows.of(random_array((50, 30_000), density=0.01, format="csr", rng=0))
    owner = Scorer(None, Weights({"item_counts": np.ones(30_000, np.float32)}))
    found, _ = index.DotIndex(owner, "index", table, bias).search(queries, seen, 128)
    exact = queries @ table.T + bias
    exact[seen.rows, seen.columns] = -np.inf
    assert np.isfinite(np.take_along_axis(exact, found, 1)).all()
    assert (np.argsort(-exact)[:, :10, None] == found[:, None]).any(2).mean() >= 0.98


def test_a_short_list_starts_a_long_one_as_the_docs_say(model):
    short, long = (lists_by_user(model.recommend(USERS, k=k)) for k in (100, 1000))
    if model.options.name in ("hybrid", "sparse-ease"):
        assert short == {user: items[:100] for user, items in long.items()}
    for user, items in short.items():  # the others may have missed an item, and keep their order
        assert [item for item in long[user] if item in items] == items
    assert np.mean([np.isin(long[user][:100], items).mean() for user, items in short.items()]) >= 0.95


def test_the_indexes_are_saved_and_not_built_again(model, tmp_path, monkeypatch):
    model.save(tmp_path / "m.gcvqae")
    monkeypatch.setattr(index, "scan_arrays", lambda *_: pytest.fail("an index was built"))
    loaded = gcvqae.load(tmp_path / "m.gcvqae")
    assert list(loaded.recommend(USERS)) == list(model.recommend(USERS))
    assert list(loaded.similar_items(model.items[:5])) == list(model.similar_items(model.items[:5]))


def test_threads_that_start_together_lay_out_one_index(model, monkeypatch):
    import faiss

    fresh, layouts = with_weights(model, model.saved.weights), Mock(wraps=faiss.IndexIVFPQFastScan)
    monkeypatch.setattr(faiss, "IndexIVFPQFastScan", layouts)
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: str(fresh.recommend(USERS)), range(4)))) == 1
    assert layouts.call_count == (model.options.name != "sparse-ease")


def test_one_long_history_does_not_widen_the_others_search(model):
    histories = {user: model.items[user : user + 5] for user in range(1000)}
    peaks = []
    for extra in ({}, {}, {-1: model.items[:2100]}):
        tracemalloc.start()
        model.recommend(history=histories | extra)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 20e6


@pytest.mark.parametrize("ranks_seen", [True, False])
def test_pairs_get_the_scores_of_the_full_ranking(model, ranks_seen):
    model = with_weights(
        model, {name: array for name, array in model.saved.weights.items() if ranks_seen or name != "places.own"}
    )
    full = model.recommend([3, 4], k=10_000, include_seen=True).to_pandas().sample(frac=0.5, random_state=0)
    np.testing.assert_allclose(model.score(full[["user_id", "item_id"]])["score"], full["score"], atol=1e-3)
