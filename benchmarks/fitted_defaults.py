"""A search around the defaults that follow a log: python benchmarks/fitted_defaults.py LOG MODEL [--items FILE]

It moves one option at a time away from its default, and judges on the validation of `train`. Give training logs only.
"""

import argparse

from harness import header, row

import gcvqae
from gcvqae.evaluation.metrics import DECIDING_METRIC
from gcvqae.fitting.fit import trainer_for, validated
from gcvqae.models import Options, options_for
from gcvqae.training.run import running

STEP = 1.4  # a whole number is halved and doubled instead


def neighbouring(value: float) -> list[float]:
    if isinstance(value, int):
        return [value // 2, max(2 * value, 1)]
    return [round(value / STEP, 3), round(value * STEP, 3)] if value else [0.05, 0.1]


def search(log: gcvqae.Log, asked: Options) -> None:
    with running(seed=0) as run:
        trainer = trainer_for(asked, log, run)
        defaults, holdout = trainer.options, trainer.validation_for(trainer.part_of_log(log))

    def quality(seed: int = 0, **changes: float) -> float:
        with running(seed) as run:
            trainer = trainer_for(defaults.replace(**changes), log, run)
            return validated(trainer, holdout)[1][DECIDING_METRIC]

    def change(name: str, value: float) -> str:
        try:
            return f"{value}: {quality(**{name: value}) - usual:+.4f}"
        except gcvqae.GcvqaeError:
            return f"{value}: not allowed"

    usual = quality()
    print(f"Validation {DECIDING_METRIC} is {usual:.4f}, and {quality(seed=1):.4f} with another seed.")
    header("option", "default", "lower", "higher")
    for name in asked.unset():
        value = getattr(defaults, name)
        if type(value) in (int, float) and name not in defaults.unused():
            row(name, str(value), *(change(name, other) for other in neighbouring(value)))


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("log")
parser.add_argument("model", help="gcvqae, gcvqae-next or hybrid")
parser.add_argument("--items")
parser.add_argument("--ordered", action="store_true", default=None)
arguments = parser.parse_args()
events = gcvqae.read(arguments.log, items=arguments.items, ordered=arguments.ordered)
search(events.grouped(), options_for(arguments.model))
