"""Comparing, its report, tuning, and the paper's reproduction."""

import json

import numpy as np
import pandas as pd
import pytest
import pytrec_eval
from logs import planted_log, planted_pairs, table

import gcvqae
from gcvqae.experiments.paper.plan import OURS, SETS, TABLE_2, Plan
from gcvqae.experiments.paper.report import write_reproduction
from gcvqae.experiments.paper.runs import paper_split, run_plan
from gcvqae.models import GCVQAE, MultVAE, SparseEASE

TAG = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def comparison():
    log = table((user, f"{item} {TAG}") for user, item in planted_pairs())
    return gcvqae.compare(log, ["gcvqae", MultVAE(learning_rate=1e6), "ease"])


def test_a_failure_loses_no_other_result_and_popularity_is_always_there(comparison, tmp_path):
    assert set(comparison.outcomes) == {"gcvqae", "ease", "popular"} and "NaN" in comparison.failures["mult-vae"]
    assert comparison.p_values["popular"] < 0.001 and comparison.best != "popular"
    comparison.write(tmp_path / "r.json")
    comparison.write(tmp_path / "r.csv")
    rows, frame = json.loads((tmp_path / "r.json").read_text())["models"], pd.read_csv(tmp_path / "r.csv")
    assert [row["model"] for row in rows] == frame["model"].tolist() == [*comparison.outcomes, "mult-vae"]
    assert rows[0]["ndcg@100_low"] < rows[0]["ndcg@100"] < rows[0]["ndcg@100_high"] and rows[0]["fit_seconds"] > 0


def test_equal_models_are_not_told_apart():
    found = gcvqae.compare(planted_log(), {"one": "ease", "two": "ease"})
    assert found.p_values["two"] == 1 and "over two could be chance" in found.verdict


def test_trec_eval_scores_the_runs_as_we_do(comparison, tmp_path):
    comparison.write_runs(tmp_path)
    with (tmp_path / "qrels.txt").open() as qrels:
        judge = pytrec_eval.RelevanceEvaluator(pytrec_eval.parse_qrel(qrels), {"ndcg_cut.100"})
    for name, outcome in comparison.outcomes.items():
        with (tmp_path / f"{name}.trec").open() as file:
            run = pytrec_eval.parse_run(file)
        assert all((np.diff(list(scores.values())) < 0).all() for scores in run.values())
        found = np.mean([user["ndcg_cut_100"] for user in judge.evaluate(run).values()])
        assert found == pytest.approx(outcome.evaluation["ndcg@100"])


def test_the_report_in_a_browser(comparison, page, tmp_path):
    comparison.write_report(path := tmp_path / "report.html")
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    assert page.inner_text("#verdict") == comparison.verdict
    assert page.locator("#results tbody td:first-child").all_inner_texts() == list(comparison.outcomes)
    assert page.locator("svg:visible").count() == 4 and "mult-vae failed" in page.inner_text("#notes")
    assert TAG in page.locator(".sample li").first.inner_text() and page.locator("img").count() == 0
    assert requests == [path.as_uri()]
    assert "every other model" not in comparison.verdict and "mult-vae did not finish" in comparison.verdict

    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("[...document.querySelectorAll('html, .wide')].every(e => e.scrollWidth <= e.clientWidth)")
    assert all(cell.bounding_box()["width"] > 300 for cell in page.locator("#results td:visible, .sample > div").all())


def test_results_and_reports_show_as_html_in_a_notebook(comparison, page):
    model = gcvqae.train(table((user, f"{item} {TAG}") for user, item in planted_pairs()), "ease")
    evaluation = comparison.outcomes["ease"].evaluation
    expected = {
        "item_id": model.recommend(all_users=True),
        "validation users": model.report,
        "240 users": model,
        f"{evaluation['ndcg@100']:.4f} ±": evaluation,
        comparison.verdict: comparison,
    }
    for words, shown in expected.items():
        page.set_content(shown._repr_html_())
        assert words in page.inner_text("body") and 1 < page.locator("tr").count() <= 21
        assert page.locator("img").count() == 0


def test_tuning_never_ends_below_the_defaults(shop):
    tuned, plain = gcvqae.tune(shop, "sparse-ease", trials=8), gcvqae.train(shop, "sparse-ease")
    assert tuned.report.validation["sparse-ease"]["ndcg@100"] > plain.report.validation["sparse-ease"]["ndcg@100"]
    assert tuned.options == SparseEASE(**tuned.report.tuned)


def test_tuning_prunes_and_keeps_to_its_minutes(shop, capsys):
    gcvqae.tune(shop, GCVQAE(width=16), trials=10, progress=True)
    assert "pruned" in capsys.readouterr().err
    gcvqae.tune(shop, "ease", minutes=0, split="interactions", progress=True)
    assert capsys.readouterr().err.count("Trial") == 1


def test_the_papers_split_keeps_three_kinds_of_user_apart():
    validation, test = paper_split(planted_log())
    groups = set(validation.train.seen.nonzero()[0]), set(validation.users), set(test.users)
    assert list(map(len, groups)) == [192, 24, 24] and len(set.union(*groups)) == 240


def test_the_full_plan_covers_table_2_with_five_seeds_for_the_vae_family():
    jobs = [job for data in SETS for job in Plan().jobs(data)]
    assert len(TABLE_2) == 24 and set(TABLE_2) <= {(job.data, job.model) for job in jobs}
    assert {job.seed for job in jobs if (job.data, job.model) == ("lastfm", OURS)} == set(range(5))


def test_a_quick_reproduction_resumes_and_writes_every_table(tmp_path):
    said = []
    run_plan(Plan(("ml-1m",), ("ablation",), quick=True), tmp_path, None, None, said.append)
    run_plan(Plan(("ml-1m",), quick=True), tmp_path, None, None, said.append)
    assert len(said) == len(Plan(quick=True).jobs("ml-1m"))
    text = write_reproduction(tmp_path).read_text()
    assert all(
        title in text for title in ("synthetic", "Table 1", "Table 2", "Figure 3", "Figure 4", "Figure 5", "chosen")
    )
    assert len(list(tmp_path.glob("*.svg"))) == 3
    with pytest.raises(gcvqae.GcvqaeError, match="quick runs"):
        run_plan(Plan(), tmp_path, tmp_path, None, said.append)
