"""What shares a basket with an item."""

from collections import Counter
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from commands import run  # noqa: F401 (a fixture)
from logs import table, timed

import gcvqae


def supports(model, items=None):
    found = model.together(items or model.items, k=100)
    return {(row["together_with"], row["item_id"]): row["support"] for row in found}


@pytest.fixture(scope="module")
def orders():
    """A customer may place several on one day, and the rows are in no order."""
    random = np.random.default_rng(0)
    numbers = random.integers(300, size=1500)
    frame = pd.DataFrame({"InvoiceNo": numbers, "CustomerID": numbers % 20, "SKU": random.integers(30, size=1500)})
    return frame.assign(date=pd.Timestamp("2025-01-01") + pd.to_timedelta(numbers // 60, unit="D"))


@pytest.mark.parametrize(
    ("reading", "keys"),
    [
        ({}, ["InvoiceNo"]),
        ({"time_column": "none"}, ["InvoiceNo"]),
        ({"basket_column": "none"}, ["CustomerID", "date"]),
        ({"basket_column": "none", "time_column": "none"}, ["CustomerID"]),
    ],
)
def test_support_counts_the_baskets_that_hold_both(orders, reading, keys, tmp_path):
    model = gcvqae.load(gcvqae.train(gcvqae.read(orders, **reading), "popular").save(tmp_path / "m.gcvqae"))
    baskets = orders.groupby(keys)["SKU"].agg(set)
    assert supports(model) == Counter(pair for basket in baskets for pair in permutations(basket, 2))


def test_an_update_keeps_orders_apart_and_adds_none_twice(orders):
    early, late = orders[orders["InvoiceNo"] < 200], orders[orders["InvoiceNo"] >= 150]
    updated = gcvqae.update(gcvqae.train(early, "popular"), late)
    assert supports(updated) == supports(gcvqae.train(orders, "popular"))


def test_a_blank_order_falls_back_on_the_time_and_a_view_is_in_no_basket():
    pairs = [("ana", item) for item in "abcde"]
    log = timed(pairs, [0] * 5, order_id=["7", "7", "", "NA", "7"], event=["purchase"] * 4 + ["view"])
    assert supports(gcvqae.train(log, "popular")) == dict.fromkeys([("a", "b"), ("b", "a"), ("c", "d"), ("d", "c")], 1)


def test_a_column_that_only_numbers_the_rows_is_no_basket():
    log = gcvqae.read(timed([("ana", "a"), ("ana", "b"), ("bo", "a")], [0, 0, 1], transaction_id=[1, 2, 3]))
    assert "basket" not in log.account.columns and supports(gcvqae.train(log, "popular"), "a") == {("a", "b"): 1}


def test_later_baskets_count_for_more():
    baskets = [("tea", "old pot")] * 12 + [("rug", "mat")] * 30 + [("tea", "new pot")] * 10
    pairs = [(number, item) for number, basket in enumerate(baskets) for item in basket]
    found = gcvqae.train(timed(pairs, [user for user, _ in pairs]), "popular").together("tea")
    assert (found["item_id"], found["support"]) == (["new pot", "old pot"], [10, 12])


def test_filters_and_rules_apply(orders):
    catalogue = {"item_id": list(range(30)), "brand": [f"b{item % 3}" for item in range(30)]}
    model = gcvqae.train(orders, "popular", items=catalogue)
    plain = model.together(4, k=30)["item_id"]
    expected = [item for item in plain[1:] if item % 3][:10]
    assert model.together(4, deny=plain[:1], except_="brand=b0")["item_id"] == expected
    assert len(model.together(4, max_per="brand=2")) == 6 and len(model.together([])) == 0


def test_the_command(orders, run):  # noqa: F811
    orders.to_csv("orders.csv", index=False)
    assert run("train orders.csv -o m.gcvqae --model popular") == 0 and "basket = InvoiceNo" in run.said
    assert run("together m.gcvqae --item 4 -k 3") == 0
    assert run.printed.splitlines()[0] == "together_with,item_id,score,rank,support" and run.printed.count("\n") == 4
    gcvqae.train(table([("ana", "a"), ("ana", "b")], time=[1, 2]), "popular").save("m.gcvqae")
    assert "--basket-column" in run("together m.gcvqae --item a")
