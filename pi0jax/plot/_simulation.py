"""Pictures of sweeps, and the figures of Nguyen and Matias."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import NullFormatter

from pi0jax.plot._canvas import BLUE, COLOURS, RED, Figure, as_label, axes_or_new, figure_or_new
from pi0jax.simulate import PAPER, Ramp, Sweep

_PANELS_PER_ROW = 4
_MOST_PANELS = 48


def sweep(
    result: Sweep, models: Sequence[str] | None = None, *, figure: Figure | None = None
) -> Figure:
    """Mean squared error against n, with two Monte Carlo errors and the efficiency bound.

    There is one panel for each of `models`; by default for the first 48.
    """
    figure, table = figure_or_new(figure), result.columns()
    models = result.models[:_MOST_PANELS] if models is None else models
    columns = 2 if len(models) == 4 else min(len(models), _PANELS_PER_ROW)
    rows = -(-len(models) // columns)
    figure.set_size_inches(4.2 * columns + 2.5, 3.4 * rows)
    sizes, order = np.sort(result.sizes), np.argsort(result.sizes)
    entries: dict[str, Any] = {}
    for panel, name in enumerate(models, start=1):
        ax, i = axes_or_new(figure.add_subplot(rows, columns, panel)), result.models.index(name)
        for k, method in enumerate(result.methods):
            mse, error = (table[column][i, order, k] for column in ("mse", "mse_se"))
            style: Any = {
                "color": COLOURS[k % len(COLOURS)],
                "marker": "os^"[k // len(COLOURS) % 3],
                "ms": 4,
                "lw": 1,
            }
            entries[as_label(method)] = ax.errorbar(
                sizes, mse, np.minimum(2 * error, 0.9 * mse), **style
            )
        if 0 < (bound := table["bound"][i, 0, 0]) < np.inf:
            (entries["efficiency bound"],) = ax.plot(sizes, bound / sizes, "k--", lw=1.5)
        ax.set(xscale="log", yscale="log", xlabel="n", ylabel="mean squared error")
        ax.set_title(as_label(name), fontsize="medium")
        if sizes[-1] < 10 * sizes[0]:
            ticks = sorted({sizes[0], sizes[len(sizes) // 3], sizes[-1]})
            ax.set_xticks(ticks, list(map(str, ticks)))
            ax.xaxis.set_minor_formatter(NullFormatter())
    figure.legend(
        entries.values(), entries, loc="outside right center", frameon=False, fontsize="small"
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
