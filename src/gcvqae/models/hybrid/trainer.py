"""Training the parts, and putting them together as validation advises."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from gcvqae.data.log import Log
from gcvqae.evaluation.future import Future, Window, future_split
from gcvqae.evaluation.holdout import Holdout
from gcvqae.evaluation.metrics import DECIDING_METRIC, Evaluation
from gcvqae.evaluation.splits import validation_split
from gcvqae.kernels.arrays import Arrays, to_numpy
from gcvqae.models.content.features import item_features
from gcvqae.models.gcvqae.trainer import GCVQAETrainer
from gcvqae.models.hybrid import recipes
from gcvqae.models.hybrid.blend import ORDER_BLEND, SET_BLEND, blend_arrays
from gcvqae.models.hybrid.borrowing import with_first_vectors
from gcvqae.models.hybrid.examples import Examples, examples_of
from gcvqae.models.hybrid.fact_names import HALF_LIVES
from gcvqae.models.hybrid.options import MOST_PASSES, Hybrid
from gcvqae.models.hybrid.parts import counted_arrays, item_arrays, recipe_of, regression_arrays
from gcvqae.models.hybrid.past import kind_arrays
from gcvqae.models.linear.options import SparseEASE
from gcvqae.models.options import Options
from gcvqae.models.rules.options import Repeat
from gcvqae.models.trainer import Attempt, Trainer
from gcvqae.scoring.fallback import WithFallback
from gcvqae.scoring.weights import part_of, under
from gcvqae.support.settings import given
from gcvqae.training.run import Run
from gcvqae.training.trace import Fit, Trace

_FEW_NEIGHBOURS = 30
_TIE_BREAKING_WEIGHT = 1e-3
_HORIZONS_PER_LOG = 12  # for a log that is too small to validate


class HybridTrainer(Trainer[Hybrid]):
    shares_work = always_validates = lists_new_items = True
    advice_when_too_big = "Set a smaller width or fewer neighbours, or use the model sparse-ease."

    def __init__(self, options: Hybrid, run: Run) -> None:
        super().__init__(options, run)
        self.parts: dict[str, Trainer] = {name: part.build_trainer(run) for name, part in options.parts().items()}
        if "sharp" in self.parts:
            self.parts["sharp"].label += " (sharp)"
        self.order, network = given(options.order), self.parts["network"]
        if isinstance(network, GCVQAETrainer):
            network.schedule = replace(network.schedule, max_epochs=given(options.passes))
        self._features: tuple[object, csr_array | None] = None, None

    def memory_needed(self, log: Log) -> float:
        """The parts learn one at a time, beside the finished ones and those that validation left."""
        finished = (8.0 * 1.5 * given(self.options.neighbours) + 4.0 * given(self.options.width)) * len(log.items)
        return 2 * finished + max(part.memory_needed(log.without_cold_items()) for part in self.parts.values())

    def attempts(self, asked: Hybrid) -> list[Attempt]:
        """Its regression alone comes first. With no order, the last may train its network for longer than usual."""
        attempts: list[Options] = [SparseEASE(neighbours=_FEW_NEIGHBOURS), SparseEASE()]
        is_open = asked.passes is None
        if self.order != "none":
            hurried = {"neighbours": min(given(self.options.neighbours), _FEW_NEIGHBOURS)}
            if is_open:
                hurried["passes"] = 1
            attempts = [Repeat(order=self.order), attempts[0], asked.replace(**hurried), asked]
        elif is_open and 2 * given(self.options.passes) <= MOST_PASSES:
            attempts += [asked, asked.replace(passes=MOST_PASSES)]
        else:
            attempts.append(asked)
        return list(map(Attempt, attempts))

    def validation_for(self, log: Log) -> Holdout | None:
        if self.order != "none":
            return super().validation_for(log)
        future = future_split(log, "none", True, self.run.seed) if log.goal and kind_arrays(log) else None
        if future is None and self.features_of(log) is None:
            return validation_split(log.without_cold_items(), self.run.seed)
        return future or super().validation_for(log)

    def fit(self, log: Log, epochs: int | None = None, validation: Holdout | None = None) -> Fit:
        if isinstance(validation, Future):
            return self._fit_on_future(epochs, validation)
        recipe = self._first_recipe(log)
        fitted = self._fit_parts(log, recipe, epochs, validation)
        if validation is not None:
            try:
                recipe = self._recipe_for_gaps(fitted, recipe, validation)
            except KeyboardInterrupt:  # the parts are ready, and the plain blend needs no more
                self.run.interrupted = True
        return Fit(fitted.arrays | recipe, fitted.trace)

    def refit(self, log: Log, earlier: Fit, epochs: int | None = None) -> Arrays:
        learnt = log.without_cold_items()
        return self._around(self.parts["network"].refit(learnt, _network_of(earlier), epochs), log, earlier)

    def update(self, log: Log, earlier: Fit) -> Arrays | None:
        if not self._is_built_alike(log, earlier.arrays):
            return None
        start, learnt, features = _network_of(earlier), log.without_cold_items(), self.features_of(log)
        if features is not None:  # so that an item which gets its first events starts from where its attributes put it
            n_learnt = len(earlier.arrays["smooth.item_counts"])
            start = Fit(with_first_vectors(start.arrays, n_learnt, features[: len(learnt.items)]), start.trace)
        network = self.parts["network"].update(learnt, start)
        assert network is not None
        return self._around(network, log, earlier)

    def with_catalogue(self, log: Log, earlier: Fit) -> Arrays | None:
        if self.features_of(log) is None and "borrowed.starts" not in earlier.arrays:
            return earlier.arrays
        if not self._is_built_alike(log, earlier.arrays):
            return None
        arrays = {name: array for name, array in earlier.arrays.items() if "index." not in name}
        return arrays | self._item_arrays(log, arrays, recipe_of(arrays))

    def forgetting(self, log: Log, earlier: Fit, items: np.ndarray) -> Arrays | None:
        if not self._is_built_alike(log, earlier.arrays):
            return None
        network = self.parts["network"].forgetting(log.without_cold_items(), _network_of(earlier), items)
        assert network is not None
        return self._around(network, log, earlier)

    def features_of(self, log: Log) -> csr_array | None:
        """Of the log's catalogue, or None if nothing makes two of its items alike."""
        if self._features[0] is not log.catalogue:
            features = item_features(log.catalogue) if self.options.attributes else None
            self._features = log.catalogue, features if features is not None and features.nnz else None
        return self._features[1]

    def _is_built_alike(self, log: Log, earlier: Arrays) -> bool:
        """Whether the earlier recipe suits the parts that this log would give."""
        had_order = "times" if "end" in earlier else "rows" if "popularity" in earlier else "none"
        had_parts = {name for name in ("network", "smooth", "sharp", "dense") if f"{name}.item_counts" in earlier}
        if "trends" in earlier or had_order != self.order or had_parts != set(self.parts):
            return False
        return self.features_of(log) is not None or "borrowed.starts" not in earlier

    def _first_recipe(self, log: Log) -> Arrays:
        """What serves until validation has had its say."""
        recipe = blend_arrays(SET_BLEND if self.order == "none" else ORDER_BLEND) | kind_arrays(log)
        if self.order != "none":
            recipe["half_life"] = np.array(HALF_LIVES["trend"])
        if self.order == "times":
            assert log.times is not None
            recipe["horizon"] = np.array(max(np.ptp(np.nanquantile(log.times, [0.01, 0.99])) / _HORIZONS_PER_LOG, 1.0))
        return recipe

    def _fit_parts(self, log: Log, recipe: Arrays, epochs: int | None, validation: Holdout | None) -> Fit:
        learnt = log.without_cold_items()
        arrays = self._all_but_the_network(learnt)
        network = self.parts["network"].fit(learnt, epochs, None if epochs else validation)
        arrays |= under("network", network.arrays)
        return Fit(arrays | self._item_arrays(log, arrays, recipe), network.trace)

    def _around(self, network: Arrays, log: Log, earlier: Fit) -> Arrays:
        """A whole model from this network and the earlier recipe."""
        recipe = recipe_of(earlier.arrays)
        arrays = under("network", network) | self._all_but_the_network(log.without_cold_items())
        return arrays | self._item_arrays(log, arrays, recipe) | recipe

    def _all_but_the_network(self, learnt: Log) -> Arrays:
        return regression_arrays(self.parts, learnt) | counted_arrays(self.options, learnt, self.run.seed)

    def _item_arrays(self, log: Log, parts: Arrays, recipe: Arrays) -> Arrays:
        features = self.features_of(log)
        has_details = any(map(_varies, (log.likes, log.ratings, log.weights)))
        reads_past = self.order != "none" or has_details or "kinds" in recipe or features is not None
        return item_arrays(self.options, log, parts, recipe, features, reads_past)

    def _open_to_all(self, arrays: Arrays, train: Log, own_places: int) -> WithFallback:
        """A scorer with places for every kind of candidate, so that validation can say which earn theirs."""
        places = {"places.own": np.array(own_places), "places.new": np.array(recipes.NEW_PLACES)}
        return self.scorer_of(arrays | places | {"new_in_validation": np.array(len(train.items))}, train)

    def _recipe_for_gaps(self, parts: Fit, usual: Arrays, validation: Holdout) -> Arrays:
        """A ranker over the usual blend, unless that blend or one part does better on the same users."""
        scorer = self._open_to_all(parts.arrays | usual, validation.train, own_places=0)
        examples = examples_of(scorer, validation, self.run.device)
        blend_alone = validation.judge(scorer, to_numpy(examples.items))
        examples, places = recipes.places_for(examples, scorer)
        places.pop("places.own", None)
        self.run.observer.check_time()
        of_ranker, ranker = recipes.ranker_for_gaps(examples, validation, scorer, self.run.random())
        with_ranker = usual | recipes.ranker_arrays(ranker) | places
        choices: list[tuple[Evaluation, Arrays, str | None]] = [
            (of_ranker, with_ranker, None),
            (blend_alone, usual, None),
        ]
        self.run.observer.check_time()
        alone = self._parts_alone(scorer, validation)
        unblended = {name: array for name, array in usual.items() if not name.startswith("blend.")}
        # Of the parts, only the network can read a new item in a history.
        for_new_items = {"network": _TIE_BREAKING_WEIGHT} if "borrowed.starts" in parts.arrays else {}
        for (name, part), evaluation in zip(self.parts.items(), alone.values(), strict=True):
            choices.append((evaluation, unblended | blend_arrays(for_new_items | {name: 1.0}), part.label))
        evaluation, recipe, lone_part = max(choices, key=lambda choice: choice[0][DECIDING_METRIC])
        parts.trace.evaluations = {self.label: evaluation} | alone
        if lone_part:
            parts.trace.notes.append(f"{lone_part} alone did best on validation, so it gives the lists.")
        return recipe

    def _parts_alone(self, scorer: WithFallback, validation: Holdout) -> dict[str, Evaluation]:
        with_index = scorer.model.weights.arrays
        return {
            f"{part.label} alone": part.evaluate(part_of(with_index, name), validation)
            for name, part in self.parts.items()
        }

    def _fit_on_future(self, epochs: int | None, future: Future) -> Fit:
        """The parts move up to each cut in turn, and the ranker learns from what followed each."""
        first = future.taught[0].train
        recipe = self._first_recipe(future.train)
        if future.horizon:
            recipe["horizon"] = np.array(future.horizon)
        if self.order != "none":
            recipe["half_life"] = np.array(recipes.half_life_for_strangers(future))
        fitted = self._fit_parts(first, recipe, epochs, future if first is future.train else None)
        fitted, found = Fit(fitted.arrays | recipe, fitted.trace), list[Examples]()
        try:
            scorer, train = self._open_to_all(fitted.arrays, first, recipes.OWN_PLACES), first
            for window in (*future.taught, future.judged):
                if self.run.interrupted:
                    return fitted
                if window.train is not train:
                    fitted, train = Fit(self.refit(window.train, fitted), fitted.trace), window.train
                    scorer = self._open_to_all(fitted.arrays, train, recipes.OWN_PLACES)
                found.append(self._examples(scorer, window))
            return Fit(fitted.arrays | self._recipe_for_future(fitted, scorer, found, future), fitted.trace)
        except KeyboardInterrupt:
            self.run.interrupted = True
            return fitted

    def _examples(self, scorer: WithFallback, window: Window) -> Examples:
        tasks = window.tasks.values()
        return Examples.stacked([examples_of(scorer, task, self.run.device, self.run.seed) for task in tasks])

    def _recipe_for_future(self, fitted: Fit, scorer: WithFallback, found: list[Examples], future: Future) -> Arrays:
        """`found` has each window's examples, and is emptied. The figures are those of a ranker blind to the last."""
        n_taught = sum(len(examples.hits) for examples in found[:-1])
        examples = Examples.stacked(found)
        found.clear()
        examples, places = recipes.places_for(examples, scorer)
        self.run.observer.check_time()
        blind, final = recipes.rankers_for_future(examples, n_taught, self.run.random())
        self.run.observer.check_time()
        as_judged = scorer.model.weights.arrays | places | recipes.ranker_arrays(blind)
        fitted.trace.tasks = self.evaluate_tasks(as_judged, future)
        fitted.trace.evaluations = {self.label: fitted.trace.tasks[future.task]} | self._parts_alone(scorer, future)
        return places | recipes.ranker_arrays(final)


def _network_of(earlier: Fit) -> Fit:
    return Fit(part_of(earlier.arrays, "network"), Trace(best_epoch=earlier.trace.best_epoch))


def _varies(column: np.ndarray | None) -> bool:
    return column is not None and bool(np.fmin.reduce(column) < np.fmax.reduce(column))
