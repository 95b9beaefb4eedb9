import bz2
import gzip
import io
import json
import lzma
import os
import re
import sqlite3
import sys
import uuid
from contextlib import closing
from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from commands import run as run
from scipy import sparse

from gcvqae import read
from gcvqae.data.reading import text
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


@pytest.fixture
def parts(tmp_path):
    """Three parts as various engines leave them, beside files that are none."""
    folder, table = tmp_path / "date=1999-01-01" / "events", pa.table({**COLUMNS, "date": ["2024-01-31"] * 3})
    for place, name in enumerate(
        ["events/event=buy/000000_0", "events/event=buy/b.snappy.parq", "elsewhere/c.parquet"]
    ):
        (folder.parent / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(table[place : place + 1], folder.parent / name)
    (folder / "event=view").symlink_to(folder.parent / "elsewhere")
    (folder / "_temporary").mkdir()
    pq.write_table(table, folder / "_temporary" / "unfinished.parquet")
    (folder / "event=buy" / "_SUCCESS").touch()
    (folder / "README.txt").write_text("Not a part.")
    return folder


@pytest.mark.parametrize("pattern", ["", "/*/*"])
def test_parts_as_engines_leave_them(parts, pattern, pairs):
    log = read(f"{parts}{pattern}")
    assert (pairs(log), [log.kind_names[kind] for kind in log.kinds]) == (PAIRS, ["buy", "buy", "view"])


def test_only_folders_below_the_path_are_columns(tmp_path):
    (folder := tmp_path / "date=1999-01-01").mkdir()
    pq.write_table(pa.table({**COLUMNS, "time": [1706713200] * 3}), folder / "a.parquet")
    for source in (folder / "a.parquet", folder, folder / "*.parquet"):
        assert read(source).times.tolist() == [1706713200] * 3


def test_a_damaged_part_is_not_passed_over(parts):
    (parts / "event=buy" / "cut.parquet").write_bytes(b"PAR1 cut short")
    with pytest.raises(GcvqaeError, match=r"cut\.parquet"):
        read(parts)


@pytest.mark.parametrize(("marker", "given"), [("_delta_log/0.json", "/*/*"), ("metadata/v1.metadata.json", "")])
def test_the_files_of_a_table_format_are_not_read_as_they_lie(parts, marker, given):
    (parts / marker).parent.mkdir()
    (parts / marker).write_text("{}")
    with pytest.raises(GcvqaeError, match="deleted rows"):
        read(f"{parts}{given}")


def test_the_old_times_of_spark(tmp_path):
    times = pa.array([datetime(2024, 1, 31), datetime(9999, 12, 31), None], pa.timestamp("us"))
    pq.write_table(pa.table({**COLUMNS, "time": times}), tmp_path / "a", use_deprecated_int96_timestamps=True)
    np.testing.assert_equal(read(tmp_path / "a").times, [1706659200, np.nan, np.nan])


@pytest.mark.parametrize("kind", [pa.binary(), pa.binary(16), pa.uuid()])
def test_binary_uuids(kind):
    users = [uuid.UUID(int=1), uuid.UUID(int=2**127 + 5)]
    log = read(pa.table({"user": pa.array([user.bytes for user in users], kind), "item": [b"sixteen letters!"] * 2}))
    assert (log.users.values.to_pylist(), log.items.values.to_pylist()) == (list(map(str, users)), ["sixteen letters!"])


@pytest.mark.parametrize(
    "compress", [gzip.compress, bz2.compress, lzma.compress, lambda data: pa.compress(data, "zstd", asbytes=True)]
)
def test_compressed_text(compress, write, pairs):
    first, rest = CSV[:30].encode(), CSV[30:].encode()
    assert pairs(read(write(compress(first) + compress(rest)))) == TEXT_PAIRS
    with pytest.raises(GcvqaeError, match="Cannot read"):
        read(write(compress(CSV.encode())[:-9]))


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


@pytest.mark.parametrize(
    ("values", "ids"),
    [
        ([12345678901, 7], ["12345678901", "7"]),
        ([12345678901.0, 7.5], ["12345678901", "7.5"]),
        ([2**64 + 1, 7], [str(2**64 + 1), "7"]),
        (["2024-01-31", "2024-02-01"], ["2024-01-31", "2024-02-01"]),
        ([7, "x\u2028y"], ["7", "x\u2028y"]),
    ],
)
def test_json_values_keep_their_spelling(values, ids, write, pairs):
    records = (json.dumps({"user": "a", "item": value}, ensure_ascii=False) + "\n" for value in values)
    assert pairs(read(write("".join(records)))) == [("a", id) for id in ids]


def test_a_json_key_may_first_come_late(write, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_SIZE", 64)
    log = read(write('{"user": 1, "item": 2}\n' * 20 + '{"user": 1, "item": 3, "event": "dislike"}\n'))
    assert log.likes.tolist() == [True] * 20 + [False]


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
    assert pairs(read(f"sqlite:///{path}?table=more")) == PAIRS[:1]
    assert pairs(read(path, query='SELECT * FROM "odd"" name" WHERE rating < 4; ')) == PAIRS[1:]
    with pytest.raises(GcvqaeError, match="syntax"):
        read(path, query="DELETE FROM more")


def test_a_query_needs_a_database(write):
    with pytest.raises(GcvqaeError, match="--query is for a database"):
        read(write(CSV), query="SELECT 1")


def test_a_catalogue_beside_its_log_is_not_taken_from_the_log(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "shop.db")) as database:
        pd.DataFrame(COLUMNS).to_sql("sales", database, index=False)
        pd.DataFrame({"id": ["rug"], "title": ["A rug"]}).to_sql("stock", database, index=False)
    log = read(path, items=path)
    assert (log.account.lines()[0], log.titles.to_pylist()) == ("Table: sales", [None, "A rug"])


def test_sqlite_in_wal_mode_in_a_read_only_folder(tmp_path, pairs, monkeypatch):
    with closing(sqlite3.connect(path := tmp_path / "shop.db")) as database:
        database.execute("PRAGMA journal_mode = WAL")
        pd.DataFrame(COLUMNS).to_sql("sales", database, index=False)
        assert pairs(read(path)) == PAIRS  # while they are only in the write-ahead log
    monkeypatch.setattr(os, "access", lambda *_: False)  # nothing is read-only to root
    assert pairs(read(path)) == PAIRS
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(("source", "extra"), [("postgresql://127.0.0.1:1/shop", "postgres"), (".", "delta")])
def test_a_missing_extra_is_named(source, extra, tmp_path, monkeypatch):
    (tmp_path / "_delta_log").mkdir()
    monkeypatch.chdir(tmp_path)
    for module in ("adbc_driver_postgresql", "adbc_driver_postgresql.dbapi", "deltalake"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(GcvqaeError, match=rf'pip install ".\[{extra}\]"'):
        read(source)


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
        {"user": [[1, 2]], "item": [1]},
        {"user": [1], "item": [b"\xff"]},
        pd.DataFrame(),
        pd.DataFrame(COLUMNS)[:0],
        sparse.csr_array((3, 3)),
    ],
)
def test_other_things_are_refused(source):
    with pytest.raises(GcvqaeError):
        read(source)


@pytest.mark.parametrize(
    "line",
    [
        "train mysql://me:{}@127.0.0.1:1/shop -o m.gcvqae",
        "train log.csv -o postgresql://me:{}@127.0.0.1:1/shop",
        "train log.csv postgresql://me:{}@127.0.0.1:1/shop -o m.gcvqae",
        "train log.csv -o m.gcvqae postgresql://127.0.0.1:1/shop?password={}",
        "train log.csv -o m.gcvqae --model postgresql://me:{}@127.0.0.1:1/shop",
        "recommend postgresql://me:{}@127.0.0.1:1/shop --user 1",
        "reproduce -o s3://me:{}@shop/paper",
    ],
)
def test_a_url_in_the_wrong_place_does_not_show_its_password(line, run, monkeypatch):
    monkeypatch.setattr("typer.rich_utils.MAX_WIDTH", 500)
    ended = run(line.format("hunter/2@x"))
    assert ended != 0
    assert re.search("postgresql|mysql|s3", f"{ended} {run.said}")
    assert "hunter" not in f"{ended} {run.said}"
