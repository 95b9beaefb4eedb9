"""What every model must do. A new model inherits these tests by being in the registry."""

import multiprocessing
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from logs import assert_same_lists, lists_by_user, planted_catalogue, planted_pairs, table, timed

import gcvqae
from gcvqae.models import Hybrid, options_for, registry

every_model = pytest.mark.parametrize("name", registry())
USERS = [f"u{user}" for user in range(12)]
NOT_PERSONAL = "popular", "recent"
BLIND_TO_TASTE = (*NOT_PERSONAL, "repeat")
WITH_TIMES = "hybrid with times and attributes"


def train(pairs, model, rows=None, **settings):
    """`content` cannot do without a catalogue."""
    items = planted_catalogue(pairs) if options_for(model).name == "content" else None
    return gcvqae.train(table(pairs) if rows is None else rows, model, items=items, **settings)


@pytest.fixture(scope="module", params=[*registry(), WITH_TIMES])
def model(request):
    pairs = planted_pairs()
    if request.param != WITH_TIMES:
        return train(pairs, request.param)
    days = np.random.default_rng(0).integers(0, 4, len(pairs))  # so that items come in baskets
    return gcvqae.train(timed(pairs, days), Hybrid(baskets=True), items=planted_catalogue(pairs))


def test_finds_planted_structure(model):
    known = [row["item_id"][:2] == f"c{int(row['user_id'][1:]) % 4}" for row in model.recommend(all_users=True, k=3)]
    histories = {cluster: [f"c{cluster}-{item}" for item in range(6)] for cluster in range(4)}
    new = [row["item_id"][:2] == f"c{row['user_id']}" for row in model.recommend(history=histories, k=5)]
    if model.options.name in BLIND_TO_TASTE:
        assert np.mean(known) < 0.5
    else:
        assert np.mean(known) > 0.9 and np.mean(new) >= 0.9


def test_survives_save_and_load(model, tmp_path):
    model.save(tmp_path / "m.gcvqae")
    loaded = gcvqae.load(tmp_path / "m.gcvqae", device=str(model.device or "cpu"))
    assert loaded.options == model.options and loaded.report == model.report
    for query in ({"users": USERS}, {"history": ["c1-1", "c1-2"]}):
        assert list(loaded.recommend(**query)) == list(model.recommend(**query))


def test_a_reordered_or_filtered_log_gives_the_same_scores(model):
    pairs = [pair for pair in planted_pairs() if pair[0] in USERS]
    whole = model.recommend(history=table(pairs))
    assert list(model.recommend(history=table(pairs[::-1] + pairs[:9]))) == list(whole)
    part = model.recommend(history=table(pair for pair in pairs if pair[0] == "u0"))
    np.testing.assert_allclose(part["score"], whole["score"][:10], rtol=1e-3, atol=2e-3)


def test_a_large_k_gives_each_unseen_item_once(model):
    result, seen = model.recommend("u0", k=1000), model.history("u0")["item_id"]
    assert sorted(result["item_id"] + seen) == sorted(model.items)
    assert result["rank"] == list(range(1, 53))
    assert np.isfinite(result["score"]).all() and (np.diff(result["score"]) <= 0).all()
    assert sorted(model.recommend("u0", k=1000, include_seen=True)["item_id"]) == sorted(model.items)


def test_allow_deny_and_seen_hold_together(model):
    allow, deny = model.items[::2], model.items[::3]
    expected = [item for item in model.recommend("u0", k=60)["item_id"] if item in allow and item not in deny]
    assert model.recommend("u0", k=60, allow=allow, deny=deny)["item_id"] == expected
    assert len(model.recommend("u0", allow=[])) == 0
    own = model.recommend(["u0", "u1", "u2"], allow={"u0": ["c1-1", "c1-2"], "u1": ["c2-1"]}, deny={"u0": ["c1-2"]})
    assert lists_by_user(own) == {"u0": ["c1-1"], "u1": ["c2-1"]}


def test_short_lists_are_prefixes_and_batches_equal_single_calls(model):
    long = lists_by_user(model.recommend(USERS, k=20))
    assert lists_by_user(model.recommend(USERS, k=5)) == {user: items[:5] for user, items in long.items()}
    singles = [row for user in USERS for row in model.recommend(user)]
    assert_same_lists(model.recommend(USERS), {name: [row[name] for row in singles] for name in singles[0]})


def test_without_a_known_history_popular_items_come_marked(model):
    counts = dict(zip(*np.unique([item for _, item in planted_pairs()], return_counts=True), strict=True))
    for query in ({"history": []}, {"history": ["no such item"]}, {"users": "nobody"}):
        result = model.recommend(**query)
        if model.log.times is None:
            assert [counts[item] for item in result["item_id"]] == sorted(counts.values(), reverse=True)[:10]
        assert not any(result["personal"]) and np.isfinite(result["score"]).all()
    assert model.recommend(["nobody", "u0"], k=1)["personal"] == [False, model.options.name not in NOT_PERSONAL]
    with pytest.raises(gcvqae.GcvqaeError, match="nobody"):
        model.recommend(["u0", "nobody"], unknown="error")


def test_repeated_targets_change_no_metric(model):
    target = planted_pairs(40, seed=1)
    assert model.evaluate(table(target)).to_dict() == model.evaluate(table(target + target[:50])).to_dict()


def test_similar_items_and_users_share_a_cluster(model):
    items, users = model.similar_items("c2-0", k=5)["item_id"], model.similar_users("u2", k=5)["user_id"]
    assert len(items) == len(users) == 5 and "c2-0" not in items and "u2" not in users
    assert all(int(user[1:]) % 4 == 2 for user in users)
    assert model.options.name in BLIND_TO_TASTE or all(item.startswith("c2") for item in items)


def test_pairs_get_the_scores_of_lists_and_one_row_each(model):
    lists = model.recommend(["u0", "u1", "nobody"], k=60, include_seen=True)
    expected = {(row["user_id"], row["item_id"]): row["score"] for row in lists}
    pairs = random.Random(0).choices(list(expected), k=200)
    found = model.score([*pairs, ("u0", "no such item")])
    assert list(zip(found["user_id"], found["item_id"], strict=True))[:-1] == pairs
    np.testing.assert_allclose(found["score"][:-1], [expected[pair] for pair in pairs], rtol=1e-3, atol=2e-3)
    assert found["seen"][:-1] == [pair in planted_pairs(2) for pair in pairs]
    assert found["known_user"] == [user != "nobody" for user in found["user_id"]]
    assert found["known_item"] == [True] * 200 + [False] and found["score"][-1] is None


def test_an_audience_is_of_the_items_cluster_and_has_not_had_it(model):
    users = model.audience("c2-0", 15)["user_id"]
    assert np.mean([int(user[1:]) % 4 == 2 for user in users]) > 0.9
    assert not {(user, "c2-0") for user in users} & set(planted_pairs())


def test_forgetting_leaves_the_others_their_lists(model, tmp_path):
    gcvqae.forget(model, ["u1", "u238"], items="c0-13").save(tmp_path / "m.gcvqae")
    rest, content = gcvqae.load(tmp_path / "m.gcvqae"), (tmp_path / "m.gcvqae").read_bytes()
    assert b"u238" not in content and b"c0-13" not in content and b"u237" in content
    assert set(model.users) - set(rest.users) == {"u1", "u238"} and set(model.items) - set(rest.items) == {"c0-13"}
    assert list(rest.events("u4")) == [event for event in model.events("u4") if event["item_id"] != "c0-13"]
    in_cluster = [
        row["item_id"][:2] == f"c{int(row['user_id'][1:]) % 4}" for row in rest.recommend(all_users=True, k=3)
    ]
    assert model.options.name in BLIND_TO_TASTE or np.mean(in_cluster) > 0.9


def test_the_top_reason_matters_more_than_a_random_item(model):
    history, item = ["c0-1", "c0-2", "c0-3", "c1-1", "c2-1", "c3-1"], "c0-9"
    reasons = model.explain(item, history=history)
    if model.options.name in BLIND_TO_TASTE:
        assert len(reasons) == 0
        return

    def score(items):
        return model.recommend(history=items, allow=[item])["score"][0]

    drops = {left: score(history) - score([other for other in history if other != left]) for left in history}
    top = reasons["because_of"][0]
    assert top.startswith("c0") and drops[top] > np.mean([drop for left, drop in drops.items() if left != top])
    assert reasons["contribution"][0] == pytest.approx(drops[top], rel=0.02, abs=5e-3)


def test_an_update_keeps_old_histories_and_learns_new_users_and_items(model):
    fans = [(f"u{user}", "fresh") for user in range(1, 200, 4)]
    before = list(model.recommend(USERS))
    events = table([*fans, ("newcomer", "c3-1"), ("newcomer", "c3-2"), ("newcomer", "c3-3")])
    updated = gcvqae.update(
        model, events, items={"item_id": ["fresh"], "cluster": ["c1"]} if model.catalogue.attributes else None
    )
    assert set(updated.history("u1")["item_id"]) == {"fresh", *model.history("u1")["item_id"]}
    assert "fresh" not in updated.recommend("u1", k=100)["item_id"]
    assert "fresh" in updated.recommend("u233", k=10)["item_id"]
    assert model.options.name in BLIND_TO_TASTE or updated.recommend("newcomer", k=1)["item_id"][0].startswith("c3")
    assert list(model.recommend(USERS)) == before


def test_many_threads_and_a_forked_child_get_the_same_lists(model, tmp_path):
    model.save(tmp_path / "m.gcvqae")
    on_cpu, expected = gcvqae.load(tmp_path / "m.gcvqae", "cpu"), list(model.recommend(USERS))  # CUDA cannot fork
    with ThreadPoolExecutor(6) as pool:
        assert all(found == expected for found in pool.map(lambda _: list(model.recommend(USERS)), range(12)))
    context = multiprocessing.get_context("fork")
    queue = context.Queue()
    context.Process(target=lambda: queue.put(on_cpu.recommend(USERS)), daemon=True).start()
    assert_same_lists(queue.get(timeout=60), model.recommend(USERS))


@every_model
def test_a_seed_fixes_the_model_and_global_state_is_untouched(name):
    def state():
        return (
            torch.get_rng_state().tolist(),
            np.random.get_state()[1].tolist(),
            random.getstate(),
            torch.get_num_threads(),
        )

    before, pairs = state(), planted_pairs(60)
    first, second = (train(rows, name, epochs=2, seed=3) for rows in (pairs, pairs[::-1]))
    train(pairs, name, epochs=1, threads=1)
    assert list(first.recommend(all_users=True)) == list(second.recommend(all_users=True))
    assert state() == before


@every_model
@pytest.mark.parametrize(
    "pairs", [[("a", "x")], [("a", "x"), ("b", "x"), ("c", "x")], [("a", "x"), ("a", "y"), ("b", "y"), ("c", "z")]]
)
def test_tiny_logs_work_and_say_that_they_are_unvalidated(name, pairs):
    model = train(pairs, name)
    result = model.recommend("a", include_seen=True)
    assert sorted(result["item_id"]) == sorted({item for _, item in pairs}) and np.isfinite(result["score"]).all()
    assert len(model.recommend("a")) == len(model.items) - len(model.history("a"))
    assert "too small to validate" in model.report.notes[0]


@every_model
def test_a_low_rating_is_seen_but_not_liked(name):
    pairs = [*planted_pairs(60), ("u0", "c1-1"), ("u0", "flop"), ("critic", "c1-1")]
    model = train(pairs, name, table(pairs, rating=[5] * 480 + [1] * 3), epochs=1)
    assert not {"c1-1", "flop"} & {*model.history("u0")["item_id"], *model.recommend("u0", k=100)["item_id"]}
    assert model.recommend("u1", k=100)["item_id"][-1] == "flop"
    critic = model.recommend("critic", k=100)
    assert "c1-1" not in critic["item_id"] and not any(critic["personal"])


@every_model
def test_one_user_with_100_000_items(name):
    small = {"hidden": 8, "latent": 10, "width": 8, "factors": 4, "pretraining_epochs": 1}
    options = options_for(name, {key: value for key, value in small.items() if key in registry()[name].model_fields})
    model = train(planted_pairs(60) + [("bot", f"i{n}") for n in range(100_000)], options, epochs=1)
    result = model.recommend(["bot", "u0"])
    assert len(result) == 20 and np.isfinite(result["score"]).all()
