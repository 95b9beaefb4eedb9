"""What the times of a log are worth to the default model, on a split by time.

python benchmarks/by_time.py LOG...
"""

import sys

from harness import header, row

import gcvqae
from gcvqae.models import Hybrid

MODELS = {"default": Hybrid(), "no trend": Hybrid(trend=0), "blind to time": Hybrid(trend=0, recency=0)}

header("log", "users", *MODELS, "popular")
for path in sys.argv[1:]:
    comparison = gcvqae.compare(path, MODELS, split="time")
    found = [comparison.outcomes[name].evaluation.to_dict() for name in (*MODELS, "popular")]
    row(path, len(comparison.holdout), *(f"{f['ndcg@100']:.3f} ± {f['ndcg@100_se']:.3f}" for f in found))
