"""Time `gcvqae.read` against pandas' Arrow engine and polars, each of which also numbers the ids, on synthetic logs.

    python benchmarks/reading.py [--rows 20000000] [--repeats 3]

Each measurement runs in a fresh process. Imports are left out of the time, but not out of the peak memory.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

READERS = "gcvqae", "pandas", "polars"
ID_PREFIXES = {"integer ids": ("", ""), "text ids": ("user-", "SKU-")}


def write_log(path: Path, rows: int, prefixes: tuple[str, str]) -> None:
    """Rows in random order: 100 for each user on average, over a long-tailed catalogue."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.csv

    random = np.random.default_rng(0)
    users = random.integers(1, rows // 100 + 2, rows)
    items = (random.random(rows) ** 3 * (rows // 400 + 1)).astype(np.int64) + 1
    columns = [
        pc.binary_join_element_wise(prefix, pa.array(ids).cast(pa.string()), "")
        for prefix, ids in zip(prefixes, (users, items), strict=True)
    ]
    with path.open("wb") as file:
        file.write(b"user_id,item_id\n")
        plain = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
        pyarrow.csv.write_csv(pa.table(columns, ["user_id", "item_id"]), file, plain)


def measure(reader: str, path: Path) -> tuple[float, float, tuple[int, int, int]]:
    """Seconds, peak megabytes, and the numbers of rows, users and items."""
    # pyarrow imports pandas on first use where it is installed, so every reader loads it before timing starts.
    import pandas as pd
    import polars as pl

    if reader == "gcvqae":
        from gcvqae import read

        start = time.perf_counter()
        log = read(path)
        found = len(log), *log.shape
    elif reader == "polars":
        start = time.perf_counter()
        # It numbers text as it reads it. Integers that are close together can stand as their own numbers.
        is_text = pl.scan_csv(path).collect_schema()["user_id"] == pl.String
        types = {name: pl.Categorical(name) if is_text else pl.Int32 for name in ("user_id", "item_id")}
        ids = pl.read_csv(path, schema_overrides=types)
        found = len(ids), *ids.select(pl.all().n_unique()).row(0)
    else:
        start = time.perf_counter()
        frame = pd.read_csv(path, engine="pyarrow")
        user_indices, users = pd.factorize(frame["user_id"])
        _, items = pd.factorize(frame["item_id"])
        found = len(user_indices), len(users), len(items)
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return seconds, peak / 1e6, found


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    print(f"{arguments.rows:,} synthetic rows, median of {arguments.repeats}\n")
    print(f"| Log | {' | '.join(READERS)} |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "log.csv"
        for kind, prefixes in ID_PREFIXES.items():
            in_fresh_process(write_log, path, arguments.rows, prefixes)
            runs = [in_fresh_process(measure, reader, path) for reader in READERS * arguments.repeats]
            assert len({found for _, _, found in runs}) == 1, "the readers disagree"
            by_reader = (zip(*runs[first :: len(READERS)], strict=True) for first in range(len(READERS)))
            cells = (f"{median(seconds):.1f} s, {median(peaks) / 1000:.1f} GB" for seconds, peaks, _ in by_reader)
            print(f"| {kind} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
