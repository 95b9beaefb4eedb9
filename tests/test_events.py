"""A log and a model file keep every event, the catalogue, and how the log was read."""

import json
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from logs import planted_log, planted_pairs, table, write_csv

import gcvqae
from gcvqae.io import loading

DAY = 86_400
SHOP = """order,customer,sku,event,qty,rating,date
o2,ana,rug,purchase,2,5,2024-02-13
o1,ana,rug,View,1,4,2024-01-13
o3,ana,mug,cart,1,1,2024-03-13
o1,bob,mug,purchase,3,4,2024-01-13
o4,ana,rug,purchase,1,5,2024-04-13
"""


@pytest.fixture
def write(tmp_path):
    def write(text, name="log.csv"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


@pytest.fixture
def reloaded(tmp_path):
    return lambda model: gcvqae.load(model.save(tmp_path / "m.gcvqae"))


def likes(model, user):
    return model.history(user)["item_id"]


def test_a_file_keeps_every_event_in_order(write, reloaded):
    events = reloaded(gcvqae.train(write(SHOP), "popular")).events("ana").to_arrow().to_pydict()
    assert [time.month for time in events.pop("time")] == [1, 2, 3, 4]
    assert events == {
        "item_id": ["rug", "rug", "mug", "rug"],
        "event": ["view", "purchase", "cart", "purchase"],
        "rating": [4, 5, 1, 5],
        "weight": [1, 2, 1, 1],
        "liked": [True, True, False, True],
    }


def test_a_file_records_its_version_its_reading_and_a_digest_of_its_data(write, reloaded):
    facts = reloaded(gcvqae.train(gcvqae.read(write(SHOP), where="event!=cart"), "popular")).describe()
    assert facts["library_version"] == gcvqae.__version__
    assert facts["reading"] == {
        "columns": {"user": "customer", "item": "sku"},
        "where": ("event!=cart",),
        "min_rating": 3,
    }
    logs = SHOP, SHOP.replace(",", ";"), SHOP.replace("04-13", "04-14"), SHOP.replace("bob", "bo")
    first, *others = (gcvqae.train(write(text), "popular").describe()["data_digest"] for text in logs)
    assert [digest == first for digest in others] == [True, False, False]
    json.dumps(facts)


events = st.tuples(st.sampled_from("ab"), st.sampled_from("xyz"), st.sampled_from([1, 5]), st.integers(0, 4))


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(events, min_size=1, max_size=12))
def test_the_latest_opinion_wins_whatever_the_order_of_the_rows(rows):
    users, items, ratings, days = zip(*rows, strict=True)
    log = gcvqae.read(
        table(zip(users, items, strict=True), rating=ratings, timestamp=[1e9 + DAY * d for d in days]), min_rating=3
    )
    latest = {(user, item): rating for user, item, rating, _ in sorted(rows, key=lambda row: (row[3], row[2]))}
    found = {(log.users.text[u].as_py(), log.items.text[i].as_py()) for u, i in zip(*log.liked.nonzero(), strict=True)}
    assert found == {pair for pair, rating in latest.items() if rating == 5} and log.account.used == len(found)


def test_with_no_times_rows_are_in_order_only_if_the_user_says_so():
    rows = table([("a", "x"), ("a", "x"), ("b", "y")], rating=[5, 1, 5])
    assert likes(gcvqae.train(rows, "popular"), "a") == ["x"]
    assert likes(gcvqae.train(gcvqae.read(rows, ordered=True), "popular"), "a") == []


@pytest.mark.parametrize("timed", [True, False])
def test_a_change_of_mind_by_an_update_or_in_a_request_wins(timed, reloaded):
    def rated(pairs, rating, day):
        return table(
            pairs, rating=[rating] * len(pairs), **{"timestamp": [1.6e9 + day * DAY] * len(pairs)} if timed else {}
        )

    model = reloaded(gcvqae.train(rated(planted_pairs(), 5, 0), "sparse-ease"))
    item = likes(model, "u0")[0]
    changed = reloaded(gcvqae.update(model, rated([("u0", item)], 1, 1)))
    assert item not in likes(changed, "u0") + changed.recommend("u0", k=100)["item_id"]
    assert item in likes(gcvqae.update(changed, rated([("u0", item)], 5, 2)), "u0")
    in_request = model.recommend("u0", history=rated([("u0", item)], 1, 1))
    assert list(in_request["score"]) == model.recommend(history=likes(model, "u0")[1:], deny=item)["score"]


def test_late_low_ratings_do_not_make_an_item_trend():
    pairs = planted_pairs()
    fans = [pair for pair in pairs if pair[1] == "c0-0"][:25]
    days = [*np.random.default_rng(0).integers(100, size=len(pairs)), *[200] * len(fans)]
    log = table(pairs + fans, rating=[5] * len(pairs) + [1] * len(fans), timestamp=1.6e9 + DAY * np.array(days))
    model = gcvqae.train(log, epochs=10)
    weights, item = model.saved.weights, model.items.index("c0-0")
    assert all(weights[f"facts.{trend}"][item] < 0.4 for trend in ("trend_short", "trend", "trend_long"))
    assert weights["popularity"].argmax() != item


@pytest.mark.parametrize("word", ["dislike", "Unlike", "thumbs_down"])
@pytest.mark.parametrize("where", [(), "event!=spam"])
def test_a_dislike_is_seen_and_not_liked_even_if_viewed_again(word, where):
    rows = [("a", "x", "like"), ("a", "y", "like"), ("a", "y", word), ("a", "y", "view"), ("a", "z", "refund")]
    rows += [("b", "x", "like"), ("b", "y", word), ("b", "y", "purchase"), ("b", "z", "view")]
    log = gcvqae.read(table([row[:2] for row in rows], event=[row[2] for row in rows]), ordered=True, where=where)
    model = gcvqae.train(log, "sparse-ease")
    assert (likes(model, "a"), likes(model, "b")) == (["x"], ["x", "y", "z"])
    assert model.recommend("a")["item_id"] == ["z"]


def test_later_logs_are_read_as_the_training_log_was(write, reloaded):
    log = gcvqae.read(write(SHOP), user_column=1, where="event=purchase", rating_column="none")
    model = reloaded(gcvqae.train(log, "sparse-ease"))
    later = write(
        "date,sku,customer,order,event,rating\n2024-05-13,mug,cy,o9,purchase,1\n2024-05-13,rug,cy,o9,view,5\n"
    )
    updated = gcvqae.update(model, later)
    assert updated.users == ["o1", "o2", "o4", "o9"] and likes(updated, "o9") == ["mug"]
    assert [(row["user_id"], row["item_id"]) for row in model.recommend(history=later)] == [("o9", "rug")]
    target = write("order,customer,sku,event\no2,ana,mug,purchase\no1,bob,rug,view\n", "target.csv")
    assert model.evaluate(target).n_users == 1
    assert model.recommend("o2", deny=target)["item_id"] == [] != model.recommend("o2")["item_id"]
    assert model.recommend(history=table([("cy", "mug")]))["user_id"] == ["cy"]  # it has none of those columns
    assert len(model.resolver.read(later, where="event=view", user_column="customer").users.find(["cy"])) == 1


def test_the_positions_of_a_file_with_no_header_are_remembered(write):
    model = gcvqae.train(gcvqae.read(write("rug,ana\nmug,bob\n"), user_column=2, item_column=1), "popular")
    assert gcvqae.update(model, write("mug,cy\n")).users == ["ana", "bob", "cy"]


def test_an_update_that_overlaps_adds_each_event_once(write):
    model = gcvqae.train(write(SHOP), "popular")
    assert gcvqae.update(model, write(SHOP)) is model
    twice = SHOP + SHOP.splitlines()[-1] + "\no5,ana,mug,view,1,4,2024-01-20\n"
    assert gcvqae.update(model, write(twice)).events("ana")["item_id"] == ["rug", "mug", "rug", "mug", "rug", "rug"]


def repeating_log():
    random = np.random.default_rng(0)
    pairs = [*planted_pairs(), *planted_pairs(seed=1), *((f"u{user}", f"new-{user % 7}") for user in range(100))]
    days = np.append(random.integers(50, size=len(pairs) - 100), [60] * 100)
    return table(pairs, timestamp=1.6e9 + DAY * days)


def test_a_model_splits_by_time_as_its_raw_log_does(reloaded):
    model = reloaded(gcvqae.train(repeating_log(), "popular"))
    from_model, from_log = (gcvqae.evaluate(log, "ease", split="time") for log in (model.log, repeating_log()))
    assert from_model.to_dict() == from_log.to_dict()


def test_a_split_and_a_target_file_are_judged_alike():
    log = repeating_log()
    times = log["timestamp"].to_numpy()
    is_past = times < np.quantile(times, 0.8, method="higher")
    model = gcvqae.train(log.filter(is_past), "ease")
    assert set(log.filter(~is_past)["item_id"].to_pylist()) - set(model.items)  # targets that training never saw
    by_target = model.evaluate(log.filter(~is_past))
    assert gcvqae.evaluate(log, "ease", split="time").figures() == pytest.approx(by_target.figures())


@pytest.mark.parametrize(
    "name", [gcvqae.models.Hybrid(attributes=False), "ease", "cdae"], ids=["hybrid", "ease", "cdae"]
)
def test_the_catalogue_has_attributes_and_items_with_no_events(name, reloaded):
    items = {"sku": ["unsold", "c0-0", "launch"], "name": ["U", "C", "L"], "price": [2.5, None, 4.0]}
    items |= {"genres": ["a|b", "b", ""], "vector": [[1, 2], [3, 4], None]}
    plain = gcvqae.train(planted_log(), name, epochs=3)
    model = reloaded(gcvqae.train(gcvqae.read(table(planted_pairs()), items=items), name, epochs=3))
    listed, expected = model.recommend("u1", k=100)["item_id"], plain.recommend("u1", k=100)["item_id"]
    assert listed == [*expected, "launch", "unsold"]
    assert not any(model.recommend(history="unsold")["personal"]) and len(model.similar_items("unsold")) == 0

    updated = reloaded(gcvqae.update(model, table((f"u{user}", "unsold") for user in range(0, 200, 4))))
    assert "unsold" in updated.recommend("u236", k=15)["item_id"] and updated.items[-2:] == ["unsold", "launch"]
    described = {row.pop("item_id"): row for row in updated.item_attributes()}
    assert described["unsold"] == {"title": "U", "price": 2.5, "genres": "a|b", "vector": [1, 2]}
    assert described["launch"] == {"title": "L", "price": 4.0, "genres": None, "vector": None}


def test_large_histories_are_read_when_first_wanted(tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "_HELD_HISTORY_BYTES", 0)
    model, other = (gcvqae.train(planted_log(seed=seed), "sparse-ease") for seed in (0, 1))
    renamed_over, written_over = (gcvqae.load(model.save(tmp_path / name)) for name in ("a.gcvqae", "b.gcvqae"))
    other.save(tmp_path / "a.gcvqae")
    (tmp_path / "b.gcvqae").write_bytes((tmp_path / "a.gcvqae").read_bytes())
    assert list(pickle.loads(pickle.dumps(renamed_over)).recommend("u1")) == list(model.recommend("u1"))
    assert list(written_over.recommend(history="c0-0")) == list(model.recommend(history="c0-0"))
    with pytest.raises(gcvqae.GcvqaeError, match="Load it again"):
        written_over.recommend("u1")


def test_only_a_whole_number_sheds_its_point_zero(tmp_path):
    model = gcvqae.train(write_csv(tmp_path / "log.csv", [("shopper-1", "a"), ("7", "b"), ("007", "a")]), "popular")
    assert model.recommend(["7.0", "7.00"], unknown="error")["user_id"] == ["7", "7"]
    for user in ("shopper-1.0", "007.0"):
        with pytest.raises(gcvqae.GcvqaeError, match="does not know"):
            model.recommend(user, unknown="error")


@pytest.mark.parametrize("odd", ["ana", "007", "9" * 19])
def test_integer_ids_stay_integers_or_the_update_is_refused(odd):
    model = gcvqae.train(table([(1, 10), (2, 11)]), "popular")
    assert gcvqae.update(model, table([("3", "12345678901")])).items == [10, 11, 12345678901]
    assert model.recommend(["1", "5"], k=1)["user_id"] == [1, 5]
    for pair in ((odd, "10"), ("1", odd)):
        with pytest.raises(gcvqae.GcvqaeError, match=f"are integers, and the new .* '{odd}'"):
            gcvqae.update(model, table([pair, ("2", "10")]))


def test_parts_in_integers_and_floats_hold_the_same_ids(tmp_path):
    def parts(*columns):
        for place, users in enumerate(columns):
            pyarrow.parquet.write_table(pa.table({"user": users, "item": ["x"] * 2}), tmp_path / f"{place}.parquet")
        return tmp_path

    assert gcvqae.read(parts([12345678901, 2], [12345678901.0, None])).users.values.to_pylist() == [2, 12345678901]
    assert gcvqae.read(parts(["12345678901", "a"], [12345678901.0, 0.5])).users.values.to_pylist() == [
        "a",
        "0.5",
        "12345678901",
    ]
    with pytest.raises(gcvqae.GcvqaeError, match="keep every digit"):
        gcvqae.read(parts([2**60 + 1, 2], [2.0**60, 3.0]))


def test_an_update_chooses_what_a_retrain_would(monkeypatch):
    monkeypatch.setattr("gcvqae.models.hybrid.options._MOST_DENSE_ITEMS", 70)
    more = table((f"v{user}", f"n{(user + step) % 30}") for user in range(100) for step in range(4))
    small, chosen = (gcvqae.train(planted_log(), gcvqae.models.Hybrid(dense=dense), epochs=2) for dense in (None, True))
    grown = gcvqae.update(small, more)
    assert small.options.dense and not grown.options.dense and "dense.matrix" not in grown.saved.weights
    assert grown.report.validation["hybrid"]["users"] == 68 and gcvqae.update(chosen, more).options.dense
    tiny = gcvqae.train(planted_log(20), "sparse-ease")
    assert not tiny.report.validation and gcvqae.update(tiny, planted_log()).report.validation
