"""Metrics against trec_eval, the splits, and the paired tests."""

import numpy as np
import pytest
import pytrec_eval
from hypothesis import given, settings
from hypothesis import strategies as st
from logs import lists_by_user, planted_log, planted_pairs, table
from scipy import stats
from scipy.sparse import csr_array

import gcvqae
from gcvqae.evaluation.backtest import fold_of
from gcvqae.evaluation.periods import periods_of
from gcvqae.evaluation.significance import holm, interval, paired_p_value
from gcvqae.evaluation.splits import hidden_part, split_log, validation_split

TREC_NAMES = {"ndcg": "ndcg_cut", "recall": "recall", "precision": "P", "map": "map_cut", "hit_rate": "success"}


@pytest.mark.parametrize("k", [1, 5, 100])
def test_metrics_match_trec_eval(k):
    model = gcvqae.train(planted_log(), "sparse-ease")
    history = [(f"new{user}", item) for user, item in planted_pairs(40, seed=1)[::2]]
    target = [(f"new{user}", item) for user, item in planted_pairs(40, seed=2)] + [("newu3", "not in the catalogue")]
    wanted = {}
    for user, item in set(target) - set(history):
        wanted.setdefault(user, {})[item] = 1
    lists = lists_by_user(model.recommend(history=table(history), k=k))
    run = {user: {item: -float(rank) for rank, item in enumerate(items)} for user, items in lists.items()}
    measures = {f"{name}.{k}" for name in TREC_NAMES.values()} | {"recip_rank", "num_rel_ret"}
    expected = pytrec_eval.RelevanceEvaluator(wanted, measures).evaluate(run)

    found = model.evaluate(table(target), table(history), cutoffs=[k]).to_dict()
    for ours, theirs in ({name: f"{trec}_{k}" for name, trec in TREC_NAMES.items()} | {"mrr": "recip_rank"}).items():
        values = [user[theirs] for user in expected.values()]
        assert (found[f"{ours}@{k}"], found[f"{ours}@{k}_se"]) == pytest.approx((np.mean(values), stats.sem(values)))
    capped = [expected[user]["num_rel_ret"] / min(k, len(wanted[user])) for user in wanted]
    assert found[f"capped_recall@{k}"] == pytest.approx(np.mean(capped))
    assert found[f"coverage@{k}"] == len({item for items in lists.values() for item in items}) / 60
    likes = [item for _, item in planted_pairs()]
    novelty = [np.mean([-np.log2(likes.count(item) / 240) for item in items]) for items in lists.values()]
    assert found[f"novelty@{k}"] == pytest.approx(np.mean(novelty))


def test_a_target_of_strangers_is_refused():
    with pytest.raises(gcvqae.GcvqaeError, match="No user of the target"):
        gcvqae.train(planted_log(), "popular").evaluate(table([("stranger", "c0-0")]))


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(st.lists(st.integers(0, 30), min_size=1, max_size=8), st.integers(0, 99))
def test_a_fifth_is_hidden_and_turns_do_not_overlap(lengths, seed):
    full = (np.arange(30) < np.array(lengths)[:, None]).astype(np.float32)
    turns = [hidden_part(csr_array(full), seed, turn).toarray() for turn in range(5)]
    for hidden in turns:
        assert (hidden <= full).all()
        assert hidden.sum(1).tolist() == [max(length // 5, int(length > 1)) for length in lengths]
    assert sum(turns)[np.array(lengths) >= 5].max(initial=0) <= 1


@pytest.mark.parametrize("split", ["users", "interactions", "validation"])
def test_no_target_is_in_training_or_in_a_history(split):
    log = planted_log()
    holdout = validation_split(log, 0) if split == "validation" else split_log(log, split, 0)
    trained, shown = holdout.train.seen[holdout.users], holdout.queries.histories.seen.to_scipy()
    assert holdout.wanted.multiply(trained).nnz == holdout.wanted.multiply(shown).nnz == 0
    assert (holdout.wanted + shown != log.liked[holdout.users]).nnz == 0
    assert (trained.nnz > 0) == (split == "interactions")


def test_a_split_by_time_has_no_future_in_training():
    pairs = planted_pairs() + planted_pairs(seed=1)
    times = 1_600_000_000 + 3600 * np.random.default_rng(0).integers(50, size=len(pairs))
    log, first = gcvqae.read(table(pairs, timestamp=times)), {}
    for pair, time in zip(pairs, times, strict=True):
        first[pair] = min(time, first.get(pair, time))
    holdout, users, items = (
        fold_of(log.grouped(), *periods_of(log, None, None, 1), False),
        log.users.values.to_pylist(),
        log.items.values.to_pylist(),
    )
    trained = [first[users[user], items[item]] for user, item in zip(*holdout.train.seen.nonzero(), strict=True)]
    targets = [
        first[users[holdout.users[row]], items[item]] for row, item in zip(*holdout.wanted.nonzero(), strict=True)
    ]
    assert max(trained) < min(targets) and len(trained) + len(targets) == len(first)
    assert holdout.train.times.max() < min(targets) and holdout.queries.histories.times.max() < min(targets)
    with pytest.raises(gcvqae.GcvqaeError, match="needs times"):
        gcvqae.evaluate(planted_log(), "popular", split="time")


def test_intervals_and_paired_tests_match_scipy():
    first, second = np.random.default_rng(0).random((2, 30))
    assert paired_p_value(first, second) == pytest.approx(stats.ttest_rel(first, second).pvalue)
    assert interval(first) == pytest.approx(tuple(stats.ttest_1samp(first, 0).confidence_interval()))
    assert paired_p_value(first, first) == 1
    assert holm({"a": 0.01, "b": 0.04, "c": 0.03, "d": 0.9}) == pytest.approx(
        {"a": 0.04, "c": 0.09, "b": 0.09, "d": 0.9}
    )
