"""Turning a file of format version 1 into the present layout, as it is loaded. No other code knows that version."""

import hashlib
import json

import numpy as np

from gcvqae.io.tensor_file import Metadata
from gcvqae.kernels.arrays import Arrays
from gcvqae.kernels.sparse import check_starts

# What the ranker's inputs were, in order; and what `choice` counted, from -2.
_FEATURES = (
    *("behind_best", "network", "support", "popularity", "history_length", "history_popularity"),
    *("smooth", "sharp", "dense", "concentration"),
)
_CHOICES = {-2: "blend", -1: "ranker", 0: "network", 1: "smooth", 2: "sharp", 3: "dense"}
_USUAL_BLEND = {"network": 0.45, "smooth": 1.0}
_NOT_KEPT = "histories/", "weights/similar_index."  # that index is of plain cosines, and is built anew
_NO_ORDER = {"order": "none", "baskets": True, "dropout": 0.0, "passes": 60, "sharp": True}
_OPTIONS_THAT_FOLLOW_ORDER = (
    *("width", "temperature", "popularity", "negatives", "spectral_rounds", "learning_rate", "batch_size"),
    *("dropout", "passes", "sharp"),
)
_NOT_SAFE_TO_SHARE = (
    "This file has no histories, but its weights can give some back. Before sharing it, export the full model again."
)


def checksum(metadata: Metadata, arrays: Arrays) -> str:
    signed = {key: value for key, value in metadata.items() if key != "checksum"}
    layout = {name: [array.dtype.name, array.shape] for name, array in arrays.items()}
    digest = hashlib.sha256(json.dumps([signed, layout], sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(arrays[name].reshape(-1).data)
    return digest.hexdigest()


def migrated(arrays: Arrays, metadata: Metadata) -> tuple[Arrays, Metadata]:
    report, options = json.loads(metadata["report"]), json.loads(metadata["options"])
    min_rating, time_quantiles = report.pop("min_rating", None), report.pop("clock", [])
    new = {name: array for name, array in arrays.items() if not name.startswith(_NOT_KEPT)} | _events(arrays)
    notes = report.get("notes", [])
    report["too_small_to_validate"] = any(note.startswith("The log is too small") for note in notes)
    if len(new["events/starts"]) == 1:
        report["notes"] = [*notes, _NOT_SAFE_TO_SHARE]
    if metadata["model"] == "hybrid":
        del options["trend"]  # the stored trends have it in them
        _migrate_hybrid(new, time_quantiles, options["dense"], options.pop("recency"))
        options |= _NO_ORDER
        # The file does not say which followed the log. With times, an update trains another network, which has its own.
        report["by_the_log"] = ["dense", "order", "baskets", *(_OPTIONS_THAT_FOLLOW_ORDER if time_quantiles else ())]
    return new, metadata | {
        "options": json.dumps(options),
        "library_version": "0.1.0",
        "reading": json.dumps({"min_rating": min_rating, "repeats_are_lost": True}),
        "report": json.dumps(report),
        "kinds": "[]",
        "for_sharing": "false",
    }


def _events(arrays: Arrays) -> Arrays:
    """It kept one event for each user and item, in order of items."""
    starts = arrays["histories/starts"]
    names = {"items": "item_indices", "likes": "likes", "times": "times"}
    columns = {new: arrays[f"histories/{old}"] for old, new in names.items() if f"histories/{old}" in arrays}
    check_starts(starts, len(columns["item_indices"]))
    if "times" in columns:
        users = np.arange(len(starts) - 1).repeat(np.diff(starts))
        order = np.lexsort((np.nan_to_num(columns["times"], nan=-np.inf), users))
        columns = {name: column[order] for name, column in columns.items()}
    return {f"events/{name}": column for name, column in columns.items()} | {"events/starts": starts}


def _migrate_hybrid(arrays: Arrays, time_quantiles: list[float], has_dense: bool, recency: float) -> None:
    choice, trends = _CHOICES[arrays.pop("weights/choice").item()], arrays.pop("weights/trends")
    ranker_names = [name for name in arrays if name.startswith("weights/ranker.")]
    old_ranker = {name.removeprefix("weights/ranker."): arrays.pop(name) for name in ranker_names}
    blend = _USUAL_BLEND if choice in ("blend", "ranker") else {choice: 1.0}
    arrays |= {f"weights/blend.{source}": np.array(weight, np.float32) for source, weight in blend.items()}
    if choice == "ranker":
        arrays |= {f"weights/ranker.{name}": array for name, array in _ranker(old_ranker, has_dense).items()}
    if time_quantiles:
        arrays |= {"weights/trends": trends, "weights/time_quantiles": np.array(time_quantiles, np.float64)}
        arrays["weights/recency"] = np.array(recency, np.float32)


def _ranker(old: Arrays, has_dense: bool) -> Arrays:
    """It standardised its features, and added its output to the first."""
    with np.errstate(all="ignore"):  # weights that are not finite are refused later
        hidden, direct = old["first.weight"] / old["spread"], old["direct"] / old["spread"]
        direct[0] += 1
        arrays = {"hidden_bias": old["first.bias"] - hidden @ old["centre"], "output": 4 * old["output"]}
        for layer, weights in (("hidden", hidden.T), ("direct", direct)):
            by_name = dict(zip(_FEATURES, weights, strict=True))
            if not has_dense:  # the smooth regression's score stood in that place too
                by_name["smooth"] = by_name["smooth"] + by_name.pop("dense")
            arrays |= {f"{layer}.{name}": np.array(of_feature) for name, of_feature in by_name.items()}
    return arrays
