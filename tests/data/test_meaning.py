import json
from dataclasses import asdict
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest

from gcvqae import read
from gcvqae.data.account import Account
from gcvqae.data.reading import labels
from gcvqae.errors import GcvqaeError

SHOP = """InvoiceNo,StockCode,Description,Quantity,CustomerID,Country
1,A,Kettle,2,17,UK
2,A,Kettle,1,17,UK
3,A,dented,1,18,UK
4,B,Rug,-1,17,UK
5,B,Rug,0,17,UK
6,B,Rug,1,,UK
7,,Postage,1,17,UK
8,B,Rug,inf,17,UK
9,B,Rug,#N/A,17,UK
10,B,Rug,1,19,FR
,,,,,
11,C,,3,18,UK
"""


def with_column(name, values):
    return {"user": list(range(len(values))), "item": ["a"] * len(values), name: values}


def test_every_row_is_accounted_for(write, pairs):
    log = read(path := write(SHOP), where="country != fr")
    assert pairs(log) == [("17", "A"), ("17", "A"), ("18", "A"), ("18", "C")]
    assert (log.weights.tolist(), log.titles.to_pylist()) == ([2, 1, 1, 3], ["Kettle", None])
    assert log.account.lines() == [
        "Columns: user = CustomerID, item = StockCode, weight = Quantity, title = Description",
        "For example: user '17', item 'A', weight 2, title 'Kettle'",
        "Only rows where Country!=fr",
        "Rows: 12 = 3 used, 1 repeated, 1 blank or not data, 1 filtered out, 1 with no user, 1 with no item, "
        "2 with a missing or infinite number, 2 not positive (returns, zeros)",
    ]
    assert json.loads(json.dumps(asdict(log.account)))["files"] == [str(path)]
    assert Account().lines() == []


def test_indices_do_not_depend_on_row_order(write):
    header, *rows = SHOP.splitlines()
    forward, backward = read(write(SHOP)), read(write("\n".join([header, *rows[::-1]])))
    assert forward.items.values == backward.items.values
    assert forward.titles == backward.titles
    assert forward.user_indices.tolist() == backward.user_indices.tolist()[::-1]


@pytest.mark.parametrize(
    ("ratings", "likes"),
    [
        ([1, 2, 3, 5], [0, 0, 1, 1]),
        ([0.5, 2.5, 3], [0, 0, 1]),
        ([1, 2], [0, 0]),
        ([1, 5, 6, 10], [0, 0, 1, 1]),
        ([0, 1], [0, 1]),
        ([0, 0], [0, 0]),
        ([-1, 1], [0, 1]),
        ([-9, 2, 10], [0, 1, 1]),
        ([False, True], [0, 1]),
        ([1, 3, 4, 7] * 25, [0, 0, 1, 1] * 25),
    ],
)
def test_low_ratings_are_seen_but_not_liked(ratings, likes):
    log = read(with_column("rating", ratings))
    assert log.likes.tolist() == likes
    assert (log.seen.nnz, log.liked.nnz, log.account.low_rated) == (len(likes), sum(likes), likes.count(0))


def test_the_threshold_can_be_set_or_taken_from_the_training_log(write):
    history = with_column("rating", [4, 5])
    assert read(history).likes is None
    assert read(history, default_min_rating=4.5).likes.tolist() == [False, True]
    assert read(history, default_min_rating=4.5, min_rating=4).likes is None
    assert read(with_column("quantity", [1, 2]), default_min_rating=4.5).account.min_rating is None
    unnamed = write("1,1,1\n1,2,4\n")
    assert read(unnamed).likes.tolist() == [False, True]
    assert read(unnamed, default_min_rating=None).likes is None


def test_counts_are_not_taken_for_ratings(write):
    assert read(write("1,1,1\n1,2,250\n")).account.columns["weight"] == "column 3"
    counts = write("".join(f"{n // 2},1,{1 + (n % 10 == 0) * 4}\n" for n in range(200)))
    with pytest.raises(GcvqaeError, match="--weight-column '3'"):
        read(counts)
    assert read(counts, weight_column="3").liked.nnz == 100


def test_a_mostly_empty_column_does_not_empty_the_log():
    clicks = with_column("rating", [5] + [None] * 20)
    with pytest.raises(GcvqaeError, match="--rating-column none"):
        read(clicks)
    assert (len(read(clicks, rating_column="none")), len(read(clicks, rating_column="rating"))) == (21, 1)


def test_event_filters_and_refunds():
    events = with_column("event", ["view", "purchase", "Refund", "cart"])
    assert read(events).users.values.to_pylist() == [0, 1, 3]
    assert read(events, where={"event": ["purchase", "cart"]}).users.values.to_pylist() == [1, 3]
    assert read(events, where="event=refund").users.values.to_pylist() == [2]
    with pytest.raises(GcvqaeError, match="'view', 'purchase'"):
        read(events, where="event=buy")


def test_minimum_counts_hold_together(pairs):
    log = read({"user": list("aabbccddd"), "item": list("xyxyyzwww")}, min_user_items=2, min_item_users=2)
    assert pairs(log) == [("a", "x"), ("a", "y"), ("b", "x"), ("b", "y")]
    assert (log.shape, log.account.too_rare) == ((2, 2), 5)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (["user_id", "customer_id", "item"], "'user_id', 'customer_id'.*--user-column"),
        (["who", "what", "why"], "'who', 'what', 'why'.*--user-column NAME --item-column"),
    ],
)
def test_ambiguous_columns_are_shown(columns, message, write, pairs):
    path = write(",".join(columns) + "\n1,2,3\n")
    with pytest.raises(GcvqaeError, match=message):
        read(path)
    assert pairs(read(path, user_column=columns[1].upper(), item_column=3)) == [("2", "3")]


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [(["1.234,5", "2"], [1234.5, 2]), (["1,234.5", "(2)"], [1234.5]), (["1\xa0234,5", "3-"], [1234.5]), (["€2"], [2])],
)
def test_number_spellings(cells, numbers, write):
    assert read(write("user;item;qty\n" + "".join(f"a;b;{cell}\n" for cell in cells))).weights.tolist() == numbers


def test_unclear_numbers_are_shown(write):
    path = write("user;item;qty\na;b;1.234\n")
    with pytest.raises(GcvqaeError, match=r"1\.234.*--decimal"):
        read(path)
    assert read(path, decimal="comma").weights.tolist() == [1234]
    with pytest.raises(GcvqaeError, match="Row 2 has 'lots'"):
        read(write("user,item,qty\na,b,1\na,c,lots\n"))


@pytest.mark.parametrize(
    "time",
    [
        "2024-01-31 15:00",
        "2024-01-31T16:00:00.000+01:00",
        "2024-01-31 15:00:00 UTC",
        "2024/01/31 15:00",
        "31/01/2024 15:00",
        "1/31/24 3:00 PM",
        "31.01.2024 15:00:00",
        "31-Jan-2024 15:00",
        "January 31st, 2024 at 3:00pm",
        "Wed, 31 Jan 2024 10:00:00 -0500",
        "1706713200",
        "1,706,713,200",
        1706713200000,
        1706713200 * 10**9,
        20240131150000,
        "45322,625",
        datetime(2024, 1, 31, 15),
    ],
)
def test_time_spellings(time):
    log = read(with_column("date", [time, None]))
    assert log.times[0] == datetime(2024, 1, 31, 15, tzinfo=UTC).timestamp()
    assert np.isnan(log.times[1])


def test_day_and_month_are_not_guessed():
    dates = with_column("date", ["02/01/1970"])
    with pytest.raises(GcvqaeError, match=r"02/01/1970.*--date-order"):
        read(dates)
    assert [read(dates, date_order=order).times[0] / 86400 for order in ("dmy", "mdy")] == [1, 31]
    assert read(with_column("date", ["02/01/1970", "13/01/1970"])).times.tolist() == [86400, 12 * 86400]
    with pytest.raises(GcvqaeError, match="--time-column none"):
        read(with_column("date", ["13/01/1970", "01/13/1970"]))


@pytest.mark.parametrize("spelt", [str, lambda number: 10**9 + number, int])
def test_ids_that_are_indexed_in_parts_stay_exact(spelt, monkeypatch, pairs):
    monkeypatch.setattr(labels, "_LEAST_PART_ROWS", 500)
    rows = [
        (spelt(user), spelt(item)) for user, item in (np.random.default_rng(0).integers(9, 400, (3000, 2)) * 2).tolist()
    ]
    log = read({"user": [user for user, _ in rows], "item": [item for _, item in rows]})
    assert pairs(log) == rows
    assert log.shape == tuple(len(set(ids)) for ids in zip(*rows, strict=True))


def test_a_time_beyond_any_calendar_is_missing():
    log = read(pa.table({"user": [1, 2], "item": [1, 2], "time": pa.array([10**15, 2**63 - 1], pa.timestamp("us"))}))
    np.testing.assert_equal(log.times, [1e9, np.nan])
    assert log.describe()["time"]["last"].startswith("2001")
    assert read({"user": [1], "item": [1], "time": [1e300]}).times is None


@pytest.mark.parametrize("header", ["user,item,Date,Time\n", "user,item,order_date,order_time\n", ""])
@pytest.mark.parametrize("clocks", [("09:30:00", "15:05:00"), ("9:30 AM", "3:05 PM")])
def test_a_time_of_day_beside_the_date_is_added_to_it(write, header, clocks):
    rows = f"ana,rug,2024-01-31,{clocks[0]}\nana,mug,2024-01-31,{clocks[1]}\nbob,rug,2024-02-01,\n"
    expected = [datetime(2024, 1, 31, 9, 30), datetime(2024, 1, 31, 15, 5), datetime(2024, 2, 1)]
    assert read(write(header + rows)).times.tolist() == [time.replace(tzinfo=UTC).timestamp() for time in expected]


def test_a_typed_time_of_day_is_added_but_no_duration_and_none_twice():
    def hours(date, time):
        return (
            read(pa.table({"user": ["ana"], "item": ["rug"], "date": [date], "time": [time]})).times[0] % 86400 / 3600
        )

    morning = datetime(2024, 1, 31, 9, 30)
    assert hours(morning.date(), morning.time()) == hours(morning, morning.time()) == 9.5
    assert hours(morning.date(), 45) == 0


@pytest.mark.parametrize(
    ("header", "lengths"),
    [("", ("3:45", "4:05")), ("", ("12:45", "48:05")), ("user,item,date,time\n", ("3:45", "48:05"))],
)
def test_lengths_of_plays_are_no_times_of_day(write, header, lengths):
    log = read(write(f"{header}ana,rug,2024-01-31,{lengths[0]}\nana,mug,2024-01-31,{lengths[1]}\n"))
    assert (log.times % 86400).tolist() == [0, 0]


def test_a_first_row_with_a_date_is_no_header(write):
    log = read(write("u1,mug,2024-01-31\nu2,item2,2024-02-01\nu1,item2,2024-02-02\n"))
    assert set(log.items.values.to_pylist()) == {"item2", "mug"} and len(log) == 3


def test_a_spreadsheets_day_numbers_are_times_with_no_header_too(write):
    log = read(write("ana,rug,45322\nana,mug,45323\nbob,rug,45323\n"))
    assert log.describe()["time"]["first"].startswith("2024-01-31") and log.weights is None
