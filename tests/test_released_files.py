"""Every file that a release saved still opens, and gives the lists that it gave then."""

import json
from pathlib import Path

import pytest

import gcvqae
from gcvqae.models import registry

FILES = sorted(Path(__file__).with_name("released").glob("*/*.gcvqae"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_it_opens_whole_and_gives_its_lists(path):
    model, expected = gcvqae.load(path, "cpu"), json.loads(path.with_suffix(".json").read_text())
    assert model.options.model_dump(include=set(expected["options"])) == expected["options"]
    assert [len(model.users), len(model.items), len(model.log)] == expected["sizes"]
    assert model.report.best_epoch == expected["best_epoch"]
    for query, columns in expected["lists"]:
        result = model.recommend(**query)
        assert result["score"] == pytest.approx(columns.pop("score"), abs=2e-3)
        assert {name: result[name] for name in columns} == columns


def test_the_files_are_there():
    assert len({path.stem for path in FILES} & set(registry())) >= 16
