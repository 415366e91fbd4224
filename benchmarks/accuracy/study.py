"""Run the sweeps, and summarise them."""

import numpy as np

import pi0jax
from benchmarks.accuracy import messy
from benchmarks.accuracy.messy import false_rate
from benchmarks.accuracy.suite import CORRELATED, HELD_OUT, NULL, SIZES, SUITE
from benchmarks.harness import ROOT, table
from pi0jax import plot, simulate

PEERS = ["smoother", "lfdr_mean", "bootstrap", "convex", "storey", "celisse_robin", "hist"]
METHODS = [name for name in pi0jax.METHODS if name != "pooled"]  # replicates are no real batch
GROUPS = {"suite": SUITE, "held out": HELD_OUT, "global null": NULL, "correlated": CORRELATED}
VALUES_PER_CELL = 4_000_000
REPLICATES = 2000


def _samples(model, n, seed):
    """Independent tests are drawn through a fine table of the CDF, which is quick for any model."""
    shape, rng = (
        (int(np.clip(VALUES_PER_CELL // n, 100, REPLICATES)), n),
        np.random.default_rng(seed),
    )
    if not model.independent:
        return map(np.asarray, model.sample(seed, shape, return_null=True))
    grid = np.unique(np.r_[0, np.geomspace(1e-16, 0.01, 300), np.linspace(0.01, 1, 2000)])
    alternative = (model.cdf(grid) - model.theta * grid) / max(1 - model.theta, 1e-9)
    p, null = rng.random(shape), rng.random(shape) < model.theta
    p[~null] = np.interp(p[~null], np.maximum.accumulate(alternative), grid)
    return p, null


def _global_null(sizes):
    rates = [pi0jax.qvalues(np.random.default_rng(n).random((100_000, n))) for n in sizes]
    return ((f"α = {a}", *(false_rate(q, True, a)[0] for q in rates)) for a in (0.05, 0.1))


def _cell(model, n, seed):
    """Each method's MSE on sampled p-values, and the default's safety."""
    (p, null), truth = _samples(model, n, seed), model.pi0
    fits = {method: pi0jax.estimate(p, method) for method in METHODS}
    auto, rates = fits["auto"], pi0jax.qvalues(p, fits["auto"])
    plain = pi0jax.qvalues(p, 1)
    exact = pi0jax.estimate(p, pi0jax.Auto(exact_null=True))
    error = np.mean((auto.pi0 - truth) ** 2)

    false_rates = [false_rate(rates, null, alpha) for alpha in (0.05, 0.1)]
    return [np.mean((fit.pi0 - truth) ** 2) for fit in fits.values()], {
        "coverage": np.mean((auto.lower <= truth) & (truth <= auto.upper)),
        "width": np.median(auto.upper - auto.lower) / (2 * 1.96 * error**0.5),
        "bound": np.mean(pi0jax.upper_bound(p) >= truth),
        "flagged": np.mean(auto.flags & ~int(pi0jax.Flag.INFLATED) != 0),
        "inflated": np.mean(auto.flags & pi0jax.Flag.INFLATED != 0),
        "exact_coverage": np.mean((exact.lower <= truth) & (truth <= exact.upper)),
        "exact_width": np.median(exact.upper - exact.lower) / (2 * 1.96 * error**0.5),
        "fdr": np.mean([rate for rate, _ in false_rates]),
        "fdr_over": any(rate - 2 * error > 1.1 for rate, error in false_rates),
        "gain": np.sum(rates <= 0.05) / max(np.sum(plain <= 0.05), 1)
        if truth <= 0.8 and n >= 1000
        else np.nan,
    }


def _geometric_mean(ratios):
    return np.exp(np.log(ratios).mean(0))


def _figure(ratios):
    ax = plot.new_figure((7, 5)).add_subplot()
    order = np.argsort(_geometric_mean(ratios["suite"]))
    for shift, (group, colour) in zip(
        (-0.15, 0.15), (("suite", "#0072b2"), ("held out", "#e69f00")), strict=True
    ):
        values, rows = ratios[group][:, order], np.arange(len(order)) + shift
        ax.plot(values.T, rows, "|", color=colour, alpha=0.35, ms=5)
        ax.plot(
            _geometric_mean(values),
            rows,
            "o",
            color=colour,
            mec="white",
            label=f"{group}: cells, and their mean",
        )
    ax.axvline(1, color="grey", lw=0.8)
    ax.set_yticks(range(len(order)), [METHODS[k] for k in order])
    ax.set(
        xscale="log",
        xlim=(0.005, 200),
        xlabel="mean squared error, relative to qvalue's default (smoother)",
    )
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False, loc="upper right", fontsize="small")
    plot.save(ax, ROOT / "docs" / "images" / "accuracy.png")


def run():
    ratios, regrets, safety, cells = {}, {}, {}, {}
    for group, models in GROUPS.items():
        cells[group] = [(name, n) for name in models for n in SIZES]
        mse, measures = zip(
            *(_cell(models[name], n, seed) for seed, (name, n) in enumerate(cells[group])),
            strict=True,
        )
        mse = np.array(mse)
        ratios[group] = mse / mse[:, [METHODS.index("smoother")]]
        regrets[group] = mse / mse[:, list(map(METHODS.index, PEERS))].min(1, keepdims=True)
        safety[group] = {key: np.array([m[key] for m in measures]) for key in measures[0]}

    means = {group: _geometric_mean(np.maximum(values, 1e-6)) for group, values in ratios.items()}
    rows = (
        (
            METHODS[k],
            *(means[g][k] for g in GROUPS),
            regrets["suite"][:, k].max(),
            regrets["held out"][:, k].max(),
        )
        for k in np.argsort(means["suite"])
    )
    header = ["", *GROUPS, "worst cell, suite", "worst cell, held out"]
    table(
        "Geometric-mean MSE over the smoother's; worst cells are over the best peer's", header, rows
    )
    losses = (
        (g, *cells[g][i], regrets[g][i, 0])
        for g in GROUPS
        for i in np.argsort(-regrets[g][:, 0])[:4]
    )
    table("Where auto loses most", ["", "model", "n", "MSE over the best peer's"], losses)
    rows = (
        (
            g,
            100 * np.mean(s["coverage"] >= 0.9),
            s["coverage"].min(),
            np.median(s["width"]),
            100 * np.mean(s["exact_coverage"] >= 0.9),
            np.median(s["exact_width"]),
            100 * s["inflated"].mean(),
            s["bound"].min(),
            100 * s["flagged"].mean(),
            np.median(s["fdr"]),
            int(s["fdr_over"].sum()),
            np.fmin.reduce(s["gain"]),
        )
        for g, s in safety.items()
    )
    header = [
        "",
        "% of cells covered ≥ 90%",
        "least coverage",
        "median width",
        "exact null: % covered ≥ 90%",
        "exact null: median width",
        "% flagged INFLATED",
        "least coverage of the bound",
        "% with another flag",
        "median FDR/α",
        "cells over 1.1 α by 2 s.e.",
        "least gain on BH",
    ]
    table("The default's intervals, flags and q-values", header, rows)
    sizes = (1, 3, 10, 20, 30, 100, 300, 1000)
    table("FDR / α under the global null, ± 0.014", ["n", *map(str, sizes)], _global_null(sizes))
    _figure(ratios)
    messy.run()

    sizes = [10**k for k in range(3, 9)]
    mse = simulate.sweep(SUITE | HELD_OUT, sizes=sizes, replicates=512).columns()["mse"][..., 0]
    rows = [
        ("suite", *_geometric_mean(mse[: len(SUITE)]) ** 0.5),
        ("held out", *_geometric_mean(mse[len(SUITE) :]) ** 0.5),
    ]
    table("Root mean squared error of auto", ["n", *(f"{n:.0e}" for n in sizes)], rows)
