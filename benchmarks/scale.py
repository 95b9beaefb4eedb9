"""How time and memory grow, on seeded synthetic logs with a long tail and planted tastes.

python benchmarks/scale.py [ROWS...]
"""

import resource
import sys
import time

import numpy as np
import pyarrow as pa

import gcvqae

TASTES = 1000


def synthetic_log(rows: int) -> gcvqae.Log:
    """Twenty rows a user and ten an item. Four in five are from the user's own slice of the catalogue."""
    random, n_items = np.random.default_rng(0), rows // 10
    users = (random.random(rows) ** 1.5 * (rows // 20)).astype(np.int64)
    items = (random.random(rows) ** 3 * n_items).astype(np.int64)
    own = random.random(rows) < 0.8
    items[own] += users[own] % TASTES - items[own] % TASTES
    return gcvqae.read(pa.table({"user_id": users, "item_id": items}))


gcvqae.train(gcvqae.sample_shop(100), epochs=1)  # loads the kernels
print("| rows | users | items | sparse-ease fit | gcvqae epoch | peak memory |\n|---|---|---|---|---|---|")
for rows in map(int, sys.argv[1:] or [10**6, 10**7]):
    log, started = synthetic_log(rows), time.perf_counter()
    gcvqae.train(log, "sparse-ease", epochs=1)
    fit = time.perf_counter() - started
    epoch = gcvqae.train(log, "gcvqae", epochs=1).report.epochs[0]["epoch_seconds"]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
    print(
        f"| {rows:,} | {log.shape[0]:,} | {log.shape[1]:,} | {fit:.1f} s | {epoch:.1f} s | {peak:.1f} GB |", flush=True
    )
