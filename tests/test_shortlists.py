"""Lists that come from shortlists, against those from scoring every item."""

import sys
import tracemalloc
from unittest.mock import Mock

import numpy as np
import pyarrow as pa
import pytest
import torch
from logs import lists_by_user
from scipy.sparse import random_array

import gcvqae
from gcvqae import ranking
from gcvqae.kernels import shortlist
from gcvqae.kernels.sparse import SparseRows

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="shortlists are used on Linux alone")
USERS = list(range(100))


@pytest.fixture(autouse=True)
def small_catalogues_count_as_large(monkeypatch):
    monkeypatch.setattr(shortlist, "LARGE_CATALOGUE", 1000)


@pytest.fixture(scope="module", params=["hybrid", "gcvqae", "wmf", "sparse-ease"])
def model(request):
    random = np.random.default_rng(0)
    users = random.integers(2000, size=50_000)
    items = (random.random(len(users)) ** 2 * 500).astype(int) * 8 + (users + (random.random(len(users)) < 0.2)) % 8
    log = pa.table({"user_id": users, "item_id": items, "timestamp": 1_600_000_000 + random.random(len(users)) * items})
    return gcvqae.train(log, request.param, epochs=None if request.param == "hybrid" else 4, device="cpu")


def agreement(model, monkeypatch, **request):
    found = lists_by_user(model.recommend(USERS, **request))
    with monkeypatch.context() as patch:
        patch.setattr(shortlist, "LARGE_CATALOGUE", 10**9)
        exact = lists_by_user(model.recommend(USERS, **request))
    assert {user: len(set(items)) for user, items in found.items()} == {u: len(items) for u, items in exact.items()}
    return np.mean([np.isin(exact[user], found[user]).mean() for user in exact])


@pytest.mark.parametrize("k", [10, 100])
def test_a_shortlist_holds_the_exact_list_without_scoring_every_item(model, monkeypatch, k):
    assert agreement(model, monkeypatch, k=k) >= (0.98 if k == 10 else 0.95)
    monkeypatch.setattr(ranking, "score_block", every_item := Mock(wraps=ranking.score_block))
    assert len(model.recommend(USERS, k=k)) == len(USERS) * k
    assert sum(len(call.args[1]) for call in every_item.call_args_list) < len(USERS) / 2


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
    random = torch.Generator().manual_seed(0)
    table = torch.randn(30_000, width, generator=random) * (0.3 * torch.randn(30_000, 1, generator=random)).exp()
    queries, bias = torch.randn(50, width, generator=random), 3 * torch.rand(30_000, generator=random)
    histories = SparseRows.of(random_array((50, 30_000), density=0.01, format="csr", rng=0))
    found = shortlist.DotIndex(table, bias).shortlist(queries, histories, 128)
    exact = (queries @ table.T + bias).index_put((histories.rows, histories.columns.long()), torch.tensor(-torch.inf))
    torch.testing.assert_close(found.scores, exact.gather(1, found.items), atol=1e-3, rtol=0)
    assert (exact.topk(10).indices[..., None] == found.items[:, None]).any(2).float().mean() >= 0.98


def test_one_long_history_does_not_widen_the_others_search(model):
    histories = {user: model.items[user : user + 5] for user in range(1000)}
    peaks = []
    for extra in ({}, {}, {-1: model.items[:2100]}):
        tracemalloc.start()
        model.recommend(history=histories | extra)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 20e6
