"""How a peer's script is called: FOLDER JOB SETTINGS. It prints one JSON object."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from scipy.sparse import csr_matrix, load_npz

FOLDER, JOB, SETTINGS = Path(sys.argv[1]), sys.argv[2], json.loads(sys.argv[3])
TRAIN, HISTORY = (csr_matrix(load_npz(FOLDER / f"{name}.npz")) for name in ("train", "history"))


def timed(action: Callable[[], Any]) -> tuple[Any, float]:
    started = time.perf_counter()
    return action(), time.perf_counter() - started


def report(**figures: float) -> None:
    print("figures=" + json.dumps(figures))  # marked, since peers print progress too
