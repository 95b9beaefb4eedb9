"""What a guess produces is checked. The files are synthetic, in the shapes of well-known exports."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import gcvqae
from gcvqae import read
from gcvqae.errors import GcvqaeError


def lines(*rows):
    return "".join(f"{row}\n" for row in rows)


def ids(values):
    return values.values.to_pylist()


@pytest.mark.parametrize("guest", ["NA", "NULL", "\\N", "None", "(not set)", "0", "-1"])
def test_guests_are_no_user(guest, write):
    log = read(write(lines("user_id;item_id", *(f"{guest};{n}" for n in range(7)), "31;1", "31;2", "45;1")))
    assert (ids(log.users), log.account.no_user) == (["31", "45"], 7)
    assert f"A placeholder, and so no user: {guest!r} (--guest changes this)" in log.account.lines()


def shop_with(busy_user, first_id=100):
    others = [first_id + n % 40 for n in range(200)]
    return {"user": [busy_user] * 100 + others[::-1], "item": [n % 50 for n in range(300)]}


def test_a_placeholder_among_text_ids_must_dwarf_them():
    assert ids(read({"user": ["NA", "ana", "bo"], "item": [1, 2, 3]}).users) == ["NA", "bo", "ana"]
    assert ids(read({"user": ["guest"] * 6 + ["ana"], "item": range(7)}).users) == ["ana"]


def test_user_zero_is_real_where_it_only_heads_the_numbering():
    by_activity = (np.random.default_rng(0).random(5000) ** 3 * 300).astype(int)
    assert read({"user": by_activity, "item": np.arange(5000) % 90}).account.no_user == 0
    assert read({"user": [0] * 9 + [1, 2], "item": range(11)}).account.no_user == 0
    assert read(shop_with(0, first_id=1)).account.no_user == 100


def test_another_user_who_dwarfs_all_is_asked_about():
    with pytest.raises(GcvqaeError, match=r"'99999' has 33%.*--guest '99999'.*--guest ''"):
        read(shop_with(99999))
    assert [read(shop_with(99999), guest=guest).account.no_user for guest in (99999, "")] == [100, 0]


def test_a_model_remembers_its_placeholders():
    model = gcvqae.train(read(shop_with(0)), "popular")
    updated = gcvqae.update(model, {"user": [0, 7], "item": [1, 2]})
    assert set(updated.users) - set(model.users) == {7}
    few = {"user": [5] * 9 + [6], "item": range(10)}
    assert set(model.recommend(history=few)["user_id"]) == {5, 6}


def test_a_log_of_almost_only_guests_names_the_column_that_tells_them_apart():
    log = {"session_id": [n // 2 for n in range(40)], "user_id": ["NA"] * 39 + ["7"], "item_id": range(40)}
    with pytest.raises(GcvqaeError, match=r"39 of 40 rows have no user.*--user-column 'session_id'"):
        read(log)


def test_a_nearly_blank_column_is_asked_about(write):
    rows = [f"#{n},c{n % 3}@example.com,1,Mug {n % 4},{'M-1' * (n == 2)}" for n in range(8)]
    path = write(lines("Name,Email,Lineitem quantity,Lineitem name,Lineitem sku", *rows))
    with pytest.raises(GcvqaeError, match=r"7 of 8 rows have no item.*--item-column 'Lineitem name'"):
        read(path)
    assert [len(read(path, item_column=f"Lineitem {name}")) for name in ("name", "sku")] == [8, 1]


def test_several_causes_add_up():
    users, items = [None] * 12 + list(range(28)), [1] * 12 + [None] * 14 + [1] * 14
    with pytest.raises(GcvqaeError, match="14 of 40 rows have no item"):
        read({"user": users, "item": items})


def test_an_unnamed_column_of_mostly_zeros_is_no_weight(write):
    path = write(lines(*(f"{n // 3},{n % 7},{0 if n % 5 else 500}" for n in range(30))))
    with pytest.raises(GcvqaeError, match=r"24 of 30 rows.*--weight-column none"):
        read(path)
    assert len(read(path, weight_column="none")) == 30


@pytest.mark.parametrize("constant", [0, 1, 7])
def test_an_unnamed_column_with_one_value_says_nothing(constant, write):
    log = read(write(lines(*(f"{n // 2},2023-02-01T10:00:0{n}Z,{70 + n % 3},{constant}" for n in range(6)))))
    assert (log.liked.nnz, list(log.account.columns)) == (6, ["user", "item", "time"])


@pytest.mark.parametrize("unrated", [0, -1])
def test_a_commonest_lowest_rating_may_mean_not_rated(unrated):
    ratings = {"user": list("aabbcc"), "item": list("xyxzyz"), "rating": [unrated, 9, unrated, unrated, 2, 10]}
    with pytest.raises(GcvqaeError, match=f"--unrated {unrated}.*--min-rating"):
        read(ratings)
    assert read(ratings, min_rating=5).likes.tolist() == [False, True, False, False, False, True]
    log = read(ratings, unrated=unrated)
    assert log.likes.tolist() == [True, True, True, True, False, True]
    assert np.isnan(log.ratings).sum() == 3
    later = gcvqae.train(log, "popular").resolver.read({"user": ["d"], "item": ["x"], "rating": [unrated]})
    assert later.likes is None


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([f"{n}\tU{n % 2}\t2019-11-15 09:05\tA B\tC-1 D-0" for n in range(1, 5)], "row numbers"),
        ([f"{n},u{n % 9},{n % 13 + 20}" for n in range(30)], "row numbers"),
        ([f"u{n % 9},e{n},i{n % 13}" for n in range(30)], "taken for the items, but no value comes twice"),
        ([f"u{n % 9},{n % 5 + 1},{n % 23 + 100}" for n in range(60)], "only 5 values"),
        ([f"u{n % 9},{['view', 'buy'][n % 2]},p{n % 23}" for n in range(60)], "only 2 values"),
    ],
)
def test_implausible_users_or_items_are_refused_unless_chosen(rows, cause, write):
    path = write(lines(*rows))
    with pytest.raises(GcvqaeError, match=f"{cause}.*--user-column N"):
        read(path)
    assert len(read(path, user_column=1, item_column=2, weight_column="none")) == len(rows)


def test_every_role_shows_a_value(write):
    log = read(write(lines("B07,R1,4.0,1600000000", "B07,R2,5.0,1600000060", "B09,R1,1.0,1600000120")))
    assert "For example: user 'B07', item 'R1', rating 4, time 2020-09-13T12:26:40" in log.account.lines()


def test_an_events_value_is_a_rating_only_in_a_rating(write):
    rows = ["a,x,1,Rating,9", "a,y,2,Rating,2", "b,x,3,Watch,0.1", "b,y,4,click,", "c,x,5,Rating,10"]
    log = read(write(lines("USER_ID,ITEM_ID,TIMESTAMP,EVENT_TYPE,EVENT_VALUE", *rows)))
    assert log.likes.tolist() == [True, False, True, True, True]
    assert read(write(lines("user,item,event,value", "a,x,purchase,0.5", "a,y,purchase,80"))).ratings is None


def test_the_columns_of_gorse(write):
    log = read(write(lines("feedback_type,user_id,item_id,time_stamp", "star,a,x,2024-01-31", "read,a,y,2024-02-01")))
    assert (log.kind_names, log.times is not None) == (("read", "star"), True)


GA4 = [
    {"event_name": "page_view", "user_pseudo_id": "1.5", "items": []},
    {
        "event_name": "view_item",
        "user_pseudo_id": "1.5",
        "items": [{"item_id": "A", "item_name": "Mug", "quantity": None}],
    },
    {
        "event_name": "purchase",
        "user_pseudo_id": "2.5",
        "items": [
            {"item_id": "A", "item_name": "Mug", "quantity": 2},
            {"item_id": "B", "item_name": "Rug", "quantity": 1},
        ],
    },
]


@pytest.mark.parametrize("form", ["arrow", "json", "json by line"])
def test_the_records_of_ga4(form, write, pairs):
    events = [event | {"event_timestamp": 1706713200 * 10**6, "event_date": "20240131"} for event in GA4]
    text = "# a remark\n" * (form == "json by line") + lines(*map(json.dumps, events))
    log = read(pa.Table.from_pylist(events) if form == "arrow" else write(text))
    assert pairs(log) == [("1.5", "A"), ("2.5", "A"), ("2.5", "B")]
    assert (log.titles.to_pylist(), log.goal, log.account.no_item) == (["Mug", "Rug"], "purchase", 1)
    np.testing.assert_equal((log.weights, log.times), ([np.nan, 2, 1], [1706713200] * 3))


def test_a_nested_key_is_found_or_named(write, pairs):
    record = {"userId": "u", "context": {"page": {"title": "Home"}}, "properties": {"sku": "s", "rating": 2, "x": "y"}}
    path = write(json.dumps(record))
    log = read(path)
    assert (pairs(log), log.likes.tolist(), log.titles) == ([("u", "s")], [False], None)
    assert pairs(read(path, item_column="properties.x")) == [("u", "y")]


def test_a_description_may_be_the_item(write):
    assert ids(read(write(lines("Member_number,itemDescription", "1,figs", "2,plums"))).items) == ["figs", "plums"]


def test_the_headline_of_a_review_is_no_title():
    reviews = {"user_id": [1, 2], "asin": ["A", "B"], "title": ["Fine", "Awful"], "text": ["", ""]}
    assert read(reviews).titles is None
    headlines = pd.DataFrame({"user": range(20), "item_id": ["A", "B"] * 10, "title": list("abcdefghijklmnopqrst")})
    assert read(headlines).titles is None
    assert read(headlines, title_column="title").titles.to_pylist() == ["a", "b"]


@pytest.mark.parametrize("separator", [" ", ","])
def test_a_note_above_a_table_with_no_header(separator, write, pairs):
    note = ["Do not edit, please, or it will break, really", "A line has user and item and rating, in order", ""]
    rows = [("u1", "i1", "5"), ("u2", "i1", "1"), ("u2", "i2", "4")]
    assert pairs(read(write(lines(*note, *map(separator.join, rows))))) == [row[:2] for row in rows]


@pytest.mark.parametrize(
    "times",
    [
        [20240131, 0, 20240201],
        ["20240131", "99991231", "20240201"],
        [2460340.5, 0, 2460341.5],
        [45322, -1, 45323],
        [1706659200, 0, 1706745600],
        ["2024-01-31", "0000-00-00", "2024-02-01"],
        ["2024-01-31", "9999-12-31", "2024-02-01"],
        ["2024-01-31", "1900-01-01", "2024-02-01"],
        ["31/01/2024", "0", "01/02/2024"],
    ],
)
def test_one_odd_date_is_missing_and_spoils_no_other(times):
    log = read({"user": [1, 2, 3], "item": [1, 1, 1], "date": times})
    np.testing.assert_equal(log.times, [1706659200, np.nan, 1706745600])


def test_steps_from_zero_are_kept():
    assert read({"user": [1, 1, 1], "item": [1, 2, 3], "time": [0, 1, 2]}).times.tolist() == [0, 1, 2]
