"""The two kinds of plot that reports use, as SVG."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "gcvqae",
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
}
_COLOURS = [colormaps["tab20"](2 * place % 20 + place // 10) for place in range(20)]
Series = Mapping[str, tuple[Sequence[float], Sequence[float]]]


def _axes(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure((6, 2.9), layout="constrained")
    return figure, figure.add_subplot(xlabel=x_label, ylabel=y_label)


def _svg(figure: Figure) -> str:
    figure.legend(loc="outside right upper", frameon=False)
    file = io.StringIO()
    figure.savefig(file, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    text = file.getvalue()
    return text[text.index("<svg") :]


def _colour(name: str, order: Sequence[str]) -> tuple[float, ...]:
    return _COLOURS[order.index(name) % len(_COLOURS)]


def lines(series: Series, x_label: str, y_label: str, order: Sequence[str] = (), log_x: bool = False) -> str:
    """`order` lists the names, so that one keeps its colour from plot to plot."""
    with rc_context(_STYLE):
        figure, axes = _axes(x_label, y_label)
        for name, (x, y) in series.items():
            colour = _colour(name, order or list(series))
            axes.plot(x, y, label=name, color=colour, marker="o" if len(x) < 15 else "")
        if log_x:
            ticks = sorted({value for x, _ in series.values() for value in x})
            axes.set_xscale("log")
            axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
            axes.minorticks_off()
        return _svg(figure)


def bars(groups: Sequence[str], heights: Mapping[str, Sequence[float]], x_label: str, y_label: str) -> str:
    with rc_context(_STYLE):
        figure, axes = _axes(x_label, y_label)
        width = 0.8 / len(heights)
        places = np.arange(len(groups))
        for number, (name, values) in enumerate(heights.items()):
            centres = places - 0.4 + (number + 0.5) * width
            axes.bar(centres, values, width, label=name, color=_colour(name, list(heights)))
        axes.set_xticks(places, groups)
        return _svg(figure)
