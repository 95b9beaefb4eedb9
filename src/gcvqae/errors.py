"""The errors that a user can cause, and so can fix."""

from importlib import import_module
from types import ModuleType


class GcvqaeError(ValueError):
    """Bad input or options. The message is written for the user, and says what to do."""


class EmptyLogError(GcvqaeError):
    """A source has no rows, or none that can be used."""


class GcvqaeWarning(UserWarning):
    """Input that gives a result, but probably not the one that was meant."""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or name the extra that installs it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise GcvqaeError(
            f'This needs {error.name}. In the gcvqae source folder, run: pip install ".[{extra}]"'
        ) from error


class RuleError(GcvqaeError):
    """A rule on the catalogue's columns is malformed."""
