"""Rules on the catalogue's columns, against a plain pass over the whole ranking."""

from collections import Counter

import numpy as np
import pytest
from commands import run as run
from logs import lists_by_user, table
from servers import ids, serving, wait_until

import gcvqae
from gcvqae.models import Hybrid

USERS = list(range(20))
GENRES = "Drama", "Horror", "Sci-Fi", "War"


def describe(item):
    return {
        "item_id": item,
        "genres": "|".join(genre for place, genre in enumerate(GENRES) if item % (3 * place + 2) == 0),
        "price": "" if item % 11 == 0 else f"{item % 50}.50",
        "in_stock": "FALSE" if item % 3 == 0 else "TRUE",
        "brand": "" if item % 97 == 0 else f"b{item // 150}",
        "released": f"{2000 + item % 20}-06-01",
    }


ITEMS = {item: describe(item) for item in range(900)}


def trained(options):
    random = np.random.default_rng(0)
    pairs = [(user, int(item)) for user in range(600) for item in 150 * (user % 6) + random.integers(150, size=12)]
    items = {column: [row[column] for row in ITEMS.values()] for column in ITEMS[0]}
    return gcvqae.train(table(pairs), options, items=items, epochs=2)


@pytest.fixture(scope="module", params=[Hybrid(width=16, candidates=40), "sparse-ease"], ids=["hybrid", "sparse-ease"])
def model(request):
    return trained(request.param)


def price(row):
    return float(row["price"] or "nan")


def expected_lists(model, passes, caps, k):
    lists = {}
    for user, ranking in lists_by_user(model.recommend(USERS, k=len(ITEMS))).items():
        counts, lists[user] = Counter(), []
        for item in filter(lambda item: passes(ITEMS[item]), ranking):
            values = [(column, value) for column in caps for value in ITEMS[item][column].split("|") if value]
            if len(lists[user]) < k and all(counts[value] < caps[value[0]] for value in values):
                counts.update(values)
                lists[user].append(item)
    return lists


@pytest.mark.parametrize(
    ("rules", "passes", "caps"),
    [
        ({"only": "genres=horror"}, lambda row: "Horror" in row["genres"], {}),
        ({"only": ["Genres = War", "genres=Sci-Fi"]}, lambda row: "War" in row["genres"] or "Sci" in row["genres"], {}),
        ({"only": {"genres": ["War", "Sci-Fi"]}}, lambda row: "War" in row["genres"] or "Sci" in row["genres"], {}),
        ({"only": ["price>=10", "price<20.5"]}, lambda row: 10 <= price(row) < 20.5, {}),
        ({"only": "price=3.5"}, lambda row: price(row) == 3.5, {}),
        ({"only": "price="}, lambda row: not row["price"], {}),
        ({"only": "released>2017-12-31"}, lambda row: row["released"] > "2018", {}),
        ({"except_": ["in_stock=no", "price>30"]}, lambda row: row["in_stock"] == "TRUE" and not price(row) > 30, {}),
        (
            {"except_": {"in_stock": False}, "only": "brand!=b0"},
            lambda row: row["item_id"] % 3 and row["brand"] != "b0",
            {},
        ),
        ({"max_per": "brand=2"}, lambda row: True, {"brand": 2}),
        (
            {"max_per": {"brand": 1, "genres": 2}, "only": "price<40"},
            lambda row: price(row) < 40,
            {"brand": 1, "genres": 2},
        ),
    ],
)
def test_a_list_is_the_ranking_less_what_breaks_a_rule(model, rules, passes, caps):
    expected = expected_lists(model, passes, caps, k=10)
    assert lists_by_user(model.recommend(USERS, **rules)) == expected
    assert model.recommend(3, **rules)["item_id"] == expected[3] and len(expected[3]) == 10


def test_a_rule_changes_no_score(model):
    whole, ruled = model.recommend(3, k=len(ITEMS)), model.recommend(3, only="genres=War")
    scores = dict(zip(whole["item_id"], whole["score"], strict=True))
    assert ruled["score"] == pytest.approx([scores[item] for item in ruled["item_id"]], abs=1e-3)


def test_similar_items_follow_rules_too(model):
    found = model.similar_items(5, only="genres=Drama", max_per="brand=2")["item_id"]
    assert len(found) == 10 and all(item % 2 == 0 for item in found)
    assert max(Counter(ITEMS[item]["brand"] or item for item in found).values()) == 2


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"only": "colour=red"}, "no column 'colour'. The columns are: genres, price"),
        ({"only": "Horror"}, "not a rule"),
        ({"only": "genres<3"}, "compares numbers"),
        ({"except_": "price>cheap"}, "not a number"),
        ({"max_per": "brand=0"}, "whole number"),
        ({"only": [3]}, "A rule is text"),
        ({"only": ["price<3"] * 101}, "There may be 100 rules"),
    ],
)
def test_a_rule_that_makes_no_sense_is_refused(model, rules, message):
    with pytest.raises(gcvqae.GcvqaeError, match=message):
        model.recommend(3, **rules)


def test_a_value_that_no_item_has_warns_every_time(model):
    for _ in range(2):
        with pytest.warns(gcvqae.GcvqaeWarning, match="genres=Horor"):
            assert len(model.recommend(3, only="genres=Horor")) == 0


def test_the_command_line_adds_a_catalogue_and_follows_its_rules(run, tmp_path):
    stock = "".join(f"c{cluster}-{item};Aisle {cluster};{item},50 €\n" for cluster in range(4) for item in range(16))
    (tmp_path / "items.csv").write_text("sku;aisle;price\n" + stock, encoding="utf-8")
    assert run("train log.csv -o m.gcvqae --model sparse-ease") == 0
    assert "add them with --items" in run("recommend m.gcvqae --user u0 --only price<3")
    assert run("update m.gcvqae --items items.csv") == 0
    assert "aisle = categories, price = number" in run.said and "4 items and 0 events" in run.said
    assert run("recommend m.gcvqae --user u0 --only price>12 --except 'aisle=aisle 0' --max-per aisle=1 -o l.csv") == 0
    listed = [line.split(",")[1] for line in (tmp_path / "l.csv").read_text().splitlines()[1:]]
    assert sorted(item[:2] for item in listed) == ["c1", "c2", "c3"] and all(int(item[3:]) >= 12 for item in listed)


def test_a_server_follows_rules_and_its_standing_deny_list(tmp_path):
    model = trained("sparse-ease")
    path, denied = model.save(tmp_path / "m.gcvqae"), tmp_path / "denied.csv"
    first, second, third = model.recommend(3, k=3)["item_id"]
    denied.write_text(f"item_id\n{first}\n")
    with serving(path, "--deny", denied) as server:
        rules = {"only": ["price>=10"], "except": ["in_stock=false"], "max_per": ["brand=2"]}
        expected = model.recommend(3, deny=[first], only="price>=10", except_="in_stock=false", max_per="brand=2")
        assert ids(server.get("/users/3/recommendations", params=rules)) == expected["item_id"]
        assert ids(server.post("/recommendations", json={"user_id": 3, **rules})) == expected["item_id"]
        assert server.get("/users/3/recommendations?only=colour%3Dred").status_code == 404
        assert server.get("/users/3/recommendations?only=price%3Ccheap").status_code == 422
        assert "Horor" in server.get("/items/5/similar?only=genres%3DHoror").json()["notes"][0]

        def best():
            return ids(server.get("/users/3/recommendations?k=1"))

        assert best() == [second] and first not in ids(server.get(f"/items/{second}/similar?k=1000"))
        denied.write_text(f"item_id\n{first}\n{second}\n")
        wait_until(lambda: best() == [third])
        denied.unlink()
        wait_until(lambda: server.get("/health").json()["reload_error"])
        version = server.get("/health").json()["model_version"]
        model.with_titles({"item_id": [1], "title": ["One"]}).save(path)
        wait_until(lambda: server.get("/health").json()["model_version"] != version)
        assert best() == [third]
        denied.write_text("")
        wait_until(lambda: best() == [first])
