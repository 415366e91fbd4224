"""What `pooled` gains over `auto`, whether it stays safe, and what it costs."""

from functools import partial

import numpy as np
from scipy import special, stats

import pi0jax
from benchmarks.harness import ROOT, best, in_fresh_process, p_values, table

SHAPES = [(1000, 30), (1000, 200), (600, 2000), (50, 2000)]
EXTREMES = [(2, 200), (10, 200), (20, 20), (20, 500), (100, 20), (200, 6000)]
EXTREMES += [(20, 100_000), (100_000, 20)]
DATA_SETS_PER_CELL, VALUES_PER_CELL, MOST_BATCHES = 1000, 2_000_000, 25
LEVEL = 0.05
_QUANTILES = (np.arange(2000) + 0.5) / 2000

# An alternative maps a generator, a shape and a strength per data set to p-values, and to the
# least density of those.


def two_sided(effects):
    """Normal scores whose means are the strength times a draw from this distribution."""

    def draw(rng, shape, strength):
        means = strength * (1 if effects is None else effects.rvs(shape, random_state=rng))
        typical = strength * (1 if effects is None else effects.ppf(_QUANTILES))
        p = 2 * special.ndtr(-abs(means + rng.normal(size=shape)))
        return p, np.exp(-(typical**2) / 2).mean(1)

    return draw


def one_sided(effects):
    def draw(rng, shape, strength):
        means = strength * (1 if effects is None else effects.rvs(shape, random_state=rng))
        return special.ndtr(rng.normal(size=shape) - means), 0

    return draw


def f_tests(df, residual_df):
    def draw(rng, shape, strength):
        f = rng.noncentral_f(df, residual_df, strength**2, shape)
        return special.fdtrc(df, residual_df, f), np.exp(-(strength[:, 0] ** 2) / 2)

    return draw


def chi_square_tests(df):
    def draw(rng, shape, strength):
        p = special.chdtrc(df, rng.noncentral_chisquare(df, strength**2, shape))
        return p, np.exp(-(strength[:, 0] ** 2) / 2)

    return draw


def exponential(rng, shape, strength):
    p = -np.log1p(rng.random(shape) * np.expm1(-strength)) / strength
    return p, (strength / np.expm1(strength))[:, 0]


def correlation_tests(pairs):
    def draw(rng, shape, strength):
        slope, df = strength / np.sqrt(1 - strength**2), pairs - 2
        score = rng.normal(size=shape) + slope * np.sqrt(rng.chisquare(pairs - 1, shape))
        p = 2 * special.stdtr(df, -abs(score) / np.sqrt(rng.chisquare(df, shape) / df))
        return p, (1 + slope[:, 0] ** 2) ** ((1 - pairs) / 2)

    return draw


def variance_tests(df):
    def draw(rng, shape, strength):
        return special.chdtrc(df, strength * rng.chisquare(df, shape)), strength[:, 0] ** (-df / 2)

    return draw


def logistic_shift(rng, shape, strength):
    return special.expit(rng.logistic(size=shape) - strength), np.exp(-strength[:, 0])


def gumbel_shift(rng, shape, strength):
    return -np.expm1(-np.exp(-rng.gumbel(size=shape) - strength)), 0


def between(low, high):
    return stats.uniform(low, high - low).ppf


def mostly_null(share, rest):
    return lambda u: np.where(u < share, 1, rest(np.maximum(u - share, 0) / (1 - share)))


def batch(null_share, alternative, strengths, rng, shape):
    """The p-values, the true nulls, and inf g. `null_share` is a quantile function."""
    share = null_share(rng.random(shape[0]))
    p, floor = alternative(rng, shape, rng.uniform(*strengths, (shape[0], 1)))
    null = rng.random(shape) < share[:, None]
    return np.where(null, rng.random(shape), p), null, share + (1 - share) * floor


def families(**settings):
    return {name.replace("_", " "): partial(batch, *own) for name, own in settings.items()}


_SHIFT = two_sided(None)
TUNING = families(
    one_effect_size=(between(0.4, 1), _SHIFT, (2.5, 2.5)),
    all_alike=(stats.beta(80, 20).ppf, _SHIFT, (2, 2)),
    mostly_null=(mostly_null(0.8, between(0.5, 0.95)), _SHIFT, (2, 3.5)),
    all_different=(between(0.2, 1), _SHIFT, (1, 4.5)),
)
"""These guided the design, as did t-tests, betas, normal effects and one-sided shifts."""

REVISING = families(
    chi_square_on_3_df=(stats.beta(8, 2).ppf, chi_square_tests(3), (3, 3.5)),
    chi_square_on_10_df=(between(0.3, 1), chi_square_tests(10), (2.5, 5.5)),
    F_tests=(stats.beta(5, 2).ppf, f_tests(4, 15), (4, 4)),
    Laplace_effects=(mostly_null(0.5, between(0.3, 0.9)), two_sided(stats.laplace()), (2, 3)),
    Cauchy_effects=(stats.beta(20, 10).ppf, two_sided(stats.cauchy()), (1, 2)),
    gamma_effects=(lambda u: np.where(u < 0.3, 0.55, 0.92), two_sided(stats.gamma(4)), (0.6, 0.9)),
    lognormal_one_sided=(stats.beta(2, 1).ppf, one_sided(stats.lognorm(0.4)), (2, 2.5)),
    exponential_p=(stats.triang(1, 0.4, 0.6).ppf, exponential, (8, 20)),
)
"""Held out at first. Their results then prompted the learning of shapes."""

HELD_OUT = families(
    uniform_effects=(between(0.5, 1), two_sided(stats.uniform(0.4, 1.2)), (2.5, 2.5)),
    Pearson_tests=(stats.beta(45, 15).ppf, correlation_tests(15), (0.7, 0.7)),
    Rayleigh_effects=(mostly_null(0.7, between(0.4, 0.9)), two_sided(stats.rayleigh()), (1.5, 2.5)),
    Weibull_one_sided=(between(0.25, 1), one_sided(stats.weibull_min(3)), (1.5, 4)),
    variance_tests=(stats.beta(3, 1.2).ppf, variance_tests(6), (4, 4)),
    logistic_shift=(stats.beta(60, 10).ppf, logistic_shift, (3.5, 4)),
    Student_effects=(mostly_null(0.85, between(0.5, 0.9)), two_sided(stats.t(5)), (2, 3.5)),
    Gumbel_shift=(between(0.3, 1), gumbel_shift, (1.5, 5)),
)
"""First run after every constant was fixed."""


def both_fits(batches):
    """`pooled` within each batch, and `auto`."""
    for method in ("pooled", "auto"):
        fits = [pi0jax.estimate(p, method) for p in batches]
        yield [np.concatenate([getattr(f, x) for f in fits]) for x in ("pi0", "lower", "upper")]


def cell(draw, shape, seed=0):
    """The MSE and the intervals' width, both over those of `auto`; and the coverage."""
    most = DATA_SETS_PER_CELL // shape[0], VALUES_PER_CELL // np.prod(shape), MOST_BATCHES
    count = max(min(most), 1)
    p, _, truth = draw(np.random.default_rng(seed), (count * shape[0], shape[1]))
    (pi0, lower, upper), (alone, low, high) = both_fits(np.split(p, count))
    return (
        np.mean((pi0 - truth) ** 2) / np.mean((alone - truth) ** 2),
        np.mean(upper - lower) / np.mean(high - low),
        np.mean((lower <= truth) & (truth <= upper)),
    )


def geometric_mean(x):
    return np.exp(np.log(x).mean())


def accuracy(group):
    cells = []
    for name, draw in group.items():
        cells.append([cell(draw, shape) for shape in SHAPES + EXTREMES])
        yield name, *summary(np.array(cells[-1:]))
    yield "all", *summary(np.array(cells))


def summary(cells):
    usual = cells[:, : len(SHAPES)]
    means = map(geometric_mean, [*usual[..., 0].T, usual[..., 0]])
    return *means, cells[..., 0].max(), usual[..., 2].min(), np.median(usual[..., 1])


def real_subsets():
    whole = np.loadtxt(ROOT / "examples" / "golub_welch.csv.gz", skiprows=1)
    truth = pi0jax.estimate(whole).pi0

    def draw(rng, shape):
        return np.array([rng.choice(whole, shape[1], False) for _ in range(shape[0])]), None, truth

    yield "Golub", *(cell(draw, (1000, n))[0] for n in (30, 100, 300))


def false_discoveries(n):
    """The FDR in the worst family, and that of all-null data sets judged by a strong batch."""
    rng, rates, gains = np.random.default_rng(n), [], []
    for draw in (TUNING | HELD_OUT).values():
        p, null, _ = draw(rng, (20_000, n))
        found, alone = (pi0jax.qvalues(p, method) <= LEVEL for method in ("pooled", "auto"))
        rates.append(np.mean((found & null).sum(1) / np.maximum(found.sum(1), 1)))
        gains.append((found & ~null).sum() / (alone & ~null).sum())
    strong = pi0jax.pool(batch(between(0.2, 0.8), _SHIFT, (2, 4), rng, (1000, n))[0])
    hidden = pi0jax.qvalues(rng.random((100_000, n)), strong).min(1) <= LEVEL
    return n, max(rates) / LEVEL, np.mean(hidden) / LEVEL, geometric_mean(gains)


def cost():
    for shape in [(1000, 200), (4096, 10_000), (100_000, 200)]:
        p = p_values(shape)
        pooled, auto = (best(partial(pi0jax.estimate, p, m), 4) for m in ("pooled", "auto"))
        yield f"{shape[0]:,} × {shape[1]:,}", pooled, pooled / auto


def memory():
    setup = "import pi0jax; from benchmarks.harness import p_values; p = p_values((10**6, 50))"
    for method in ("pooled", "auto"):
        yield method, *in_fresh_process(setup, f"pi0jax.estimate(p, {method!r})")[:2]


def run():
    table("Time of pooled", ["", "seconds", "× auto"], cost())
    table("A million data sets of 50 values, first call", ["", "seconds", "MB added"], memory())
    sizes = [f"{m} × {n}" for m, n in SHAPES]
    header = ["", *sizes, "all four", "worst of any size", "least coverage", "width"]
    table("MSE over auto's, tuning families", header, accuracy(TUNING))
    table("MSE over auto's, families that prompted a revision", header, accuracy(REVISING))
    table("MSE over auto's, held out", header, accuracy(HELD_OUT))
    table("The same for 1000 subsets of real values", ["", "30", "100", "300"], real_subsets())
    header = ["n", "worst FDR / α", "FDR / α of hidden null sets", "true discoveries / auto's"]
    table(f"q-values at α = {LEVEL}", header, map(false_discoveries, (20, 50, 200)))
