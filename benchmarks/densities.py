"""Plug-in densities: speed beside KDEpy, and accuracy on densities that were not tuned to."""

import itertools

import numpy as np
from scipy import stats

from benchmarks.gradients import kde_loop
from benchmarks.harness import check, table, timed
from pi0jax import density

TRUTHS = [
    (stats.logistic(), None),
    (stats.beta(4, 2.5), (0, 1)),
    (stats.truncnorm(-0.5, 2), (-0.5, 2)),
    (stats.gumbel_r(), None),
]
REPLICATES = {1000: 48, 100_000: 48, 1_000_000: 4}


def _speed():
    x = np.random.default_rng(0).normal(size=(1000, 10_000))
    peer = kde_loop(x)
    for method in density.METHODS:
        first, warm, fit = timed(lambda m=method: density.fit(x, m))
        check(fit.quantile(0.5), np.median(x, 1), 0.02)
        yield method, first, warm / x.size * 1e9, peer / warm


def _scott(x, points):
    """SciPy's `gaussian_kde`, summed over 2000 bins so that n = 10⁶ is feasible."""
    counts, edges = np.histogram(x, 2000)
    return (
        stats.norm.pdf(points[:, None], (edges[1:] + edges[:-1]) / 2, x.std() * len(x) ** -0.2)
        @ counts
        / len(x)
    )


def _errors(truth, support, n, rng):
    """Per method: the CDF's gap, the squared error, that over SciPy's, and the plug-in MSE."""
    x, quartiles = np.sort(truth.rvs((REPLICATES[n], n), random_state=rng)), [0.25, 0.5, 0.75]
    points, step = np.linspace(*truth.ppf([1e-5, 1 - 1e-5]), 400), max(n // 10_000, 1)
    scipy = np.mean([(_scott(row, points) - truth.pdf(points)) ** 2 for row in x])
    exact = np.r_[truth.mean(), truth.var(), truth.ppf(quartiles)]
    empirical = np.column_stack([x.mean(1), x.var(1), np.quantile(x, quartiles, axis=1).T])
    for method in density.METHODS:
        fit = density.fit(x, method, support=support)
        gaps = [
            np.abs(fit[i].cdf(row[::step]) - (np.arange(0, n, step) + 0.5) / n).max()
            for i, row in enumerate(x)
        ]
        error, mean = np.mean((fit.pdf(points) - truth.pdf(points)) ** 2), fit.expect(lambda t: t)
        plug_in = np.column_stack([mean, fit.expect(np.square) - mean**2, fit.quantile(quartiles)])
        ratios = np.mean((plug_in - exact) ** 2, 0) / np.mean((empirical - exact) ** 2, 0)
        yield np.mean(gaps) * n**0.5, error, error / scipy, ratios.max()


def _accuracy():
    rng = np.random.default_rng(1)
    found = np.array([[list(_errors(*truth, n, rng)) for n in REPLICATES] for truth in TRUTHS])
    for method, (gap, error, relative, ratio) in zip(
        density.METHODS, found.transpose(2, 3, 0, 1), strict=True
    ):
        slopes = np.polyfit(np.log(list(REPLICATES)), np.log(error.T), 1)[0]
        yield method, *gap.max(0), relative.max(), slopes.mean(), ratio[:, 1].max()


AWKWARD = {
    "normal": (stats.norm(), lambda x: x),
    "Cauchy": (stats.cauchy(), lambda x: x),
    "log-normal": (stats.lognorm(1), lambda x: x),
    "one decimal": (stats.norm(), lambda x: x.round(1)),
    "two decimals": (stats.norm(), lambda x: x.round(2)),
    "an outlier": (stats.norm(), lambda x: np.where(np.arange(8000) == 0, -9999, x)),
    "1% outliers": (stats.norm(), lambda x: np.where(np.arange(8000) < 80, 1e6 * x, x)),
}


def _quartiles():
    rng, levels = np.random.default_rng(2), np.array([0.25, 0.5, 0.75])
    for name, (truth, spoil) in AWKWARD.items():
        x = spoil(truth.rvs((1000, 8000), random_state=rng))
        error = np.sqrt(levels * (1 - levels) / 8000) / truth.pdf(truth.ppf(levels))
        miss = np.abs(density.fit(x).quantile(levels) - np.quantile(x, levels, axis=1).T) / error
        yield name, miss.mean(), miss.max()


def _joint():
    rng = np.random.default_rng(3)
    for dimensions, n in itertools.product((2, 3), (8000, 200_000)):
        shape, row = 0.5 + 0.5 * np.eye(dimensions), []
        for truth in (
            stats.multivariate_normal(cov=shape),
            stats.multivariate_t(shape=shape, df=1),
        ):
            x, directions = truth.rvs(n, random_state=rng), rng.normal(size=(20, dimensions))
            levels = np.array([0.1, 0.25, 0.5, 0.75, 0.9])
            halves = density.half_spaces(directions, np.quantile(x @ directions.T, levels, 0).T)
            miss = density.fit_joint(x).expect(halves).reshape(20, 5) - levels
            row.append(np.sqrt(np.mean(n * miss**2 / (levels * (1 - levels)))))
        yield dimensions, n, *row


def run():
    title = "1000 samples of 8000: the fit's quartiles from the sample's, in standard errors"
    table(title, ["", "mean", "worst"], _quartiles())
    title = "fit_joint: half-spaces from the sample's shares, in standard errors (RMS)"
    table(title, ["dimensions", "n", "normal", "Cauchy"], _joint())
    table("1000 × 10,000", ["", "first call, s", "ns a value", "× KDEpy"], _speed())
    header = [
        "",
        "gap, 10³",
        "gap, 10⁵",
        "gap, 10⁶",
        "ISE / SciPy's",
        "mean ISE slope",
        "plug-in MSE / empirical",
    ]
    table("The worst of four densities; gap is √n sup |F̂ − F_n|", header, _accuracy())
