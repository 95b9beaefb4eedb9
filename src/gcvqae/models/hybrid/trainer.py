"""Training the parts, and choosing on validation users how to put them together."""

from dataclasses import replace

import numpy as np
import torch

from gcvqae.data.log import Log
from gcvqae.data.matrix import row_lengths
from gcvqae.evaluation.holdout import Holdout
from gcvqae.evaluation.metrics import DECIDING_METRIC, Evaluation, find_hits, ideal_gain
from gcvqae.kernels.arrays import NO_ITEM, Arrays, to_numpy
from gcvqae.kernels.top_k import are_in_rows, top_k
from gcvqae.models.hybrid.features import feature_values, features_for
from gcvqae.models.hybrid.options import Hybrid
from gcvqae.models.hybrid.ranker_training import Examples, cross_fit
from gcvqae.models.hybrid.scorer import HybridScorer, blend_arrays
from gcvqae.models.hybrid.sources import USUAL_BLEND
from gcvqae.models.hybrid.timing import timing_arrays
from gcvqae.models.trainer import Trainer, item_counts_of
from gcvqae.scoring.fallback import WithFallback
from gcvqae.scoring.top_lists import row_blocks
from gcvqae.scoring.weights import part_of, under
from gcvqae.training.run import Run
from gcvqae.training.trace import Fit, Trace


class HybridTrainer(Trainer[Hybrid]):
    shares_work = always_validates = True
    advice_when_too_big = "Set a smaller width or fewer neighbours, or use the model sparse-ease."

    def __init__(self, options: Hybrid, run: Run) -> None:
        super().__init__(options, run)
        self.parts: dict[str, Trainer] = {name: part.build_trainer(run) for name, part in options.parts().items()}
        self.parts["sharp"].label += " (sharp)"

    def memory_needed(self, log: Log) -> float:
        """The parts learn one at a time, beside the finished ones and those that validation left."""
        finished = (8.0 * 1.5 * self.options.neighbours + 4.0 * self.options.width) * len(log.items)
        return 2 * finished + max(part.memory_needed(log) for part in self.parts.values())

    def fit(self, log: Log, epochs: int | None = None, validation: Holdout | None = None) -> Fit:
        arrays = self._all_but_the_network(log)
        network = self.parts["network"].fit(log, epochs, None if epochs else validation)
        arrays |= under("network", network.arrays)
        recipe = blend_arrays(USUAL_BLEND)
        if validation is not None:
            try:
                recipe = self._best_recipe(arrays, validation, network.trace)
            except KeyboardInterrupt:  # the parts are ready, and the plain blend needs no more
                self.run.interrupted = True
        return Fit(arrays | recipe, network.trace)

    def refit(self, log: Log, earlier: Fit, epochs: int | None = None) -> Arrays:
        network = self.parts["network"].refit(log, _network_of(earlier), epochs)
        return under("network", network) | self._all_but_the_network(log) | _recipe_of(earlier)

    def update(self, log: Log, earlier: Fit) -> Arrays | None:
        if ("dense" in self.parts) != bool(part_of(earlier.arrays, "dense")):
            return None
        network = self.parts["network"].update(log, _network_of(earlier))
        assert network is not None
        return under("network", network) | self._all_but_the_network(log) | _recipe_of(earlier)

    def _all_but_the_network(self, log: Log) -> Arrays:
        arrays = item_counts_of(log)
        if log.times is not None:
            arrays |= timing_arrays(replace(log.histories), self.options.trend)
        if "trends" in arrays:
            arrays["network.index_boosts"] = arrays["trends"] / np.float32(USUAL_BLEND["network"])
        for name, part in self.parts.items():
            if name != "network":
                arrays |= under(name, part.fit(log).arrays)
        return arrays

    def _best_recipe(self, parts: Arrays, validation: Holdout, trace: Trace) -> Arrays:
        """A ranker over the usual blend, unless that blend or one part does better on the same users."""
        usual = blend_arrays(USUAL_BLEND)
        scorer = self.scorer_of(parts | usual, validation.train)
        parts_with_index = scorer.model.weights.arrays
        items, examples = self._examples(scorer, validation)
        ranker, scores = cross_fit(examples, self.run.random())
        order, _ = top_k(to_numpy(scores), items.shape[1])
        reranked = np.where(order == NO_ITEM, NO_ITEM, np.take_along_axis(items, order, 1))
        choices: list[tuple[Evaluation, Arrays, str | None]] = [
            (validation.judge(scorer, reranked), usual | under("ranker", ranker.arrays()), None),
            (validation.judge(scorer, items), usual, None),
        ]
        alone = {}
        for name, part in self.parts.items():
            alone[f"{part.label} alone"] = part.evaluate(part_of(parts_with_index, name), validation)
            choices.append((alone[f"{part.label} alone"], blend_arrays({name: 1.0}), part.label))
        evaluation, recipe, lone_part = max(choices, key=lambda choice: choice[0][DECIDING_METRIC])
        trace.evaluations = {self.label: evaluation} | alone
        if lone_part:
            trace.notes.append(f"{lone_part} alone did best on validation, so it gives the lists.")
        return recipe

    def _examples(self, scorer: WithFallback, validation: Holdout) -> tuple[np.ndarray, Examples]:
        """The validation users' candidates, in the blend's order with the unusable ones last, and their features."""
        model = scorer.model
        assert isinstance(model, HybridScorer)
        features = features_for(list(model.sources))

        def describe(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            histories = validation.queries.histories.take(rows)
            candidates = model.candidates(model.inputs(scorer.known_part(histories)))
            items, values = to_numpy(candidates.items), to_numpy(feature_values(candidates, features))
            items = np.where(are_in_rows(items, histories.seen) | ~scorer.is_liked[items], NO_ITEM, items)
            usable_first = np.argsort(items == NO_ITEM, kind="stable")
            return np.take_along_axis(items, usable_first, 1), np.take_along_axis(values, usable_first[:, None], 2)

        cells_per_row = self.options.candidates if model.pools else model.n_items
        blocks = model.map_blocks(describe, row_blocks(len(validation), cells_per_row, model.device))
        items, values = map(np.concatenate, zip(*blocks, strict=True))
        hits = find_hits(items, validation.wanted).astype(np.float32)
        weights = (1 / ideal_gain(row_lengths(validation.wanted), 100)).astype(np.float32)
        arrays = values, items != NO_ITEM, hits, weights, validation.users
        return items, Examples(features, *(torch.from_numpy(array).to(self.run.device) for array in arrays))


def _network_of(earlier: Fit) -> Fit:
    return Fit(part_of(earlier.arrays, "network"), earlier.trace)


def _recipe_of(earlier: Fit) -> Arrays:
    """The blend and the ranker, which carry over to parts that have learnt more."""
    return {name: array for name, array in earlier.arrays.items() if name.startswith(("blend.", "ranker."))}
