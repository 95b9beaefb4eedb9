"""Every file that a release saved still opens, and gives the lists that it gave then."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file
from scipy.sparse import csr_array
from scipy.special import expit, log_softmax

import gcvqae
from gcvqae.data.histories import Histories
from gcvqae.io import version_1
from gcvqae.models import registry

FIRST_RELEASE = Path(__file__).with_name("released") / "0.1.0"
NOW_IN_THE_WEIGHTS = "trend", "recency"
FILES = sorted(Path(__file__).with_name("released").glob("*/*.gcvqae"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_it_opens_whole_and_gives_its_lists(path):
    model, expected = gcvqae.load(path, "cpu"), json.loads(path.with_suffix(".json").read_text())
    options = {name: value for name, value in expected["options"].items() if name not in NOW_IN_THE_WEIGHTS}
    assert model.options.model_dump(include=set(options)) == options
    assert [len(model.users), len(model.items), len(model.log)] == expected["sizes"]
    assert model.report.best_epoch == expected["best_epoch"]
    for query, columns in expected["lists"]:
        result = model.recommend(**query)
        assert result["score"] == pytest.approx(columns.pop("score"), abs=2e-3)
        assert {name: result[name] for name in columns} == columns


def test_the_files_are_there():
    assert len({path.stem for path in FILES} & set(registry())) >= 16


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_it_can_be_saved_again_and_updated(path, tmp_path):
    model = gcvqae.load(path)
    again = gcvqae.load(model.save(tmp_path / "m.gcvqae"))
    assert list(again.recommend(history=model.items[:3])) == list(model.recommend(history=model.items[:3]))
    assert again.report == model.report and again.users == model.users
    if model.users and model.options.name in ("hybrid", "gcvqae", "ease"):
        updated = gcvqae.update(again, {"user_id": model.users[:1], "item_id": ["999"]})
        assert len(updated.log) == len(model.log) + 1 and len(updated.recommend(model.users[0], k=3)) == 3


def test_the_ranker_of_version_1_gives_the_scores_that_it_gave(tmp_path):
    """Against that version's formula, on the features in its order."""
    with safe_open(FIRST_RELEASE / "hybrid.gcvqae", "numpy") as file:
        arrays, metadata = {name: file.get_tensor(name) for name in file.offset_keys()}, file.metadata()
    arrays["weights/choice"] = np.array(-1)
    save_file(arrays, tmp_path / "m.gcvqae", metadata | {"checksum": version_1.checksum(metadata, arrays)})
    model, old = gcvqae.load(tmp_path / "m.gcvqae"), {name[8:]: array for name, array in arrays.items()}
    found = model.recommend(history=model.items[:3], k=20)
    items, x = [model.items.index(item) for item in found["item_id"]], np.arange(40) < 3

    def terms(part):
        weights = csr_array(tuple(old[f"{part}.weights.{name}"] for name in ("values", "columns", "starts")), (40, 40))
        return weights.toarray()[x][:, items]

    def squash(scores):
        return np.sign(scores) * np.log1p(100 * abs(scores))

    logits = model.scorer.model.network.score(Histories.of_items([np.arange(3)], 40).liked)[0, items]
    blend, log_counts = 0.45 * logits + squash(terms("smooth").sum(0)), np.log(old["item_counts"])
    sums = terms("smooth").sum(0), terms("sharp").sum(0), x @ old["dense.matrix"][:, items]
    features = [blend - blend.max(), log_softmax(logits), np.log1p((terms("smooth") != 0).sum(0)), log_counts[items]]
    features += [np.log(3), log_counts[x].mean(), *map(squash, (*sums, np.linalg.norm(terms("smooth"), axis=0)))]
    standard = (np.stack(np.broadcast_arrays(*features), 1) - old["ranker.centre"]) / old["ranker.spread"]
    hidden = expit(standard @ old["ranker.first.weight"].T + old["ranker.first.bias"])
    expected = log_softmax(features[0] + standard @ old["ranker.direct"] + 4 * hidden @ old["ranker.output"])
    assert old["ranker.output"].any() and found["score"] == pytest.approx(expected, abs=1e-4)


def test_what_version_1_did_not_keep_is_not_made_up():
    with pytest.raises(gcvqae.GcvqaeError, match="needs every event"):
        gcvqae.evaluate(gcvqae.load(FIRST_RELEASE / "hybrid-rated-timed-titled.gcvqae").log, split="time")
    unchecked = gcvqae.load(FIRST_RELEASE / "hybrid-shared.gcvqae")
    assert "export the full model again" in unchecked.report.notes[-1]
    with pytest.raises(gcvqae.GcvqaeError, match="Export from the full model"):
        unchecked.for_sharing()
