"""Pictures of sweeps, and the figures of Nguyen and Matias."""

import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.ticker import NullFormatter

from pi0jax.plot._canvas import (
    BLUE,
    COLOURS,
    RED,
    Axes,
    Figure,
    as_label,
    axes_or_new,
    figure_or_new,
)
from pi0jax.simulate import PAPER, Ramp, Sweep
from pi0jax.simulate._grid import Value, spelled

_PANELS_PER_ROW = 4
_MOST_PANELS = 48
_MOST_IN_THE_LEGEND = 3 * len(COLOURS)
_TITLE_WIDTH = 40  # characters
_AXIS_NAMES = {"mse": "mean squared error", "fdp_90": "90% quantile of the FDP", "fdr": "FDR"}


class _Point(NamedTuple):
    x: Any
    y: float
    error: float
    reference: float  # the efficiency bound or the FDR level, where one applies


type Panels = dict[str, dict[str, list[_Point]]]


def _without(column: str, names: Sequence[str], given: Sequence[Mapping[str, Value]]) -> list[str]:
    """The names of a grid's entries, without the parameter that this column shows."""
    key = column if any(column in own for own in given) else column.partition("_")[2]
    return [
        name.replace(spelled(own), spelled({k: x for k, x in own.items() if k != key}))
        for name, own in zip(names, given, strict=True)
    ]


def _panels(result: Sweep, models: Sequence[str], x: str, y: str) -> Panels:
    """The points of each line of each panel. Whatever differs but `x` and the method is a panel."""
    table, (of_models, of_methods) = result.columns(), result.parameter_columns()
    axes = ["n", *(["fdr_level"] if "fdr_level" in table else []), *of_models, *of_methods]
    figures = [name for name in table if f"{name}_se" in table]
    for name, value, choices in (("x", x, axes), ("y", y, figures)):
        if value not in choices:
            raise ValueError(f"{name} must be one of {', '.join(choices)}, got {value!r}")
    titles, lines = list(result.models), list(result.methods)
    titles = _without(x, titles, result.model_parameters) if x in of_models else titles
    lines = _without(x, lines, result.method_parameters) if x in of_methods else lines
    apart = [name for name in axes[:2] if name in ("n", "fdr_level") and name != x]
    apart = [name for name in apart if len(np.unique(table[name])) > 1]
    reference = np.full(table[y].shape, np.nan)
    if y == "mse":
        reference = np.where(table["bound"] > 0, table["bound"] / table["n"], np.nan)
    elif y in ("fdr", "fdp_90"):
        reference = table["fdr_level"]
    panels: Panels = defaultdict(lambda: defaultdict(list))
    for i in map(result.models.index, models):
        for rest in np.ndindex(table[y].shape[1:]):
            at = (i, *rest)
            title = ", ".join([titles[i], *(f"{name} = {table[name][at]:g}" for name in apart)])
            point = _Point(table[x][at], table[y][at], table[f"{y}_se"][at], reference[at])
            panels[title][lines[rest[1]]].append(point)
    return panels


def _overlaid(panels: Panels) -> Panels:
    """A panel for each method, or else just one, for more models than could each have their own."""
    few = len({line for lines in panels.values() for line in lines}) <= _MOST_PANELS
    overlaid: Panels = defaultdict(dict)
    for title, lines in panels.items():
        for line, points in lines.items():
            overlaid[line if few else "all models and methods"][f"{title}: {line}"] = points
    return overlaid


def _style(number: int, count: int) -> dict[str, Any]:
    if count > _MOST_IN_THE_LEGEND:
        return {"color": BLUE, "marker": ".", "ms": 2, "lw": 0.5, "alpha": 0.4}
    marker = "os^"[number // len(COLOURS)]
    return {"color": COLOURS[number % len(COLOURS)], "marker": marker, "ms": 4, "lw": 1}


def _draw_panel(
    ax: Axes, lines: dict[str, list[_Point]], styles: dict[str, dict[str, Any]], x: str, y: str
) -> dict[str, Any]:
    """Returns the entries for the legend."""
    points = [point for line in lines.values() for point in line]
    measured = np.array([point.y for point in points if np.isfinite(point.y)])
    # A logarithmic axis would hide a 0.
    log_y = y in ("mse", "variance") and len(measured) > 0 and measured.min() > 0
    in_words = any(isinstance(point.x, str) for point in points)
    entries: dict[str, Any] = {}
    for name, line in lines.items():
        if line[0].x != line[0].x:  # it lacks this parameter, so it is the same for every value
            level: dict[str, Any] = styles[name] | {"marker": ""}
            entries[name] = ax.axhline(line[0].y, **level)
            continue
        line = line if in_words else sorted(line, key=lambda point: point.x)
        places = [as_label(point.x) if in_words else point.x for point in line]
        heights, errors, reference = np.array([point[1:] for point in line], float).T
        bars = np.minimum(2 * errors, 0.9 * heights) if log_y else 2 * errors
        if len(styles) > _MOST_IN_THE_LEGEND:
            ax.plot(places, heights, **styles[name])
            continue
        entries[name] = ax.errorbar(places, heights, bars, **styles[name])
        guide = "efficiency bound" if y == "mse" else "FDR level"
        if np.isfinite(reference).any() and guide not in entries:
            (entries[guide],) = ax.plot(places, reference, "k--", marker="_", lw=1.5)
    if len(measured) < len(points):
        note = f"{len(points) - len(measured)} of {len(points)} values are missing"
        ax.text(0.5, 0.97, note, transform=ax.transAxes, ha="center", va="top", fontsize="small")
    ax.set(xlabel=as_label(x), ylabel=_AXIS_NAMES.get(y, y), yscale="log" if log_y else "linear")
    if x == "n":
        ax.set_xscale("log")
        sizes = sorted({point.x for point in points})
        if sizes[-1] < 10 * sizes[0]:
            ticks = sorted({sizes[0], sizes[len(sizes) // 3], sizes[-1]})
            ax.set_xticks(ticks, list(map(str, ticks)))
            ax.xaxis.set_minor_formatter(NullFormatter())
    return entries


def sweep(
    result: Sweep,
    models: Sequence[str] | None = None,
    *,
    y: str = "mse",
    x: str = "n",
    figure: Figure | None = None,
) -> Figure:
    """Any figure of a sweep, with two Monte Carlo errors, and the efficiency bound or FDR level.

    There is a line for each method, and a panel for each of `models`; by default for all. Beyond
    48 panels, each method gets one instead, with a line for each model.

    Args:
        y: a column that has a standard error, such as "mse", "fdr", "fdp_90", "power" or "width".
        x: "n", "fdr_level", or a parameter of a grid.
    """
    if unknown := [name for name in models or () if name not in result.models]:
        raise ValueError(f"the sweep has no model {unknown[0]!r}")
    panels = _panels(result, models or result.models, x, y)
    panels = panels if len(panels) <= _MOST_PANELS else _overlaid(panels)
    names = dict.fromkeys(name for lines in panels.values() for name in lines)
    styles = {name: _style(number, len(names)) for number, name in enumerate(names)}
    figure = figure_or_new(figure)
    columns = 2 if len(panels) == 4 else min(len(panels), _PANELS_PER_ROW)
    rows = -(-len(panels) // columns)
    figure.set_size_inches(4.2 * columns + 2.5, 3.4 * rows)
    entries: dict[str, Any] = {}
    for number, (title, lines) in enumerate(panels.items(), start=1):
        ax = axes_or_new(figure.add_subplot(rows, columns, number))
        entries |= _draw_panel(ax, lines, styles, x, y)
        wrapped = textwrap.wrap(title, _TITLE_WIDTH, max_lines=4, placeholder=" …")
        ax.set_title("\n".join(map(as_label, wrapped)), fontsize="medium")
    if len(names) <= _MOST_IN_THE_LEGEND:
        labels = list(map(as_label, entries))
        figure.legend(
            entries.values(), labels, loc="outside right center", frameon=False, fontsize="small"
        )
    return figure


def _densities(number: int, figure: Figure) -> Figure:
    figure.set_size_inches(9, 3.6)
    panels, p = [axes_or_new(ax) for ax in figure.subplots(1, 2)], np.linspace(0, 1, 1001)
    models = (
        [None, PAPER["1a"]] if number == 1 else [Ramp(theta=0.86, s=1.3, end=0.45), PAPER["2c"]]
    )
    for ax, model in zip(panels, models, strict=True):
        if model is None:
            t = np.linspace(-6, 8, 1401)
            null, shifted = np.exp(-np.abs(t)) / 2, np.exp(-np.abs(t - 2)) / 2
            for curve, name, style in [(null, "null", ":"), (shifted, "alternative", "--")]:
                ax.plot(t, curve, style, color="grey", label=name)
            ax.plot(t, 0.7 * null + 0.3 * shifted, color=BLUE, label="mixture")
            ax.set(xlabel="test statistic", ylabel="density", ylim=(0, None))
        else:
            ax.plot(p, model.pdf(p), color=BLUE, label="g")
            ax.axhline(float(model.pi0), color=RED, ls="--", lw=1, label=f"inf g = {model.pi0:.3f}")
            ax.set(xlabel="p-value", ylabel="density", xlim=(0, 1), ylim=(0, None))
            ax.set_title(repr(model), fontsize="medium")
        ax.legend(frameon=False)
    return figure


def paper_figure(
    number: int, result: Sweep | None = None, *, figure: Figure | None = None
) -> Figure:
    """Figure 1 to 4 of Nguyen and Matias. The last two need the result of `simulate.reproduce`."""
    if number in (1, 2):
        return _densities(number, figure_or_new(figure))
    if number not in (3, 4) or result is None:
        raise ValueError("the paper has Figures 1 to 4, and 3 and 4 need the result of `reproduce`")
    return sweep(result, [f"{number - 2}{case}" for case in "abcd"], figure=figure)
