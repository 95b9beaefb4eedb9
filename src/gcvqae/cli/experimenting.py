"""Commands that measure models."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from gcvqae.cli import arguments as args
from gcvqae.cli.read_options import with_read_options
from gcvqae.errors import GcvqaeError, require
from gcvqae.support.places import path_on_disk, place_of, source_of


@with_read_options
def evaluate(
    source: Annotated[str, Argument(metavar="MODEL|LOG", help="A saved model, or a log to split and train on.")],
    target: Annotated[str | None, Option(metavar="LOG", help="With a model: the items it should find.")] = None,
    history: Annotated[str | None, Option(metavar="LOG", help="Histories to use in place of the stored ones.")] = None,
    cutoffs: Annotated[list[int] | None, Option("-k", min=1, help="A list length. Default: 10, 20, 50, 100.")] = None,
    variety: args.Variety = 0.0,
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
    model: args.ModelName = None,
    assignments: args.Assignments = None,
    as_json: args.AsJson = False,
    seed: args.Seed = 0,
    device: args.Device = None,
    threads: args.Threads = None,
    *,
    reading: dict[str, Any],
) -> None:
    """Measure a saved model against a target log, or split a log and measure a model trained on part of it."""
    import gcvqae
    from gcvqae.cli import terminal
    from gcvqae.evaluation.metrics import CUTOFFS
    from gcvqae.io.model_file import is_meant_as_model

    lengths = sorted(set(cutoffs or CUTOFFS))
    limits = args.limits(allow, deny, only, except_, max_per)
    if target is not None:
        if split or cut or horizon or folds > 1 or model or assignments:
            raise GcvqaeError("A split and its folds, --model and --set are for a log. They do not go with --target.")
        saved = gcvqae.load(source, device)
        logs = [terminal.read_log(log, reading, saved) if log else None for log in (target, history)]
        evaluation = saved.evaluate(logs[0], logs[1], lengths, variety, include_seen=include_seen, **limits)
    else:
        saved_model = gcvqae.load(source) if is_meant_as_model(source) else None
        if history or variety or (saved_model and not (split or cut or horizon or folds > 1)):
            raise GcvqaeError("Give a saved model and --target, or add --split to retrain on part of its histories.")
        log = saved_model.resolver.stored if saved_model else terminal.read_log(source, reading)
        kind = model or (saved_model.options if saved_model else gcvqae.models.DEFAULT)
        options = gcvqae.models.options_for(kind, args.parse_assignments(assignments))
        evaluation = gcvqae.evaluate(
            log,
            options,
            **args.split_of(split, cut, horizon, folds),
            include_seen=include_seen,
            **limits,
            cutoffs=lengths,
            seed=seed,
            device=device,
            threads=threads,
            progress=True,
        )
    if as_json:
        return print(json.dumps(evaluation.to_dict()))
    terminal.print_tables(evaluation.tables())


@with_read_options
def compare(
    log: args.LogSource,
    models: Annotated[
        str | None, Option(metavar="A,B", help="Default: hybrid, gcvqae, sparse-ease, wmf. Or none.")
    ] = None,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="MODEL.KEY=VALUE", help="An option of one model. Repeatable.")
    ] = None,
    lists: Annotated[
        list[str] | None,
        Option(metavar="NAME=FILE", help="Another system's lists, or a saved model, to judge as well. Repeatable."),
    ] = None,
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
    report: Annotated[str | None, Option(help="Write a self-contained HTML report.")] = None,
    output: Annotated[
        str | None, Option("-o", "--output", help="Write the results as .json, .csv or .parquet.")
    ] = None,
    runs: Annotated[str | None, Option(help="A folder for each model's lists as a TREC run, and the qrels.")] = None,
    minutes: Annotated[float | None, Option(min=0, help="Cap each model's search for its best epoch.")] = None,
    as_json: args.AsJson = False,
    seed: args.Seed = 0,
    device: args.Device = None,
    threads: args.Threads = None,
    *,
    reading: dict[str, Any],
) -> None:
    """Train several models on one split of a log, and test which is best."""
    import gcvqae
    from gcvqae.cli import terminal
    from gcvqae.experiments.compare import DEFAULT_MODELS
    from gcvqae.io.files import NOWHERE, check_output, make_folder
    from gcvqae.io.results import writer_for
    from gcvqae.io.text import printable

    names = [name.strip() for name in models.split(",") if name.strip()] if models else list(DEFAULT_MODELS)
    names = [] if models == "none" else names
    ready = _named_sources(lists or [])
    values: dict[str, dict[str, str]] = {name: {} for name in names}
    for assignment, value in args.parse_assignments(assignments).items():
        name, _, key = assignment.partition(".")
        if name.replace("_", "-") not in values:
            raise GcvqaeError(f"Write --set MODEL.KEY=VALUE, with one of these models: {', '.join(names)}.")
        values[name.replace("_", "-")][key] = value
    chosen = [gcvqae.models.options_for(name, changed) for name, changed in values.items()]
    events = terminal.read_log(log, reading)
    limits = args.limits(allow, deny, only, except_, max_per)
    origin = NOWHERE.including(events, *ready.values(), *limits.values())
    for file in filter(None, (report, output)):
        check_output(file, origin)
    if report:
        require("matplotlib", "report")
        require("jinja2", "report")
    if output and place_of(output).suffix.lower() != ".json":
        writer_for(output)
    if runs:
        make_folder(runs, origin)
        check_output(place_of(runs) / "qrels.txt", origin)

    comparison = gcvqae.compare(
        events,
        chosen,
        lists=ready,
        **args.split_of(split, cut, horizon, folds),
        include_seen=include_seen,
        **limits,
        minutes=minutes,
        seed=seed,
        device=device,
        threads=threads,
        progress=True,
    )
    for path, write in ((output, comparison.write), (runs, comparison.write_runs), (report, comparison.write_report)):
        if path:
            write(path)
            terminal.say(f"Wrote {place_of(path)}.")
    if as_json:
        print(json.dumps(comparison.to_dict()))
    else:
        print(f"\n{printable(comparison.verdict)}")
        terminal.print_tables(comparison.tables())
    terminal.say(*comparison.notes())
    if comparison.failures:
        raise Exit(1)


def _named_sources(assignments: list[str]) -> dict[str, Any]:
    sources = {}
    for assignment in assignments:
        name, _, file = assignment.partition("=")
        if not file or name in sources:
            raise GcvqaeError(f"--lists takes NAME=FILE, with another name each time, and not {assignment!r}.")
        sources[name] = source_of(file)
    return sources


def reproduce(
    output: Annotated[str, Option("-o", "--output", help="Folder for results, tables and plots.")] = "reproduction",
    data: Annotated[Path | None, Option(help="Folder of the publishers' files. Default: download them.")] = None,
    sets: Annotated[str, Option(metavar="A,B", help="Which data sets.")] = "lastfm,ml-1m,gowalla",
    parts: Annotated[
        str, Option(metavar="A,B", help="Which experiments.")
    ] = "table2,ablation,group-size,convergence,search",
    seeds: Annotated[int, Option(min=1, help="Seeds for the VAE family on lastfm and ml-1m.")] = 5,
    minutes: Annotated[float | None, Option(min=0, help="Cap each run. A run that the cap cuts is marked.")] = None,
    quick: Annotated[bool, Option("--quick", help="A few epochs of small models on synthetic data.")] = False,
    device: args.Device = None,
    threads: args.Threads = None,
) -> None:
    """Repeat the paper's tables and figures. The same command resumes where it stopped."""
    require("matplotlib", "report")
    from gcvqae.cli.terminal import say
    from gcvqae.experiments.paper.plan import Plan
    from gcvqae.experiments.paper.report import write_reproduction
    from gcvqae.experiments.paper.runs import run_plan

    plan = Plan(tuple(sets.split(",")), tuple(parts.split(",")), seeds, quick)
    run_plan(plan, path_on_disk(output), data, minutes=minutes, device=device, threads=threads, announce=say)
    print(write_reproduction(path_on_disk(output)).read_text(encoding="utf-8"))
