"""The models. A file here that defines options with a `name` adds that model everywhere."""

import pkgutil
from functools import cache
from importlib import import_module
from typing import Any

from gcvqae.errors import GcvqaeError
from gcvqae.models.base import Options

DEFAULT = "hybrid"


@cache
def registry() -> dict[str, type[Options]]:
    modules = [import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
    members = (member for module in modules for member in vars(module).values() if isinstance(member, type))
    named = {member.name: member for member in members if issubclass(member, Options) and "name" in vars(member)}
    return dict(sorted(named.items()))


def options_for(model: "str | Options", values: dict[str, Any] | None = None) -> Options:
    """The options of a model, given by name or as options, with some values changed."""
    if isinstance(model, Options):
        return model.replace(**values or {})
    if model not in registry():
        raise GcvqaeError(f"There is no model {model!r}. The models are: {', '.join(registry())}.")
    return registry()[model](**values or {})


def __getattr__(name: str) -> type[Options]:
    if name[:1].isupper():
        for options in registry().values():
            if options.__name__ == name:
                return options
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *(options.__name__ for options in registry().values())]
