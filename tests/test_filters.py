"""Every form of an allow or deny list works, or is refused."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from logs import planted_log, table
from scipy.sparse import csr_array

import gcvqae

A, B = "c2-1", "c2-2"


@pytest.fixture(scope="module")
def model():
    return gcvqae.train(planted_log(), "sparse-ease")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text(f"item_id\n{A}\n")
    (tmp_path / "b.csv").write_text(f"{B}\n")
    (tmp_path / "noted.csv").write_text(f"sku,reason\n{A},recalled\n{B},recalled\n")
    return tmp_path


FORMS = {
    "files": lambda: ["a.csv", "b.csv"],
    "a file with notes": lambda: "noted.csv",
    "an id and a file": lambda: (A, "b.csv"),
    "sets": lambda: [{A}, {B}],
    "tuples": lambda: ((A,), (B,)),
    "arrays": lambda: [np.array([A]), np.array([B])],
    "a column vector": lambda: np.array([[A], [B]]),
    "series": lambda: [pd.Series([A]), pl.Series([B])],
    "arrow arrays": lambda: [pa.array([A]), pa.chunked_array([[B]])],
    "an id and a frame": lambda: [A, pd.DataFrame({"item_id": [B]})],
    "a frame and an id": lambda: [pl.DataFrame({"item": [A]}), B],
    "a generator": lambda: (item for item in (A, B)),
    "generators": lambda: [iter([A]), iter([B])],
    "keys": lambda: {A: 1, B: 2}.keys(),
    "nested lists": lambda: [[[A]], [B]],
    "a dict of columns": lambda: {"user": ["u1", "u1"], "item": [A, B]},
    "a dict of one column": lambda: {"product_id": [A, B]},
    "per user": lambda: {"u1": {A, B}},
    "per user and a list": lambda: [{"u1": A}, [B]],
    "a log": lambda: gcvqae.read(table([("u1", A), ("u1", B)])),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_deny_denies(model, form):
    everything = model.recommend("u1", k=100)["item_id"]
    assert model.recommend("u1", k=100, deny=FORMS[form]())["item_id"] == [i for i in everything if i not in (A, B)]


def test_several_allow_lists_all_apply_and_similar_takes_the_same_forms(model):
    assert model.recommend("u1", allow=["noted.csv", {A, "c0-0"}])["item_id"] == [A]
    assert not {A, B} & set(model.similar_items("c2-0", k=100, deny=["a.csv", "b.csv"])["item_id"])


@pytest.mark.parametrize(
    "rows", [f"{A},recalled\n", f"{A},recalled\n{B},out of stock\n", f"{A} recalled,2024-01-31\n{A},x\n"]
)
def test_items_and_notes_with_no_header_are_not_taken_for_users_and_items(model, files, rows):
    (files / "deny.csv").write_text(rows)
    with pytest.raises(gcvqae.GcvqaeError, match="Add a header"):
        model.recommend("u1", deny="deny.csv")


@pytest.mark.parametrize("kind", ["allow", "deny"])
@pytest.mark.parametrize("source", [["C2-1"], [[A], ["C2-1"]], {"u1": ["C2-1"]}, {"U1": [A]}, table([("u1", "C2-1")])])
def test_a_filter_that_matches_nothing_says_so_each_time(model, kind, source):
    for _ in range(2):
        with pytest.warns(gcvqae.GcvqaeWarning, match=f"None of the .* in one {kind} list"):
            model.recommend("u1", **{kind: source})


@pytest.mark.filterwarnings("error")
def test_an_empty_filter_or_one_for_other_users_is_no_mistake(model, files):
    (files / "none.csv").write_text("user_id,item_id\n")
    for deny in ([], "none.csv", {"u2": [A]}):
        assert list(model.recommend("u1", deny=deny)) == list(model.recommend("u1"))


@pytest.mark.parametrize(
    "query",
    [
        {"users": "u1", "deny": [A, "missing.csv"]},
        {"users": "u1", "deny": {"u1": [[A]]}},
        {"users": "u1", "deny": {"u1": pd.DataFrame({"item_id": [A]})}},
        {"users": pd.DataFrame({"user_id": ["u1"]})},
        {"history": [[A], [B]]},
    ],
)
def test_what_cannot_be_used_is_refused(model, query):
    with pytest.raises(gcvqae.GcvqaeError):
        model.recommend(**query)


def test_text_in_an_arrow_array_never_names_a_file(model):
    with pytest.warns(gcvqae.GcvqaeWarning):
        assert A in model.recommend("u1", k=100, deny=pa.array(["a.csv"]))["item_id"]


@pytest.mark.parametrize("names", [("user", "item"), ("Customer ID", "StockCode"), ("who", "product")])
def test_the_dict_that_trained_a_model_is_a_log_everywhere(names):
    log = dict(zip(names, (list("aabbcc"), list("xyxzyz")), strict=True))
    model = gcvqae.train(log, "sparse-ease")
    assert model.recommend(history=log, k=1)["user_id"] == ["a", "b", "c"]
    assert len(model.recommend("a", deny=dict(zip(names, (["a"], ["z"]), strict=True)))) == 0


def test_an_items_by_users_matrix_is_refused_everywhere():
    x = csr_array([[1, 1, 0], [0, 1, 1], [1, 0, 1], [1, 0, 0], [0, 1, 0]])
    model = gcvqae.train(x, "sparse-ease")
    for use in (
        lambda matrix: model.recommend(history=matrix),
        lambda matrix: model.recommend(0, deny=matrix),
        lambda matrix: model.evaluate(matrix),
        lambda matrix: gcvqae.update(model, matrix),
    ):
        for transposed in (x.T, x[:2].T, x.T.tocsr()[:2]):
            with pytest.raises(gcvqae.GcvqaeError, match="items x users"):
                use(transposed)
    assert model.recommend(history=x[:3], k=1)["item_id"] == [2, 0, 1]
    assert gcvqae.update(model, csr_array(np.eye(6, 4))).items == [0, 1, 2, 3]
