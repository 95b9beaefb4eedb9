import gzip
import io
import sqlite3
import sys
from contextlib import closing
from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from scipy import sparse

from gcvqae import read
from gcvqae.errors import GcvqaeError

COLUMNS = {"user_id": [7, 7, 12], "item_id": ["rug", "007", "rug"], "rating": [5.0, 1.0, 3.5]}
PAIRS = [(7, "rug"), (7, "007"), (12, "rug")]
TEXT_PAIRS = [(str(user), item) for user, item in PAIRS]
CSV = "user_id,item_id,rating\n7,rug,5\n7,007,1\n12,rug,3.5\n"


@pytest.mark.parametrize(
    "frame",
    [
        dict,
        pa.table,
        pd.DataFrame,
        pl.DataFrame,
        pl.LazyFrame,
        lambda columns: pd.DataFrame(columns).set_index(["user_id", "item_id"]),
        lambda columns: pd.DataFrame(columns).astype({"user_id": "category", "item_id": "category"}),
        lambda columns: pd.DataFrame(columns).assign(note=[object(), 1, {}]),
        lambda columns: pl.DataFrame(columns).cast({"item_id": pl.Categorical}),
    ],
)
def test_frames_keep_integer_ids(frame, pairs):
    log = read(frame(COLUMNS))
    assert pairs(log) == PAIRS
    assert log.likes.tolist() == [True, False, True]
    assert log.account.files == ()


def test_ids_that_pandas_made_floats(write, pairs):
    frame = pd.DataFrame({"user": [17850, None, 12], "item": ["a", "b", "c"]})
    assert pairs(read(frame)) == [(17850, "a"), (12, "c")]
    for saved in (frame.to_csv(), frame.to_csv(index=False, na_rep="nan"), frame.to_json(orient="records", lines=True)):
        log = read(write(saved))
        assert pairs(log) == [("17850", "a"), ("12", "c")]
        assert log.account.no_user == 1
    with pytest.raises(GcvqaeError, match="too large to keep every digit"):
        read({"user": [1e19], "item": ["a"]})


def test_a_column_of_mixed_types_becomes_text(pairs):
    frame = pd.DataFrame({"user": [10**20, 1, 1, 1], "item": [71053, "85123A", 22.0, None]})
    assert pairs(read(frame)) == [(str(10**20), "71053"), ("1", "85123A"), ("1", "22")]


def test_a_matrix_keeps_its_shape(pairs):
    matrix = sparse.coo_array(([2.0, 0.0, np.nan, 5.0], ([1, 1, 2, 3], [4, 0, 0, 2])), shape=(5, 6))
    log = read(matrix)
    assert (log.shape, pairs(log), log.weights.tolist()) == ((5, 6), [(1, 4), (3, 2)], [2, 5])
    assert (log.account.not_positive, log.account.no_number) == (1, 1)
    assert read(sparse.csr_matrix(matrix), min_rating=4).liked.nnz == 1
    assert pairs(read(sparse.csc_array(np.eye(2, dtype=bool)))) == [(0, 0), (1, 1)]


def test_a_log_passes_through_but_options_are_not_ignored():
    log = read(COLUMNS)
    assert read(log) is log
    with pytest.raises(GcvqaeError, match="--min-rating"):
        read(log, min_rating=4)


def test_parquet_file_folder_and_pattern(tmp_path, pairs):
    table = pa.table(COLUMNS)
    folder = tmp_path / "parts"
    folder.mkdir()
    pq.write_table(table[:1], folder / "a.parquet")
    pq.write_table(table[1:].select([2, 1, 0]), folder / "b.parquet")
    (folder / "_SUCCESS").touch()
    pq.write_table(table, tmp_path / "whole [1].parquet")
    for source in (tmp_path / "whole [1].parquet", folder, f"{folder}/*.parquet"):
        assert pairs(read(source)) == PAIRS
    assert read(folder).account.files == (str(folder / "a.parquet"), str(folder / "b.parquet"))


def test_partition_folders_are_columns(tmp_path, pairs):
    pq.write_to_dataset(pa.table({**COLUMNS, "event": ["buy", "view", "buy"]}), tmp_path, ["event"])
    assert pairs(read(tmp_path, where="event=buy")) == [(7, "rug"), (12, "rug")]


@pytest.mark.parametrize("content", [CSV.encode(), gzip.compress(CSV.encode(), mtime=0)])
def test_standard_input(content, monkeypatch, pairs):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    log = read("-")
    assert (pairs(log), log.account.files) == (TEXT_PAIRS, ())


def test_json_lines(write, pairs):
    lines = [
        '{"user": 123456789012345678901234, "item": "007", "it\'s/~": 1}',
        "",
        '{"item": 7, "user": "ana", "extra": {"a": [1]}}',
        '{"user": null, "item": 7}',
    ]
    log = read(write("# exported on Monday\n" + "\n".join(lines), "log.jsonl"))
    assert (pairs(log), log.account.no_user) == ([("123456789012345678901234", "007"), ("ana", "7")], 1)
    assert len(read(write("\n".join(lines)), where="it's/~=1")) == 1
    with pytest.raises(GcvqaeError, match="broken"):
        read(write(lines[0] + "\n{broken\n"))


def test_workbook(tmp_path, pairs):
    with xlsxwriter.Workbook(path := tmp_path / "shop.xlsx", {"default_date_format": "dd/mm/yyyy"}) as book:
        book.add_worksheet("Notes").write(0, 0, "Exported on Monday")
        book.add_worksheet("Empty")
        sheet = book.add_worksheet("Sales")
        rows = [["Sales"], [], ["Customer ID", "StockCode", "Date"], [17850, "007", datetime(1970, 2, 1)], [12, 7]]
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row)
    log = read(path)
    assert (pairs(log), log.times[0], log.account.untimed) == ([("17850", "007"), ("12", "7")], 31 * 86400, 1)
    with pytest.raises(GcvqaeError, match=r"'Notes', 'Sales'.*--table"):
        read(path, table="Other")


def test_sqlite(tmp_path, pairs):
    with closing(sqlite3.connect(path := tmp_path / "shop #1.db")) as database:
        pd.DataFrame(COLUMNS).to_sql('odd" name', database, index=False)
        pd.DataFrame({"user_id": [7]}).to_sql("users", database, index=False)
        assert pairs(read(path)) == PAIRS
        pd.DataFrame(COLUMNS)[:1].to_sql("more", database, index=False)
    with pytest.raises(GcvqaeError, match="--table"):
        read(path)
    assert pairs(read(path, table="more")) == PAIRS[:1]


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"\n \n",
        b"user,item\n",
        b"PAR1 cut short",
        b"PK\x03\x04 cut short",
        b"SQLite format 3\0 cut short",
        gzip.compress(CSV.encode(), mtime=0)[:-12],
        b'[{"user": 1, "item": 2}]',
        b"\x80\x04pickle",
        np.random.default_rng(0).bytes(999),
    ],
)
def test_broken_files_are_refused(content, write):
    with pytest.raises(GcvqaeError):
        read(write(content))


@pytest.mark.parametrize(
    "source",
    [
        None,
        3,
        "",
        "no-such-file.csv",
        "a\0b",
        [],
        np.eye(2),
        {"user": [1], "item": [1, 2]},
        {"user": [1], "item": [[1, 2]]},
        {"user": [1], "item": [b"\xff"]},
        pd.DataFrame(),
        pd.DataFrame(COLUMNS)[:0],
        sparse.csr_array((3, 3)),
    ],
)
def test_other_things_are_refused(source):
    with pytest.raises(GcvqaeError):
        read(source)
