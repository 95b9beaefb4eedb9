"""Seeded synthetic logs with a long tail and planted tastes."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from gcvqae.io.results import write_tables

ITEMS_PER_TASTE = 1000
_GOLDEN = 0.618034
_BLOCK_ROWS = 5_000_000


def synthetic_log(
    folder: Path, rows: int, n_items: int | None = None, timed: bool = False, n_users: int | None = None
) -> Path:
    """By default, a user for every 20 rows and an item for every 100. A file already in `folder` is reused.

    Three rows in five come from the user's main taste, one from a second taste, and one from the whole catalogue.
    """
    n_users = n_users or rows // 20
    n_items = n_items or rows // 100
    path = folder / f"synthetic-{rows}-{n_users}-{n_items}{'-timed' * timed}.parquet"
    if path.exists():
        return path
    random = np.random.default_rng(0)
    n_tastes = max(1, n_items // ITEMS_PER_TASTE)
    tastes = random.integers(n_tastes, size=(n_users, 2))
    user_ids = random.permutation(n_users)
    item_ids = random.permutation(n_items + n_tastes)  # so that neighbours in taste are not neighbours in memory

    def block(size: int) -> pa.Table:
        users = (random.random(size) ** 1.5 * n_users).astype(np.int64)
        items = (random.random(size) ** 3 * n_items).astype(np.int64)
        source = random.random(size)
        taste = tastes[users, (source > 0.6).astype(int)]
        items += (source < 0.8) * (taste - items % n_tastes)  # an item's taste is its remainder
        columns = {"user_id": user_ids[users], "item_id": item_ids[items]}
        if timed:  # each item has a season, within two years
            days = 730 * ((items * _GOLDEN % 1 + random.normal(0, 0.2, size)) % 1)
            columns["timestamp"] = 1_600_000_000 + (86_400 * days).astype(np.int64)
        return pa.table(columns)

    write_tables((block(min(_BLOCK_ROWS, rows - start)) for start in range(0, rows, _BLOCK_ROWS)), path)
    return path
