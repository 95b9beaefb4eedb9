"""Our time and a peer's for the same job, one after the other."""

import sys
from itertools import product

import numpy as np
from accuracy import IALS, SLIM
from harness import WORK, Split, agreement, header, measured, row, run_peer, timed

import gcvqae
from gcvqae.models import options_for

ALS = {
    "ml-1m": {"factors": 64, "regularization": 50, "alpha": 5},
    "gowalla": {"factors": 256, "regularization": 100, "alpha": 30},
}
WMF_SWEEPS = 10
_VAE = {"latent_dimension": 400, "train_batch_size": 500}  # RecBole counts the means and the variances
_PAIRS = {"train_batch_size": 8192}
# RecBole's model and settings, and ours at the same size.
EPOCHS = {
    "MultiVAE": (_VAE, {"mult-vae": {"batch_size": 500}, "gcvqae-paper": {"batch_size": 500}, "gcvqae": {}}),
    "CDAE": ({"embedding_size": 200, "train_batch_size": 500}, {"cdae": {"batch_size": 500}}),
    "NeuMF": (
        _PAIRS | {"mlp_embedding_size": 128, "train_neg_sample_args": {"distribution": "uniform", "sample_num": 4}},
        {"neumf": {}},
    ),
    "NGCF": (_PAIRS, {"ngcf": {"batch_size": 8192}}),
}


def _fit(split: Split, model: str, epochs: int, **options: object) -> tuple[gcvqae.Recommender, float]:
    gcvqae.train(gcvqae.sample_shop(100), options_for(model, options), epochs=1)  # loads the kernels
    return timed(gcvqae.train, split.train, options_for(model, options), epochs=epochs)


def fits(split: Split) -> None:
    header("fit", "NDCG@100", "seconds")
    found = {"implicit ALS": run_peer("implicit", split, "fit", **ALS[split.name])}
    found["irspack iALS"] = run_peer("irspack", split, "IALS", **IALS[split.name])
    if split.name == "ml-1m":
        found["irspack SLIM"] = run_peer("irspack", split, "SLIM", alpha=SLIM[split.name], l1_ratio=0.005)
    for name, figures in found.items():
        row(name, figures["ndcg@100"], f"{figures['fit']:.2f}")
    for name, count in (("wmf", WMF_SWEEPS), ("slim", 1), ("sparse-ease", 1)):
        model, seconds = _fit(split, name, count)
        row(name, split.evaluate(model)["ndcg@100"], f"{seconds:.2f}")


def whole_job(split: Split) -> None:
    """The default `gcvqae train`, from start-up to saved file, and our quickest fits, beside implicit's."""
    header("job", "NDCG@100", "seconds")
    for sweeps in (3, 15):
        peer = run_peer("implicit", split, "fit", **ALS[split.name], iterations=sweeps)
        row(f"implicit ALS, {sweeps} sweeps", peer["ndcg@100"], f"{peer['fit']:.2f}")
    for name, count, options in (("sparse-ease", 1, {"neighbours": 10}), ("sparse-ease", 1, {}), ("wmf", 3, {})):
        model, seconds = _fit(split, name, count, **options)
        row(f"{name}, {options or f'epochs={count}'}", split.evaluate(model)["ndcg@100"], f"{seconds:.2f}")
    path, seconds, peak = split.trained("hybrid")
    row(f"`gcvqae train`, all of it ({peak:.2f} GB)", split.evaluate(gcvqae.load(path))["ndcg@100"], f"{seconds:.2f}")


def time_limits(split: Split) -> None:
    header("--minutes", "whole command", "model", "NDCG@100")
    for minutes in (0.1, 0.3, 1):
        path, seconds, _ = split.trained("hybrid", "--minutes", str(minutes))
        model = gcvqae.load(path)
        row(str(minutes), f"{seconds:.0f} s", model.report.notes[-1], split.evaluate(model)["ndcg@100"])


def epochs(split: Split) -> None:
    header("one epoch", "ours", "RecBole's model", "its time", "ratio")
    for theirs, (settings, ours) in list(EPOCHS.items())[: 1 if split.name == "gowalla" else None]:
        peer = run_peer("recbole", split, theirs, **settings)["epoch"]
        for name, options in ours.items():
            if (name, split.name) == ("mult-vae", "gowalla"):  # it is gcvqae-paper less one layer
                continue
            records = _fit(split, name, 5 if name == "gcvqae" else 1, **options)[0].report.epochs
            seconds = np.median([record["epoch_seconds"] for record in records])
            row(name, f"{seconds:.2f} s", theirs, f"{peer:.2f} s", f"{peer / seconds:.1f}x")


def queries(split: Split) -> None:
    header("model", "top 10 for one history, median", "top 100 for every user", "of the exact top 10", "top 100")
    if not (split.arrays / "als.npz").exists():
        run_peer("implicit", split, "fit", **ALS[split.name])
    paths = {name: split.model_file(name) for name in ("hybrid", "sparse-ease")}  # so that no training comes between
    for name, index in (("implicit ALS", False), ("implicit ALS, with an index", True)):
        peer = run_peer("implicit", split, "query", index=index)
        exact = f"{peer['top_10']:.2%}", f"{peer['top_100']:.2%}"
        row(name, f"{1000 * peer['latency']:.2f} ms", f"{peer['everyone']:.2f} s", *exact)
    histories = [split.train.items.values.take(codes).to_pylist() for codes in split.history_codes(500)]
    for name, path in paths.items():
        model = gcvqae.load(path)
        model.warm_up()
        latency = np.median([timed(model.recommend, history=items)[1] for items in histories])
        seconds = timed(model.recommend, all_users=True, k=100)[1]
        exact = (agreement(model, model.users[::12], k) for k in (10, 100))
        row(name, f"{1000 * latency:.2f} ms", f"{seconds:.2f} s", *exact)


def everyone(split: Split) -> None:
    """Our whole command, to a Parquet file, and implicit's exact scoring in memory. They take turns."""
    header("top 100 for every user", "median of five", "least", "most")
    if not (split.arrays / "als.npz").exists():
        run_peer("implicit", split, "fit", **ALS[split.name], iterations=3)
    command = "recommend", split.model_file("hybrid"), "--all-users", "-k", 100, "-o", WORK / "lists.parquet"
    turns = [
        (run_peer("implicit", split, "everyone")["everyone"], measured(sys.executable, "-m", "gcvqae", *command)[1])
        for _ in range(5)
    ]
    for name, seconds in zip(("implicit ALS", "gcvqae recommend"), np.transpose(turns), strict=True):
        row(name, *(f"{statistic(seconds):.2f} s" for statistic in (np.median, min, max)))


def ranks(split: Split) -> None:
    """One process on one thread, and two ranks of one thread each, on loopback."""
    header("model", "ranks", "NDCG@100", "whole command", "epochs", "one epoch", "sent by a rank in an epoch")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", 2]
    for name, (count, launch) in product(("hybrid", "sparse-ease"), enumerate([[sys.executable], torchrun], 1)):
        words = "train", split.folder / "train.csv", "-o", (path := WORK / "ranks.gcvqae"), "--model", name
        seconds, model = measured(*launch, "-m", "gcvqae", *words, "--threads", 1)[1], gcvqae.load(path)
        records = model.report.epochs
        epoch, sent = (np.median([record.get(key, 0) for record in records]) for key in ("epoch_seconds", "bytes_sent"))
        figures = f"{seconds:.1f} s", len(records), f"{epoch:.2f} s", f"{sent / 1e6:.0f} MB"
        row(name, count, split.evaluate(model)["ndcg@100"], *figures)
