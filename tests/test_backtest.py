"""Backtests, against figures that plain Python works out from the same lists."""

import json
import math
from collections import defaultdict
from datetime import UTC, date, datetime, timedelta
from statistics import fmean

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from commands import run  # noqa: F401 (a fixture)
from logs import lists_by_user

import gcvqae
from gcvqae.evaluation.backtest import Judged, mean_of_folds
from gcvqae.evaluation.metrics import Evaluation
from gcvqae.fitting.fit import fit
from gcvqae.io.results import Result

CUT, DAY = pd.Timestamp("2025-05-20"), pd.Timedelta("1D")


@pytest.fixture(scope="module")
def events():
    """Some items and users first come after the cut."""
    log = gcvqae.sample_shop(300)
    users, items = log.users.values.take(log.user_indices), log.items.values.take(log.item_indices)
    frame = pd.DataFrame({"user_id": users, "item_id": items, "time": pd.to_datetime(log.times, unit="s")})
    frame.loc[(frame["time"] >= CUT) & (frame.index % 10 == 0), "item_id"] = "launch"
    return frame


@pytest.fixture(scope="module")
def catalogue(events):
    items = sorted(set(events["item_id"]))
    return pd.DataFrame({"item_id": items, "brand": [f"b{len(item) % 5}" for item in items]})


def ndcg_of(lists, events, cut, days, repeats, k=10, kind=None):
    past, later = events[events["time"] < cut], events[events["time"].between(cut, cut + days * DAY, inclusive="left")]
    seen, scores = past.groupby("user_id")["item_id"].agg(set), []
    for user, taken in later[later["user_id"].isin(seen.index)].groupby("user_id")["item_id"]:
        wanted = (
            set(taken) & seen[user]
            if kind == "repeated"
            else set(taken) - (seen[user] if kind or not repeats else set())
        )
        if wanted:
            gain = sum(1 / math.log2(rank + 2) for rank, item in enumerate(lists.get(user, [])[:k]) if item in wanted)
            scores.append(gain / sum(1 / math.log2(rank + 2) for rank in range(min(k, len(wanted)))))
    return fmean(scores)


def lists_at(events, cut, model="ease", items=None, **request):
    trained = gcvqae.train(events[events["time"] < cut], model, items=items)
    return trained.recommend(all_users=True, **request)


@pytest.mark.parametrize("repeats", [False, True])
@pytest.mark.parametrize("model", ["ease", "repeat"])
def test_each_fold_is_a_training_on_its_past_judged_on_its_period(events, model, repeats):
    found = gcvqae.evaluate(
        events, model, split="time", cut=CUT, horizon="10d", folds=3, include_seen=repeats
    ).to_dict()
    by_kind = defaultdict(list)
    for number, fold in enumerate(found["folds"]):
        cut = CUT + 10 * number * DAY
        lists = lists_by_user(lists_at(events, cut, model, include_seen=repeats))
        assert fold["cut"] == cut.isoformat() and fold["ndcg@10"] == pytest.approx(
            ndcg_of(lists, events, cut, 10, repeats)
        )
        for kind in ("new", "repeated"):
            by_kind[kind].append(ndcg_of(lists, events, cut, 10, repeats, kind=kind))
    assert found["ndcg@10"] == pytest.approx(fmean(fold["ndcg@10"] for fold in found["folds"]))
    for kind, figures in by_kind.items():
        assert found[kind]["ndcg@10"] == pytest.approx(fmean(figures)) if repeats else kind not in found


def test_filters_and_rules_apply_and_a_forbidden_target_is_a_miss(events, catalogue):
    request = {
        "deny": ["rug", {"shopper-1": ["twine"], "shopper-2": ["candle"]}],
        "allow": sorted(set(events["item_id"]))[20:],
        "except_": "brand=b1",
        "max_per": "brand=3",
        "include_seen": True,
    }
    found = gcvqae.evaluate(
        gcvqae.read(events, items=catalogue), "ease", split="time", cut=CUT, horizon="2w", **request
    )
    lists = lists_by_user(lists_at(events, CUT, items=catalogue, **request))
    assert found["ndcg@10"] == pytest.approx(ndcg_of(lists, events, CUT, 14, True))
    model = gcvqae.train(events[events["time"] < CUT], "ease", items=catalogue)
    later = events[events["time"].between(CUT, CUT + 14 * DAY) & events["user_id"].isin(model.users)]
    assert model.evaluate(later, **request)["ndcg@10"] == pytest.approx(found["ndcg@10"])


@pytest.mark.parametrize("source", ["the log", "a catalogue"])
def test_a_later_item_is_known_ahead_only_from_a_catalogue(events, source, monkeypatch):
    titled, trained_on = events.assign(title=events["item_id"] + " for sale"), []
    log = gcvqae.read(titled) if source == "the log" else gcvqae.read(events, items=titled[["item_id", "title"]])
    monkeypatch.setattr("gcvqae.experiments.entrants.fit", lambda *given: trained_on.append(given[1]) or fit(*given))
    gcvqae.evaluate(log, "popular", split="time", cut=CUT)
    assert ("launch" in trained_on[0].items.values.to_pylist()) == (source == "a catalogue")
    assert set(trained_on[0].users.values.to_pylist()) == set(events[events["time"] < CUT]["user_id"])


@pytest.mark.parametrize("form", ["rank", "score", "rows", "dict", "trec"])
def test_another_systems_lists_meet_the_same_targets(events, form, tmp_path):
    theirs = lists_at(events, CUT, "wmf", k=10).to_pandas().query("user_id != 'shopper-7'")
    theirs.loc[theirs["rank"] == 2, "item_id"] = "launch"  # a hit, although no model here knows it
    theirs.loc[theirs["rank"] == 1, "item_id"] = "not in the log"
    lists, shuffled = lists_by_user(theirs.to_dict("records")), theirs.sample(frac=1, random_state=0)
    Result(pa.Table.from_pandas(shuffled)).write(tmp_path / "theirs.trec")
    forms = {
        "rank": shuffled.assign(score=0),
        "score": shuffled.drop(columns="rank"),
        "rows": theirs[["user_id", "item_id"]],
        "dict": lists,
        "trec": tmp_path / "theirs.trec",
    }
    found = gcvqae.compare(events, [], lists={"theirs": forms[form]}, split="time", cut=CUT, horizon="30d")
    assert found.outcomes["theirs"].evaluation["ndcg@10"] == pytest.approx(ndcg_of(lists, events, CUT, 30, False))
    assert found.metric == "ndcg@10" and set(found.outcomes) == {"theirs", "popular", "recent", "repeat"}


def test_given_lists_lose_what_is_seen_or_denied_and_may_differ_by_fold(events):
    cuts = [CUT, CUT + 14 * DAY]
    theirs = [lists_at(events, cut, k=40, include_seen=True).to_pandas() for cut in cuts]
    by_fold = pd.concat([frame.assign(fold=number) for number, frame in enumerate(theirs, 1)])
    found = gcvqae.compare(
        events, "ease", lists={"theirs": by_fold}, split="time", cut=CUT, horizon="2w", folds=2, deny="twine"
    )
    assert found.outcomes["theirs"].evaluation["ndcg@10"] == pytest.approx(found.outcomes["ease"].evaluation["ndcg@10"])
    assert "were items that their user had seen" in found.outcomes["theirs"].notes[0]


def test_a_saved_model_is_judged_only_after_its_last_event(events, tmp_path):
    fresh, stale = (gcvqae.train(events[events["time"] < cut], "ease") for cut in (CUT, CUT - 135 * DAY))
    entrants = {"fresh": fresh.save(tmp_path / "m.gcvqae"), "stale": stale}
    found = gcvqae.compare(events, "ease", lists=entrants, split="time", cut=CUT)
    assert found.outcomes["fresh"].evaluation.figures() == found.outcomes["ease"].evaluation.figures()
    assert (
        found.is_worse("stale", "fresh")
        and not found.is_worse("fresh", "stale")
        and not found.is_worse("fresh", "ease")
    )
    with pytest.raises(gcvqae.GcvqaeError, match="would know its targets"):
        gcvqae.compare(events, [], lists=entrants, split="time", cut=CUT - DAY)
    with pytest.raises(gcvqae.GcvqaeError, match="--split time"):
        gcvqae.compare(events, [], lists=entrants)


@pytest.mark.parametrize(
    "cut", ["20 May 2025", "20/05/2025", "1747699200", 1747699200, date(2025, 5, 20), datetime(2025, 5, 20, tzinfo=UTC)]
)
def test_a_cut_and_a_horizon_in_any_spelling(events, cut):
    for horizon in ("14d", "2 weeks", "336H", timedelta(14), pd.Timedelta("14D"), np.timedelta64(2, "W")):
        (fold,) = gcvqae.evaluate(events, "popular", split="time", cut=cut, horizon=horizon).to_dict()["folds"]
        assert (fold["cut"], fold["end"]) == ("2025-05-20T00:00:00", "2025-06-03T00:00:00")


def test_with_no_cut_the_last_fold_ends_with_the_log(events):
    first, last = gcvqae.evaluate(events, "popular", split="time", horizon="7d", folds=2).to_dict()["folds"]
    end = events["time"].max() + pd.Timedelta("1s")
    assert [first["cut"], first["end"], last["end"]] == [(end - days * DAY).isoformat() for days in (14, 7, 0)]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"cut": "2024-01-01"}, "No event is before the cut.*from 2025-01-01"),
        ({"cut": "2026-01-01"}, "No event is after the cut"),
        ({"cut": CUT, "horizon": "30d", "folds": 3}, "last of the 3 cuts"),
        ({"cut": "05/06/2025"}, "write a date such as"),
        ({"cut": "soon"}, "write a date such as"),
        ({"horizon": "14"}, "write a span such as"),
        ({"horizon": "3m"}, "write a span such as"),
        ({"horizon": "1s"}, "fewer than two earlier users"),
        ({"folds": 0}, "whole number"),
        ({"folds": 101}, "100 at most"),
        ({"split": "users", "folds": 2}, "go with --split time"),
        ({"split": "interactions", "include_seen": True}, "hides no repeat"),
        ({"lists": {"popular": [("shopper-1", "rug")]}}, "that no model here has"),
        ({"lists": {"../up": [("shopper-1", "rug")]}}, "letters and digits"),
        ({"lists": {"theirs": [("nobody", "rug")]}}, "for none of the users"),
    ],
)
def test_what_cannot_be_judged_is_refused(events, settings, cause):
    with pytest.raises(gcvqae.GcvqaeError, match=cause):
        gcvqae.compare(events, [], **{"split": "time"} | settings)


def test_a_user_in_several_folds_counts_once_in_the_error():
    scores = np.random.default_rng(0).random(50)
    fold = Judged(np.arange(50), Evaluation({"ndcg@10": scores}, {"coverage@10": 1}))
    assert mean_of_folds([fold] * 4).figures() == pytest.approx(fold.evaluation.figures())
    others = mean_of_folds([fold, fold._replace(users=50 + fold.users)]).figures()
    assert others["ndcg@10_se"] == pytest.approx(np.tile(scores, 2).std(ddof=1) / 10)


def test_the_commands(events, run, tmp_path, page):  # noqa: F811
    events.to_csv("events.csv", index=False)
    backtest = "events.csv --split time --cut 2025-05-20 --horizon 14d --folds 2 --include-seen"
    assert run(f"evaluate {backtest} --model repeat --json") == 0
    folds = json.loads(run.printed)["folds"]
    lists_at(events, CUT, k=20).write("theirs.csv")
    assert run(f"compare {backtest} --models none --lists theirs=theirs.csv --report r.html --runs runs -o r.json") == 0
    assert "against" not in run.printed.split("\n")[1] and "each user's own items" in run.printed
    assert "served every fold" in run.said and (tmp_path / "runs/fold-2/qrels.txt").exists()
    rows = {row["model"]: row for row in json.loads((tmp_path / "r.json").read_text())["models"]}
    assert rows["repeat"]["folds"] == folds and rows["theirs"]["repeated"]["recall@20"] < 0.1

    page.goto((tmp_path / "r.html").as_uri())
    shown = page.inner_text("body")
    assert "2025-06-03 to 2025-06-17" in shown and f"{folds[1]['ndcg@20']:.4f}" in shown
    assert f"{rows['repeat']['repeated']['recall@20']:.4f}" in shown

    for extra, n_trials in (("", 2), ("", 0), ("--deny theirs.csv", 2)):
        assert run(f"tune {backtest} --model repeat --trials 2 -o t.gcvqae {extra}") == 0
        assert run.said.count("Trial") == n_trials
