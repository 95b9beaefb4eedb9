import csv
import gzip
import io

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gcvqae import read
from gcvqae.data.reading import text as text_files
from gcvqae.data.spreadsheet import guard_formulas, unguard_formulas
from gcvqae.errors import GcvqaeError

ROWS = "1,10,4.5\n1,20,1\n2,10,3\n"
CSV = "user_id,item_id,rating\n" + ROWS
SAVED = {
    "plain": CSV,
    "no header": ROWS,
    "tabs": CSV.replace(",", "\t"),
    "colons": ROWS.replace(",", "::"),
    "spaces": CSV.replace(",", " "),
    "aligned": ROWS.replace(",", "   "),
    "bars": CSV.replace(",", "|"),
    "gzip": gzip.compress(CSV.encode(), mtime=0),
    "recbole": "user_id:token\titem_id:token\trating:float\n" + ROWS.replace(",", "\t"),
    "bom": "\ufeff" + ROWS,
    "crlf": CSV.replace("\n", "\r\n"),
    "cr": CSV.replace("\n", "\r"),
    "no last line end": CSV.strip(),
    "utf-16": CSV.replace(",", "\t").encode("utf-16"),
    "decimal commas": CSV.replace(",", ";").replace(".", ","),
    "decimal commas, no header": ROWS.replace(",", ";").replace(".", ","),
    "sep line": "sep=;\n" + CSV.replace(",", ";"),
    "title": "Customer product ratings\nExported,Monday\n\n" + CSV,
    "comment": "# made by hand\n" + ROWS,
    "blank rows": CSV.replace("1,20", "\n,,\n  \n1,20") + "\n\n",
    "total": CSV + "Total,30,8.5\n",
    "padding": CSV.replace(",", " , "),
    "padded quotes": 'user, item, rating\n"1", "10", 4.5\n"1" , "20", 1\n2, 10, "3"\n',
    "repeated header": CSV.replace("2,10", "user_id,item_id,rating\n2,10"),
    "trailing separator": "user_id,item_id,rating\n" + ROWS.replace("\n", ",\n"),
    "order and case": "Stars,movieId,CUSTOMER ID\n4.5,10,1\n1,20,1\n3,10,2\n",
}


@pytest.mark.parametrize("form", SAVED)
def test_files_as_saved(form, write, pairs):
    log = read(write(SAVED[form]))
    assert pairs(log) == [("1", "10"), ("1", "20"), ("2", "10")]
    assert log.ratings.tolist() == [4.5, 1, 3]
    assert log.likes.tolist() == [True, False, True]


def test_another_encoding_is_named(write, pairs):
    path = write("user,item\nzoë,café\n", encoding="cp1252")
    with pytest.raises(GcvqaeError, match="--encoding"):
        read(path)
    assert pairs(read(path, encoding="cp1252")) == [("zoë", "café")]


@pytest.mark.parametrize("header", ["user_id,item_id\n", ""])
def test_one_row(header, write, pairs):
    assert pairs(read(write(header + "ana,kettle"))) == [("ana", "kettle")]


@pytest.mark.parametrize(
    "ids",
    [
        ["007", "7", "1e5", "100000", "NA", "null", "nan", "Total", "7.0"],
        ["12345678901234567890", "12345678901234567891"],
        ["7", "07", "0", "00"],
        ["16", "0x10", "+16", "-16"],
    ],
)
def test_ids_are_kept_as_written(ids, write, pairs):
    log = read(write("user,item\n" + "".join(f"{id},{id}\n" for id in ids)))
    assert pairs(log) == [(id, id) for id in ids]


def test_user_then_items_lines(write, pairs):
    log = read(write("0 5 6 7\n1 5\n2\n3 7 8 \n"))
    assert pairs(log) == [("0", "5"), ("0", "6"), ("0", "7"), ("1", "5"), ("3", "7"), ("3", "8")]
    assert log.account.no_item == 1
    even = write("0 15 16 17\n1 15 18 19\n")
    with pytest.raises(GcvqaeError, match="--layout"):
        read(even)
    assert (len(read(even, layout="lists")), len(read(even, layout="table"))) == (6, 2)


def test_a_stray_quote_swallows_no_rows(write, pairs):
    log = read(write('user,item\n1,"open\n2,7" single\n3,"Odd" name\n4,"a,b"\n'))
    assert pairs(log) == [("1", '"open'), ("2", '7" single'), ("3", '"Odd" name'), ("4", "a,b")]


def test_a_long_row_is_shown(write):
    with pytest.raises(GcvqaeError, match=r"3 columns.*'Good', 'Bad'"):
        read(write(CSV + "3,Good,Bad,4\n"))


def test_rows_survive_block_boundaries(write, pairs, monkeypatch):
    monkeypatch.setattr(text_files, "BLOCK_SIZE", 50)
    random = np.random.default_rng(0)
    items = ["1", "22", "007", 'two\nlines, "quoted"\nand more', "9" * 12]
    rows = [(str(n), items[random.choice(5, p=[0.4, 0.4, 0.05, 0.1, 0.05])]) for n in range(400)]
    csv.writer(text := io.StringIO()).writerows([("user", "item"), *rows])
    assert pairs(read(write(text.getvalue()))) == rows


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("most_digits", [8, 9, 10, 16, 17, 19, 21])
def test_whole_numbers_of_every_length(most_digits, line_end, write, pairs):
    rows = [("987654321098765432109"[:n], "1" + "0" * (n - 1)) for n in range(1, most_digits + 1)]
    assert pairs(read(write("".join(f"{user},{item}{line_end}" for user, item in rows)))) == rows


def test_the_formula_guard():
    ids = ["=1+1", "'=1", "-5", "-x+1", "@a(1)", "-x", "@a", "\tb", "'plain", "+1e3", None]
    guarded = ["'=1+1", "''=1", "-5", "'-x+1", "'@a(1)", "-x", "@a", "'\tb", "'plain", "+1e3", None]
    assert guard_formulas(pa.array(ids)).to_pylist() == guarded
    assert guard_formulas(pa.array([-5])).to_pylist() == [-5]


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.text("'=+-@\t\r1.ea", max_size=4), min_size=1))
def test_the_guard_has_an_exact_inverse(ids):
    assert unguard_formulas(guard_formulas(pa.array(ids))).to_pylist() == ids


def test_guarded_output_reads_back(write, pairs):
    ids = ["=SUM(A1)", "'=x", "'-5", "-5", "\tb", "\rc", "@a"]
    rows = [("ana", id, -0.5, 1) for id in guard_formulas(pa.array(ids)).to_pylist()]
    csv.writer(text := io.StringIO()).writerows([("user_id", "item_id", "score", "rank"), *rows])
    log = read(write(text.getvalue()))
    assert (pairs(log), log.likes) == ([("ana", id) for id in ids], None)
