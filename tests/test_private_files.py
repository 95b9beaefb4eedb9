"""A file is no more readable than what it was made from, and replacing one keeps its readers."""

import os
import struct
import subprocess
import sys
from pathlib import Path

import pytest
from commands import run as run
from logs import planted_log, table

import gcvqae

TRAIN = "train log.csv --model popular -o "
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="it gives files to other users and groups")


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode(path):
    return Path(path).stat().st_mode & 0o777


def private(name, text=None):
    path = Path(name)
    if text:
        path.write_text(text)
    path.chmod(0o600)
    return path


@pytest.mark.parametrize(
    "line",
    [
        "update m.gcvqae log.csv -o new.gcvqae",
        "export m.gcvqae -o new.gcvqae",
        "export m.gcvqae --what item-vectors -o new.csv",
        "similar m.gcvqae --user u1 -o new.csv",
    ],
)
def test_commands_on_a_private_model(run, line):
    run("train log.csv --model wmf --epochs 1 -o m.gcvqae")
    private("m.gcvqae")
    assert run(line) == 0 and mode(line.split()[-1]) == 0o600


def test_onnx_and_its_ids(tmp_path):
    gcvqae.train(planted_log(20), gcvqae.models.MultVAE(hidden=4, latent=2), epochs=1).save(tmp_path / "m.gcvqae")
    ids = gcvqae.export_onnx(gcvqae.load(private(tmp_path / "m.gcvqae")), tmp_path / "m.onnx")
    assert mode(ids) == mode(tmp_path / "m.onnx") == 0o600


def test_studies_comparisons_and_parts(run, monkeypatch):
    private("log.csv")
    assert run("tune log.csv --model popular -o m.gcvqae") == 0
    assert run("compare log.csv --models popular -o results.json --runs runs") == 0
    monkeypatch.setattr("gcvqae.support.devices.torchrun_place", lambda: (0, 2))
    assert run("recommend m.gcvqae --all-users -o parts") == 0
    modes = {str(path): mode(path) for path in Path().rglob("*")}
    assert len(modes) == 9 and not any(found & 0o077 for found in modes.values()), modes


def test_a_source_that_has_gone_still_counts(run):
    log = gcvqae.read(private("log.csv"))
    Path("log.csv").unlink()
    gcvqae.train(log, "popular").save("m.gcvqae")
    model = gcvqae.load("m.gcvqae")
    Path("m.gcvqae").unlink()
    model.save("copy.gcvqae")
    gcvqae.update(model, table([("new", "c1-1")])).save("updated.gcvqae")
    model.with_titles({"item_id": ["c1-1"], "title": ["One"]}).save("titled.gcvqae", histories=False)
    model.recommend("u1").write("lists.csv")
    assert [mode(path) for path in Path().iterdir()] == [0o600] * 4


def test_private_histories_filters_and_titles_count(run):
    model = gcvqae.train("log.csv", "ease")
    history, deny = private("history.csv", "user_id,item_id\nzoe,c1-1\n"), private("deny.csv", "item_id\nc1-2\n")
    results = [
        model.recommend(history="history.csv"),
        model.recommend(history=gcvqae.read(history)),
        model.recommend("u1", deny=[deny]),
        model.similar_items("c1-1", deny="deny.csv"),
        model.explain("c1-2", history=history),
        model.with_titles(private("items.csv", "item_id,title\nc1-1,One\n")).history("u1"),
        model.recommend("u1"),
    ]
    for number, result in enumerate(results):
        result.write(f"{number}.csv")
    assert [mode(f"{number}.csv") for number in range(7)] == [0o600] * 6 + [0o644]


def test_a_private_log_on_standard_input(run):
    code = "import gcvqae; from gcvqae.io.files import NOWHERE; print(NOWHERE.including(gcvqae.read('-')).readers)"
    with private("log.csv").open() as log:
        assert subprocess.check_output([sys.executable, "-c", code], stdin=log, text=True) == "frozenset()\n"


@as_root
def test_a_group_that_may_read_is_that_group_only(run):
    titles = private("items.csv", "item_id,title\nc1-1,One\n")
    for path, group in ((Path("log.csv"), 1234), (titles, 4321)):
        os.chown(path, -1, group)
        path.chmod(0o640)
    run(TRAIN + "one.gcvqae")
    run(TRAIN + "two.gcvqae --items items.csv")
    assert (mode("one.gcvqae"), Path("one.gcvqae").stat().st_gid, mode("two.gcvqae")) == (0o640, 1234, 0o600)


@as_root
def test_replacing_keeps_the_owner_and_group_or_fails(run, monkeypatch):
    def not_permitted(*arguments):
        raise PermissionError

    run(TRAIN + "m.gcvqae")
    path = Path("m.gcvqae")
    os.chown(path, 1111, 2222)
    path.chmod(0o640)
    gcvqae.load(path).save(path)
    monkeypatch.setattr(os, "chown", not_permitted)
    assert "cannot keep its group" in run(TRAIN + "m.gcvqae")
    assert (path.stat().st_uid, path.stat().st_gid, mode(path)) == (1111, 2222, 0o640)


@pytest.mark.skipif(sys.platform != "linux", reason="Linux's access control lists")
def test_an_access_list_is_kept_and_is_not_taken_for_the_group(run):
    entries = [(1, 6, -1), (2, 4, 1234), (4, 0, -1), (16, 4, -1), (32, 0, -1)]  # the owner, and user 1234
    access = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    run(TRAIN + "m.gcvqae")
    os.setxattr("m.gcvqae", "system.posix_acl_access", access)
    assert run("update m.gcvqae log.csv -o m.gcvqae") == run("export m.gcvqae -o shared.gcvqae") == 0
    assert os.getxattr("m.gcvqae", "system.posix_acl_access") == access and mode("shared.gcvqae") == 0o600


@pytest.mark.parametrize("line", [TRAIN + "m.gcvqae", "update m.gcvqae log.csv -o m.gcvqae"])
def test_a_private_source_neither_leaks_into_an_open_file_nor_closes_it(run, line):
    run(TRAIN + "m.gcvqae")
    private("log.csv")
    before = Path("m.gcvqae").stat()
    assert "cannot read its source" in run(line)
    assert Path("m.gcvqae").stat().st_ino == before.st_ino and mode("m.gcvqae") == 0o644
    private("m.gcvqae")
    assert run(line) == 0
