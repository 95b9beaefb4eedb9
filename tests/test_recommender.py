"""Ids, titles and the forms of a request."""

import numpy as np
import pandas as pd
import pytest
from logs import lists_by_user, planted_log, planted_pairs, table, write_csv
from scipy.sparse import csr_array

import gcvqae

ODD_IDS = ["007", "7", "1e5", "100000", "NA", "null", "12345678901234567890", "12345678901234567891", "naïve"]


def saved_and_loaded(model, folder):
    model.save(folder / "m.gcvqae")
    return gcvqae.load(folder / "m.gcvqae")


def test_odd_ids_stay_distinct_and_come_back_as_given(tmp_path):
    log = write_csv(tmp_path / "log.csv", zip(ODD_IDS, ODD_IDS, strict=True))
    model = saved_and_loaded(gcvqae.train(log, "popular"), tmp_path)
    for user, items in lists_by_user(model.recommend(ODD_IDS, k=99)).items():
        assert sorted([user, *items]) == sorted(ODD_IDS)


def test_integer_ids_come_back_as_integers_and_match_floats_and_text(tmp_path):
    frame = pd.DataFrame({"user": [17850, 17850, None, 2, 2], "item": [10, 11, 12, 11, 13]})
    model = saved_and_loaded(gcvqae.train(frame, "sparse-ease"), tmp_path)
    for user in (17850, 17850.0, "17850", "17850.0", np.int64(17850), pd.Series([17850])):
        found = model.recommend(user).to_pandas()
        assert found[["user_id", "item_id", "personal"]].values.tolist() == [[17850, 13, True]]
    assert gcvqae.update(model, table([("3", "14")])).items == [10, 11, 13, 14]


def test_a_scipy_matrix_keeps_its_numbers():
    model = gcvqae.train(csr_array(np.array([[1, 1, 0, 0], [0, 0, 0, 0], [1, 1, 1, 0]])), "ease")
    assert model.recommend(0)["item_id"] == [2, 3] and model.recommend(1, k=1)["personal"] == [False]


def test_fresh_items_add_to_a_stored_history(shop):
    shop_model = gcvqae.train(shop, "sparse-ease", epochs=1)
    stored = shop_model.history("shopper-1")["item_id"]
    found = shop_model.recommend("shopper-1", history=["tent", "kettle"])
    assert found["item_id"] == shop_model.recommend(history=[*stored, "tent", "kettle"])["item_id"]
    assert found["user_id"] == ["shopper-1"] * 10


def test_a_history_log_is_used_alone_even_for_known_users(shop_model):
    found = shop_model.recommend(history=table([("shopper-1", "tent"), ("other", "no such item")]), k=3)
    assert lists_by_user(found)["shopper-1"] == shop_model.recommend(history="tent", k=3)["item_id"]
    assert dict(zip(found["user_id"], found["personal"], strict=True)) == {"shopper-1": True, "other": False}


def test_titles_are_in_every_output_and_survive_saving_and_updating(tmp_path):
    pairs = planted_pairs()
    model = gcvqae.train(table(pairs, title=[f"The {item}" for _, item in pairs]), "gcvqae", epochs=2)
    model = saved_and_loaded(gcvqae.update(model, table([("u0", "untitled")])), tmp_path)
    explained = model.explain("c1-9", user="u1")
    for result in (
        model.recommend("u1"),
        model.similar_items("c0-0"),
        model.history("u1"),
        model.item_vectors(),
        explained,
    ):
        assert result["title"] == [None if item == "untitled" else f"The {item}" for item in result["item_id"]]
    assert explained["because_of_title"] == [f"The {item}" for item in explained["because_of"]] != []
    assert model.search_items("THE C3-1", k=99)["item_id"] and not len(model.search_items("c3.*"))


def test_variety_trades_popularity_for_coverage_and_keeps_prefixes(shop_model):
    covered = [len(set(shop_model.recommend(all_users=True, k=5, variety=v)["item_id"])) for v in (0, 0.5)]
    assert covered[1] > covered[0]
    long = shop_model.recommend("shopper-1", k=300, variety=0.5)
    assert long["item_id"][:5] == shop_model.recommend("shopper-1", k=5, variety=0.5)["item_id"]
    assert len(set(long["item_id"])) == 300 and (np.diff(long["score"]) <= 0).all()


def test_exported_vectors_and_codes_reproduce_the_scores():
    model = gcvqae.train(planted_log(), gcvqae.models.GCVQAE(popularity=0, temperature=1), epochs=2)
    user = model.saved.weights["quantiser.codebook"][model.user_codes("u3")["codes"][0]].flatten()
    scores = dict(zip(model.items, np.array(model.item_vectors()["vector"]) @ user / np.linalg.norm(user), strict=True))
    assert all(row["score"] == pytest.approx(scores[row["item_id"]], abs=1e-5) for row in model.recommend("u3"))
    assert len(model.user_codes()) == 240


def test_many_users_come_in_bounded_parts(shop_model, monkeypatch):
    whole = shop_model.recommend(all_users=True, k=1)
    monkeypatch.setattr("gcvqae.scoring.top_lists._CHUNK_ROWS", 70)
    parts = list(shop_model.recommend_in_parts(all_users=True, k=1))
    assert len(parts) > 1 and [user for part in parts for user in part["user_id"].to_pylist()] == whole["user_id"]


@pytest.mark.parametrize(
    "query", [{}, {"users": "a", "k": 0}, {"users": "a", "all_users": True}, {"users": "a", "variety": 2}]
)
def test_bad_requests_are_refused(shop_model, query):
    with pytest.raises(gcvqae.GcvqaeError):
        shop_model.recommend(**query)


def test_no_users_give_an_empty_table(shop_model):
    assert shop_model.recommend([]).to_polars().columns[:4] == ["user_id", "item_id", "score", "rank"]
    assert len(shop_model.recommend([])) == 0


def test_a_mistyped_deny_file_fails_and_a_dict_of_columns_is_a_log(shop_model):
    with pytest.raises(gcvqae.GcvqaeError, match=r"recalled\.csv"):
        shop_model.recommend("shopper-1", deny="recalled.csv")
    assert shop_model.recommend(history={"user_id": ["ana"], "item_id": ["tent"]}, k=1)["user_id"] == ["ana"]


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("red jumbo bag", ["b1"]),
        ("creme", ["c1"]),
        ("CRÈME  brulee", ["c1"]),
        ("cake stand", ["s1"]),
        ("strasse", ["b"]),
        ("b", ["b", "b1", "c1"]),
        ("bag blue", []),
    ],
)
def test_a_search_needs_every_word_in_any_order_and_spelling(text, found):
    titles = {"b1": "JUMBO BAG RED RETROSPOT", "c1": "Crème Brûlée", "s1": "CAKE  STAND", "b": "Straße"}
    pairs = [(user, item) for user in range(3) for item in list(titles)[: user + 2]]
    model = gcvqae.train(
        {"user": [u for u, _ in pairs], "item": [i for _, i in pairs], "title": [titles[i] for _, i in pairs]},
        "popular",
    )
    assert model.search_items(text)["item_id"] == found
