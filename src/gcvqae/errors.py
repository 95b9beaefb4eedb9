"""The errors that a user can cause, and so can fix."""

import re
import warnings
from importlib import import_module
from types import ModuleType

_PASSWORD = re.compile(r"(?i)(:/+[^\s:/]*:)(?!\d+/)\S*(?=@)|([?&]\w*(?:password|secret|token)\w*=)[^\s&'\"]*")


def without_passwords(text: str) -> str:
    """For a URL that has got into a message as plain text, such as one given in the wrong place."""
    return _PASSWORD.sub(r"\1\2***", text) if ":/" in text else text


class GcvqaeError(ValueError):
    """Bad input or options. The message is written for the user, and says what to do."""

    def __init__(self, message: str) -> None:
        super().__init__(without_passwords(message))


class EmptyLogError(GcvqaeError):
    """A source has no rows, or none that can be used."""


class GcvqaeWarning(UserWarning):
    """Input that gives a result, but probably not the one that was meant."""


def warn(message: str) -> None:
    """Every time, and not once for one line of ours: each call may be about other input."""
    warnings.warn_explicit(message, GcvqaeWarning, "gcvqae", 0)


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
