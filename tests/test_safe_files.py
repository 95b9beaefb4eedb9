"""No save loses work or touches a file that is not ours, whatever runs beside it or cuts it off."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import safetensors.numpy
from commands import run as run
from logs import assert_same_weights, planted_log, table, write_csv

import gcvqae
from gcvqae.training import checkpoints
from gcvqae.training.progress import Observer


@pytest.fixture
def path(run):
    assert run("train log.csv --model popular -o m.gcvqae") == 0
    return Path("m.gcvqae")


def names():
    return sorted(path.name for path in Path().iterdir())


def adding(user, model):
    return gcvqae.update(model, table([(user, "c1-1")]))


def test_two_updates_at_once_both_apply(run, path, monkeypatch):
    update, others = gcvqae.update, []
    line = "update m.gcvqae bob.csv -o m.gcvqae"

    def with_another_meanwhile(*arguments, **settings):
        other = subprocess.Popen([sys.executable, "-m", "gcvqae", *line.split()], stderr=subprocess.PIPE, text=True)
        others.append((other, other.stderr.readline()))
        return update(*arguments, **settings)

    for user in ("ana", "bob"):
        write_csv(Path(f"{user}.csv"), [(user, "c1-1")])
    monkeypatch.setattr(gcvqae, "update", with_another_meanwhile)
    assert run(line.replace("bob", "ana")) == 0
    ((other, said),) = others
    other.communicate(timeout=60)
    assert other.returncode == 0 and said.startswith("Waiting for another job")
    assert {"ana", "bob"} <= set(gcvqae.load(path).users)
    assert names() == ["ana.csv", "bob.csv", "log.csv", "m.gcvqae"]


def test_of_many_updates_from_one_file_only_one_is_saved(path):
    updates, saved, refused = [adding(f"new{n}", gcvqae.load(path)) for n in range(6)], [], []

    def save(model):
        try:
            model.save(path)
            saved.append(model)
        except gcvqae.GcvqaeError as error:
            refused.append(str(error))

    threads = [threading.Thread(target=save, args=[model]) for model in updates]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [model.users for model in saved] == [gcvqae.load(path).users]
    assert len(refused) == 5 and all("was replaced after" in message for message in refused)


@pytest.mark.parametrize("loaded", [True, False])
def test_an_update_does_not_replace_a_newer_training(path, loaded):
    old = gcvqae.train("log.csv", "popular")
    old.save(path)
    update = adding("ana", gcvqae.load(path) if loaded else old)
    gcvqae.train("log.csv", "ease").save(path)
    with pytest.raises(gcvqae.GcvqaeError, match="was replaced after"):
        update.save(path)
    assert gcvqae.load(path).options.name == "ease"


def test_one_line_of_work_saves_over_its_own_file(path):
    model = gcvqae.load(path)
    for user in ("ana", "bob"):
        model.save(path)
        model = adding(user, model)
        model.save(path)
    assert gcvqae.load(path).users[-2:] == ["ana", "bob"]


@pytest.fixture
def ctrl_c(monkeypatch):
    """Ctrl-C comes once, after the given number of epochs. Gives the epochs that run from then on."""

    def ctrl_c(after):
        ran = []

        def record(self, figures):
            if type(self) is not Observer:  # a trial of a search
                return
            ran.append(figures["epoch"])
            if len(ran) == after:
                raise KeyboardInterrupt

        monkeypatch.setattr("gcvqae.training.run.ProgressBar", Observer)
        monkeypatch.setattr(Observer, "record", record)
        return ran

    return ctrl_c


@pytest.mark.parametrize("command", ["train", "tune --trials 1"])
def test_an_interrupted_model_goes_beside_a_good_one(run, path, ctrl_c, command):
    before = path.read_bytes()
    Path("log.csv").chmod(0o600)
    path.chmod(0o600)
    ctrl_c(after=1)
    assert run(f"{command} log.csv --model wmf --set factors=4 -o m.gcvqae") == 130
    beside = Path("m.interrupted.gcvqae")
    assert path.read_bytes() == before and gcvqae.load(beside).report.interrupted
    assert f"Saved {beside}" in run.said and beside.stat().st_mode & 0o077 == 0


def test_an_interrupted_model_in_python(path, ctrl_c):
    ctrl_c(after=1)
    model = gcvqae.train("log.csv", "wmf", epochs=3)
    model.save(path)
    assert gcvqae.load(path).options.name == "popular"
    gcvqae.load("m.interrupted.gcvqae").save(path)  # on purpose
    assert gcvqae.load(path).options.name == "wmf"
    assert model.save("fresh.gcvqae") == model.save("fresh.gcvqae") == Path("fresh.gcvqae")


def test_the_same_command_finishes_an_interrupted_run(run, ctrl_c, monkeypatch):
    monkeypatch.setattr(checkpoints, "SECONDS_APART", 0)
    monkeypatch.setattr(checkpoints, "_WORK_PER_WRITE", 0)
    line = "train log.csv --model wmf --epochs 4 --device cpu -o m.gcvqae"
    ran = ctrl_c(after=2)
    assert (run(line), run(line), ran) == (130, 0, [1, 2, 3, 4])
    assert_same_weights(gcvqae.load("m.gcvqae"), gcvqae.train("log.csv", "wmf", epochs=4, device="cpu"))
    assert names() == ["log.csv", "m.gcvqae"]


KILLED_WHILE_WRITING = """
import resource, signal, numpy
from gcvqae.io import tensor_file
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
tensor_file.write("m.gcvqae", {"a": numpy.zeros(1000)}, {})
"""


def test_the_next_save_clears_what_a_killed_one_left(path):
    assert subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING]).returncode == -signal.SIGXFSZ
    assert len(names()) > 2
    Path(".theirs.part").touch()
    gcvqae.load(path).save(path)
    assert names() == [".theirs.part", "log.csv", "m.gcvqae"]


def test_a_save_leaves_a_live_ones_scratch_alone(path, monkeypatch):
    save_file, model = safetensors.numpy.save_file, gcvqae.train("log.csv", "ease")
    other = threading.Thread(target=model.save, args=[path])

    def with_another_meanwhile(*arguments):
        save_file(*arguments)
        if threading.current_thread() is not other:
            other.start()
            other.join(0.3)

    monkeypatch.setattr(safetensors.numpy, "save_file", with_another_meanwhile)
    gcvqae.load(path).save(path)
    other.join()
    assert gcvqae.load(path).options.name == "ease"


def test_the_folder_is_synced_after_the_rename(path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append((os.fstat(file).st_ino, Path("new.gcvqae").exists())))
    gcvqae.load(path).save("new.gcvqae")
    assert synced == [(Path("new.gcvqae").stat().st_ino, False), (Path().stat().st_ino, True)]


@pytest.mark.parametrize("name", ["llm.safetensors", "llm.gcvqae", "notes.gcvqae"])
def test_a_file_that_is_not_ours_is_never_replaced(run, path, name):
    foreign = safetensors.numpy.save({"a": np.ones(3)}, {"format": "pt"}) if "llm" in name else b"my notes on the model"
    Path(name).write_bytes(foreign)
    lines = ["train log.csv", "tune log.csv", "update m.gcvqae log.csv"] + ["export m.gcvqae"] * name.endswith("gcvqae")
    for line in lines:
        assert "is not a model" in str(run(f"{line} -o {name}"))
    with pytest.raises(gcvqae.GcvqaeError, match="is not a model"):
        gcvqae.load(path).save(name)
    assert Path(name).read_bytes() == foreign


@pytest.mark.parametrize("kept", [0, 5, 40, -9])
def test_a_damaged_model_of_ours_is_replaced(run, path, kept):
    path.write_bytes(path.read_bytes()[:kept])
    assert run("train log.csv --model popular -o m.gcvqae") == 0


def test_a_name_of_the_greatest_length(path):
    gcvqae.load(path).save("m" * 248 + ".gcvqae")
    assert len(names()) == 3


def test_other_programs_parts_are_not_removed(run, path, monkeypatch):
    theirs = Path("lists/part-00000-of-00003.parquet")
    theirs.parent.mkdir()
    pyarrow.parquet.write_table(pa.table({"sales": [1]}), theirs)
    monkeypatch.setattr("gcvqae.support.devices.torchrun_place", lambda: (0, 2))
    assert "left as it is" in str(run("recommend m.gcvqae --all-users -o lists")) and theirs.exists()


def test_others_checkpoints_in_a_shared_folder_stay(run, monkeypatch):
    monkeypatch.setattr(checkpoints, "SECONDS_APART", 0)
    folder = Path("m.gcvqae.checkpoints")
    gcvqae.train(planted_log(seed=1), "wmf", epochs=2, checkpoints=folder)
    assert all(path.stat().st_mode & 0o077 == 0 for path in folder.iterdir())
    for name in ("theirs.resume", ".theirs.part"):
        (folder / name).touch()
    before = sorted(folder.rglob("*"))
    assert run("train log.csv --model wmf --epochs 2 -o m.gcvqae") == 0
    assert sorted(folder.rglob("*")) == before
