"""The loop, the default model's choices, and what a run refuses."""

import logging

import numpy as np
import pytest
import torch
from logs import lists_by_user, planted_log, planted_pairs, table, with_weights, write_csv
from scipy.sparse import csr_array

import gcvqae
from gcvqae.evaluation.splits import validation_split
from gcvqae.fitting.fit import fit, trainer_for
from gcvqae.models import GCVQAE, Hybrid, MultVAE
from gcvqae.models.hybrid import recipes
from gcvqae.models.hybrid.blend import SET_BLEND, blend_arrays
from gcvqae.scoring.weights import part_of, under
from gcvqae.support import memory, threads
from gcvqae.training.progress import Observer
from gcvqae.training.run import Run, running


@pytest.fixture(scope="module")
def shop(unordered_shop):
    return unordered_shop


def test_it_stops_early_and_keeps_the_best_epoch(shop):
    overshooting = GCVQAE(learning_rate=0.05)  # so that the last epoch is clearly not the best
    holdout, trainer = validation_split(shop, 0), trainer_for(overshooting, shop, Run())
    fitted = trainer.fit(holdout.train, validation=holdout)
    curve = [epoch["ndcg@100"] for epoch in fitted.trace.epochs]
    assert fitted.trace.best_epoch == np.argmax(curve) + 1 < len(curve) < trainer.schedule.max_epochs
    assert trainer.evaluate(fitted.arrays, holdout)["ndcg@100"] == pytest.approx(max(curve))
    assert {"loss", "codes_used", "code_perplexity", "sigma", "recall@20"} <= set(fitted.trace.epochs[0])


@pytest.mark.parametrize("name", ["hybrid", "gcvqae", "wmf", "mult-vae"])
def test_the_final_model_has_learnt_from_the_validation_users(name):
    """Only they link two otherwise unrelated items, so a model that had not learnt from them could not."""
    log = planted_log(400)
    held = np.unique(validation_split(log, 0).users)
    first, second = np.zeros((2, 400, 6), np.float32)
    first[held[::2]] = second[held[1::2]] = 1
    matrix = csr_array(np.hstack([log.liked.toarray(), first, second]))
    assert set(validation_split(gcvqae.read(matrix), 0).users) == set(held)
    model = gcvqae.train(matrix, name)
    blends = [SET_BLEND, *({part: 1} for part in model.options.parts())] if name == "hybrid" else []
    for learnt in [with_blend(model, blend) for blend in blends] or [model]:  # a ranker has met no such history
        assert sorted(learnt.recommend(history=[60, 61, 62], k=3)["item_id"]) == [63, 64, 65]
        assert sorted(learnt.recommend(history=[69, 70, 71], k=3)["item_id"]) == [66, 67, 68]


def with_blend(model, blend, ranker=None):
    parts = {name: array for name, array in model.saved.weights.items() if not name.startswith(("blend.", "ranker."))}
    return with_weights(model, parts | blend_arrays(blend) | under("ranker", ranker or {}))


def test_a_number_of_epochs_is_exact_and_validates_nothing(shop):
    report = gcvqae.train(shop, "gcvqae", epochs=3).report
    assert [epoch["epoch"] for epoch in report.epochs] == [1, 2, 3] and not report.validation and not report.notes


def test_hybrid_with_few_epochs_is_no_worse_than_its_best_part(shop):
    hurried = {"spectral_rounds": 0, "width": 16}
    model = gcvqae.train(shop, Hybrid(**hurried), epochs=1)
    figures = {name: found["ndcg@100"] for name, found in model.report.validation.items()}
    assert len(model.report.epochs) == 1 and figures["hybrid"] == max(figures.values())
    network = gcvqae.train(shop, GCVQAE(**hurried), epochs=1).saved.weights
    np.testing.assert_equal(part_of(model.saved.weights, "network"), network)


class Interrupting(Observer):
    def __init__(self, task, after):
        super().__init__()
        self.task, self.after = task, after

    def advance(self, epochs_done):
        if self.name == self.task and epochs_done > self.after:
            raise KeyboardInterrupt


@pytest.mark.parametrize("options", [GCVQAE(), Hybrid()])
@pytest.mark.parametrize(("task", "after"), [("gcvqae (validating)", 2), ("gcvqae (fitting)", 0)])
def test_ctrl_c_keeps_the_best_model_so_far(shop, options, task, after):
    model = gcvqae.Recommender(fit(options, shop, Run(observer=Interrupting(task, after))))
    assert model.report.interrupted and "has not learnt from the validation users" in model.report.notes[0]
    quality = validation_split(shop, 0).evaluate(model.scorer)["ndcg@100"]
    assert quality > model.report.validation["popular"]["ndcg@100"]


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
    monkeypatch.setattr(threads, "allowed_cores", lambda: 1)
    with running(seed=0):
        assert torch.get_num_threads() == threads.thread_count() == 1


@pytest.mark.parametrize(
    ("values", "message"),
    [({"widht": 3}, "no option 'widht'"), ({"width": 0}, "width=0"), ({"group_size": 5, "width": 256}, "divide")],
)
def test_bad_options_are_refused_in_words(values, message):
    with pytest.raises(gcvqae.GcvqaeError, match=message):
        GCVQAE(**values)


def test_hybrid_never_ends_below_a_part(shop):
    figures = {name: found["ndcg@100"] for name, found in gcvqae.train(shop).report.validation.items()}
    assert len(figures) == 6 and figures["hybrid"] == max(figures.values()) > 1.5 * figures["popular"]


def test_a_ranker_that_does_harm_is_dropped(shop, monkeypatch):
    cross_fit = recipes.cross_fit

    def backwards(examples, random):
        return cross_fit(examples, random)[0], -examples.values[:, 0]

    monkeypatch.setattr(recipes, "cross_fit", backwards)
    model = gcvqae.train(shop)
    figures = [found["ndcg@100"] for found in model.report.validation.values()]
    assert figures[0] == max(figures) and model.scorer.model.ranker is None


def test_hybrid_ranks_well_beyond_its_candidates():
    model = gcvqae.train(planted_log(), Hybrid(candidates=2))
    ranker = {"hidden_bias": [0], "output": [0], "hidden.behind_best": [0], "direct.behind_best": 1}
    model = with_blend(model, SET_BLEND, {name: np.array(value, np.float32) for name, value in ranker.items()})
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


def test_ctrl_c_while_the_ranker_learns_keeps_the_blend(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(recipes, "cross_fit", interrupt)
    model = gcvqae.train(planted_log())
    assert model.report.interrupted and model.recommend("u1", k=1)["item_id"][0].startswith("c1")


def test_training_logs_each_epoch_and_calls_back(caplog, capsys):
    epochs = []
    with caplog.at_level(logging.INFO, "gcvqae"):
        model = gcvqae.train(planted_log(), GCVQAE(width=8), callback=epochs.append)
    validating = [epoch for epoch in epochs if epoch["stage"] == "validating"]
    assert validating == [{"model": "gcvqae", "stage": "validating"} | epoch for epoch in model.report.epochs]
    assert epochs[-1]["stage"] == "fitting" and "loss" in epochs[-1]
    assert [record.figures for record in caplog.records if hasattr(record, "figures")] == epochs
    assert "gcvqae: validation ndcg@100" in caplog.text and capsys.readouterr() == ("", "")
    n_before = len(epochs)
    gcvqae.update(model, table([("newcomer", "c0-1")]), callback=epochs.append)
    assert len(epochs) > n_before


def test_a_callback_can_end_the_training_as_ctrl_c_does():
    def enough(epoch):
        if epoch["epoch"] == 2:
            raise KeyboardInterrupt

    model = gcvqae.train(planted_log(), GCVQAE(width=8), callback=enough)
    assert model.report.interrupted and len(model.report.epochs) == 2
