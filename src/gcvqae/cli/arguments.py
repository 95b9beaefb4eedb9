"""Arguments that several commands take."""

from enum import StrEnum
from typing import Annotated, Any

from typer import Argument, Option

from gcvqae.errors import GcvqaeError


class SplitName(StrEnum):
    users = "users"
    interactions = "interactions"
    time = "time"
    last = "last"
    new_items = "new-items"


LogSource = Annotated[
    str, Argument(metavar="LOG", help="A file, folder, pattern or URL; - for standard input; or a public set's name.")
]
ModelFile = Annotated[str, Argument(metavar="MODEL", help="A saved model.")]
ModelOutput = Annotated[str, Option("-o", "--output", help="Where to save the model.")]
TableOutput = Annotated[
    str | None, Option("-o", "--output", help="Write a .csv, .parquet, .jsonl, .xlsx or .trec file.")
]
ModelName = Annotated[str | None, Option("--model", help="One of `gcvqae models`. Default: hybrid.")]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="An option from `gcvqae models NAME`. Repeatable.")
]
Split = Annotated[
    SplitName | None,
    Option(
        help="Hide whole `users` (the default), part of each user's `interactions`, the latest events by `time`, "
        "each user's `last` item, or every event of some `new-items`."
    ),
]
Cut = Annotated[
    str | None, Option(metavar="DATE", help="By time: when the first fold starts. Default: the last ends with the log.")
]
Horizon = Annotated[str | None, Option(metavar="SPAN", help="By time: how long a fold lasts, such as 14d or 36h.")]
Folds = Annotated[int, Option(min=1, help="By time: how many folds follow each other. Each has a training of its own.")]
CountRepeats = Annotated[bool, Option("--include-seen", help="Repeats are targets too, and lists may hold seen items.")]
Histories = Annotated[bool, Option(help="Whether the file holds users' ids and histories. Leave them out to share it.")]
Count = Annotated[int, Option("-k", min=1, help="Length of each list.")]
Allow = Annotated[list[str] | None, Option(help="A file of items, or of users and items: only these. Repeatable.")]
Deny = Annotated[list[str] | None, Option(help="The same, for items never to list.")]
Only = Annotated[
    list[str] | None, Option(metavar="RULE", help="Only items with COLUMN=VALUE, or such as 'price<20'. Repeatable.")
]
Except = Annotated[list[str] | None, Option("--except", metavar="RULE", help="The same, for items never to list.")]
MaxPer = Annotated[
    list[str] | None, Option(metavar="COLUMN=N", help="At most N items with one value of the column. Repeatable.")
]
Variety = Annotated[float, Option(min=0, max=1, help="How far to trade accuracy for less popular items.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
Seed = Annotated[int, Option(help="The same seed on the same machine gives the same result.")]
Device = Annotated[str | None, Option(help="cpu or cuda. Default: a GPU if there is one.")]
ScoringDevice = Annotated[str | None, Option(help="cpu, which is the default, or cuda.")]
Threads = Annotated[int | None, Option(help="Default: every core that the process may use.")]


def parse_assignments(assignments: list[str] | None) -> dict[str, str]:
    for assignment in assignments or []:
        if "=" not in assignment:
            raise GcvqaeError(f"--set takes KEY=VALUE, not {assignment!r}.")
    pairs = (assignment.split("=", 1) for assignment in assignments or [])
    return {key.strip().replace("-", "_"): value.strip() for key, value in pairs}


def split_of(split: SplitName | None, cut: str | None, horizon: str | None, folds: int) -> dict[str, Any]:
    """As keywords. A cut, a horizon or folds can only mean a split by time."""
    usual = SplitName.time if cut or horizon or folds > 1 else SplitName.users
    return {"split": (split or usual).value, "cut": cut, "horizon": horizon, "folds": folds}


def limits(
    allow: list[str] | None,
    deny: list[str] | None,
    only: list[str] | None,
    except_: list[str] | None,
    max_per: list[str] | None,
) -> dict[str, Any]:
    """The filters and rules that were given, as keywords. Filters name files, so none may pass for an item's id."""
    from gcvqae.support.places import source_of

    files, rules = {"allow": allow, "deny": deny}, {"only": only, "except_": except_, "max_per": max_per}
    sources = {kind: list(map(source_of, names)) for kind, names in files.items() if names}
    return sources | {kind: texts for kind, texts in rules.items() if texts}
