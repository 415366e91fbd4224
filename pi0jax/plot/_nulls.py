"""Pictures of how the null fits."""

from statistics import NormalDist
from typing import Any

import numpy as np
lazy from scipy.special import betaincinv

from pi0jax._api.estimate import estimate
from pi0jax._api.nulls import NullOption
from pi0jax._engine.checking import checked
from pi0jax._flags import Flag
from pi0jax._inputs.convert import as_rows
from pi0jax._inputs.scales import Scale
from pi0jax._inputs.types import Alternative, ScaleName
from pi0jax.plot._canvas import BLUE, GREY, RED, Axes, axes_or_new
from pi0jax.plot._points import as_vector, rising, thinned

_MEDIAN_SCORE = NormalDist().inv_cdf(0.75)
_SHOWN_SDS = 6


def null_fit(
    z: Any,
    *,
    scale: ScaleName = "z",
    null: NullOption = "empirical",
    bins: int = 80,
    ax: Axes | None = None,
) -> Axes:
    """The histogram of the scores, with N(0, 1) and the fitted null. Other scales show |z|."""
    values, ax, signed = as_vector(z), axes_or_new(ax), scale == "z"
    fit = estimate(values, scale=scale, null=null or "empirical")
    scores, mean, sd = Scale(scale).to_score(values[~np.isnan(values)]), *map(float, fit.null[:2])
    low, high = min(mean - _SHOWN_SDS * sd, -4) * signed, max(mean + _SHOWN_SDS * sd, 4)
    counts, edges = np.histogram(scores, bins, (low, high))
    ax.stairs(counts / np.diff(edges) / len(scores), edges, fill=True, color=GREY)
    grid = np.linspace(low, high, 400)

    def density(mean: float, sd: float) -> np.ndarray:
        return np.vectorize(NormalDist(mean, sd).pdf)(grid) * (1 if signed else 2)

    ax.plot(grid, density(0, 1), "--", color=BLUE, label="N(0, 1)")
    label = f"{fit.pi0:.3f} × N({mean:.2f}, {sd:.2f}²)"
    unclear = "\nthe null is unclear" if fit.flags & Flag.NULL_UNCLEAR else ""
    ax.plot(grid, float(fit.pi0) * density(mean, sd), color=RED, label=label + unclear)
    beyond = len(scores) - counts.sum()
    name = ("z" if signed else "|z|") + (f"; {beyond:,} lie further out" if beyond else "")
    ax.set(xlabel=name, ylabel="density", xlim=(low, high), ylim=(0, 1.25 * ax.get_ylim()[1]))
    ax.legend(frameon=False, loc="upper right", fontsize="small")
    return ax


def qq(
    p: Any,
    *,
    scale: ScaleName = "p",
    alternative: Alternative = "two-sided",
    ax: Axes | None = None,
) -> Axes:
    """Observed against expected −log10 p, with the genomic inflation factor λ from the median.

    It draws at most 2000 points, with every one of the most significant. The band holds 95% of
    each rank's values under independent nulls. Values of p = 0 are marked at the top.
    """
    values, ax, on = as_vector(p), axes_or_new(ax), Scale(scale, alternative)
    checked(as_rows(values, scale=scale), raising=True)
    sign = -1 if scale in ("chi2", "-log10") or (scale == "z" and alternative != "less") else 1
    folded = np.abs(values) if (scale, alternative) == ("z", "two-sided") else values
    ordered = rising(sign * folded)  # as p rises, so that only the points shown are converted
    n, rank = len(ordered), thinned(len(ordered)) + 1
    observed = np.minimum(on.to_log_p(sign * ordered[rank - 1]), 0) / -np.log(10)
    expected = -np.log10(rank / (n + 1))
    middle = on.to_log_p(sign * ordered[[(n - 1) // 2, n // 2]])
    inflation = np.mean(Scale("ln").to_score(middle) ** 2) / _MEDIAN_SCORE**2

    band = (-np.log10(betaincinv(rank, n + 1 - rank, level)) for level in (0.025, 0.975))
    ax.fill_between(expected, *band, color=GREY, alpha=0.6, lw=0)
    ax.plot([0, expected[0]], [0, expected[0]], color=RED, lw=1)
    ax.plot(expected, observed, ".", ms=4, color=BLUE, label=f"λ = {inflation:.3f}")
    if (zero := np.isinf(observed)).any():
        ax.plot(expected[zero], np.full(zero.sum(), ax.get_ylim()[1]), "^", ms=4, color=BLUE)
    ax.set(xlabel="expected −log10 p", ylabel="observed −log10 p", xlim=(0, None), ylim=(0, None))
    ax.legend(frameon=False, loc="upper left", fontsize="small")
    return ax
