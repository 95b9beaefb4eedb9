"""Training models on part of a log, each as `train` would, and judging them on the rest."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from gcvqae.data.log import Log
from gcvqae.errors import GcvqaeError
from gcvqae.evaluation.metrics import CUTOFFS, Evaluation
from gcvqae.experiments import entrants
from gcvqae.experiments.comparison import Comparison
from gcvqae.experiments.given_lists import GivenLists
from gcvqae.experiments.judge import Judge, Split
from gcvqae.fitting.fit import read_likes
from gcvqae.io.model_file import is_meant_as_model
from gcvqae.models import DEFAULT, Options, Popular, Recent, Repeat, options_for
from gcvqae.recommender import Recommender, load
from gcvqae.scoring.filters import Limits
from gcvqae.support.access import files_read
from gcvqae.support.places import Url, place_of
from gcvqae.training.run import running

DEFAULT_MODELS = (DEFAULT, "gcvqae", "sparse-ease", "wmf")
_NAME = r"\w[\w .+-]{0,59}"  # it becomes the name of a file


def evaluate(
    log: Any,
    model: str | Options = DEFAULT,
    *,
    split: str = "users",
    cut: Any = None,
    horizon: Any = None,
    folds: int = 1,
    include_seen: bool = False,
    allow: Any = None,
    deny: Any = None,
    only: Any = None,
    except_: Any = None,
    max_per: Any = None,
    cutoffs: Sequence[int] = CUTOFFS,
    seed: int = 0,
    **settings: Any,
) -> Evaluation:
    """Split a log, train on one side, and measure on the other.

    The filters and rules are those of `Recommender.recommend`. A target that they forbid counts as a miss.

    Args:
        log: A `Log`, or anything that `gcvqae.read` takes.
        model: A model's name, or its options.
        split: "users", "interactions", "time", "last" or "new-items".
        cut: By time: when the first fold's targets start, as a date, a datetime or text. By default the last fold ends
            with the log.
        horizon: By time: how long each fold lasts, such as "14d" or a timedelta. By default they share what follows
            the cut, or the last fifth of the events.
        folds: By time: how many follow each other. The model is trained anew for each.
        include_seen: By time or last: repeats are targets, and lists may hold seen items.
        cutoffs: The lengths of list to measure.
        seed: Decides the split and the training.
        settings: The `device`, `threads`, `progress` and `callback` of `gcvqae.train`.
    """
    options, limits = options_for(model), Limits(allow, deny, only, except_, max_per, include_seen)
    with running(seed, **settings) as run:
        judge = Judge(read_likes(log), Split(split, cut, horizon, folds, seed), limits, cutoffs)
        return entrants.of_options(judge, options, run).evaluation


def compare(
    log: Any,
    models: Sequence[str | Options] | Mapping[str, str | Options] = DEFAULT_MODELS,
    *,
    lists: Mapping[str, Any] | None = None,
    split: str = "users",
    cut: Any = None,
    horizon: Any = None,
    folds: int = 1,
    include_seen: bool = False,
    allow: Any = None,
    deny: Any = None,
    only: Any = None,
    except_: Any = None,
    max_per: Any = None,
    minutes: float | None = None,
    seed: int = 0,
    **settings: Any,
) -> Comparison:
    """Judge several models, and the plain rules, on one split. One model's failure does not lose the others.

    The other arguments are those of `gcvqae.evaluate`.

    Args:
        models: Names or options. A dict gives them labels, to compare settings of one model.
        lists: By name, entrants that are not trained here: a file, frame or dict of another system's lists, or a saved
            model that has learnt nothing from after the cut.
        minutes: A cap on each model's search for its best epoch.
    """
    rules = [Popular(), *([Recent(), Repeat()] if split in ("time", "last") else [])]
    to_train = {rule.name: rule for rule in rules} | _labelled(models)
    log = read_likes(log)
    with files_read() as files:
        ready = {name: _ready_entrant(name, source, log, to_train) for name, source in (lists or {}).items()}
    given = [entrant for entrant in ready.values() if isinstance(entrant, GivenLists)]
    saved = {name: entrant for name, entrant in ready.items() if isinstance(entrant, Recommender)}
    k = min([CUTOFFS[-1], *(each.longest for each in given)])  # or a short list would lose for its length alone
    other_items = [each.items for each in given] + [model.catalogue.ids for model in saved.values()]
    limits = Limits(allow, deny, only, except_, max_per, include_seen)
    judge = Judge(log, Split(split, cut, horizon, folds, seed), limits, [*CUTOFFS, k], other_items)
    judge.origin = judge.origin.including(files, *(model.origin.files for model in saved.values()))
    for name, model in saved.items():
        entrants.require_blind(judge, name, model)

    outcomes, failures = {each.name: entrants.of_given(judge, each) for each in given}, {}
    outcomes |= {name: entrants.of_saved(judge, model) for name, model in saved.items()}
    with running(seed, **settings) as run:
        run.seconds = None if minutes is None else 60 * minutes
        outcomes[Popular.name] = entrants.of_options(judge, to_train.pop(Popular.name), run)
        for name, options in to_train.items():
            try:
                outcomes[name] = entrants.of_options(judge, options, run)
            except KeyboardInterrupt:
                run.interrupted, failures[name] = True, "Interrupted."
            except Exception as error:
                failures[name] = str(error) if isinstance(error, GcvqaeError) else f"{type(error).__name__}: {error}"
    ranked = sorted(outcomes.items(), key=lambda named: -named[1].evaluation[f"ndcg@{k}"])
    return Comparison(judge, k, dict(ranked), failures)


def _labelled(models: Sequence[str | Options] | Mapping[str, str | Options]) -> dict[str, Options]:
    if isinstance(models, Mapping):
        return {label: options_for(model) for label, model in models.items()}
    listed = [options_for(model) for model in ([models] if isinstance(models, str) else models)]
    by_name = {options.name: options for options in listed}
    if len(by_name) < len(listed):
        raise GcvqaeError("A model is listed twice. Give a dict of labels to models to compare its settings.")
    return by_name


def _ready_entrant(name: str, source: Any, log: Log, taken: Mapping[str, Options]) -> GivenLists | Recommender:
    if name in taken or not re.fullmatch(_NAME, name):
        raise GcvqaeError(f"Give the lists {name[:60]!r} a name of letters and digits that no model here has.")
    if isinstance(source, str | os.PathLike | Url) and is_meant_as_model(source):
        return load(place_of(source))
    return source if isinstance(source, Recommender) else GivenLists(name, source, log.reading)
