"""From a log of clicks, plays or purchases to evaluated, saved and served recommendations."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gcvqae.errors import GcvqaeError, GcvqaeWarning
from gcvqae.support.version import VERSION

if TYPE_CHECKING:
    from gcvqae import models as models
    from gcvqae import spark as spark
    from gcvqae.data.log import Log as Log
    from gcvqae.data.public import load_public as load_public
    from gcvqae.data.reading.events import read as read
    from gcvqae.data.sample import sample_shop as sample_shop
    from gcvqae.experiments.compare import compare as compare
    from gcvqae.experiments.compare import evaluate as evaluate
    from gcvqae.experiments.tuning import tune as tune
    from gcvqae.fitting.changes import forget as forget
    from gcvqae.fitting.changes import update as update
    from gcvqae.fitting.train import train as train
    from gcvqae.recommender import Recommender as Recommender
    from gcvqae.recommender import load as load
    from gcvqae.serving.onnx_export import export_onnx as export_onnx

__version__ = VERSION

# Each name loads on first use, so that the command line starts at once and scoring never loads PyTorch.
_HOMES = {
    "Log": "data.log",
    "Recommender": "recommender",
    "compare": "experiments.compare",
    "evaluate": "experiments.compare",
    "export_onnx": "serving.onnx_export",
    "forget": "fitting.changes",
    "load": "recommender",
    "load_public": "data.public",
    "read": "data.reading.events",
    "sample_shop": "data.sample",
    "train": "fitting.train",
    "tune": "experiments.tuning",
    "update": "fitting.changes",
}
__all__ = ["GcvqaeError", "GcvqaeWarning", "models", "spark", *_HOMES]


def __getattr__(name: str) -> Any:
    if name in ("models", "spark"):
        return import_module(f"gcvqae.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"gcvqae.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
