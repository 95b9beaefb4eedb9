"""From a file, data frame or matrix to a `Log`. Names load on first use, so that `options` imports quickly."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gcvqae.data.reading.events import read
    from gcvqae.data.reading.item_lists import read_item_list
    from gcvqae.data.reading.options import ReadOptions
    from gcvqae.data.reading.titles import read_titles

__all__ = ["ReadOptions", "read", "read_item_list", "read_titles"]
_MODULES = {"ReadOptions": "options", "read": "events", "read_item_list": "item_lists", "read_titles": "titles"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
