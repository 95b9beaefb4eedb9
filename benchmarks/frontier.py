"""Accuracy against training time, for us and the peers, as a table and as the chart in the docs."""

from collections import defaultdict

from accuracy import IALS, SLIM
from harness import HERE, Split, header, row, run_peer, timed
from matplotlib import rc_context
from matplotlib.figure import Figure
from speed import ALS

import gcvqae

# The numbers of epochs to try. None is the default training: validation, early stopping and the refit. `hybrid`
# validates for its ranker even with a number, so all its times are of two trainings.
OURS = {"hybrid": (1, None), "gcvqae": (1, 4, 16), "wmf": (2, 4, 10), "sparse-ease": (1,)}
Points = dict[str, list[tuple[float, float]]]


def frontier(split: Split) -> None:
    header("model", "setting", "NDCG@100", "seconds")
    points: Points = defaultdict(list)

    def note(name: str, setting: object, ndcg: float, seconds: float) -> None:
        points[name].append((seconds, ndcg))
        row(name, setting, ndcg, f"{seconds:.1f}")

    runs = [("implicit", "ALS", "fit", ALS[split.name] | {"iterations": sweeps}) for sweeps in (3, 6, 15)]
    runs += [("irspack", "iALS", "IALS", IALS[split.name] | {"train_epochs": sweeps}) for sweeps in (3, 6, 16)]
    runs += [("irspack", "RP3beta", "RP3beta", {"beta": 0.3, "top_k": 200})]
    runs += [("irspack", "SLIM", "SLIM", {"alpha": SLIM[split.name], "l1_ratio": 0.005})]
    for peer, name, job, settings in runs:
        found = run_peer(peer, split, job, **settings)
        note(f"{peer} {name}", settings, found["ndcg@100"], found["fit"])
    for name, counts in OURS.items():
        gcvqae.train(gcvqae.sample_shop(100), name, epochs=1)  # loads the kernels
        for epochs in counts:
            model, seconds = timed(gcvqae.train, split.train, name, epochs=epochs)
            note(name, f"epochs={epochs}", split.evaluate(model)["ndcg@100"], seconds)
    draw(points, split.name)


def draw(points: Points, data: str) -> None:
    figure = Figure(figsize=(7.5, 4), layout="constrained")
    axes = figure.subplots()
    for name, pairs in points.items():
        style = {"marker": "o"} if name in OURS else {"marker": "s", "linestyle": "--", "markerfacecolor": "white"}
        axes.plot(*zip(*pairs, strict=True), label=name, **style)
    axes.set(xscale="log", xlabel="Training time in seconds", ylabel="NDCG@100")
    axes.set_title(f"{data.title()}: ours filled, peers hollow")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center", frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "gcvqae"}):
        figure.savefig(HERE.parent / f"docs/frontier-{data}.svg", metadata={"Date": None})
