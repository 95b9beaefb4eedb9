"""Two ranks under torchrun, on loopback."""

import os
import subprocess
import sys

import pyarrow.parquet
import pytest
from logs import LOOPBACK, assert_same_weights, planted_pairs, write_csv
from scipy.sparse import save_npz

import gcvqae
from gcvqae.evaluation.splits import learnable_holdout, shuffled_users, without_users

SCRIPT = """
import os, gcvqae
from gcvqae.models.hybrid import recipes
from gcvqae.training import checkpoints, progress
from scipy.sparse import load_npz

rank, log = os.environ["RANK"], gcvqae.read(load_npz("train.npz"))
gcvqae.train(log, "gcvqae", epochs=30, distributed=True).save(f"network-{rank}.gcvqae")
gcvqae.train(log, "sparse-ease", epochs=1, device="cpu", distributed=True).save(f"linear-{rank}.gcvqae")
recipes._MEMBERS = 1
timed = gcvqae.train(gcvqae.sample_shop(100), gcvqae.models.Hybrid(width=16, passes=2), device="cpu", distributed=True)
timed.save(f"timed-{rank}.gcvqae")


def die(self, epochs_done):
    if 28 < epochs_done:
        raise InterruptedError


checkpoints.SECONDS_APART = checkpoints._WORK_PER_WRITE = 0
for progress.Observer.advance in (die, lambda self, epochs_done: print("at", int(epochs_done))):
    try:
        gcvqae.train(log, "gcvqae", epochs=30, distributed=True, checkpoints=rank).save(f"resumed-{rank}.gcvqae")
    except InterruptedError:
        pass
for model, seed in (("wmf", 0), ("gcvqae", int(rank))):
    try:
        gcvqae.train(log, model, seed=seed, distributed=True)
    except gcvqae.GcvqaeError as error:
        print(error)
"""


def torchrun(folder, *words):
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": LOOPBACK}
    done = subprocess.run(
        [*launch, "--nproc-per-node", "2", *map(str, words)],
        cwd=folder, env=environment, capture_output=True, text=True, timeout=240,
    )  # fmt: skip
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """The folder that the ranks saved their models in, what they printed, and users that they never saw."""
    folder, log = tmp_path_factory.mktemp("ranks"), gcvqae.sample_shop(6000)
    users = shuffled_users(log.liked, seed=0)[:4000]
    holdout = learnable_holdout(log, users, without_users(log, users), seed=0)
    save_npz(folder / "train.npz", holdout.train.liked)
    (folder / "script.py").write_text(SCRIPT)
    return folder, torchrun(folder, "script.py").stdout, holdout


def test_ranks_end_with_the_same_network_and_score_as_one_process_does(shared):
    folder, _, holdout = shared
    first, second = (gcvqae.load(folder / f"network-{rank}.gcvqae") for rank in range(2))
    assert_same_weights(first, second)
    assert first.report.epochs[0]["bytes_sent"] > 0
    alone = gcvqae.train(holdout.train.liked, "gcvqae", epochs=30)
    together, single = (holdout.evaluate(model.scorer)["ndcg@100"] for model in (first, alone))
    assert together == pytest.approx(single, rel=0.01)


def test_ranks_end_with_the_same_network_that_sees_order(shared):
    first, second = (gcvqae.load(shared[0] / f"timed-{rank}.gcvqae") for rank in range(2))
    assert first.options.order == "times" and first.report.epochs[0]["bytes_sent"] > 0
    assert_same_weights(first, second)


def test_shared_columns_are_those_of_one_process(shared):
    alone = gcvqae.train(shared[2].train.liked, "sparse-ease", epochs=1, device="cpu")
    together = gcvqae.load(shared[0] / "linear-1.gcvqae")
    assert_same_weights(together, alone)
    assert together.report.epochs[0]["bytes_sent"] > 0


def test_ranks_resume_from_the_leads_folder_alone(shared):
    folder, printed, _ = shared
    assert "at 28" in printed and "at 27" not in printed and not (folder / "1").exists()
    assert_same_weights(gcvqae.load(folder / "resumed-1.gcvqae"), gcvqae.load(folder / "network-0.gcvqae"))


def test_ranks_refuse_what_they_cannot_share(shared):
    assert shared[1].count("wmf trains in one process") == shared[1].count("The ranks differ") == 2


def test_the_commands_train_once_and_write_parts(tmp_path):
    write_csv(tmp_path / "log.csv", planted_pairs())
    done = torchrun(tmp_path, "-m", "gcvqae", "train", "log.csv", "-o", "m.gcvqae")
    assert done.stdout.count("validation users") == done.stderr.count("Saved") == 1
    (parts := tmp_path / "lists.parquet").mkdir()
    gcvqae.load(tmp_path / "m.gcvqae").recommend(history=[]).write(parts / "part-00002-of-00003.parquet")
    torchrun(tmp_path, "-m", "gcvqae", "recommend", "m.gcvqae", "--all-users", "-k", 3, "-o", parts)
    found, expected = (
        pyarrow.parquet.read_table(parts),
        gcvqae.load(tmp_path / "m.gcvqae").recommend(all_users=True, k=3),
    )
    assert len(list(parts.iterdir())) == 2 and found["user_id"].to_pylist() == expected["user_id"]
    assert found["score"].to_pylist() == pytest.approx(expected["score"], abs=1e-3)
