"""Write the reference pages from the commands, signatures and options themselves: python docs/reference.py"""

import inspect
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import typer.main

import gcvqae
from gcvqae.cli import app
from gcvqae.cli.read_options import PANEL
from gcvqae.evaluation.metrics import Evaluation
from gcvqae.experiments.comparison import Comparison
from gcvqae.io.results import Result
from gcvqae.models import registry

NOTE = "<!-- Written by docs/reference.py. Change the source, then run that. -->"
_SIGNS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}


def table(header: Iterable[str], rows: Iterable[Iterable[Any]]) -> str:
    lines = [header := list(header), ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(str(cell).replace("|", "\\|") for cell in line) + " |" for line in lines)


def flags(parameters: list[Any]) -> str:
    def cells(parameter: Any) -> tuple[str, str, str]:
        names = " ".join([*parameter.opts, *parameter.secondary_opts])
        if parameter.param_type_name == "argument":
            names = parameter.metavar or parameter.name.upper()
        elif not parameter.is_flag:
            names += " " + (parameter.metavar or "VALUE")
        unset = parameter.default is None or parameter.default is False
        return f"`{names}`", "required" if parameter.required else "" if unset else parameter.default, parameter.help

    return table(["Argument", "Default", "Meaning"], map(cells, parameters))


def command_line() -> Iterator[str]:
    yield "# Command line"
    yield "`python -m gcvqae` is the same as `gcvqae`. Results go to standard output, and progress to standard error."
    yield "The exit code is 1 for bad input, 2 for bad usage, and 130 after Ctrl-C."
    for name, command in typer.main.get_command(app).commands.items():
        reading = [parameter for parameter in command.params if parameter.rich_help_panel == PANEL]
        yield f"## {name}"
        yield command.help + (" It takes the [reading options](#reading-options)." if reading else "")
        yield flags([parameter for parameter in command.params if parameter not in reading])
        if name == "train":
            reading_flags = flags(reading)
    yield from ("## Reading options", "[Your data](your-data.md) explains them.", reading_flags)


def function(name: str, member: Any) -> Iterator[str]:
    signature = inspect.signature(member)
    parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"]
    summary, _, arguments = (inspect.getdoc(member) or "").partition("\n\nArgs:\n")
    yield f"### {name}"
    yield f"`{name}{inspect.Signature(parameters)}`"
    yield summary
    if arguments:
        entries = re.findall(r"^    (\w+): (.*(?:\n        .*)*)", arguments, re.MULTILINE)
        yield table(["Argument", "Meaning"], ((f"`{key}`", " ".join(text.split())) for key, text in entries))


def python_api() -> Iterator[str]:
    yield "# Python"
    yield "Bad input raises `gcvqae.GcvqaeError`, a `ValueError`. What this page does not list is internal."
    yield "## Functions"
    for name in gcvqae.__all__:
        if inspect.isfunction(member := getattr(gcvqae, name)):
            yield from function(f"gcvqae.{name}", member)
    yield from function("gcvqae.spark.recommend", gcvqae.spark.recommend)
    for kind in (gcvqae.Recommender, Result, Evaluation, Comparison):
        yield from (f"## {kind.__name__}", inspect.getdoc(kind))
        for name, member in vars(kind).items():
            if name.startswith("_") or not member.__doc__:
                continue
            if inspect.isfunction(member):
                yield from function(f"{kind.__name__}.{name}", member)
            elif isinstance(member, property | cached_property):
                yield from (f"### {kind.__name__}.{name}", member.__doc__)


def model_options() -> Iterator[str]:
    def cells(name: str, field: Any) -> tuple[str, Any, str, str]:
        notes = ((sign, getattr(note, key, None)) for note in field.metadata for key, sign in _SIGNS.items())
        limits = ", ".join(f"{sign} {bound}" for sign, bound in notes if bound is not None)
        return f"`{name}`", "by the log" if field.default is None else field.default, limits, field.description

    yield "# Model options"
    yield "Set one with `--set KEY=VALUE`, or as a keyword of the model's class."
    listed: dict[str, str] = {}
    for name, options in registry().items():
        yield from (f"## {name}", f"`gcvqae.models.{options.__name__}`. {options.__doc__}")
        if options.model_fields:
            rows = table(["Option", "Default", "Limits", "Meaning"], (cells(*f) for f in options.model_fields.items()))
            yield f"Its options are those of [{listed[rows]}](#{listed[rows]})." if rows in listed else rows
            listed.setdefault(rows, name)


def pages() -> dict[Path, str]:
    parts = {"cli": command_line(), "python": python_api(), "options": model_options()}
    return {Path(__file__).with_name(f"{name}.md"): "\n\n".join([NOTE, *text]) + "\n" for name, text in parts.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
