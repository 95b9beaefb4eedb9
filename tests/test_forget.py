"""Erasing users and retiring items."""

import numpy as np
import pytest
from commands import run  # noqa: F401 (a fixture)
from logs import assert_same_weights, planted_catalogue, planted_pairs, table, timed

import gcvqae
from gcvqae.models import GCVQAENext

SECRET = [("ana@example.org", item) for item in ("c0-1", "c1-1", "her own playlist")]


@pytest.mark.parametrize("name", ["ease", "sparse-ease", "popular"])
def test_a_model_that_refits_is_as_if_the_user_had_never_been(name):
    forgotten = gcvqae.forget(gcvqae.train(table(SECRET + planted_pairs()), name), "ana@example.org")
    never = gcvqae.train(table(planted_pairs()), forgotten.options)
    assert_same_weights(forgotten, never)
    assert (forgotten.items, forgotten.saved.data_digest) == (never.items, never.saved.data_digest)


def test_of_hybrid_only_the_network_and_the_recipe_stay(shop_model):
    users = shop_model.users[:50]
    forgotten = gcvqae.forget(shop_model, users)
    assert forgotten.items == shop_model.items
    old, new = shop_model.saved.weights, forgotten.saved.weights
    assert old.keys() == new.keys()
    kept = {name for name in new if np.array_equal(old[name], new[name])}
    assert {"network.items.weight", "ranker.output"} <= kept
    assert not kept & {"smooth.weights.values", "after.values", "facts.trend", "popularity", "network.history_lengths"}
    assert len(gcvqae.update(forgotten, timed([(users[0], "rug")], [1800])).events(users[0])) == 1


def test_an_item_that_only_the_user_liked_stays_in_a_catalogue_with_no_vector():
    pairs = SECRET + planted_pairs()
    model = gcvqae.train(table(pairs), GCVQAENext(width=8), items=planted_catalogue(pairs), ordered=True, epochs=1)
    forgotten = gcvqae.forget(model, "ana@example.org")
    vectors = {row["item_id"]: row["vector"] for row in model.item_vectors()}
    assert "her own playlist" in forgotten.items and vectors.pop("her own playlist")
    assert {row["item_id"]: row["vector"] for row in forgotten.item_vectors()} == vectors


def test_a_condition_does_not_keep_the_id(tmp_path):
    log = gcvqae.read(table(SECRET + planted_pairs()), where={"user_id": ["ana@example.org", "u1", "u2"]})
    path = gcvqae.forget(gcvqae.train(log, "popular"), "ana@example.org").save(tmp_path / "m.gcvqae")
    assert b"ana@" not in path.read_bytes() and gcvqae.load(path).saved.reading.where == ("user_id=u1", "user_id=u2")


@pytest.mark.parametrize(
    "content",
    [
        "u1\nu2\n",
        "Erasure requests\nExported: 2025-01-31\nuser_id,reason\nu1,a\n  \nu2,b\n",
        "To erase\n\nuser_id\nu1 \nu2 \n",
        "user_id\nu1\n\nu2\n",
        "Requested;Customer ID\n2025-01-02;u1\n2025-01-03;u2\n",
        "id,note\nu1,a\nu2,b\n",
    ],
)
@pytest.mark.filterwarnings("error::gcvqae.GcvqaeWarning")
def test_a_file_of_users(content, tmp_path):
    (tmp_path / "users.csv").write_text(content)
    model = gcvqae.train(table(planted_pairs(9)), "popular")
    assert set(model.users) - set(gcvqae.forget(model, tmp_path / "users.csv").users) == {"u1", "u2"}


def test_the_command_clears_working_files_and_only_our_own(run, tmp_path):  # noqa: F811
    assert run("tune log.csv -o m.gcvqae --model ease --trials 1") == 0
    gcvqae.load("m.gcvqae").save("m.interrupted.gcvqae")
    for name in ("gcvqae-0123456789abcdef/1-epochs.resume", "theirs/notes.txt"):
        (path := tmp_path / "m.gcvqae.checkpoints" / name).parent.mkdir(parents=True)
        path.write_text("u1")
    assert run("forget m.gcvqae --user u1 --user nobody --item c0-1") == 0
    assert "does not have 1 of the 2 users" in run.said and "Forgot 1 users, 1 items" in run.said
    left = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if path.is_file()}
    assert left == {"log.csv", "m.gcvqae", "m.gcvqae.checkpoints/theirs/notes.txt"}


def test_the_command_refuses_and_loses_nothing(run, tmp_path):  # noqa: F811
    run("train log.csv -o m.gcvqae --model popular")
    before = (tmp_path / "m.gcvqae").read_bytes()
    (tmp_path / "two.csv").write_text("u1,u2\nu3,u4\n")
    assert "Nothing was forgotten" in run("forget m.gcvqae --user nobody")
    assert "No like would be left" in run("forget m.gcvqae --users log.csv")
    assert "Add a header" in run("forget m.gcvqae --users two.csv")
    assert "is not a model" in run("forget m.gcvqae --user u1 -o log.csv")
    assert run("forget m.gcvqae --user u1 -o new.gcvqae") == 0 and "still holds them" in run.said
    assert (tmp_path / "m.gcvqae").read_bytes() == before
    for content in ("u1\n", ""):  # a standing list that has been applied already
        (tmp_path / "gone.txt").write_text(content)
        assert run("forget new.gcvqae --users gone.txt") == 0 and "Forgot 0 users" in run.said
