"""Commands that describe a log, a model file, or the kinds of model."""

import json
from typing import Annotated, Any

from typer import Argument

from gcvqae.cli import arguments as args
from gcvqae.cli.read_options import with_read_options
from gcvqae.support.places import place_of, source_of


@with_read_options
def inspect(
    source: Annotated[str, Argument(metavar="LOG|MODEL", help="A log, or a saved model.")],
    as_json: args.AsJson = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Describe a log and what became of its rows, or a model's options, size, metrics and codebook use."""
    import gcvqae
    from gcvqae.cli import terminal
    from gcvqae.io.model_file import is_meant_as_model

    model = gcvqae.load(source) if is_meant_as_model(source) else None
    if model:
        facts = {"file_megabytes": round(place_of(source).stat().st_size / 1e6, 2)} | model.describe()
    else:
        facts = terminal.read_log(source, reading).describe()
    if as_json:
        return print(json.dumps(facts))
    rows = []
    for name, fact in facts.items():
        if name not in ("task", "validation", "other_tasks", "epochs", "notes", "account"):
            parts = fact.items() if isinstance(fact, dict) else [("", fact)]
            rows += [
                (f"{name} {part}".replace("_", " ") if name != "options" else f"option {part}", _shown(value))
                for part, value in parts
            ]
    terminal.print_table([str(source_of(source)), ""], rows)
    if model:
        terminal.print_validation(model)


def _shown(value: Any) -> str:
    return f"{value:,.6g}" if isinstance(value, float) else f"{value:,}" if type(value) is int else str(value)


def models(name: Annotated[str | None, Argument(help="A model whose options to list.")] = None) -> None:
    """List the models, or one model's options."""
    from gcvqae.cli.terminal import print_table
    from gcvqae.models import options_for, registry

    if name is None:
        return print_table(["model", "what it is"], [(key, options.__doc__) for key, options in registry().items()])
    fields = type(options_for(name)).model_fields.items()
    rows = [(key, "by the log" if f.default is None else str(f.default), f.description) for key, f in fields]
    print_table(["option", "default", "meaning"], rows)
