"""Training within a time limit, on a clock that moves one second at each look."""

import itertools
from types import SimpleNamespace

import pytest
from commands import run  # noqa: F401 (a fixture)
from logs import hurry, planted_log

import gcvqae
from gcvqae.models import GCVQAE, Hybrid


@pytest.fixture
def clock(monkeypatch):
    hurry(monkeypatch)
    ticks = itertools.count()
    stand_in = SimpleNamespace(monotonic=lambda: next(ticks))
    for module in ("fitting.train", "fitting.budget", "training.progress"):
        monkeypatch.setattr(f"gcvqae.{module}.time", stand_in)
    return stand_in


@pytest.mark.parametrize(
    ("options", "first"),
    [
        (Hybrid(width=16, order="none"), "sparse-ease"),
        (Hybrid(width=16), "repeat"),
        (GCVQAE(width=16, spectral_rounds=0), "gcvqae"),
    ],
    ids=["hybrid", "hybrid with times", "gcvqae"],
)
def test_more_time_never_gives_a_worse_model_and_the_limit_holds(clock, options, first):
    shop, models = gcvqae.sample_shop(200), []
    for seconds in (0, 20, 1e6):
        started = clock.monotonic()
        models.append(gcvqae.train(shop, options, minutes=seconds / 60, device="cpu"))
        assert clock.monotonic() - started <= seconds + 12
    qualities = [model.report.validation[model.options.name]["ndcg@100"] for model in models]
    assert qualities == sorted(qualities) and qualities[0] < qualities[-1]
    assert models[0].options.name == first and "time for 1 of" in models[0].report.notes[-1]
    assert "The next" in models[1].report.notes[-1] and "The next" not in models[2].report.notes[-1]
    assert all(len(model.log) == len(shop) and not model.report.interrupted for model in models)


def test_ctrl_c_keeps_the_last_training_that_ended(clock):
    def interrupt(epoch):
        if epoch["model"] == "gcvqae":
            raise KeyboardInterrupt

    model = gcvqae.train(planted_log(), minutes=1e4, callback=interrupt)
    assert model.options.name == "sparse-ease" and model.report.interrupted


def test_the_command(run):  # noqa: F811
    assert run("train log.csv -o m.gcvqae --minutes 0") == 0 and "sparse-ease with neighbours=30" in run.said
    assert "does not go with --epochs" in run("train log.csv -o m.gcvqae --minutes 1 --epochs 2")
