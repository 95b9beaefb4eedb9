"""Commands that make a model."""

import time
from typing import Annotated, Any

from typer import Argument, Exit, Option

from gcvqae.cli import arguments as args
from gcvqae.cli.read_options import with_read_options
from gcvqae.errors import EmptyLogError, GcvqaeError, without_passwords
from gcvqae.io.working_files import checkpoints_of, study_of
from gcvqae.support.places import Place, place_of, source_of

_INTERRUPTED = 130
_SHARE_FOR_SAVING = 0.1  # of a time limit, which also covers a step that cannot be cut short


def demo(
    output: Annotated[
        str | None, Option("-o", "--output", help="Also write the shop's log, to try commands on.")
    ] = None,
) -> None:
    """Run the whole job on a synthetic shop, offline."""
    import pyarrow as pa

    import gcvqae
    from gcvqae.cli.terminal import print_table, print_validation
    from gcvqae.io.results import write_tables

    log, shopper = gcvqae.sample_shop(), "shopper-1"
    if output:
        if place_of(output).exists():
            raise GcvqaeError(f"{output} exists, so it is left as it is. Give another name.")
        events = {
            "user_id": log.users.values.take(log.user_indices),
            "item_id": log.items.values.take(log.item_indices),
            "time": pa.array(log.times).cast(pa.int64()).cast(pa.timestamp("s")),
            "event": pa.array(log.kind_names).take(log.kinds),
        }
        write_tables([pa.table(events)], output)
    print(f"A synthetic shop: {len(log):,} purchases of {len(log.items)} products by {len(log.users):,} shoppers.")
    model = gcvqae.train(log, progress=True)
    print_validation(model)
    print(f"\n{shopper} bought: {', '.join(model.events(shopper)['item_id'])}.\n\nLikely to be next:")
    items = model.recommend(shopper, k=5, include_seen=True)["item_id"]
    explained = model.explain(items, user=shopper, k=1)
    reasons = {row["item_id"]: row["reason"] or f"bought {row['because_of']}" for row in explained}
    print_table(["rank", "item", "mostly because"], [(n, item, reasons.get(item)) for n, item in enumerate(items, 1)])
    print("\nNext, on a file of your own with a user column and an item column:")
    print("  gcvqae train events.csv -o shop.gcvqae\n  gcvqae recommend shop.gcvqae --user ID")


@with_read_options
def train(
    log: args.LogSource,
    output: args.ModelOutput,
    model: args.ModelName = None,
    assignments: args.Assignments = None,
    epochs: Annotated[
        int | None, Option(min=1, help="Run exactly this many on every row. Only hybrid then validates.")
    ] = None,
    minutes: Annotated[
        float | None, Option(min=0, help="Give the best model that the whole command can in this time.")
    ] = None,
    histories: args.Histories = True,
    seed: args.Seed = 0,
    device: args.Device = None,
    threads: args.Threads = None,
    *,
    reading: dict[str, Any],
) -> None:
    """Train a model on a log, show how good it is, and save it. A run that was cut off resumes."""
    started = time.monotonic()
    import gcvqae
    from gcvqae.cli import terminal
    from gcvqae.support.devices import torchrun_place
    from gcvqae.training.checkpoints import discard

    leads, place = torchrun_place()[0] == 0, place_of(output)
    folder = checkpoints_of(place)
    options = gcvqae.models.options_for(model or gcvqae.models.DEFAULT, args.parse_assignments(assignments))
    events = _read_for(place, log, reading) if leads else terminal.read_log(log, reading, quiet=True)
    settings: dict[str, Any] = {"epochs": epochs, "seed": seed, "device": device, "threads": threads}
    if minutes is not None:
        settings["minutes"] = max(minutes * (1 - _SHARE_FOR_SAVING) - (time.monotonic() - started) / 60, 0)
    trained = gcvqae.train(events, options, **settings, progress=True, checkpoints=folder, distributed=True)
    if leads:
        _finish(trained, place, histories)
        discard(folder, trained.origin.job)
        if folder.is_dir():
            terminal.say(f"{folder} holds what other runs left. Delete it if they will not be resumed.")


def _read_for(output: Place, log: str, reading: dict[str, Any], old: Any = None) -> Any:
    """Read a log, and refuse now an output that the model could not be saved to."""
    from gcvqae.cli import terminal
    from gcvqae.io.files import NOWHERE
    from gcvqae.io.model_file import check_model_output

    origin = old.origin if old else NOWHERE
    check_model_output(output, origin.including(source_of(log)))
    events = terminal.read_log(log, reading, old)
    check_model_output(output, origin.including(events))
    return events


def _finish(trained: Any, output: Place, histories: bool) -> None:
    from gcvqae.cli import terminal

    terminal.save(trained, output, histories)  # first, so that a closed pipe cannot lose the model
    terminal.print_validation(trained)
    if trained.report.interrupted:
        raise Exit(_INTERRUPTED)


def _catalogue_for(output: Place, model: Any, reading: dict[str, Any]) -> Any:
    """Any catalogue that `reading` names. Its options are taken out, and the model's origin gains its file."""
    from gcvqae.cli import terminal
    from gcvqae.io.model_file import check_model_output
    from gcvqae.support.access import files_read

    if "items" not in reading:
        return None
    own = {name: reading.pop(name) for name in ("items", "items_encoding", "title_column") if name in reading}
    with files_read() as files:
        catalogue = model.resolver.read_catalogue(**own, encoding=reading.get("encoding"))
    model.origin = model.origin.including(files)
    check_model_output(output, model.origin)
    terminal.say_columns(catalogue)
    return catalogue


@with_read_options
def update(
    model: args.ModelFile,
    log: Annotated[str | None, Argument(metavar="[LOG]", help="New events. With --items there need be none.")] = None,
    output: Annotated[str | None, Option("-o", "--output", help="Where to save it. Default: over MODEL.")] = None,
    seed: args.Seed = 0,
    device: args.Device = None,
    threads: args.Threads = None,
    *,
    reading: dict[str, Any],
) -> None:
    """Add new events, users and items to a saved model, or change its items' attributes."""
    import gcvqae
    from gcvqae.cli import terminal
    from gcvqae.io.files import check_output, is_same_file
    from gcvqae.io.locks import locked

    place = place_of(output or model)
    check_output(place)
    with locked(place):  # from before loading, so that a second update starts from this one's result
        old = gcvqae.load(model)
        old.resolver.stored  # noqa: B018 (it refuses a file without histories)
        catalogue = _catalogue_for(place, old, reading)
        events, new = None, old
        try:
            events = None if log is None else _read_for(place, log, reading, old)
        except EmptyLogError as error:
            terminal.say(str(error))
        if log is None or events is not None or catalogue is not None:
            new = gcvqae.update(old, events, items=catalogue, seed=seed, device=device, threads=threads)
        if new is not old or not is_same_file(place, str(place_of(model))):
            terminal.save(new, place, histories=True)
    if new is old:
        return terminal.say("Nothing was new, so the model is as it was.")
    users, items = len(new.log.users) - len(old.log.users), len(new.catalogue) - len(old.catalogue)
    terminal.say(f"Added {users:,} users, {items:,} items and {len(new.log) - len(old.log):,} events.")


def forget(
    model: args.ModelFile,
    users: Annotated[list[str] | None, Option("--user", metavar="ID", help="A user to erase. Repeatable.")] = None,
    items: Annotated[list[str] | None, Option("--item", metavar="ID", help="An item to retire. Repeatable.")] = None,
    user_file: Annotated[str | None, Option("--users", metavar="FILE", help="A file of users to erase.")] = None,
    item_file: Annotated[str | None, Option("--items", metavar="FILE", help="A file of items to retire.")] = None,
    output: Annotated[str | None, Option("-o", "--output", help="Where to save it. Default: over MODEL.")] = None,
    seed: args.Seed = 0,
    device: args.Device = None,
    threads: args.Threads = None,
) -> None:
    """Erase users from a saved model, or retire items: their ids and events leave its file."""
    if (users and user_file) or (items and item_file) or not (users or items or user_file or item_file):
        raise GcvqaeError("Give the users with --user or --users, or the items with --item or --items.")
    import gcvqae
    from gcvqae.cli import terminal
    from gcvqae.data.ids import text_array
    from gcvqae.io.files import check_output, is_same_file
    from gcvqae.io.locks import locked
    from gcvqae.io.model_file import check_model_output

    def named(ids: list[str] | None, file: str | None) -> Any:
        return text_array(ids) if ids else None if file is None else source_of(file)

    place = place_of(output or model)
    check_output(place)
    with locked(place):
        old = gcvqae.load(model)
        check_model_output(place, old.origin)
        settings: dict[str, Any] = {"seed": seed, "device": device, "threads": threads}
        new = gcvqae.forget(old, named(users, user_file), items=named(items, item_file), **settings)
        if new.saved is old.saved and not (user_file or item_file):  # a standing list may well be done with
            raise GcvqaeError("Nothing was forgotten, and nothing was written.")
        terminal.save(new, place, histories=True)
    n_users, n_items = (before - after for before, after in zip(old.log.shape, new.log.shape, strict=True))
    terminal.say(f"Forgot {n_users:,} users, {n_items:,} items and {len(old.log) - len(new.log):,} events.")
    if new.options.name in ("hybrid", "gcvqae", "gcvqae-next"):
        terminal.say("The other items' vectors keep what those events taught them, until the next `gcvqae train`.")
    if not is_same_file(place, str(place_of(model))):
        terminal.say(f"{place_of(model)} is as it was, and still holds them.")


@with_read_options
def tune(
    log: args.LogSource,
    output: args.ModelOutput,
    model: args.ModelName = None,
    assignments: args.Assignments = None,
    trials: Annotated[int | None, Option(min=1, help="Trials in all. Default: 20, unless --minutes is given.")] = None,
    minutes: Annotated[float | None, Option(min=0, help="Stop searching after this long.")] = None,
    study: Annotated[str | None, Option(help="The file that lets a search resume. Default: OUTPUT.study.")] = None,
    split: args.Split = None,
    cut: args.Cut = None,
    horizon: args.Horizon = None,
    folds: args.Folds = 1,
    include_seen: args.CountRepeats = False,
    allow: args.Allow = None,
    deny: args.Deny = None,
    only: args.Only = None,
    except_: args.Except = None,
    max_per: args.MaxPer = None,
    histories: args.Histories = True,
    seed: args.Seed = 0,
    device: args.Device = None,
    threads: args.Threads = None,
    *,
    reading: dict[str, Any],
) -> None:
    """Search a model's options on validation data, then train and save the best."""
    import shlex

    import gcvqae
    from gcvqae.cli.read_options import as_flags

    place = place_of(output)
    events = _read_for(place, log, reading)
    options = gcvqae.models.options_for(model or gcvqae.models.DEFAULT, args.parse_assignments(assignments))
    budget: dict[str, Any] = {"trials": trials, "minutes": minutes, "study": study or study_of(place)}
    judging = args.split_of(split, cut, horizon, folds) | args.limits(allow, deny, only, except_, max_per)
    settings: dict[str, Any] = {"seed": seed, "device": device, "threads": threads, "progress": True}
    tuned = gcvqae.tune(events, options, **budget, **judging, include_seen=include_seen, **settings)
    changed = [part for key, value in tuned.report.tuned.items() for part in ("--set", f"{key}={value}")]
    command = ["gcvqae", "train", log, "-o", output, "--model", options.name, *changed, "--seed", str(seed)]
    _finish(tuned, place, histories)
    print("\nTo repeat this without the search:\n" + shlex.join(map(without_passwords, command + as_flags(reading))))
