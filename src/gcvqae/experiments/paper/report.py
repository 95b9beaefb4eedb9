"""The runs of a reproduction as Markdown tables and SVG plots, beside the paper's figures."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gcvqae.evaluation.metrics import DECIDING_METRIC
from gcvqae.evaluation.significance import interval
from gcvqae.experiments.paper import plan as paper
from gcvqae.experiments.paper.plan import METRICS, OURS, Job
from gcvqae.experiments.plots import bars, lines

Record = dict[str, Any]
_CONTRASTS = [(OURS, "mult-vae"), (OURS, "gc-vae"), (OURS, "vq-vae"), ("vq-vae", "gc-vae"), (OURS, "gcvqae-star")]


def _table(title: str, note: str, header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    if not rows:
        return ""
    rule = ["---"] * len(header)
    text = ["| " + " | ".join(map(str, row)) + " |" for row in (header, rule, *rows)]
    return "\n".join([f"## {title}", "", note, "", *text, "", ""])


def _short(figure: float | np.floating) -> str:
    return f"{figure:.3f}".replace("0.", ".", 1)


def _mean_and_spread(figures: list[float]) -> str:
    spread = np.std(figures, ddof=1) if len(figures) > 1 else 0.0
    return f"{_short(np.mean(figures))} ± {_short(spread)}"


def _quality(record: Record) -> float:
    return float(record["test"][DECIDING_METRIC])


def _curve(record: Record) -> list[float]:
    return [epoch[DECIDING_METRIC] for epoch in record["curve"] if DECIDING_METRIC in epoch]


class _Results:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.records = {path.stem: json.loads(path.read_text()) for path in (folder / "runs").glob("*.json")}
        self.sizes = {data: self.records[f"{data}.data"] for data in paper.SETS if f"{data}.data" in self.records}
        family = {(data, model): self.seeds(data, model) for data in paper.SMALL_SETS for model in paper.VAE_FAMILY}
        self.family = {key: runs for key, runs in family.items() if runs}

    def one(self, *job: Any, **named: Any) -> Record | None:
        return self.records.get(Job(*job, **named).name)

    def seeds(self, data: str, model: str) -> list[Record]:
        found: list[Record] = []
        while True:
            record = self.one(data, model, seed=len(found))
            if not record:
                return found
            found.append(record)

    def plot(self, name: str, svg: str) -> str:
        (self.folder / f"{name}.svg").write_text(svg, encoding="utf-8")
        return f"![{name.replace('-', ' ')}]({name}.svg)\n\n"

    def table_1(self) -> str:
        rows = []
        for data, size in self.sizes.items():
            ours = size["users"], size["items"], size["likes"]
            cells = [f"{mine:,} ({theirs:,})" for mine, theirs in zip(ours, paper.TABLE_1[data], strict=True)]
            rows.append([data, *cells, size["test_users"]])
        note = "Ours, with the paper's in brackets. ML-1M's likes are its ratings of 4 and 5; the paper counts all."
        return _table("Table 1: the data", note, ["set", "users", "items", "likes", "test users"], rows)

    def table_2(self) -> str:
        def row(data: str, model: str, runs: list[Record]) -> list[str]:
            ours = [_short(np.mean([run["test"][metric] for run in runs])) for metric in METRICS]
            theirs = paper.TABLE_2.get((data, model))
            if theirs:
                ours = [f"{mine} ({_short(figure)})" for mine, figure in zip(ours, theirs, strict=True)]
            notes = []
            if len(runs) > 1:
                notes.append(f"mean of {len(runs)} seeds")
            capped = next((run for run in runs if run["capped_at_seconds"] is not None), None)
            if capped:
                notes.append(f"capped at {capped['capped_at_seconds'] / 60:g} min, {len(capped['curve'])} epochs")
            return [f"`{model}`", *ours, "; ".join(notes)]

        header = ["model", "NDCG@20", "NDCG@100", "capped Recall@50", ""]
        text = ""
        for data in self.sizes:
            runs_by_model = {model: self.seeds(data, model) for model in paper.TABLE_2_MODELS}
            rows = [row(data, model, runs) for model, runs in runs_by_model.items() if runs]
            text += _table(f"Table 2: {data}", "The paper's figure is in brackets.", header, rows)
        return text

    def figure_3(self) -> str:
        series = {}
        for data in paper.SMALL_SETS:
            runs = [self.one(data, OURS, {"group_size": size}) for size in paper.GROUP_SIZES]
            if all(runs):
                series[data] = paper.GROUP_SIZES, [_quality(run) for run in runs if run]
        if not series:
            return ""
        rows = [[data, *map(_short, scores)] for data, (_, scores) in series.items()]
        header = ["set", *(f"K = {size}" for size in paper.GROUP_SIZES)]
        text = _table("Figure 3: group size", f"Test NDCG@100 of `{OURS}`, one seed.", header, rows)
        return text + self.plot("group-size", lines(series, "group size K", "NDCG@100", log_x=True))

    def figure_4(self) -> str:
        sets = [data for data in paper.SMALL_SETS if all((data, model) in self.family for model in paper.VAE_FAMILY)]
        if not sets:
            return ""
        scores = {}  # for each model, sets x seeds
        for model in paper.VAE_FAMILY:
            scores[model] = [[_quality(run) for run in self.family[data, model]] for data in sets]
        rows = [[f"`{model}`", *map(_mean_and_spread, found)] for model, found in scores.items()]
        rows += [[f"`{a}` less `{b}`", *(self._gap(data, a, b) for data in sets)] for a, b in _CONTRASTS]
        note = (
            "Test NDCG@100: the mean and standard deviation over seeds. A difference is of each test user's mean over "
            "seeds, with its paired 95% interval."
        )
        means = {model: [float(np.mean(seeds)) for seeds in found] for model, found in scores.items()}
        text = _table("Figure 4: ablation", note, ["model", *sets], rows)
        return text + self.plot("ablation", bars(sets, means, "", "NDCG@100"))

    def _gap(self, data: str, *models: str) -> str:
        first, second = (np.mean([run["per_user"] for run in self.family[data, model]], 0) for model in models)
        differences = first - second
        low, high = interval(differences)
        return f"{differences.mean():+.4f} ({low:+.4f} to {high:+.4f})"

    def figure_5(self) -> str:
        runs = {model: self.one("ml-1m", model, epochs=paper.CONVERGENCE_EPOCHS) for model in (OURS, "gcvqae-star")}
        curves = {model: _curve(run) for model, run in runs.items() if run}
        if not curves:
            return ""
        rows = [
            [f"`{model}`", _short(max(curve)), np.argmax(curve) + 1, _short(curve[-1]), len(curve)]
            for model, curve in curves.items()
        ]
        header = ["model", "best", "in epoch", "last", "in epoch"]
        note = "Validation NDCG@100 on ml-1m, never stopping early."
        text = _table("Figure 5: with and without sampling", note, header, rows)
        series = {model: (range(1, len(curve) + 1), curve) for model, curve in curves.items()}
        return text + self.plot("convergence", lines(series, "epoch", "validation NDCG@100"))

    def latent_use(self) -> str:
        def row(data: str, model: str, runs: list[Record]) -> list[str]:
            found = [run["curve"][run["best_epoch"] - 1] | run["latent"] for run in runs]
            forms = {"active_units": ".0f", "units": ".0f", "perplexity": ".0f", "sigma": ".2f", "zeta": ".2f"}
            means = {key: np.mean([figures[key] for figures in found]) for key in forms if key in found[0]}
            cells = [format(means[key], form) if key in means else "" for key, form in forms.items()]
            return [data, f"`{model}`", *cells]

        note = (
            "Means over seeds. A unit is active if its mean varies by more than 0.01 between test users. Perplexity is "
            "how many equally likely codes the codebook acts as, out of 256. Sigma and zeta are from the kept epoch."
        )
        header = ["set", "model", "active units", "of", "code perplexity", "sigma", "mean size of zeta"]
        rows = [row(data, model, runs) for (data, model), runs in self.family.items()]
        return _table("Posterior collapse", note, header, rows)

    def search(self) -> str:
        rows = []
        for model, settings in paper.SEARCH.items():
            found = [self.one("ml-1m", model, changes) for changes in settings]
            runs = [run for run in found if run]
            if len(runs) < 2:
                continue
            best = max(runs, key=lambda run: max(_curve(run)))
            for run in runs:
                setting = " ".join(f"{key}={value}" for key, value in run["changes"].items()) or "defaults"
                chosen = "chosen" if run is best else ""
                rows.append([f"`{model}`", setting, _short(max(_curve(run))), _short(_quality(run)), chosen])
        note = "NDCG@100 on ml-1m, one seed, one change at a time. The validation users choose."
        return _table("What the paper leaves open", note, ["model", "setting", "validation", "test", ""], rows)


def write_reproduction(folder: Path) -> Path:
    """README.md and its plots, from whichever runs the folder holds."""
    results = _Results(folder)
    text = "# GC-VQAE's experiments, repeated\n\nWritten by `gcvqae reproduce`.\n\n"
    if any(size["synthetic"] for size in results.sizes.values()):
        text += "**These are quick runs on synthetic data. They say nothing about the paper.**\n\n"
    text += results.table_1() + results.table_2()
    text += results.figure_3() + results.figure_4() + results.figure_5()
    text += results.latent_use() + results.search()
    page = folder / "README.md"
    page.write_text(text.rstrip() + "\n", encoding="utf-8")
    return page
