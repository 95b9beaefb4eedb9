"""The reading options as command-line flags, generated from `ReadOptions`."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

from gcvqae.data.reading.options import ReadOptions, flag

PANEL = "Reading the log"
_PREFIX = "read_"  # keeps these parameters apart from the command's own


def _parameter(name: str, field: FieldInfo) -> inspect.Parameter:
    kinds = get_args(field.annotation) or (field.annotation,)
    kind: Any = next((kind for kind in (str, bool, float, int) if kind in kinds), str)
    if get_origin(field.annotation) is tuple:
        kind = list[str]
    spelling = f"{flag(name)}/{flag('no_' + name)}" if kind is bool else flag(name)
    option = typer.Option(spelling, help=field.description, rich_help_panel=PANEL, show_default=False)
    return inspect.Parameter(
        _PREFIX + name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option]
    )


def with_read_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a command one flag per reading option. Those that the user sets arrive in its `reading` dict."""
    signature = inspect.signature(command, eval_str=True)
    parameters = [parameter for parameter in signature.parameters.values() if parameter.name != "reading"]
    parameters += [_parameter(name, field) for name, field in ReadOptions.model_fields.items()]

    @wraps(command)
    def with_reading(*args: Any, **kwargs: Any) -> Any:
        values = {name: kwargs.pop(_PREFIX + name, None) for name in ReadOptions.model_fields}
        return command(
            *args, **kwargs, reading={name: value for name, value in values.items() if value not in (None, [])}
        )

    with_reading.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    with_reading.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_reading


def as_flags(reading: dict[str, Any]) -> list[str]:
    """The words that would set these options again."""
    words = []
    for name, value in reading.items():
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        else:
            words += [
                word for one in (value if isinstance(value, list) else [value]) for word in (flag(name), str(one))
            ]
    return words
