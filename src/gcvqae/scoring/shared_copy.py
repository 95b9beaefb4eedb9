"""A model as it may be given to others."""

from gcvqae.data.account import Reading
from gcvqae.data.catalogue import Catalogue
from gcvqae.data.reading.names import name_fit
from gcvqae.data.reading.options import ReadOptions
from gcvqae.io.saved_model import LazyLog, SavedModel, empty_log
from gcvqae.kernels.arrays import to_numpy
from gcvqae.scoring.scorer import Scorer
from gcvqae.scoring.sharing import LEAST_USERS, Sharing

LEFT_OUT = "For sharing, this copy leaves out"


def shared_copy(model: SavedModel, scorer: Scorer) -> SavedModel:
    """It is built from nothing, by naming what goes in. The last of its report's notes says what does not."""
    if model.is_for_sharing:
        return model
    log = model.log.value
    sharing = Sharing(to_numpy(scorer.item_counts), model.n_users, log.liked if len(log.users) else None)
    weights = scorer.shareable(sharing) | {"item_counts": sharing.per_item(scorer.item_counts)}
    kept = model.catalogue.take(sharing.items)
    catalogue, reading = Catalogue(kept.ids, kept.titles), _without_values(model.reading)

    left_out = ["every user and history"]
    rare = {"items": len(model.catalogue) - len(catalogue), "weights between items": sharing.n_rare_pairs}
    counted = [f"{count:,} {what}" for what, count in rare.items() if count]
    if counted:
        left_out.append(f"{' and '.join(counted)} that rest on fewer than {LEAST_USERS} users")
    left_out += sharing.left_out + ["the items' attributes"] * bool(model.catalogue.attributes)
    note = f"{LEFT_OUT} {'; '.join(left_out)}."
    if model.report.validation:
        note += " The validation figures are those of the full model."
    return SavedModel(
        name=model.name,
        options=model.options | sharing.changed_options,
        weights=weights,
        catalogue=catalogue,
        reading=reading,
        report=model.report.with_note(note),
        n_users=model.n_users,
        data_digest=None,  # it would confirm a guess at the log
        log=LazyLog.of(empty_log(catalogue, reading)),
        is_for_sharing=True,
    )


def _without_values(reading: Reading) -> Reading:
    """A condition may name a person, unless it is about kinds of event."""
    event_column = reading.columns.get("event")
    conditions = zip(reading.where, ReadOptions(where=reading.where).conditions, strict=True)
    kept = [
        text for text, (column, _, _) in conditions if column == event_column or name_fit(column, "event") is not None
    ]
    return reading.model_copy(update={"where": tuple(kept), "guests": ()})
