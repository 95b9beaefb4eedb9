"""The loop, the default model's choices, and what a run refuses."""

import numpy as np
import pytest
import torch
from logs import lists_by_user, planted_log, planted_pairs, table, write_csv

import gcvqae
from gcvqae.evaluation.splits import validation_split
from gcvqae.fitting import fit
from gcvqae.kernels import threads
from gcvqae.models import GCVQAE, Hybrid, MultVAE
from gcvqae.support import memory
from gcvqae.training.loop import train_epochs
from gcvqae.training.run import Observer, Run


def test_it_stops_early_and_keeps_the_best_epoch(shop):
    holdout, run = validation_split(shop.liked, 0), Run()
    model = GCVQAE().create(holdout.train, run)
    trace = train_epochs(model, holdout.train, run, validation=holdout)
    curve = [epoch["ndcg@100"] for epoch in trace.epochs]
    assert trace.best_epoch == np.argmax(curve) + 1 < len(curve) < model.schedule.max_epochs
    assert holdout.evaluate(model)["ndcg@100"] == pytest.approx(max(curve))
    assert {"loss", "codes_used", "code_perplexity", "sigma", "recall@20"} <= set(trace.epochs[0])


def test_the_final_model_has_learnt_from_every_row(shop, shop_model):
    for part in shop_model.model.parts:
        assert part.item_counts.sum() == shop.liked.nnz


def test_a_number_of_epochs_is_exact_and_validates_nothing(shop):
    report = gcvqae.train(shop, epochs=3).report
    assert [epoch["epoch"] for epoch in report.epochs] == [1, 2, 3] and not report.validation and not report.notes


class Interrupting(Observer):
    def __init__(self, task, after):
        self.task, self.after = task, after

    def begin(self, task, epochs):
        self.armed = task == self.task

    def advance(self, epochs_done):
        if self.armed and epochs_done > self.after:
            raise KeyboardInterrupt


@pytest.mark.parametrize("options", [GCVQAE(), Hybrid()])
@pytest.mark.parametrize(("task", "after"), [("gcvqae (validating)", 2), ("gcvqae (fitting)", 0)])
def test_ctrl_c_keeps_the_best_model_so_far(shop, options, task, after):
    model, report = fit(options, shop.liked, Run(observer=Interrupting(task, after)))
    assert report.interrupted and "has not learnt from the validation users" in report.notes[0]
    assert validation_split(shop.liked, 0).evaluate(model)["ndcg@100"] > report.validation["popular"]["ndcg@100"]


def test_a_loss_that_turns_nan_stops_training():
    with pytest.raises(gcvqae.GcvqaeError, match="NaN"):
        gcvqae.train(planted_log(), MultVAE(learning_rate=1e6))


def test_a_dense_model_that_cannot_fit_names_the_one_to_use(monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda: 8e9)
    with pytest.raises(gcvqae.GcvqaeError, match=r"needs about 160\.0 GB.*sparse-ease"):
        gcvqae.train(table((n, n) for n in range(100_000)), "ease")


def test_a_log_that_cannot_be_held_is_refused_before_it_is_read(monkeypatch, tmp_path):
    monkeypatch.setattr(memory, "free_bytes", lambda: 40_000)
    with pytest.raises(gcvqae.GcvqaeError, match=r"Reading some [12],\d+ rows needs about"):
        gcvqae.read(write_csv(tmp_path / "log.csv", planted_pairs()))


def test_threads_follow_the_quota(monkeypatch):
    monkeypatch.setattr(threads, "_allowed_cores", lambda: 1)
    with threads.limit_threads():
        assert torch.get_num_threads() == threads.thread_count() == 1


@pytest.mark.parametrize(
    ("values", "message"),
    [({"widht": 3}, "no option 'widht'"), ({"width": 0}, "width=0"), ({"group_size": 5}, "divide")],
)
def test_bad_options_are_refused_in_words(values, message):
    with pytest.raises(gcvqae.GcvqaeError, match=message):
        GCVQAE(**values)


def test_hybrid_never_ends_below_a_part(shop_model):
    figures = {name: found["ndcg@100"] for name, found in shop_model.report.validation.items()}
    assert len(figures) == 6 and figures["hybrid"] == max(figures.values()) > 1.5 * figures["popular"]


def test_a_ranker_that_does_harm_is_dropped(shop, monkeypatch):
    monkeypatch.setattr("gcvqae.training.reranking.cross_fit", lambda ranker, features, *_: -features[:, 0])
    model = gcvqae.train(shop)
    figures = [found["ndcg@100"] for found in model.report.validation.values()]
    assert figures[0] == max(figures) and model.model.choice != -1


def test_hybrid_ranks_well_beyond_its_candidates():
    model = gcvqae.train(planted_log(), Hybrid(candidates=2))
    model.model.choice.fill_(-1)
    model.model.settle()
    for user, items in lists_by_user(model.recommend(all_users=True, k=7)).items():
        assert {item[:2] for item in items} == {f"c{int(user[1:]) % 4}"}


def test_hybrid_is_sound_from_50_users():
    model = gcvqae.train(planted_log(50))
    assert model.report.validation["hybrid"]["users"] == 10
    assert all(item.startswith("c1") for item in model.recommend("u1", k=4)["item_id"])
    assert "too small to validate" in gcvqae.train(planted_log(49)).report.notes[0]


def test_it_says_so_when_nothing_beats_popularity():
    random, chances = np.random.default_rng(0), 0.9 ** np.arange(40)
    pairs = [(user, item) for user in range(400) for item in random.choice(40, 6, False, chances / chances.sum())]
    assert any("beats recommending popular" in note for note in gcvqae.train(table(pairs), "wmf").report.notes)


def timed(pairs, times):
    return table(pairs, timestamp=1_600_000_000 + 86400 * np.asarray(times))


def test_rising_items_and_recent_likes_come_first():
    pairs = [*planted_pairs(), *[("mover", f"c{cluster}-{item}") for cluster in (0, 1) for item in range(4)]]
    times = np.random.default_rng(0).integers(100, size=len(pairs))
    times[[item == "c2-5" for _, item in pairs]], times[-8:] = 100, [0] * 4 + [100] * 4
    model = gcvqae.train(timed(pairs, times))
    assert model.recommend(history=["c2-0", "c2-1"], k=1)["item_id"] == ["c2-5"]
    assert all(item.startswith("c1") for item in model.recommend("mover", k=3, deny=["c2-5"])["item_id"])
    assert list(model.recommend(history=timed(pairs[-8:], times[-8:]))) == list(model.recommend("mover"))


def test_times_that_mean_nothing_add_next_to_no_trend():
    pairs = planted_pairs(1000)
    model = gcvqae.train(timed(pairs, np.random.default_rng(0).integers(1000, size=len(pairs))), epochs=1)
    assert model.model.trends.std() < 0.15


def test_ctrl_c_while_the_ranker_learns_keeps_the_blend(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("gcvqae.training.reranking.cross_fit", interrupt)
    model = gcvqae.train(planted_log())
    assert model.report.interrupted and model.recommend("u1", k=1)["item_id"][0].startswith("c1")
