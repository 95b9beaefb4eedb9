"""Scores for given pairs: every row comes back."""

import io

import pandas as pd
import pytest
from commands import run  # noqa: F401 (a fixture)
from logs import planted_log, table

import gcvqae


@pytest.fixture(scope="module")
def model():
    return gcvqae.train(planted_log(), "ease")


def test_five_candidates_go_in_and_five_come_out_ranked(model):
    seen = model.history("u0")["item_id"][0]
    candidates = ["c1-1", "gone", seen, "c1-1", model.recommend("u0")["item_id"][0]]
    found = model.score(candidates, user="u0")
    assert found["item_id"] == candidates and found["seen"] == [False, False, True, False, False]
    assert found["rank"][1] == 5 and found["rank"][3] == found["rank"][0] + 1 and found["rank"][4] <= 2


def test_a_history_or_a_cart_gives_the_scores_of_its_list(model):
    for person in ({"history": ["c1-1", "c1-2"]}, {"user": "u0", "history": ["c1-1"]}):
        expected = model.recommend(person.get("user"), history=person["history"])
        assert model.score(expected["item_id"], **person)["score"] == pytest.approx(expected["score"])
    histories = {"u0": ["c2-1"], "guest": ["c3-1"]}
    expected = model.recommend(history=histories)
    assert model.score(expected.table, history=histories)["score"] == pytest.approx(expected["score"])


def test_every_form_of_pairs_is_read_alike(model, tmp_path):
    pairs = [("u0", "c0-1"), ("u0", "c2-2"), ("u1", "c0-1")]
    pd.DataFrame(pairs, columns=["Customer ID", "SKU"]).assign(rating=0).to_csv(
        tmp_path / "p.csv", sep=";", index=False
    )
    forms = (
        table(pairs),
        iter(pairs),
        {"u0": ["c0-1", "c2-2"], "u1": "c0-1"},
        tmp_path / "p.csv",
        str(tmp_path / "p.csv"),
    )
    assert all(list(model.score(form)) == list(model.score(pairs)) for form in forms)
    assert len(model.score([])) == len(model.score([], user="u0")) == 0
    for wrong in ({"pairs": ["c0-1"]}, {"pairs": pairs, "user": "u0"}, {"pairs": [("u0", "c0-1", 5)]}):
        with pytest.raises(gcvqae.GcvqaeError, match="pair"):
            model.score(**wrong)


def test_ids_match_across_types():
    model = gcvqae.train(table([(1, 10), (1, 11), (2, 10)]), "popular")
    for pairs in ([("1", "10"), ("2.0", 11)], pd.DataFrame({"user": [1.0, 2.0], "item": ["10", "11"]})):
        found = model.score(pairs)
        assert found["seen"] == [True, False] and all(found["known_user"] + found["known_item"])


def test_the_command_keeps_rows_with_a_blank_cell(model, run, tmp_path):  # noqa: F811
    model.save("m.gcvqae")
    (tmp_path / "p.csv").write_text("Export\n\nuser_id,item_id\nu0,c0-1\n,c0-1\n,\nu0,\nNA,c0-1\n")
    assert run("score m.gcvqae p.csv") == 0 and "the user in 2 of 4 rows" in run.said
    found = pd.read_csv(io.StringIO(run.printed), keep_default_na=False)
    assert found["user_id"].tolist() == ["u0", "", "u0", "NA"] and found["known_item"].tolist() == [1, 1, 0, 1]
    (tmp_path / "p.csv").write_text("user_id,item_id\n")
    assert run("score m.gcvqae p.csv") == 0 and run.printed.count("\n") == 1
    assert "every pair counts" in run("score m.gcvqae p.csv --where user_id=u0")
