"""Train and backtest under MLflow, and log a model that it can serve: python examples/mlflow_run.py LOG [MODEL]"""

import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import mlflow

import gcvqae


def tracked(name: str) -> str:
    """MLflow refuses @ and brackets in a metric's name."""
    return name.replace("@", "_at_").replace("(", "").replace(")", "")


def log_epoch(epoch: dict[str, Any]) -> None:
    """A part may train several times, so its steps are counted here."""
    part = f"{epoch.pop('model')}/{epoch.pop('stage')}"
    steps[part] += 1
    mlflow.log_metrics({tracked(f"{part}/{name}"): value for name, value in epoch.items()}, step=steps[part])


log, kind, steps = gcvqae.read(sys.argv[1]), sys.argv[2] if len(sys.argv) > 2 else "hybrid", Counter[str]()
with mlflow.start_run(), TemporaryDirectory() as folder:
    backtest = gcvqae.evaluate(log, kind, split="users" if log.times is None else "time")
    mlflow.log_metrics({tracked(name): value for name, value in backtest.figures().items()})
    model = gcvqae.train(log, kind, callback=log_epoch)
    mlflow.log_params({"model": kind} | model.options.model_dump())
    logged = mlflow.pyfunc.log_model(
        name="recommender",
        python_model=Path(__file__).with_name("mlflow_model.py"),  # as source, so that nothing is pickled
        artifacts={"file": str(model.save(Path(folder, "model.gcvqae")))},
        pip_requirements=[],  # it is served from an environment that has gcvqae
    )
print(f"mlflow models serve --env-manager local --model-uri {logged.model_uri}")
