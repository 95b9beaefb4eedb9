"""A run that is cut off resumes, and ends with the model of an unbroken run."""

import resource
import subprocess
import sys
import time
from contextlib import suppress

import pytest
from logs import assert_same_weights, hurry, planted_log, planted_pairs, write_csv

import gcvqae
from gcvqae.kernels.regression import Regressions
from gcvqae.models import options_for, registry
from gcvqae.training import checkpoints
from gcvqae.training.progress import Observer

EAGER = (
    "from gcvqae.training import checkpoints as c; c.SECONDS_APART = c._WORK_PER_WRITE = 0;"
    "from gcvqae.cli import main; main()"
)

SOLVED_AT_ONCE = "popular", "recent", "repeat", "content", "ease", "sparse-ease", "slim"


class Killed(Exception):
    pass


@pytest.fixture(autouse=True)
def eager(monkeypatch):
    monkeypatch.setattr(checkpoints, "SECONDS_APART", 0)
    monkeypatch.setattr(checkpoints, "_WORK_PER_WRITE", 0)


@pytest.fixture
def train(monkeypatch, tmp_path):
    """Trains with checkpoints, and is killed after so many epochs. Returns the model, and the epochs that it ran."""

    def train(log, options, killed_after=None, **settings):
        ran, model = [], None

        def record(self, figures):
            ran.append(figures["epoch"])
            if len(ran) == killed_after:
                raise Killed

        with monkeypatch.context() as patch, suppress(Killed):
            patch.setattr(Observer, "record", record)
            model = gcvqae.train(log, options, device="cpu", checkpoints=tmp_path / "saved", **settings)
        return model, ran

    return train


@pytest.mark.parametrize("name", sorted(set(registry()) - {"hybrid", *SOLVED_AT_ONCE}))
def test_every_model_that_has_epochs_resumes_exactly(name, train):
    small = {"hidden": 16, "latent": 10, "width": 8, "pretraining_epochs": 1}
    options = options_for(name, {key: value for key, value in small.items() if key in registry()[name].model_fields})
    assert train(planted_log(), options, killed_after=2, epochs=4)[0] is None
    resumed, ran = train(planted_log(), options, epochs=4)
    assert ran == [3, 4] and [epoch["epoch"] for epoch in resumed.report.epochs] == [1, 2, 3, 4]
    assert_same_weights(resumed, gcvqae.train(planted_log(), options, epochs=4, device="cpu"))


@pytest.mark.parametrize(("order", "passes"), [("none", 60), ("times", 8)])
def test_a_validated_run_that_is_killed_again_and_again(train, order, passes, monkeypatch):
    hurry(monkeypatch)
    shop = gcvqae.sample_shop(200)
    options = options_for("hybrid", {"order": order, "width": 16, "units": 8, "passes": passes})
    whole = gcvqae.train(shop, options, device="cpu")
    # Each life reports the regressions' six fits as epochs, so a seventh is its first step forward.
    attempts = next(count for count in range(1, 50) if (resumed := train(shop, options, killed_after=7)[0]))
    assert attempts > 2 and resumed.report.validation == whole.report.validation
    assert_same_weights(resumed, whole)


def test_the_regressions_resume_between_their_rounds(train, monkeypatch):
    monkeypatch.setattr("gcvqae.models.linear.columns._LIKES_PER_ROUND", 500)
    whole, solve, solved = gcvqae.train(planted_log(), "sparse-ease", epochs=1, device="cpu"), Regressions.solve, []

    def counting(self, items):
        if len(solved) == 30 and len(items):
            raise Killed
        solved.extend(items)
        return solve(self, items)

    monkeypatch.setattr(Regressions, "solve", counting)
    assert train(planted_log(), "sparse-ease", epochs=1)[0] is None
    solved.append(None)
    assert_same_weights(train(planted_log(), "sparse-ease", epochs=1)[0], whole)
    assert sorted(solved[:30] + solved[31:]) == list(range(60))


@pytest.mark.parametrize("change", ["log", "seed", "options", "damage"])
def test_a_checkpoint_of_another_job_or_a_damaged_one_is_not_used(change, train, tmp_path):
    train(planted_log(), "wmf", killed_after=2, epochs=3)
    if change == "damage":
        (path,) = (tmp_path / "saved").rglob("*.resume")
        path.write_bytes(path.read_bytes()[:-4] + b"oops")
    options = options_for("wmf", {"l2": 0.5} if change == "options" else {})
    assert train(planted_log(seed=int(change == "log")), options, epochs=3, seed=int(change == "seed"))[1] == [1, 2, 3]
    assert len(list((tmp_path / "saved").iterdir())) == (1 if change == "damage" else 2)


def test_the_command_resumes_after_kill_9_and_after_a_full_disk(tmp_path):
    log, output = write_csv(tmp_path / "log.csv", planted_pairs()), tmp_path / "m.gcvqae"
    command = [sys.executable, "-c", EAGER, "train", log, "-o", output, "--model", "gcvqae", "--epochs", "60"]
    command, folder = [*command, "--device", "cpu"], tmp_path / "m.gcvqae.checkpoints"
    with subprocess.Popen(command) as process:
        while process.poll() is None and not list(folder.glob("*/*.resume")):
            time.sleep(0.005)
        process.kill()
    assert not output.exists()

    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    full = subprocess.run(command, capture_output=True, text=True, preexec_fn=fill_disk)
    assert full.returncode == 1 and "No checkpoint was saved" in full.stderr and "Traceback" not in full.stderr
    last = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "resuming from the checkpoint" in last.stderr and not folder.exists()
    assert_same_weights(gcvqae.load(output), gcvqae.train(log, "gcvqae", epochs=60, device="cpu"))
