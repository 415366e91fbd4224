"""Pictures of one data set."""

from typing import Any

import numpy as np

from pi0jax._api.estimate import estimate
from pi0jax._api.rates import local_fdr, qvalues
from pi0jax._api.result import Estimate
from pi0jax._api.risk_table import risk_table
from pi0jax._estimators.celisse_robin import ChosenPartition
from pi0jax._estimators.curve import Bootstrap
from pi0jax._estimators.names import Method
from pi0jax.plot._canvas import BLUE, COLOURS, GREY, ORANGE, RED, Axes, axes_or_new
from pi0jax.plot._points import as_vector, rising, thinned

_PEAK_SHOWN = 4


def _mark_estimate(ax: Axes, fit: Estimate) -> None:
    ax.axhline(float(fit.pi0), color=RED, label=f"π0 = {fit.pi0:.3f} ({fit.method})")
    if not np.isnan(float(fit.upper)):
        label = f"{100 * fit.level:g}% interval: {fit.lower:.3f} to {fit.upper:.3f}"
        ax.axhspan(float(fit.lower), float(fit.upper), color=RED, alpha=0.18, lw=0, label=label)


def histogram(
    p: Any, method: Method = "auto", *, level: float = 0.95, bins: int = 32, ax: Axes | None = None
) -> Axes:
    """The histogram with π0, its interval, and the partition that leave-p-out chooses."""
    p, ax = as_vector(p), axes_or_new(ax)
    fit, values = estimate(p, method, level=level), np.minimum(rising(p), 1)
    reach = float(fit.null.reach)
    counts, edges = np.histogram(values, bins, (0, reach))
    heights = counts * bins / len(values)
    ax.stairs(heights, edges, fill=True, color=GREY)
    if reach == 1:
        own = isinstance(fit.details, ChosenPartition)
        chosen = fit.details if own else estimate(p, "celisse_robin").details
        cuts = np.r_[: chosen.start + 1, chosen.stop : chosen.bins + 1] / chosen.bins
        ax.stairs(
            np.histogram(values, cuts, density=True)[0],
            cuts,
            baseline=None,
            color=BLUE,
            label="leave-p-out partition",
        )
    _mark_estimate(ax, fit)
    if heights.max() > _PEAK_SHOWN:
        tallest = heights.argmax()
        side = "left" if tallest < bins / 2 else "right"
        ax.text(
            edges[tallest + (side == "left")],
            _PEAK_SHOWN,
            f" ↑ {heights.max():.1f} ",
            ha=side,
            va="top",
        )
    ax.set(
        xlabel="p-value", xlim=(0, reach), ylim=(0, min(max(1.1 * heights.max(), 1.6), _PEAK_SHOWN))
    )
    ax.set_ylabel("density" if reach == 1 else "density, relative to uniform on this range")
    ax.legend(
        frameon=False, loc="upper center" if heights[-1] > 1.5 else "upper right", fontsize="small"
    )
    return ax


def pi0_curve(
    p: Any, method: Method = "auto", *, level: float = 0.95, ax: Axes | None = None
) -> Axes:
    """Storey's estimate against its threshold λ, beside the estimate of `method`."""
    p, ax, rule = as_vector(p), axes_or_new(ax), Bootstrap()
    fit, thresholds = estimate(p, rule), np.array(rule.thresholds)
    share = fit.details.curve * (1 - thresholds)
    error = np.sqrt(np.maximum(share * (1 - share), 0) / fit.n) / (1 - thresholds)
    ax.errorbar(
        thresholds, fit.details.curve, 2 * error, fmt="o", ms=4, color=BLUE, label="π0(λ) ± 2 s.e."
    )
    _mark_estimate(ax, estimate(p, method, level=level))
    ax.set(xlabel="λ", ylabel="π0", xlim=(0, 1))
    ax.legend(frameon=False, fontsize="small")
    return ax


def risk(p: Any, method: Method = "celisse_robin", *, ax: Axes | None = None) -> Axes:
    """The risk against where the merged bin starts, at the best place for it to stop."""
    p, ax = as_vector(p), axes_or_new(ax)
    table = risk_table(p, method)
    excess = np.asarray(table.excess) * np.count_nonzero(~np.isnan(p))
    for index, size in enumerate(np.unique(table.bins)):
        own = table.bins == size
        starts = np.unique(table.start[own])
        least = [excess[own & (table.start == start)].min() for start in starts]
        ax.plot(
            starts / size,
            least,
            "o-",
            ms=3,
            color=COLOURS[index % len(COLOURS)],
            label=f"{size} bins",
        )
    best = excess.argmin()
    ax.plot(
        table.start[best] / table.bins[best],
        0,
        "*",
        ms=14,
        color="black",
        label="chosen",
        clip_on=False,
    )
    ax.set_yscale("symlog", linthresh=1)
    ax.set(
        xlabel="start of the merged bin",
        ylabel="n × (risk − least risk)",
        xlim=(0, 1),
        ylim=(0, None),
    )
    ax.legend(frameon=False, fontsize="small", ncols=2)
    return ax


def qvalue_curves(p: Any, pi0: Any = "auto", *, most: float = 0.2, ax: Axes | None = None) -> Axes:
    """How many tests are discovered at each cut-off up to `most`, by q-value, local FDR and BH."""
    p, ax, cuts = as_vector(p), axes_or_new(ax), np.linspace(0, most, 401)
    curves = {
        "q-value": qvalues(p, pi0),
        "Benjamini–Hochberg": qvalues(p, 1),
        "local FDR": local_fdr(p, pi0),
    }
    for (name, rates), colour in zip(curves.items(), (BLUE, GREY, ORANGE), strict=True):
        ax.plot(cuts, rising(rates).searchsorted(cuts, "right"), color=colour, label=name)
    ax.set(
        xlabel="cut-off", ylabel="discoveries", xlim=(0, most), ylim=(0, max(ax.get_ylim()[1], 1))
    )
    ax.legend(frameon=False, fontsize="small")
    return ax


def calibration(p: Any, method: Method = "auto", *, ax: Axes | None = None) -> Axes:
    """The empirical CDF. If the nulls are uniform, it ends on a line of slope π0."""
    p, ax = as_vector(p), axes_or_new(ax)
    fit, values = estimate(p, method), rising(p)
    shown, reach = thinned(len(values)), float(fit.null.reach)
    ax.plot([0, reach], [0, 1], color=GREY, label="all null")
    ax.plot([0, reach], [1 - float(fit.pi0), 1], "--", color=RED, label=f"slope π0 = {fit.pi0:.3f}")
    steps = np.r_[0, values[shown], reach], np.r_[0, shown + 1, len(values)] / len(values)
    ax.step(*steps, where="post", color=BLUE, label="observed")
    ax.set(xlabel="p-value", ylabel="share at or below", xlim=(0, reach), ylim=(0, 1.01))
    ax.legend(frameon=False, loc="lower right", fontsize="small")
    return ax
