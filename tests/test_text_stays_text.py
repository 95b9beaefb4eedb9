"""Ids reach a spreadsheet, a terminal and trec_eval as the text that they are."""

import csv
import subprocess
import sys
import zipfile
from urllib.parse import unquote

import pytest
from logs import table

import gcvqae


def lists_of(ids):
    return gcvqae.train(table([("ana", "seen"), *(("bob", item) for item in ids)]), "popular").recommend("ana", k=99)


def test_every_id_column_of_a_workbook_is_text(tmp_path):
    first = 2**60 + 1
    pairs = [(first + user, first + item) for user in range(6) for item in range(user, user + 3)]
    model = gcvqae.train(table(pairs), "ease")
    results = [
        ("similar_to", model.similar_items(first)),
        ("similar_to", model.similar_users(first)),
        ("because_of", model.explain(first + 3, user=first)),
    ]
    for column, result in results:
        result.write(tmp_path / "a.xlsx")
        sheet = zipfile.ZipFile(tmp_path / "a.xlsx").read("xl/worksheets/sheet1.xml").decode()
        assert f"<t>{result[column][0]}</t>" in sheet and "E+18" not in sheet


def test_references_and_arithmetic_are_guarded_in_csv_and_read_back(tmp_path):
    formulas = ["+A1", "-A1", "@a1", "-$A$1", "-A1:B2", "-A:A", "--A1", "+ A1", "-A1-B1", "-1-2", "+A1%", "-A1>0"]
    formulas += ["-R1C1", "+Sheet1.A1", "-TRUE", "'+A1", "\uff1d1+1"]
    plain = ["@ana", "-dash", "-3Aoo", "--9e1ONYQ-x", "-5", "+1e3", "A1", "@ana_1", "-dash1"]
    lists_of(formulas + plain).write(tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(encoding="utf-8") as file:
        cells = {row["item_id"] for row in csv.DictReader(file)}
    assert cells == {*plain, *(f"'{formula}" for formula in formulas)}
    assert set(gcvqae.read(tmp_path / "a.csv").items.values.to_pylist()) == {*formulas, *plain}


def test_steering_characters_are_escaped_and_spelling_is_kept():
    steering = "\u202e\u202a\u2066\u2069\u200f\u061c\u2028\u2029\u200b\ufff9\U000e0041"
    scotland = "\U0001f3f4\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f"
    words = ["\u0645\u06cc\u200c\u0631\u0648\u0645", "\u0915\u094d\u200d\u0937", "\U0001f469\u200d\U0001f4bb", scotland]
    shown = repr(lists_of([f"a{character}b" for character in steering] + words))
    assert not set(steering) & set(shown) and r"a\u202eb" in shown
    assert all(word in shown for word in words)


@pytest.mark.parametrize("space", [chr(code) for code in range(0x3001) if chr(code).isspace()], ids=ascii)
def test_no_white_space_splits_a_trec_field(space, tmp_path):
    lists_of([f"a{space}b"]).write(tmp_path / "a.trec")
    fields = (tmp_path / "a.trec").read_text(encoding="utf-8").split()
    assert len(fields) == 6 and unquote(fields[2]) == f"a{space}b"


FULL_DISK = """
import gc, resource, pyarrow, gcvqae
from gcvqae.io.results import Result
for rows, room in [(1, 100), (1, 4000), (5000, 30_000)]:
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, -1))
    try:
        Result(pyarrow.table({"item_id": range(rows), "rank": range(rows)})).write("a.xlsx")
    except gcvqae.GcvqaeError as error:
        print(error)
    gc.collect()
"""


def test_a_workbook_on_a_full_disk_gets_a_message_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    ended = subprocess.run([sys.executable, "-c", FULL_DISK], cwd=tmp_path, capture_output=True, text=True)
    assert (ended.stdout, ended.stderr) == ("Cannot write a.xlsx: File too large.\n" * 3, "")
    assert not list(tmp_path.iterdir())
