"""A picture of what a covariate does."""

from typing import Any

import numpy as np

from pi0jax._api.estimate import estimate
from pi0jax._api.rates import local_pi0, qvalues
from pi0jax._fdr.covariates import thresholds
from pi0jax._inputs.convert import as_rows
from pi0jax._inputs.side import side_column
from pi0jax.plot._canvas import BLUE, GREY, Figure, as_label, axes_or_new, figure_or_new
from pi0jax.plot._points import as_vector

_STEPS = 200
_MOST_TICKS = 30


def _typical(values: np.ndarray, members: list[np.ndarray]) -> list[float]:
    return [float(np.median(values[rows])) for rows in members]


def covariate(p: Any, x: Any, *, fdr: float = 0.05, figure: Figure | None = None) -> Figure:
    """π0, and the largest p-value that is a discovery at `fdr`, against one covariate.

    Numbers are spaced by their rank. The grey lines are what holds without the covariate.
    """
    values, figure = as_vector(p), figure_or_new(figure)
    column = side_column(x, p, as_rows(values), "the covariate")
    numbers, fit = np.asarray(column.rows.row(0), float), estimate(values)
    shares, q = (np.asarray(f(p, fit, covariates=x)) for f in (local_pi0, qvalues))
    cuts = thresholds(values, numbers, column.levels, q <= fdr, fdr / int(fit.n))

    present = np.flatnonzero(~np.isnan(values + numbers))
    if not len(present):
        raise ValueError("no test has both a p-value and the covariate")
    order = present[numbers[present].argsort()]
    if column.levels is None:
        members = np.array_split(order, min(_STEPS, len(order)))
        places, style = (np.arange(len(members)) + 0.5) / len(members), "-"
        ticks = np.linspace(0, 1, 6)
        labels = [f"{value:.3g}" for value in np.quantile(numbers[order], ticks, method="nearest")]
    else:
        codes, starts = np.unique(numbers[order], return_index=True)
        members = np.split(order, starts[1:])
        places = np.arange(len(codes), dtype=float)
        style = "o"
        ticks = places[:: -(-len(codes) // _MOST_TICKS)]
        labels = [as_label(column.levels[int(codes[int(tick)])]) for tick in ticks]

    top, bottom = map(axes_or_new, figure.subplots(2, sharex=True))
    top.axhline(float(fit.pi0), color=GREY)
    top.plot(places, _typical(shares, members), style, color=BLUE)
    top.set(ylabel="π0", ylim=(0, 1.03))
    plain = qvalues(values, fit) <= fdr
    bottom.axhline(
        values[plain].max(initial=fdr / int(fit.n)), color=GREY, label=f"{plain.sum():,} without"
    )
    label = f"{(q <= fdr).sum():,} discoveries"
    bottom.plot(places, _typical(cuts, members), style, color=BLUE, label=label)
    name = as_label(getattr(x, "name", None) or "covariate")
    bottom.set(ylabel=f"threshold on p at FDR {fdr:g}", xlabel=name, yscale="log")
    bottom.set_xticks(ticks, labels, rotation=0 if column.levels is None else 90)
    bottom.legend(frameon=False, fontsize="small")
    return figure
