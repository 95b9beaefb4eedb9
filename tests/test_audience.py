"""The users who are likeliest to take an item, and the index of users' codes."""

import numpy as np
import pandas as pd
import pytest
from commands import run  # noqa: F401 (a fixture)
from logs import planted_catalogue, planted_pairs, table, timed, with_weights
from sklearn.linear_model import LogisticRegression

import gcvqae
from gcvqae.kernels.arrays import to_numpy
from gcvqae.models import GCVQAE, Content
from gcvqae.scoring import lookups
from gcvqae.scoring.audience import features, finder, regression
from gcvqae.scoring.audience.features import N_FEATURES


@pytest.fixture(scope="module")
def model():
    return gcvqae.train(table(planted_pairs(1200)), GCVQAE(width=16), epochs=3)


def test_scores_are_chances_that_compare_between_users():
    """Each user takes their cluster's items at a rate of their own."""
    random = np.random.default_rng(0)
    rates = random.lognormal(3, 1, 600)
    users = np.arange(600).repeat(random.poisson(rates))
    pairs = list(zip(users, 10 * (users % 3) + random.integers(10, size=len(users)), strict=True))
    found = gcvqae.train(timed(pairs, 360 * random.random(len(users))), "popular").audience(0, 600).to_pandas()
    chances = (1 - np.exp(-rates / 10 / 12)) * (np.arange(600) % 3 == 0)  # in the next twelfth of the log
    assert np.corrcoef(found["score"], chances[found["user_id"]])[0, 1] > 0.9
    assert found["score"].sum() == pytest.approx(chances.sum(), rel=0.2)
    assert found["seen"].tolist() == [(user, 0) in pairs for user in found["user_id"]]


def test_past_buyers_can_be_left_out(shop):
    model = gcvqae.train(shop, "popular")
    assert any(model.audience("twine")["seen"]) and not any(model.audience("twine", include_seen=False)["seen"])
    several = model.audience(["twine", "rug"], 3)
    assert several["rank"] == [1, 2, 3] * 2 and several["user_id"][3:] == model.audience("rug", 3)["user_id"]


def test_blocks_of_users_change_no_chance(shop, monkeypatch):
    whole = gcvqae.train(shop, "popular").audience("twine", 600)
    monkeypatch.setattr(features, "_BLOCK_EVENTS", 500)
    assert list(gcvqae.train(shop, "popular").audience("twine", 600)) == list(whole)


def test_the_regression_is_scikit_learns(monkeypatch):
    monkeypatch.setattr(regression, "_RIDGE", 1e-6)
    random = np.random.default_rng(0)
    inputs, counts = random.normal(size=(4000, N_FEATURES)), random.integers(1, 5, 4000)
    took = inputs[:, 3] - 1 > random.logistic(size=4000)
    expected = LogisticRegression(alpha=1e-9).fit(inputs, took, counts)
    np.testing.assert_allclose(
        regression._fitted(inputs, took, counts), [*expected.coef_[0], *expected.intercept_], atol=0.01
    )


def test_the_codes_find_the_candidates(model, monkeypatch):
    exact = model.audience("c1-4", 10)
    monkeypatch.setattr(finder, "LEAST_CANDIDATES", 200)
    scanning = with_weights(model, model.saved.weights)
    candidates = np.flatnonzero(
        scanning.lookups.audience._candidates(model.items.index("c1-4"), np.zeros(1200), 10, False)
    )
    assert len(candidates) < 210 and np.mean([int(model.users[user][1:]) % 4 == 1 for user in candidates]) > 0.9
    assert len(set(scanning.audience("c1-4", 10)["user_id"]) & set(exact["user_id"])) >= 9


@pytest.mark.parametrize("n_users", [1, 30])
def test_similar_users_are_those_of_the_exact_vectors(model, n_users):
    vectors = to_numpy(model.scorer.model.user_vectors(model.log.histories))
    cosines = np.corrcoef(np.hstack([vectors, -vectors]))[:n_users] - 2 * np.eye(n_users, len(vectors))
    found = model.similar_users(model.users[:n_users], 5)
    np.testing.assert_allclose(found["score"], -np.sort(-cosines)[:, :5].ravel(), atol=1e-4)


def test_a_large_models_indexes_are_saved_and_follow_its_users(model, monkeypatch, tmp_path):
    monkeypatch.setattr(lookups, "MANY_USERS", 1000)
    monkeypatch.setattr(finder, "LEAST_CANDIDATES", 200)
    model = with_weights(model, model.saved.weights)
    loaded = gcvqae.load(model.save(tmp_path / "m.gcvqae"))
    for changed in (gcvqae.update(loaded, table([("new", "c1-1")])), gcvqae.forget(loaded, "u1"), loaded.for_sharing()):
        assert not [name for name in changed.saved.weights if "_index" in name]
    damaged = loaded.saved.weights | {"user_index.codes": loaded.saved.weights["user_index.codes"][1:]}
    with pytest.raises(gcvqae.GcvqaeError, match="usable model"):
        with_weights(loaded, damaged).similar_users("u1")
    monkeypatch.setattr(regression, "audience_arrays", None)
    monkeypatch.setattr(lookups, "user_index_arrays", None)
    assert list(loaded.audience("c1-4")) == list(model.audience("c1-4"))
    assert list(loaded.similar_users("u1")) == list(model.similar_users("u1"))


def test_a_new_item_has_the_audience_of_items_like_it():
    catalogue = planted_catalogue([*planted_pairs(), ("", "c2-new")])
    users = gcvqae.train(table(planted_pairs()), Content(), items=catalogue).audience("c2-new", 30)["user_id"]
    assert all(int(user[1:]) % 4 == 2 for user in users)


@pytest.mark.parametrize("pairs", [[("a", "x")], [("a", "x"), ("a", "y"), ("b", "y")]])
def test_a_tiny_log(pairs):
    found = gcvqae.train(table(pairs), "popular").audience("x")
    assert found["user_id"] == ["b"] * (len(pairs) > 1) and all(0 < score < 1 for score in found["score"])


def test_the_command(model, run):  # noqa: F811
    model.save("m.gcvqae")
    assert run("audience m.gcvqae --item c1-4 -k 7 -o users.csv") == 0
    assert pd.read_csv("users.csv")["user_id"].tolist() == model.audience("c1-4", 7)["user_id"]
    assert "does not know the item 'nope'" in run("audience m.gcvqae --item nope")
    model.save("shared.gcvqae", histories=False)
    assert "without histories" in run("audience shared.gcvqae --item c1-4")
