"""Catalogues as shops export them, and items that have attributes and no events."""

import numpy as np
import pyarrow as pa
import pytest
from logs import lists_by_user, planted_pairs, table, timed
from scipy.sparse import random_array

import gcvqae
from gcvqae.data.catalogue import Catalogue
from gcvqae.data.ids import Ids
from gcvqae.data.reading.attributes import kind_of
from gcvqae.models import Hybrid
from gcvqae.models.content.features import item_features
from gcvqae.models.content.stand_ins import stand_ins

NEW = [f"c{cluster}-new{number}" for cluster in range(4) for number in range(3)]
SMALL = Hybrid(width=32, units=16)


def catalogue(items):
    return pa.table({"item_id": items, "aisle": [f"Aisle {item[1]}|all" for item in items]})


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("genres", ["Drama|War", "Drama", None, "War"], "categories"),
        ("description", ["A warm coat for the long winter", "A light coat for a short spring"], "words"),
        ("price", ["$1,200.50", "3.5", "n/a", None], "number"),
        ("price", ["3,50 €", "12,00 €"], "number"),
        ("released", ["2020-01-31", "2021-02-01"], "number"),
        ("brand_id", ["17", "18", "17"], "categories"),
        ("brandId", [17, 18, 17], "categories"),
        ("tags", ["1|2|3|4", "2|3|4|5"], "categories"),
        ("tags", [["a", "b"], ["b"], None], "categories"),
        ("in_stock", [True, False], "categories"),
        ("embedding", ["[0.1, -0.2, 0.3, 1e-3]", "[0, 0.5, 0.5, 1]", None], "vector"),
        ("embedding", [[0.1, 0.2, 0.3, 0.4], [0.4, 0.3, 0.2, 0.1]], "vector"),
        ("details", [{"a": 1}, {"a": 2}], "unused"),
    ],
)
def test_a_column_is_told_by_what_it_holds(name, cells, kind):
    assert kind_of(name, pa.array(cells)) == kind


def vectors_around(centres):
    return (np.repeat(centres, 2, 0) + np.random.default_rng(0).normal(0, 0.05, (2 * len(centres), 8))).tolist()


@pytest.mark.parametrize(
    "cells",
    [
        ["Red WOOL scarf", "red wool hat!", "steel pan", "steel pot", "oak desk", "oak bed"],
        ["红色羊毛围巾", "红色羊毛帽子", "不锈钢平底锅", "不锈钢汤锅", "橡木书桌", "橡木双人床"],
        ["Красный шарф", "КРАСНЫЙ берет", "ستيل مقلاة", "ستيل قدر", "ओक मेज़", "ओक पलंग"],
        [1.5, 1.6, 50.5, 51.5, 90.5, 91.5, *np.arange(0.25, 100)],
        vectors_around(np.eye(8)[:3]) * 10,
    ],
    ids=["latin", "chinese", "other scripts", "numbers", "vectors"],
)
def test_neighbouring_cells_are_the_most_alike(cells):
    features = item_features(Catalogue(Ids(pa.array(range(len(cells)))), None, {"about": pa.array(cells)}))[:6]
    cosines = (features @ features.T).toarray() - 2 * np.eye(6)
    assert cosines.argmax(1).tolist() == [1, 0, 3, 2, 5, 4] and (cosines.max(1) > 0).all()


def test_stand_ins_solve_the_ridge_regression():
    features = random_array((30, 40), density=0.2, format="csr", dtype=np.float32, rng=0)
    features = (features / np.sqrt(features.power(2).sum(1))[:, None]).tocsr().astype(np.float32)
    known, new = features[:25].toarray(), features[25:].toarray()
    found = stand_ins(features, np.arange(25, 30), np.arange(25), count=25).to_scipy().toarray()[:, :25]
    for row, weights in zip(new, found, strict=True):
        near = known[known @ row > 0]
        expected = np.linalg.solve(near @ near.T + 1.5 * np.eye(len(near)), near @ row)
        np.testing.assert_allclose(weights[known @ row > 0], expected, atol=5e-3)


@pytest.fixture(scope="module", params=[SMALL, gcvqae.models.Content()], ids=lambda options: options.name)
def model(request):
    pairs = planted_pairs()
    return gcvqae.train(table(pairs), request.param, items=catalogue([*sorted({item for _, item in pairs}), *NEW]))


def test_new_items_are_listed_explained_and_compared_by_their_attributes(model, tmp_path):
    model = gcvqae.load(model.save(tmp_path / "m.gcvqae"))
    for user, items in lists_by_user(model.recommend(all_users=True, allow=NEW, k=3)).items():
        assert {item[:2] for item in items} == {f"c{int(user[1:]) % 4}"}
    personal = model.recommend(history=["c2-new0"], k=5)
    assert all(personal["personal"]) and {item[:2] for item in personal["item_id"]} == {"c2"}
    assert {item[:2] for item in model.similar_items("c3-new1", k=5)["item_id"]} == {"c3"}
    assert model.explain("c1-new0", history=["c0-1", "c1-1"], k=1)["because_of"] == ["c1-1"]


@pytest.mark.parametrize("seed", [2, 7, 13, 19])
def test_a_history_of_new_items_alone_gets_their_like_whatever_validation_chose(seed):
    pairs = planted_pairs()
    items = catalogue([*sorted({item for _, item in pairs}), *NEW])
    model = gcvqae.train(table(pairs), SMALL, items=items, seed=seed)
    lists = model.recommend(history={f"c{cluster}": [f"c{cluster}-new0"] for cluster in range(4)}, k=5)
    assert [item[:2] for item in lists["item_id"]] == lists["user_id"]


def test_a_catalogue_alone_adds_and_changes_items(model):
    changed = gcvqae.update(model, items={"item_id": ["launch", "c0-new0"], "aisle": ["aisle 3", "aisle 2"]})
    assert len(changed.items) == len(model.items) + 1 and len(changed.log) == len(model.log)
    assert changed.recommend("u3", allow=["launch", "c0-new0"])["item_id"] == ["launch", "c0-new0"]
    assert changed.recommend("u2", allow=["launch", "c0-new0"])["item_id"] == ["c0-new0", "launch"]
    assert gcvqae.update(changed, items={"item_id": ["launch"], "aisle": ["aisle 3"]}) is changed
    with pytest.raises(gcvqae.GcvqaeError, match="--items"):
        gcvqae.update(model)


@pytest.mark.parametrize("tags", [["c|d"], pa.array([["c", "d"]], pa.large_list(pa.large_string()))])
def test_a_column_that_comes_in_another_type_keeps_the_other_items_values(tags):
    events = {"user_id": ["ana", "bob"], "item_id": ["x", "y"]}
    old = gcvqae.train(events, "popular", items=pa.table({"item_id": ["x", "y"], "tags": [["a", "b"], ["b"]]}))
    new = gcvqae.update(old, items=pa.table({"item_id": ["z"], "tags": tags}))
    assert new.item_attributes()["tags"] == ["a|b", "b", "c|d"]
    with pytest.raises(gcvqae.GcvqaeError, match="same type"):
        gcvqae.update(old, items=pa.table({"item_id": ["z"], "tags": [[[1]]]}))


def test_a_list_with_a_blank_member_keeps_its_others_as_text():
    events = {"user_id": ["ana", "bob"], "item_id": ["x", "y"]}
    old = gcvqae.train(events, "popular", items=pa.table({"item_id": ["x", "y"], "tags": [["a", None], None]}))
    new = gcvqae.update(old, items=pa.table({"item_id": ["z"], "tags": ["c"]}))
    assert new.item_attributes()["tags"] == ["a|", None, "c"]


def test_a_comparison_on_a_column_of_bytes_is_refused():
    events = {"user_id": ["ana", "bob"], "item_id": ["x", "y"]}
    model = gcvqae.train(events, "popular", items=pa.table({"item_id": ["x", "y"], "photo": [b"\xff", b"\xfe"]}))
    with pytest.raises(gcvqae.GcvqaeError, match="holds something else"):
        model.recommend("ana", only="photo<5")


def test_a_catalogue_with_text_that_is_not_text_is_refused_in_an_update(model):
    with pytest.raises(gcvqae.GcvqaeError):
        gcvqae.update(model, items=pa.table({"item_id": ["z"], "title": [b"\xff"]}))


def test_an_items_first_event_does_not_lose_what_its_attributes_said(model):
    """It moves ahead of the other new items, whose places in the arrays change."""
    updated = gcvqae.update(model, table([("stranger", "c3-new2")]))
    for user, items in lists_by_user(updated.recommend(["u0", "u1", "u2"], allow=NEW[:-1], k=3)).items():
        assert {item[:2] for item in items} == {f"c{user[1]}"}
    assert {item[:2] for item in updated.similar_items("c3-new2", k=5)["item_id"]} == {"c3"}


def launches(n_never_wanted=0):
    """Each cluster launches an item every day, and sells mostly its latest few. Tomorrow's are in the catalogue."""
    random, pairs, days = np.random.default_rng(0), [], []
    for user in range(500):
        for day in random.uniform(0, 60, 8):
            pairs.append((f"u{user}", f"c{user % 4}-{max(int(day) - int(random.integers(3)), 0)}"))
            days.append(day)
    tomorrows = [f"c{cluster}-60" for cluster in range(4)]
    never_wanted = [f"c{number % 4}-dead{number}" for number in range(n_never_wanted)]
    return timed(pairs, days), catalogue([*sorted({item for _, item in pairs}), *tomorrows, *never_wanted])


def share_of_new(model, part):
    return np.mean([part in item for item in model.recommend(all_users=True, k=3)["item_id"]])


def test_new_items_compete_at_the_rate_that_validation_earned_them(monkeypatch):
    monkeypatch.setattr("gcvqae.models.hybrid.recipes._MEMBERS", 1)
    log, items = launches()
    model = gcvqae.train(log, SMALL, items=items)
    assert share_of_new(model, "-60") > 0.2
    assert all(row["item_id"][1] == "1" for row in model.recommend("u1", k=3))
    flooded = gcvqae.update(model, items=launches(4000)[1])
    assert share_of_new(flooded, "dead") < 0.05
    assert share_of_new(gcvqae.train(log, SMALL, items=launches(4000)[1]), "dead") < 0.05


def test_attributes_can_be_declined_and_content_needs_them():
    pairs = planted_pairs(60)
    items = catalogue([*sorted({item for _, item in pairs}), *NEW])
    model = gcvqae.train(table(pairs), SMALL.replace(attributes=False), items=items, epochs=1)
    assert (
        set(model.recommend("u0", k=100)["item_id"][-len(NEW) :]) == set(NEW) and model.scorer.model.new_items is None
    )
    with pytest.raises(gcvqae.GcvqaeError, match="--items"):
        gcvqae.train(table(pairs), "content")


def test_the_split_by_new_items_measures_them():
    pairs = planted_pairs()
    log = gcvqae.read(table(pairs), items=catalogue(sorted({item for _, item in pairs})))
    found = {
        name: gcvqae.evaluate(log, name, split="new-items", cutoffs=[3])["ndcg@3"] for name in ("content", "popular")
    }
    assert found["content"] > 0.6 > 2 * found["popular"]
    with pytest.raises(gcvqae.GcvqaeError, match="--items"):
        gcvqae.evaluate(table(pairs), "popular", split="new-items")


def test_a_narrow_filter_over_new_items_keeps_the_order_of_the_whole_ranking():
    pairs = planted_pairs()
    ids = [f"c{cluster}-{item}" for cluster in range(4) for item in range(60)]
    catalogue = pa.table({"item_id": ids, "cluster": [id[:2] for id in ids], "size": [f"s{n % 7}" for n in range(240)]})
    model = gcvqae.train(table(pairs), SMALL.replace(candidates=12), items=catalogue)
    users, allowed = ["u0", "u1", "u2"], ids[::9]
    whole = [row for row in model.recommend(users, k=240) if row["item_id"] in allowed]
    narrow = model.recommend(users, k=12, allow=allowed)
    assert not set(narrow["item_id"]) <= {item for _, item in pairs}
    for user in users:
        expected = [row["score"] for row in whole if row["user_id"] == user][:12]
        np.testing.assert_allclose([row["score"] for row in narrow if row["user_id"] == user], expected, atol=1e-3)
