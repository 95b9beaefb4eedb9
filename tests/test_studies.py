"""A search resumes after whatever cut it off, and never takes another problem's trials."""

import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from commands import run as run

import gcvqae

TUNE = "tune log.csv --model ease -o m.gcvqae --trials "


def trials(run):
    return [line.split(":")[0] for line in run.said.splitlines() if line.startswith("Trial")]


def test_fixing_an_option_at_its_default_starts_a_new_study(run):
    default = gcvqae.models.SparseEASE().neighbours
    line = "tune log.csv --model sparse-ease -o m.gcvqae --trials 2"
    run(line)
    assert run(f"{line} --set neighbours={default}") == 0 and trials(run) == ["Trial 1", "Trial 2"]
    assert gcvqae.load("m.gcvqae").options.neighbours == default


KILLED_WHILE_WRITING = """
import os, sqlite3, sys
database = sqlite3.connect(sys.argv[1])
database.execute("PRAGMA cache_size = 1")
database.execute("DELETE FROM trials")
database.execute("CREATE TABLE filler AS SELECT zeroblob(1000000)")
os.kill(os.getpid(), 9)
"""


def test_it_resumes_after_a_kill_in_the_middle_of_a_write(run):
    folder = Path("what?100%")
    folder.mkdir()
    line = f"tune log.csv --model ease -o {folder}/m --trials "
    run(line + "2")
    killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING, folder / "m.study"])
    assert killed.returncode == -signal.SIGKILL and (folder / "m.study-journal").exists()
    assert run(line + "3") == 0 and trials(run) == ["Trial 3"]
    assert sorted(path.name for path in folder.iterdir()) == ["m", "m.study"]


@pytest.mark.parametrize("earlier", [0, 1])
def test_it_resumes_after_a_full_disk(run, earlier):
    run(TUNE + "1")
    if not earlier:
        Path("m.gcvqae.study").unlink()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2500, limits[1]))
    try:
        error = run(TUNE + "2")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "If the disk is full" in error and "\n" not in error
    assert run(TUNE + "2") == 0 and trials(run) == ["Trial 1", "Trial 2"][earlier:]


def test_an_old_study_and_another_database_are_left_as_they_are(run):
    Path("old.study").write_text('{"op_code":0,"worker_id":"a","study_name":"b","directions":[2]}\n{"op_co')
    with closing(sqlite3.connect("shop.db")) as database:
        database.execute("CREATE TABLE orders (id)")
    for name, message in (("old.study", "is not a study"), ("shop.db", "is not a study")):
        shutil.copy(name, "before")
        assert message in run(f"{TUNE} 1 --study {name}")
        assert Path(name).read_bytes() == Path("before").read_bytes()
