import pandas as pd
import pytest

import gcvqae
from gcvqae import read
from gcvqae.data.reading import text
from gcvqae.errors import GcvqaeError

BASKETS = [
    ["whole milk"],
    ["figs", "rye", "oats", "whole milk", "salt"],
    ["rye", "figs"],
    ["oats", "rye", "salt"],
    ["rye"],
]


def saved(rows, separator=",", padded=False):
    width = max(map(len, rows)) * padded
    return "".join(separator.join(row + [""] * (width - len(row))) + "\n" for row in rows)


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize("padded", [False, True])
def test_lists_and_baskets(separator, padded, write, pairs):
    lists = saved([[f"c{n}", *basket] for n, basket in enumerate(BASKETS)], separator, padded)
    assert pairs(read(write(lists))) == [(f"c{n}", item) for n, basket in enumerate(BASKETS) for item in basket]
    path = write(saved(BASKETS, separator, padded))
    with pytest.raises(GcvqaeError, match="--layout baskets"):
        read(path)
    assert pairs(read(path, layout="baskets")) == numbered(BASKETS)


def numbered(baskets):
    return [(str(n), item) for n, basket in enumerate(baskets, 1) for item in basket]


def test_baskets_are_numbered_through_blocks_and_files(write, pairs, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_SIZE", 16)
    paths = [write("Item 1,Item 2\n" + saved(BASKETS * 3), name) for name in ("a.csv", "b.csv")]
    assert pairs(read(paths, layout="baskets")) == numbered(BASKETS * 6)


@pytest.mark.parametrize("frame", [pd.DataFrame(map(pd.Series, BASKETS)), {"items": BASKETS}])
def test_baskets_in_a_frame(frame, pairs):
    assert pairs(read(frame, layout="baskets")) == [(int(n), item) for n, item in numbered(BASKETS)]


def test_a_column_of_lists_needs_no_layout(pairs):
    log = read({"user": ["a", "b", "c"], "item": [[1, 2], [], [2]], "rating": [5, 5, 1]})
    assert (pairs(log), log.likes.tolist()) == ([("a", 1), ("a", 2), ("c", 2)], [True, True, False])
    assert log.account.no_item == 1


def test_new_baskets_are_not_taken_for_old_ones(write):
    model = gcvqae.train(read(write(saved(BASKETS)), layout="baskets"), "popular")
    more = write("salt,tea\nrye,tea\n", "more.csv")
    with pytest.raises(GcvqaeError, match="trained on baskets"):
        gcvqae.update(model, more)
    updated = gcvqae.update(model, read(more, layout="baskets"))
    assert [set(updated.history(user)["item_id"]) for user in "167"] == [
        {"whole milk"},
        {"salt", "tea"},
        {"rye", "tea"},
    ]


@pytest.mark.parametrize(
    "rows", ["c1,tea,mug\nc2,mug,jug\nc3,jug,tea\n", "1,101,102,103\n2,103,101,102\n3,102,103,101\n"]
)
def test_lists_of_one_length_are_asked_about(rows, write):
    with pytest.raises(GcvqaeError, match="--layout lists"):
        read(write(rows))
    assert len(read(write(rows), layout="lists")) == rows.count(",")


def test_a_count_before_the_items_is_no_user(write, pairs):
    path = write("2 71 72\n3 73 71 74\n2 75 72\n1 71\n")
    for layout in (None, "lists"):
        with pytest.raises(GcvqaeError, match=r"starts with the count.*--layout baskets"):
            read(path, layout=layout)
    assert pairs(read(path, layout="baskets")) == numbered([["71", "72"], ["73", "71", "74"], ["75", "72"], ["71"]])


MATRIX = "7,1,0,0\n8,0,1,1\n9,0,0,0\n12,1,0,1\n"
CELLS = [("7", 0), ("8", 1), ("8", 2), ("12", 0), ("12", 2)]


@pytest.mark.parametrize(
    ("header", "items"),
    [("user,a,b,c\n", "abc"), ("who,a,b,c\n", "abc"), (",10,20,30\n", ["10", "20", "30"]), ("", "123")],
)
@pytest.mark.parametrize("empty", ["0", ""])
def test_a_column_for_each_item(header, items, empty, write, pairs):
    path = write(header + MATRIX.replace(",0", f",{empty}"))
    with pytest.raises(GcvqaeError, match="--layout wide"):
        read(path)
    log = read(path, layout="wide")
    assert (pairs(log), log.likes, log.account.no_item) == ([(user, items[place]) for user, place in CELLS], None, 1)


def test_a_pivot_table_of_ratings(pairs):
    events = pd.DataFrame({"user": [5, 5, 6], "item": ["a", "b", "b"], "rating": [4.5, 1, 3]})
    log = read(events.pivot(index="user", columns="item", values="rating"), layout="wide")
    assert (pairs(log), log.likes.tolist()) == ([(5, "a"), (5, "b"), (6, "b")], [True, False, True])


def test_marks_with_no_users(pairs):
    marks = pd.DataFrame({"a": [True, False, True], "b": [True, True, False]})
    with pytest.raises(GcvqaeError, match="--user-column none"):
        read(marks, layout="wide")
    assert pairs(read(marks, layout="wide", user_column="none")) == [(1, "a"), (1, "b"), (2, "b"), (3, "a")]


def test_baskets_under_a_title_and_among_empty_rows(write, pairs):
    rows = [["Till 4"], [], *BASKETS, [], *BASKETS]
    assert pairs(read(write(saved(rows, padded=True)), layout="baskets")) == numbered(BASKETS * 2)


def test_a_pivot_table_as_a_sheet_saves_it(write, pairs):
    path = write("user,a,b,Grand Total\nana,2.0E+01,0.0E+00,20\nbo,,35,35\nGrand Total,20,35,55\n")
    log = read(path, layout="wide")
    assert (pairs(log), log.weights.tolist()) == ([("ana", "a"), ("bo", "b")], [20, 35])
    with pytest.raises(GcvqaeError, match="users come first"):
        read(write("a,b,user\n1,0,ana\n"), layout="wide")
