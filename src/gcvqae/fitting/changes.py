"""Changing a trained model: new events and items, and forgetting."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from gcvqae.data.catalogue import Catalogue
from gcvqae.data.log import Log
from gcvqae.data.merging import joined, revised
from gcvqae.errors import EmptyLogError, GcvqaeError
from gcvqae.fitting.fit import fit, read_likes, saved_model, trainer_for
from gcvqae.io.saved_model import SavedModel
from gcvqae.models import Options
from gcvqae.recommender import Recommender
from gcvqae.scoring.forgetting import without
from gcvqae.support.access import files_read
from gcvqae.training.progress import Callback
from gcvqae.training.run import Run, running
from gcvqae.training.trace import Fit, Trace


def update(
    recommender: Recommender,
    log: Any = None,
    *,
    items: Any = None,
    seed: int = 0,
    device: str | None = None,
    threads: int | None = None,
    progress: bool = False,
    callback: Callback | None = None,
) -> Recommender:
    """A new recommender that has also learnt from `log`, which may bring new users and items.

    `items` is a catalogue that adds items or changes their attributes. With no new events, that takes no training.
    `hybrid`, `gcvqae` and `gcvqae-next` go on from their weights. Other models refit on the stored events and the new
    ones. If nothing is new, the result is `recommender` itself.
    """
    old, whole, origin = recommender.saved, recommender.log, recommender.origin
    if not len(whole.users):
        raise GcvqaeError("This model was saved without histories, so it cannot be updated. Update the full file.")
    if log is None and items is None:
        raise GcvqaeError("Give a log of new events, a catalogue with --items, or both.")
    if log is not None:
        with suppress(EmptyLogError):
            new_log = recommender.resolver.read(log)
            whole, origin = joined(whole, new_log), origin.updated(new_log)
    if items is not None:
        with files_read() as files:
            whole = revised(
                whole, items if isinstance(items, Catalogue) else recommender.resolver.read_catalogue(items)
            )
        origin = origin.including(files)
    has_new_events = len(whole) > len(recommender.log)
    if not has_new_events and whole.catalogue.equals(recommender.catalogue) and whole.goal == recommender.log.goal:
        return recommender
    options = _open_to_the_log(recommender)
    with running(seed, device, threads, progress, callback=callback) as run:
        saved = None
        if whole.goal == recommender.log.goal:
            saved = _carried_on(options, old, whole, run) if has_new_events else _recatalogued(recommender, whole, run)
        saved = saved or fit(options, whole, run)
        if run.interrupted:
            raise KeyboardInterrupt  # the old model is better than half an update
        return Recommender(saved, run.scoring_device, origin)


def forget(
    recommender: Recommender,
    users: Any = None,
    *,
    items: Any = None,
    seed: int = 0,
    device: str | None = None,
    threads: int | None = None,
    progress: bool = False,
) -> Recommender:
    """A new recommender that holds nothing of some users, or of some items: neither their ids nor their events.

    Each is an id, several, or a file or frame of them. An id that the model does not have gives a warning.
    `hybrid`, `gcvqae` and `gcvqae-next` keep what their network has learnt until the next `train`. Other models refit.
    Saving the result also deletes the checkpoints, study and interrupted model beside its file and the old one.
    """
    old, whole = recommender.saved, recommender.resolver.stored
    with files_read() as files:
        rest = without(recommender.resolver, users, items)
    origin = replace(recommender.origin.updated(files), erases=True)
    if rest.shape == whole.shape:
        return Recommender(old, recommender.device, origin, recommender.checksum)
    with running(seed, device, threads, progress) as run:
        trainer = trainer_for(recommender.options, rest, run) if rest.order == whole.order else None
        earlier = Fit(old.weights, Trace(best_epoch=old.report.best_epoch))
        arrays = trainer and trainer.forgetting(trainer.part_of_log(rest), earlier, whole.items.find(rest.items))
        if trainer and arrays:
            saved = saved_model(trainer.options, arrays, rest, old.report)
        else:
            saved = fit(_open_to_the_log(recommender), rest, run)
        if run.interrupted:
            raise KeyboardInterrupt
        return Recommender(saved, run.scoring_device, origin)


def _open_to_the_log(recommender: Recommender) -> Options:
    """Its options, with those that followed the log's statistics left to do so again."""
    return recommender.options.replace(**dict.fromkeys(recommender.report.by_the_log))


def _carried_on(options: Options, old: SavedModel, whole: Log, run: Run) -> SavedModel | None:
    """The old model's choices on the whole log, or None if the log has outgrown them."""
    trainer = trainer_for(_with_its_shape(options, old), read_likes(whole), run)
    log = trainer.part_of_log(whole)
    if old.report.too_small_to_validate and trainer.validation_for(log) is not None:
        return None
    arrays = trainer.update(log, Fit(old.weights, Trace(best_epoch=old.report.best_epoch)))
    if arrays is None:
        return None
    report = old.report.model_copy(deep=True)
    if report.validation:
        report = report.with_note("The validation figures are from before an update.")
    return saved_model(trainer.options, arrays, whole, report)


def _with_its_shape(options: Options, old: SavedModel) -> Options:
    """Most options may follow the log as it grows, but weights go on only in their own shape and meaning."""
    return options.replace(**{name: old.options[name] for name in ("width", "baskets") if name in old.options})


def _recatalogued(recommender: Recommender, whole: Log, run: Run) -> SavedModel | None:
    """The old model with another catalogue and the same events, or None if that takes a training."""
    old, trainer = recommender.saved, recommender.options.build_trainer(run)
    arrays = trainer.with_catalogue(trainer.part_of_log(whole), Fit(old.weights, Trace()))
    return None if arrays is None else saved_model(trainer.options, arrays, whole, old.report)
