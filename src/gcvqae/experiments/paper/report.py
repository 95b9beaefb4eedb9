"""The runs of a reproduction as Markdown tables and SVG plots, beside the paper's figures."""

import json
from collections.abc import Iterable, Sequence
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


def _table(title: str, note: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    if not (rows := list(rows)):
        return ""
    text = ["| " + " | ".join(map(str, row)) + " |" for row in (header, ["---"] * len(header), *rows)]
    return "\n".join([f"## {title}", "", note, "", *text, "", ""])


def _short(figure: float | np.floating) -> str:
    return f"{figure:.3f}".replace("0.", ".", 1)


def _quality(record: Record) -> float:
    return float(record["test"][DECIDING_METRIC])


def _curve(record: Record) -> list[float]:
    return [epoch[DECIDING_METRIC] for epoch in record["curve"] if DECIDING_METRIC in epoch]


class _Results:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.records = {path.stem: json.loads(path.read_text()) for path in (folder / "runs").glob("*.json")}
        self.sizes = {data: self.records[key] for data in paper.SETS if (key := f"{data}.data") in self.records}
        family = ((data, model) for data in paper.SMALL_SETS for model in paper.VAE_FAMILY)
        self.family = {key: runs for key in family if (runs := self.seeds(*key))}

    def one(self, *job: Any, **named: Any) -> Record | None:
        return self.records.get(Job(*job, **named).name)

    def seeds(self, data: str, model: str) -> list[Record]:
        found: list[Record] = []
        while record := self.one(data, model, seed=len(found)):
            found.append(record)
        return found

    def plot(self, name: str, svg: str) -> str:
        (self.folder / f"{name}.svg").write_text(svg, encoding="utf-8")
        return f"![{name.replace('-', ' ')}]({name}.svg)\n\n"

    def table_1(self) -> str:
        rows = (
            [
                data,
                *(
                    f"{size[key]:,} ({theirs:,})"
                    for key, theirs in zip(("users", "items", "likes"), paper.TABLE_1[data], strict=True)
                ),
                size["test_users"],
            ]
            for data, size in self.sizes.items()
        )
        note = "Ours, with the paper's in brackets. ML-1M's likes are its ratings of 4 and 5; the paper counts all."
        return _table("Table 1: the data", note, ["set", "users", "items", "likes", "test users"], rows)

    def table_2(self) -> str:
        def row(data: str, model: str, runs: list[Record]) -> list[str]:
            ours = [_short(np.mean([run["test"][metric] for run in runs])) for metric in METRICS]
            if theirs := paper.TABLE_2.get((data, model)):
                ours = [f"{mine} ({_short(figure)})" for mine, figure in zip(ours, theirs, strict=True)]
            notes = [f"mean of {len(runs)} seeds"] * (len(runs) > 1)
            if capped := next((run for run in runs if run["capped_at_seconds"] is not None), None):
                notes.append(f"capped at {capped['capped_at_seconds'] / 60:g} min, {len(capped['curve'])} epochs")
            return [f"`{model}`", *ours, "; ".join(notes)]

        header, note = ["model", "NDCG@20", "NDCG@100", "capped Recall@50", ""], "The paper's figure is in brackets."
        return "".join(
            _table(
                f"Table 2: {data}",
                note,
                header,
                (row(data, m, runs) for m in paper.TABLE_2_MODELS if (runs := self.seeds(data, m))),
            )
            for data in self.sizes
        )

    def figure_3(self) -> str:
        series = {}
        for data in paper.SMALL_SETS:
            runs = [self.one(data, OURS, {"group_size": size}) for size in paper.GROUP_SIZES]
            if all(runs):
                series[data] = paper.GROUP_SIZES, [_quality(run) for run in runs if run]
        rows = ([data, *map(_short, scores)] for data, (_, scores) in series.items())
        header = ["set", *(f"K = {size}" for size in paper.GROUP_SIZES)]
        text = _table("Figure 3: group size", f"Test NDCG@100 of `{OURS}`, one seed.", header, rows)
        return text and text + self.plot("group-size", lines(series, "group size K", "NDCG@100", log_x=True))

    def figure_4(self) -> str:
        sets = [data for data in paper.SMALL_SETS if all((data, model) in self.family for model in paper.VAE_FAMILY)]
        if not sets:
            return ""
        scores = {m: [[_quality(run) for run in self.family[data, m]] for data in sets] for m in paper.VAE_FAMILY}
        rows = [
            [f"`{m}`", *(f"{_short(np.mean(s))} ± {_short(np.std(s, ddof=int(len(s) > 1)))}" for s in found)]
            for m, found in scores.items()
        ]
        rows += [[f"`{a}` less `{b}`", *(self._gap(data, a, b) for data in sets)] for a, b in _CONTRASTS]
        note = (
            "Test NDCG@100: the mean and standard deviation over seeds. A difference is of each test user's mean over "
            "seeds, with its paired 95% interval."
        )
        means = {model: [float(np.mean(seeds)) for seeds in found] for model, found in scores.items()}
        return _table("Figure 4: ablation", note, ["model", *sets], rows) + self.plot(
            "ablation", bars(sets, means, "", "NDCG@100")
        )

    def _gap(self, data: str, *models: str) -> str:
        first, second = (np.mean([run["per_user"] for run in self.family[data, model]], 0) for model in models)
        return "{:+.4f} ({:+.4f} to {:+.4f})".format((first - second).mean(), *interval(first - second))

    def figure_5(self) -> str:
        runs = {model: self.one("ml-1m", model, epochs=paper.CONVERGENCE_EPOCHS) for model in (OURS, "gcvqae-star")}
        curves = {model: _curve(run) for model, run in runs.items() if run}
        rows = ([f"`{m}`", _short(max(c)), np.argmax(c) + 1, _short(c[-1]), len(c)] for m, c in curves.items())
        header = ["model", "best", "in epoch", "last", "in epoch"]
        text = _table(
            "Figure 5: with and without sampling", "Validation NDCG@100 on ml-1m, never stopping early.", header, rows
        )
        series = {model: (range(1, len(curve) + 1), curve) for model, curve in curves.items()}
        return text and text + self.plot("convergence", lines(series, "epoch", "validation NDCG@100"))

    def latent_use(self) -> str:
        def row(data: str, model: str, runs: list[Record]) -> list[str]:
            found = [run["curve"][run["best_epoch"] - 1] | run["latent"] for run in runs]
            forms = {"active_units": ".0f", "units": ".0f", "perplexity": ".0f", "sigma": ".2f", "zeta": ".2f"}
            cells = (
                format(np.mean([f[key] for f in found]), form) if key in found[0] else "" for key, form in forms.items()
            )
            return [data, f"`{model}`", *cells]

        note = (
            "Means over seeds. A unit is active if its mean varies by more than 0.01 between test users. Perplexity is "
            "how many equally likely codes the codebook acts as, out of 256. Sigma and zeta are from the kept epoch."
        )
        header = ["set", "model", "active units", "of", "code perplexity", "sigma", "mean size of zeta"]
        return _table("Posterior collapse", note, header, (row(*key, runs) for key, runs in self.family.items()))

    def search(self) -> str:
        rows = []
        for model, settings in paper.SEARCH.items():
            runs = [run for changes in settings if (run := self.one("ml-1m", model, changes))]
            for run in runs if len(runs) > 1 else []:
                setting = " ".join(f"{key}={value}" for key, value in run["changes"].items()) or "defaults"
                chosen = "chosen" if run is max(runs, key=lambda other: max(_curve(other))) else ""
                rows.append([f"`{model}`", setting, _short(max(_curve(run))), _short(_quality(run)), chosen])
        note = "NDCG@100 on ml-1m, one seed, one change at a time. The validation users choose."
        return _table("What the paper leaves open", note, ["model", "setting", "validation", "test", ""], rows)


def write_reproduction(folder: Path) -> Path:
    """README.md and its plots, from whichever runs the folder holds."""
    results = _Results(folder)
    text = "# GC-VQAE's experiments, repeated\n\nWritten by `gcvqae reproduce`.\n\n"
    if any(size["synthetic"] for size in results.sizes.values()):
        text += "**These are quick runs on synthetic data. They say nothing about the paper.**\n\n"
    sections = results.table_1, results.table_2, results.figure_3, results.figure_4, results.figure_5
    text += "".join(section() for section in (*sections, results.latent_use, results.search))
    (page := folder / "README.md").write_text(text.rstrip() + "\n", encoding="utf-8")
    return page
