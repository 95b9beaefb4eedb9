"""What every model is: frozen options, which name a trainer and a scorer."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any, ClassVar, Self

from gcvqae.errors import GcvqaeError
from gcvqae.support.settings import Settings, option

_by_name: dict[str, type[Options]] = {}


class Options(Settings):
    """A model's options. A default of None follows the statistics of the log.

    Defining a subclass with a `name` adds that model everywhere. Its `trainer` and `scorer` are classes, or their
    dotted names, which are imported on first use so that scoring never loads what only training needs.
    """

    name: ClassVar[str]
    trainer: ClassVar[str | Callable[..., Any]]
    scorer: ClassVar[str | Callable[..., Any]]

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if "name" in vars(cls):
            _by_name[cls.name] = cls

    def suited_to(self, log: Any) -> dict[str, Any]:
        """A value for each option whose default is None, given the `Log` to learn from."""
        return {}

    def replace(self, **values: Any) -> Self:
        return type(self)(**self.model_dump(exclude_unset=True) | values)

    def unset(self) -> list[str]:
        """The options that are left to the log."""
        return [name for name, value in self if value is None]

    def unused(self) -> set[str]:
        """The options that make no difference, given the others."""
        return set()

    def resolved(self, log: Any) -> Self:
        unset = self.unset()
        return self.replace(**{name: value for name, value in self.suited_to(log).items() if name in unset})

    def build_trainer(self, run: Any) -> Any:
        return _imported(type(self).trainer)(self, run)

    def build_scorer(self, weights: Any) -> Any:
        return _imported(type(self).scorer)(self, weights)


def order_option() -> Any:
    """For each model that can use the order of events."""
    return option(None, "What tells when events happened: their times, the order of the rows, or nothing.")


def _imported(reference: str | Callable[..., Any]) -> Callable[..., Any]:
    return resolve_name(reference) if isinstance(reference, str) else reference


def registry() -> dict[str, type[Options]]:
    return dict(sorted(_by_name.items()))


def options_for(model: str | Options, values: dict[str, Any] | None = None) -> Options:
    """The options of a model, given by name or as options, with some values changed."""
    if isinstance(model, Options):
        return model.replace(**values or {})
    if model not in _by_name:
        raise GcvqaeError(f"There is no model {model!r}. The models are: {', '.join(registry())}.")
    return _by_name[model](**values or {})
