"""Axes, figures and files."""

import os
from typing import Any

try:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
except ImportError as error:
    raise ImportError("plots need Matplotlib: pip install matplotlib") from error

lazy from matplotlib import pyplot

from pi0jax._files.writing import atomic_output

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY, GREY = (
    "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#b8bec6",
)  # fmt: skip
COLOURS = (BLUE, ORANGE, GREEN, RED, PURPLE, SKY, "black")
_LONGEST_LABEL = 40


def new_figure(size: tuple[float, float] = (6, 4.5)) -> Figure:
    """A figure that pyplot does not know of, so that it needs no screen and is never shown."""
    return Figure(size, layout="constrained")


def new_axes() -> Axes:
    return new_figure().add_subplot()


def figure_or_new(figure: Figure | None) -> Figure:
    if figure is None:
        return pyplot.figure(layout="constrained")
    return figure


def axes_or_new(ax: Axes | None) -> Axes:
    ax = figure_or_new(None).add_subplot() if ax is None else ax
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def as_label(value: Any) -> str:
    """The user's text, shortened, and not read as mathematics."""
    text = "".join(c if c.isprintable() else " " for c in str(value))
    text = text if len(text) <= _LONGEST_LABEL else "…" + text[1 - _LONGEST_LABEL :]
    return text.replace("$", r"\$")


def save(drawing: Axes | Figure, path: str | os.PathLike[str]) -> None:
    """Write a figure, or the figure of some axes, in the format that the name ends with."""
    figure: Any = drawing.figure
    with atomic_output(path) as stream:
        figure.savefig(stream, format=os.path.splitext(path)[1][1:] or "png", dpi=130)
