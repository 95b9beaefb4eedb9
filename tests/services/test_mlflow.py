"""The MLflow example, with a store in a folder and MLflow's own server on loopback."""

import os
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
from logs import planted_pairs, write_csv
from servers import wait_until

import gcvqae

EXAMPLE = Path(__file__).parents[2] / "examples/mlflow_run.py"


def test_the_example_logs_metrics_and_a_model_that_is_served(tmp_path, monkeypatch, free_port):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    import mlflow

    log = write_csv(tmp_path / "log.csv", planted_pairs())
    command = subprocess.check_output([sys.executable, EXAMPLE, log, "ease"], text=True).splitlines()[-1]
    (run,) = mlflow.search_runs(output_format="list")
    assert run.data.metrics["ndcg_at_10"] == pytest.approx(gcvqae.evaluate(log, "ease")["ndcg@10"])
    assert run.data.metrics["ease/fitting/epoch"] == 1 and not list(tmp_path.rglob("*.pkl"))

    port = str(free_port())
    asked, replies = {"dataframe_records": [{"user_id": "u1"}]}, []

    def is_answered():
        with suppress(httpx.TransportError):
            replies.append(httpx.post(f"http://127.0.0.1:{port}/invocations", json=asked, timeout=60, trust_env=False))
        return replies or server.poll() is not None

    with subprocess.Popen(
        [*shlex.split(command), "--host", "127.0.0.1", "--port", port], start_new_session=True
    ) as server:
        try:
            wait_until(is_answered)
        finally:
            os.killpg(server.pid, signal.SIGKILL)
    served = [row["item_id"] for row in replies[0].raise_for_status().json()["predictions"]]
    assert served == gcvqae.train(log, "ease").recommend("u1")["item_id"]
