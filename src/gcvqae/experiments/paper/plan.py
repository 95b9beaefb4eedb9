"""What the GC-VQAE paper reports, and the runs that repeat it."""

import json
from dataclasses import dataclass, field
from typing import Any

from gcvqae.errors import GcvqaeError

OURS = "gcvqae-paper"
METRICS = ("ndcg@20", "ndcg@100", "capped_recall@50")
TABLE_1 = {"lastfm": (1693, 16410, 82989), "ml-1m": (6940, 3952, 1000209), "gowalla": (29858, 40981, 1027370)}
SETS = tuple(TABLE_1)
SMALL_SETS = SETS[:2]
_TABLE_2_ROWS = {
    "wmf": (197, 268, 313, 268, 355, 411, 95, 159, 230),
    "slim": (203, 276, 315, 285, 364, 429, 115, 172, 257),
    "neumf": (207, 280, 324, 273, 362, 426, 113, 168, 253),
    "cmn": (211, 285, 321, 278, 384, 434, 116, 172, 255),
    "cdae": (217, 291, 327, 287, 374, 435, 121, 179, 269),
    "ngcf": (217, 296, 334, 298, 381, 439, 123, 182, 267),
    "mult-vae": (219, 295, 339, 299, 395, 452, 125, 186, 278),
    OURS: (233, 306, 357, 321, 407, 457, 125, 187, 286),
}
TABLE_2 = {
    (data, model): [figure / 1000 for figure in row[3 * place : 3 * place + 3]]
    for model, row in _TABLE_2_ROWS.items()
    for place, data in enumerate(SETS)
}
TABLE_2_MODELS = (*_TABLE_2_ROWS, "gcvqae", "hybrid")
VAE_FAMILY = ("mult-vae", "gc-vae", "vq-vae", "gcvqae-star", OURS)
QUANTISED = VAE_FAMILY[2:]
GROUP_SIZES = (2, 5, 10, 20, 40)
CONVERGENCE_EPOCHS = 60
PARTS = ("table2", "ablation", "group-size", "convergence", "search")

# What the paper leaves open. Both models get the same number of settings, the defaults among them.
_BOTH: list[dict[str, Any]] = [
    {},
    {"hidden": 200},
    {"latent": 100},
    {"dropout": 0.3},
    {"dropout": 0.7},
]
SEARCH = {
    OURS: [*_BOTH, {"codes": 16}, {"codes": 2048}, {"start_sigma": 0.1}],
    "mult-vae": [*_BOTH, {"kl_weight": 0.05}, {"kl_weight": 0.5}, {"start_sigma": 0.1}],
}


@dataclass(frozen=True)
class Job:
    data: str
    model: str
    changes: dict[str, Any] = field(default_factory=dict)
    seed: int = 0
    epochs: int | None = None  # None stops early

    @property
    def options(self) -> dict[str, Any]:
        """The paper's group size, then the job's own changes."""
        if self.model not in QUANTISED:
            return dict(self.changes)
        group_size = 10 if self.data == "lastfm" else 5
        return {"group_size": group_size} | self.changes

    @property
    def name(self) -> str:
        settings = [f"{key}={json.dumps(value)}" for key, value in self.options.items()]
        words = [self.data, self.model, *settings, f"seed={self.seed}"]
        if self.epochs:
            words.append(f"epochs={self.epochs}")
        return "_".join(words)


@dataclass(frozen=True)
class Plan:
    sets: tuple[str, ...] = SETS
    parts: tuple[str, ...] = PARTS
    seeds: int = 5
    quick: bool = False

    def __post_init__(self) -> None:
        for kind, given, known in (("data set", self.sets, SETS), ("part", self.parts, PARTS)):
            unknown = set(given) - set(known)
            if unknown:
                raise GcvqaeError(f"The paper has no {kind} {min(unknown)!r}. Choose from: {', '.join(known)}.")

    def jobs(self, data: str) -> list[Job]:
        """Each distinct run once. Experiments share the runs that they have in common."""
        small = data in SMALL_SETS
        n_seeds = min(self.seeds, 2) if self.quick else self.seeds
        seeds = range(n_seeds if small else 1)
        jobs = []
        if "ablation" in self.parts and small:
            jobs += [Job(data, model, seed=seed) for seed in seeds for model in VAE_FAMILY]
        if "table2" in self.parts:
            jobs += [Job(data, model) for model in TABLE_2_MODELS]
            jobs += [Job(data, model, seed=seed) for seed in seeds for model in ("mult-vae", OURS, "gcvqae")]
        if "group-size" in self.parts and small:
            jobs += [Job(data, OURS, {"group_size": size}) for size in GROUP_SIZES]
        if "convergence" in self.parts and data == "ml-1m":
            jobs += [Job(data, model, epochs=CONVERGENCE_EPOCHS) for model in (OURS, "gcvqae-star")]
        if "search" in self.parts and data == "ml-1m":
            jobs += [Job(data, model, changes) for model, settings in SEARCH.items() for changes in settings]
        return list({job.name: job for job in jobs}.values())
