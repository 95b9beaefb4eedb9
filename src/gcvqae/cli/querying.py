"""Commands that ask a saved model for lists."""

from typing import Annotated, Any

from typer import Argument, Option

from gcvqae.cli import arguments as args
from gcvqae.cli.read_options import with_read_options
from gcvqae.errors import GcvqaeError

Users = Annotated[list[str] | None, Option("--user", metavar="ID", help="A user. Repeatable.")]
Items = Annotated[list[str], Option("--item", metavar="ID", help="An item. Repeatable.")]


@with_read_options
def recommend(
    model: args.ModelFile,
    users: Users = None,
    all_users: Annotated[bool, Option("--all-users", help="Every user in the model.")] = False,
    items: Annotated[
        list[str] | None, Option("--item", metavar="ID", help="Repeated, oldest first: a history, or a --user's cart.")
    ] = None,
    history: Annotated[str | None, Option(metavar="LOG", help="A list for each user in LOG, from it alone.")] = None,
    k: args.Count = 10,
    output: args.TableOutput = None,
    allow: args.Allow = None,
    deny: args.Deny = None,
    only: args.Only = None,
    except_: args.Except = None,
    max_per: args.MaxPer = None,
    include_seen: Annotated[bool, Option("--include-seen", help="Also list seen items, for repeat purchases.")] = False,
    variety: args.Variety = 0.0,
    strict: Annotated[
        bool, Option("--strict", help="Fail on an unknown user, who otherwise gets popular items.")
    ] = False,
    device: args.ScoringDevice = None,
    *,
    reading: dict[str, Any],
) -> None:
    """Recommend items for users or histories."""
    if all_users == bool(users or items or history) or (items and history):
        raise GcvqaeError("Say who the lists are for, with one of --user, --all-users, --item and --history.")
    titles = {"items": reading.pop("items")} if "items" in reading else {}
    if titles:
        titles |= {"title_column": reading.pop("title_column", None)}
        titles |= {"encoding": reading.pop("items_encoding", reading.get("encoding"))}
    if set(reading) - {"encoding"} and not history:
        raise GcvqaeError("Reading options apply to --history, which was not given.")
    import gcvqae
    from gcvqae.cli import terminal
    from gcvqae.data.ids import text_array
    from gcvqae.io.parts import check_parts_folder, part_file
    from gcvqae.support.access import files_read
    from gcvqae.support.devices import torchrun_place
    from gcvqae.support.places import place_of

    destination = place_of(output) if output else None
    rank, n_ranks = torchrun_place()
    folder = check_parts_folder(destination) if n_ranks > 1 else None
    recommender = gcvqae.load(model, device)
    recommender = recommender.with_titles(**titles) if titles else recommender
    log = terminal.read_log(history, reading, recommender) if history else None
    if users and not strict:
        terminal.say_unknown("user", users, recommender.resolver.stored.users)
    if items:
        terminal.say_unknown("item", items, recommender.catalogue.ids)
    with files_read() as filters:
        tables = recommender.recommend_in_parts(
            users or None,
            history=text_array(items) if items else log,
            all_users=all_users,
            k=k,
            **args.limits(allow, deny, only, except_, max_per),
            include_seen=include_seen,
            variety=variety,
            unknown="error" if strict else "popular",
            share=(rank, n_ranks),
        )
    origin = recommender.origin.including(log, filters)
    if folder:
        destination = part_file(folder, rank, n_ranks, origin)
    terminal.emit(tables, destination, origin)


def similar(
    model: args.ModelFile,
    items: Annotated[list[str] | None, Option("--item", metavar="ID", help="An item. Repeatable.")] = None,
    users: Users = None,
    k: args.Count = 10,
    output: args.TableOutput = None,
    allow: args.Allow = None,
    deny: args.Deny = None,
    only: args.Only = None,
    except_: args.Except = None,
    max_per: args.MaxPer = None,
) -> None:
    """List the items most like an item, or the users most like a user."""
    if bool(items) == bool(users) or (users and (allow or deny or only or except_ or max_per)):
        raise GcvqaeError("Give either --item or --user. Filters and rules go with --item.")
    import gcvqae
    from gcvqae.cli import terminal

    recommender = gcvqae.load(model)
    if items:
        found = recommender.similar_items(items, k, **args.limits(allow, deny, only, except_, max_per))
    else:
        found = recommender.similar_users(users, k)
    terminal.emit([found.table], output, found.origin)


def explain(
    model: args.ModelFile,
    item: Annotated[str, Option(metavar="ID", help="The recommended item.")],
    user: Annotated[str | None, Option(metavar="ID", help="Whose recommendation it is.")] = None,
    liked: Annotated[list[str] | None, Option(metavar="ID", help="Repeated: a history, in place of a user.")] = None,
    k: args.Count = 5,
    output: args.TableOutput = None,
) -> None:
    """Show what led to a recommendation, and by how much."""
    if user is None and not liked:
        raise GcvqaeError("Give --user, or a history with --liked.")
    import gcvqae
    from gcvqae.cli import terminal
    from gcvqae.data.ids import text_array

    reasons = gcvqae.load(model).explain(item, user=user, history=text_array(liked) if liked else None, k=k)
    if not len(reasons):
        terminal.say("No item of the history raises this item's score.")
    terminal.emit([reasons.table], output, reasons.origin)


@with_read_options
def score(
    model: args.ModelFile,
    pairs: Annotated[str, Argument(metavar="PAIRS", help="A table of users and items, or - for standard input.")],
    history: Annotated[str | None, Option(metavar="LOG", help="Histories to use in place of the stored ones.")] = None,
    output: args.TableOutput = None,
    device: args.ScoringDevice = None,
    *,
    reading: dict[str, Any],
) -> None:
    """Score given pairs of a user and an item: one row out for each row in, in order."""
    import gcvqae
    from gcvqae.cli import terminal
    from gcvqae.data.reading.listed_pairs import read_pairs
    from gcvqae.support.access import files_read

    recommender = gcvqae.load(model, device)
    with files_read() as files:
        given = read_pairs(pairs, recommender.resolver.reading, **reading)
    scores = recommender.score(given, history=terminal.read_log(history, {}, recommender) if history else None)
    for role in ("user", "item"):
        n_unknown = scores.table[f"known_{role}"].combine_chunks().false_count
        if n_unknown:
            terminal.say(f"The model does not know the {role} in {n_unknown:,} of {len(scores):,} rows.")
    terminal.emit([scores.table], output, scores.origin.including(files))


def audience(
    model: args.ModelFile,
    items: Items,
    k: args.Count = 10,
    include_seen: Annotated[
        bool | None,
        Option(
            "--include-seen/--no-include-seen",
            help="Whether to list users who have seen the item. Default: if the log has repeats.",
            show_default=False,
        ),
    ] = None,
    output: args.TableOutput = None,
) -> None:
    """List the users most likely to take an item."""
    import gcvqae
    from gcvqae.cli import terminal

    found = gcvqae.load(model).audience(items, k, include_seen=include_seen)
    terminal.emit([found.table], output, found.origin)


def together(
    model: args.ModelFile,
    items: Items,
    k: args.Count = 10,
    output: args.TableOutput = None,
    allow: args.Allow = None,
    deny: args.Deny = None,
    only: args.Only = None,
    except_: args.Except = None,
    max_per: args.MaxPer = None,
) -> None:
    """List what is bought with an item, and how many baskets held both."""
    import gcvqae
    from gcvqae.cli import terminal

    found = gcvqae.load(model).together(items, k, **args.limits(allow, deny, only, except_, max_per))
    if not len(found):
        terminal.say("No item that may be listed has shared a basket with it.")
    terminal.emit([found.table], output, found.origin)
