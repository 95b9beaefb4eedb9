"""What happens next: order, the log's own future, repeats, kinds of event and strength."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
import torch
from logs import hurry, lists_by_user, planted_pairs, table, timed, walks

import gcvqae
from gcvqae.data.baskets import Baskets
from gcvqae.data.order import last_moment
from gcvqae.evaluation import future
from gcvqae.evaluation.future import future_split
from gcvqae.evaluation.splits import split_log
from gcvqae.fitting.fit import fit
from gcvqae.models import GCVQAENext, Hybrid
from gcvqae.models.hybrid import recipes
from gcvqae.models.hybrid.past import OWN, WEIGHTINGS, PastReader
from gcvqae.models.hybrid.transitions import transition_arrays
from gcvqae.models.next.network import running_sums
from gcvqae.scoring.weights import Weights
from gcvqae.training.run import Run

DAY = 86_400
SMALL = {"width": 32, "units": 16}


@pytest.fixture(scope="module", params=[GCVQAENext(**SMALL), Hybrid(**SMALL)], ids=lambda options: options.name)
def walker(request):
    return gcvqae.train(table(walks()), request.param, ordered=True)


@pytest.fixture(scope="module")
def shop_model(shop):
    """With every default, unlike the one that other tests share. Only a CPU takes shortlists."""
    return gcvqae.train(shop, device="cpu")


def test_order_decides_the_list(walker):
    assert walker.recommend(history=["i20", "i3", "i4"], k=1)["item_id"] == ["i5"]
    assert walker.recommend(history=["i3", "i4", "i20"], k=1)["item_id"] == ["i21"]
    elsewhere = [f"i{(int(walker.events('u0')['item_id'][0][1:]) + step) % 40}" for step in range(20, 24)]
    assert walker.recommend("u0", history=elsewhere[:3], k=1)["item_id"] == elsewhere[3:]
    assert walker.report.task == future.NEXT
    assert (
        walker.report.validation[walker.options.name]["ndcg@10"]
        > 0.9
        > 3 * walker.report.validation["recent"]["ndcg@10"]
    )


def test_order_is_never_guessed():
    assert gcvqae.train(table(walks(60)), Hybrid(width=8), epochs=1).options.order == "none"
    assert gcvqae.read(timed(walks(60), np.zeros(480))).order == "none"


def test_an_update_learns_a_new_step_and_keeps_the_old_ones(walker):
    later = [(f"new{user}", item) for user in range(60) for item in ("i7", "i8", "sequel")]
    updated = gcvqae.update(walker, table(later))
    assert "sequel" in updated.recommend(history=["i7", "i8"], k=2)["item_id"]
    assert updated.recommend(history=["i20", "i21"], k=1)["item_id"] == ["i22"]


def test_training_and_scoring_take_the_same_running_sums(shop):
    model = gcvqae.train(shop, GCVQAENext(**SMALL), epochs=1, device="cpu").scorer.model
    history = shop.histories.take(np.array([3]))
    baskets = Baskets.of(history, "times").matrix.toarray()
    pooled = baskets @ model.table / np.sqrt(baskets.sum(1, keepdims=True))
    with_one_more = torch.from_numpy(np.vstack([pooled, pooled[:1]]))
    trained_on = running_sums(with_one_more, torch.zeros(1, len(with_one_more)))[0][-1]
    assert len(baskets) > 2 and baskets.sum(1).max() > 1
    np.testing.assert_allclose(model.inputs(history).decayed.times(model.table), trained_on, atol=1e-5)
    weights = 0.8 ** np.arange(len(pooled))[::-1]
    np.testing.assert_allclose(trained_on[2], weights @ pooled / np.linalg.norm(weights), atol=1e-5)


def test_transitions_are_the_decayed_counts():
    random = np.random.default_rng(0)
    pairs = [(user, int(item)) for user in range(30) for item in random.integers(12, size=9)]
    log = gcvqae.read(table(pairs), ordered=True)
    counted, counts = np.zeros((12, 12)), np.bincount(log.item_indices) + 5
    for items in log.grouped().item_indices.reshape(30, 9):
        for lag in range(1, 7):
            np.add.at(counted, (items[:-lag], items[lag:]), 0.6 ** (lag - 1))
    weights = Weights(transition_arrays(Baskets.of(log.histories, "rows"), 12, seed=0))
    found = weights.sparse("after", 12, 12).to_scipy().toarray()
    np.testing.assert_allclose(found, counted / np.outer(counts**0.7, counts**0.3), rtol=1e-4)


def test_a_users_past_with_an_item_is_counted_by_occasion():
    rows = [("ana", "milk"), ("ana", "milk"), ("ana", "tea"), ("ana", "milk"), ("ana", "jam"), ("ana", "milk")]
    log = gcvqae.read(timed(rows, [0, 0, 0, 10, 20, 30], quantity=[1, 2, 1, 3, 1, 4]))
    clock = Weights({"end": np.array(log.times.max() + 10 * DAY), "horizon": np.array(100.0 * DAY)})
    past = PastReader("times", True, clock).read(log.histories)
    jam_milk_tea = log.items.find(["jam", "milk", "tea"])
    own, weightings = (
        dict(zip(OWN, past.own[jam_milk_tea[1]], strict=True)),
        dict(zip(WEIGHTINGS, past.weightings[jam_milk_tea].T, strict=True)),
    )
    assert [own[name] for name in ("own_count", "own_weight", "own_baskets_ago")] == [3, 10, 0]
    assert [own[name] for name in ("own_since_last", "own_since_first")] == pytest.approx([10, 40])
    assert weightings["recent"] == pytest.approx([0.8, 1, 0.8**3]) and weightings["last"].tolist() == [0, 1, 0]


def test_nothing_that_is_learnt_comes_from_after_its_targets(shop):
    found = future_split(shop, "times", False, seed=0)
    windows = [*found.taught, found.judged]
    cuts = [window.train.times.max() for window in windows]
    assert cuts == sorted(set(cuts)) and cuts[-1] < shop.times.max()
    for window, cut, end in zip(windows, cuts, [*cuts[1:], np.inf], strict=True):
        in_window = shop.select((shop.times > cut) & (shop.times <= end)).seen
        assert len(window.train) == np.count_nonzero(shop.times <= cut) and len(window.tasks) == 3
        for task in window.tasks.values():
            assert (task.wanted > in_window[task.users]).nnz == 0
        in_hand = window.tasks[future.IN_HAND]
        shown = in_hand.queries.histories
        for row, user in enumerate(in_hand.users):
            is_target = (shop.user_indices == user) & np.isin(shop.item_indices, in_hand.wanted[[row]].indices)
            latest_target = shop.times[is_target & (shop.times <= end)].max()
            times = shown.take(np.array([row])).times
            assert times[np.isfinite(times)].max(initial=0) <= latest_target


def test_the_printed_ranker_is_blind_to_the_window_that_judges_it(shop, monkeypatch):
    fit_ranker, taught = recipes.fit_ranker, []

    def noting(examples, lists, *rest):
        taught.append(len(lists) / int(examples.hits.any(1).sum()))
        return fit_ranker(examples, lists, *rest)

    monkeypatch.setattr(recipes, "fit_ranker", noting)
    monkeypatch.setattr(recipes, "SCHEDULE", recipes.SCHEDULE._replace(most_steps=lambda _: 1))
    gcvqae.train(shop, Hybrid(**SMALL), epochs=1)
    assert 0.7 < taught[0] < 0.9 and set(taught[1:]) == {1}


def test_the_report_names_its_tasks_and_the_flag_for_repeats(shop_model):
    report = shop_model.report
    assert report.task == future.LATER and {"hybrid", "recent", "repeat", "popular"} <= set(report.validation)
    with_repeats = report.other_tasks[f"{future.LATER}, seen items included"]
    assert with_repeats["hybrid"]["ndcg@10"] > max(with_repeats[rule]["ndcg@10"] for rule in ("recent", "repeat"))
    assert {future.IN_HAND, future.ANONYMOUS} <= set(report.other_tasks)
    assert any("--include-seen" in note for note in report.notes)


def test_what_gets_used_up_is_listed_again_and_what_lasts_is_not(shop_model):
    lists = lists_by_user(shop_model.recommend(all_users=True, k=3, include_seen=True))
    again = [item for user, items in lists.items() for item in items if item in shop_model.history(user)["item_id"]]
    histories = (Counter(shop_model.events(user)["item_id"]) for user in lists)
    bought_twice = {item for counts in histories for item, count in counts.items() if count > 1}
    assert len(again) > 200 and np.isin(again, list(bought_twice)).mean() > 0.95


def test_a_list_with_seen_items_comes_from_a_shortlist_too(shop_model, monkeypatch):
    whole = shop_model.recommend("shopper-1", k=1000, include_seen=True)
    monkeypatch.setattr(shop_model.scorer, "score", None)
    short = shop_model.recommend("shopper-1", include_seen=True)
    assert short["item_id"] == whole["item_id"][:10] and short["score"] == pytest.approx(whole["score"][:10], abs=1e-3)
    unseen = shop_model.recommend("shopper-1", k=3)
    assert unseen["score"] == pytest.approx(
        [whole["score"][whole["item_id"].index(i)] for i in unseen["item_id"]], abs=1e-3
    )


def test_a_reason_counts_the_purchases_and_the_days(shop_model):
    lists = shop_model.recommend(all_users=True, k=1, include_seen=True)
    user, item = next(
        pair
        for pair in zip(lists["user_id"], lists["item_id"], strict=True)
        if shop_model.events(pair[0])["item_id"].count(pair[1]) == 4
    )
    last_bought = max(row["time"] for row in shop_model.events(user) if row["item_id"] == item).timestamp()
    days = round((shop_model.log.times.max() - last_bought) / DAY)
    (reason,) = shop_model.explain(item, user=user, k=1)
    assert reason["because_of"] == item and days > 1 and reason["reason"] == f"bought 4 times, last {days} days ago"


@pytest.fixture(scope="module")
def crazes():
    """Every four days, one more item starts a month of good sales. The last is "craze-24"."""
    random, pairs = np.random.default_rng(0), planted_pairs(400)
    days = random.uniform(0, 100, len(pairs)).tolist()
    for number in range(25):
        sold_on = random.uniform(4 * number, 4 * number + 30, 90)
        days += sold_on[sold_on < 100].tolist()
        pairs += [(f"u{user}", f"craze-{number}") for user in random.choice(400, len(days) - len(pairs), replace=False)]
    return timed(pairs, days)


def test_what_sells_now_leads_for_strangers_and_is_given_as_the_reason(crazes, monkeypatch):
    monkeypatch.setattr(recipes, "_MEMBERS", 1)
    model = gcvqae.train(crazes, Hybrid(**SMALL))
    selling = {f"craze-{number}" for number in range(17, 25)}
    for rule in (model, gcvqae.train(crazes, "recent")):
        assert set(rule.recommend("nobody", k=3)["item_id"]) <= selling
    assert not set(gcvqae.train(crazes, "popular").recommend("nobody", k=3)["item_id"]) <= selling
    listed = model.recommend(history=["c0-1", "c0-2"], k=100)["item_id"]
    assert listed.index("craze-22") < min(listed.index(f"craze-{number}") for number in range(15))
    (reason,) = (row for row in model.explain("craze-22", history=["c0-1", "c0-2"]) if row["reason"] == "selling fast")
    assert reason["because_of"] is None and reason["contribution"] > 0
    assert "selling fast" not in model.explain("craze-0", history=["c0-1", "c0-2"])["reason"]


def test_the_rule_repeat_lists_own_items_by_decayed_count():
    rows = [("ana", item) for item in ["tea"] * 3 + ["jam"] * 2 + ["milk"] * 3] + [("bob", "rug"), ("bob", "tea")]
    model = gcvqae.train(table(rows), "repeat", ordered=True)
    assert model.recommend("ana", include_seen=True)["item_id"] == ["milk", "tea", "jam", "rug"]
    assert model.recommend("ana")["item_id"] == ["rug"]


def funnel(n_users=600):
    """Users view six items, cart two, and buy the carted ones. Half of them have yet to buy the second."""
    random, rows = np.random.default_rng(0), []
    for user in range(n_users):
        items = [f"i{item}" for item in random.choice(80, 6, replace=False)]
        rows += [(f"u{user}", item, "view") for item in items] + [(f"u{user}", item, "cart") for item in items[:2]]
        rows += [(f"u{user}", item, "purchase") for item in items[: 1 + user % 2]]
    return pa.table(dict(zip(("user_id", "item_id", "event"), map(list, zip(*rows, strict=True)), strict=True))), rows


def test_a_cart_is_better_evidence_of_a_purchase_than_a_view():
    log, rows = funnel()
    model = gcvqae.train(log, Hybrid(width=16), epochs=2)
    waiting = {user: item for user, item, kind in rows if kind == "cart" and int(user[1:]) % 2 == 0}
    listed = lists_by_user(model.recommend(list(waiting), k=1, include_seen=True))
    assert model.log.goal == "purchase" and np.mean([listed[user] == [item] for user, item in waiting.items()]) > 0.9


def test_a_goal_must_be_a_kind_of_the_log():
    log, _ = funnel(20)
    assert gcvqae.read(log, goal="Cart").are_goals().sum() == 40
    with pytest.raises(gcvqae.GcvqaeError, match="The kinds are: cart, view, purchase"):
        gcvqae.read(log, goal="buy")
    with pytest.raises(gcvqae.GcvqaeError, match="--event-column"):
        gcvqae.read(table(walks(5)), goal="buy")


def test_a_dislike_lowers_similar_items_where_validation_shows_it():
    """Everyone likes items of "pop", and either likes some of "metal" or has tried one and hated it."""
    random, pairs, ratings = np.random.default_rng(0), [], []
    for user in range(800):
        liked = [f"pop{item}" for item in random.choice(15, 3, replace=False)]
        metal = [f"metal{item}" for item in random.choice(15, 1 if user % 2 else 1 + user % 3, replace=False)]
        pairs += [(user, item) for item in liked + metal]
        ratings += [5] * 3 + [1 if user % 2 else 5] * len(metal)
    model = gcvqae.train(table(pairs, rating=ratings), Hybrid(width=16), epochs=2)

    def score_of_metal(rating_of_metal):
        history = table(
            [(0, "pop1"), (0, "pop2"), (0, "metal1")][: 2 + len(rating_of_metal)], rating=[5, 5, *rating_of_metal]
        )
        return np.mean(model.recommend(history=history, allow=[f"metal{item}" for item in range(2, 15)], k=15)["score"])

    assert score_of_metal([1]) < score_of_metal([]) - 0.5


def test_hours_played_say_which_taste_is_the_users():
    """Users put their hours into one cluster and like more of it, but try another."""
    pairs, hours = [], []
    for user, item in planted_pairs(600):
        is_tried = len(pairs) % 8 >= 5
        pairs.append((user, f"c{int(item[1]) ^ 1}{item[2:]}" if is_tried else item))
        hours.append(1 if is_tried else 100)
    model = gcvqae.train(table(pairs, hours=hours), Hybrid(width=16), epochs=2)

    def lead_of_first_cluster(played):
        history = table([(0, item) for item in ("c0-1", "c0-2", "c1-1", "c1-2")], hours=played)
        listed = model.recommend(history=history, k=60)
        return sum({"c0": 1, "c1": -1}.get(row["item_id"][:2], 0) * row["score"] for row in listed) / 13

    assert lead_of_first_cluster([100, 100, 1, 1]) > 0.1 and lead_of_first_cluster([1, 1, 100, 100]) < -0.1


def test_a_stray_date_does_not_end_the_log():
    times = np.append(np.arange(2000.0), 1e9)
    assert last_moment(times) == 1999 and last_moment(times[:-1]) == 1999


def test_rows_in_any_order_give_the_same_model(shop, monkeypatch):
    hurry(monkeypatch)
    events = shop.grouped()
    backwards = gcvqae.Log(
        **{**events.columns(slice(None, None, -1)), "users": shop.users, "catalogue": shop.catalogue},
        user_indices=events.user_indices[::-1],
        kind_names=shop.kind_names,
    )
    first, second = (
        gcvqae.train(log, Hybrid(**SMALL), epochs=1).recommend(all_users=True) for log in (shop, backwards)
    )
    assert first["item_id"] == second["item_id"]


def test_the_split_by_last_item_hides_just_that():
    holdout = split_log(gcvqae.read(timed(walks(20), np.tile(np.arange(8), 20))), "last", seed=0)
    last_shown = holdout.queries.histories.item_indices.reshape(20, 7)[:, -1]
    numbers = np.array([int(item[1:]) for item in holdout.train.items.values.to_pylist()])
    assert (numbers[holdout.wanted.indices] == (numbers[last_shown] + 1) % 40).all() and holdout.train.order == "rows"
    with pytest.raises(gcvqae.GcvqaeError, match="--ordered"):
        split_log(gcvqae.read(table(walks(20))), "last", seed=0)


def test_ctrl_c_while_the_ranker_learns_keeps_the_blend(shop, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(recipes, "fit_ranker", interrupt)
    model = gcvqae.Recommender(fit(Hybrid(**SMALL), shop.grouped(), Run(), epochs=1))
    assert model.report.interrupted and model.scorer.model.ranker is None and len(model.recommend("shopper-1")) == 10


def test_a_log_that_has_been_read_can_be_told_its_order_and_goal():
    log = gcvqae.read(funnel(20)[0])
    told = gcvqae.train(log, "recent", ordered=True, goal="cart", items={"item_id": ["i1"], "colour": ["red"]}).log
    assert (told.order, told.goal, list(told.catalogue.attributes)) == ("rows", "cart", ["colour"])
    with pytest.raises(gcvqae.GcvqaeError, match="order=times needs"):
        gcvqae.train(log, Hybrid(order="times"))


@pytest.mark.parametrize("seed", range(12))
def test_odd_logs_give_full_lists(seed):
    """Few moments or many, few items or no two alike, with some times missing and some items disliked."""
    random = np.random.default_rng(seed)
    n_rows, n_users, n_items, n_moments = (
        int(random.choice(sizes)) for sizes in ([3, 60, 900], [1, 30, 400], [2, 40, 10**6], [2, 5, 10**4])
    )
    pairs = list(
        zip(random.integers(n_users, size=n_rows).tolist(), random.integers(n_items, size=n_rows).tolist(), strict=True)
    )
    times = np.where(random.random(n_rows) < 0.1, np.nan, 1.6e9 + DAY * random.integers(n_moments, size=n_rows))
    kinds = ["purchase", *random.choice(["view", "view", "purchase", "dislike"], n_rows - 1)]
    columns = {"event": kinds, "title": [f"shade {item % 3}" for _, item in pairs]} | (
        {"timestamp": times} if seed % 3 else {}
    )
    model = gcvqae.train(
        table([*pairs, (0, -1)], **{name: [*column, column[0]] for name, column in columns.items()}),
        Hybrid(width=8, units=4),
        ordered=seed % 2 == 0,
        epochs=1,
    )
    for each in (model, gcvqae.update(model, table([(0, -2), (-1, -1)]))):
        listed = each.recommend(all_users=True, k=3, include_seen=True)
        assert len(listed) == len(each.users) * min(3, len(each.items)) and np.isfinite(listed["score"]).all()
