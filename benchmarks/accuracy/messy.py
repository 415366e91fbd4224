"""The default on p-values that are discrete, weighted, correlated or filtered."""

import numpy as np

import pi0jax
from benchmarks.harness import table
from pi0jax.simulate import (
    AlleleCounts,
    BlockCorrelated,
    Enrichment,
    ExactBinomial,
    FilteredOnEffect,
    NormalShift,
    Reported,
    ShuffledLabels,
)

SIZES = {1000: 4000, 10_000: 1000}  # replicates at each n
_ALL_NULL = NormalShift(theta=1)

LATTICES = {
    **{
        f"χ², {cases} cases, {controls} controls": AlleleCounts(
            theta=1, cases=cases, controls=controls
        )
        for cases, controls in [(100, 100), (250, 250), (251, 499), (1000, 1000)]
    },
    "χ², with effects": AlleleCounts(theta=0.8, cases=250, controls=250),
    "exact binomial": ExactBinomial(theta=1, depth=300),
    "exact binomial, with effects": ExactBinomial(theta=0.7, depth=300),
    "enrichment": Enrichment(theta=0.97, genes=200),
    "weighted": Reported(NormalShift(theta=0.9, mu=4), weight_power=3),
    "2 decimals": Reported(_ALL_NULL, decimals=2),
    "4 decimals": Reported(_ALL_NULL, decimals=4),
    "3 decimals, with effects": Reported(NormalShift(theta=0.9, mu=3), decimals=3),
    "b / 1000": Reported(_ALL_NULL, permutations=1000),
    "b / 100, with effects": Reported(NormalShift(theta=0.7, mu=3), permutations=100),
}

SHARED_NOISE = {
    f"ρ {rho}, {sides}-sided, θ {theta}": BlockCorrelated(
        NormalShift(theta=theta, mu=3, sides=sides), 10**9, rho
    )
    for rho in (0.05, 0.2, 0.5)
    for sides in (1, 2)
    for theta in (1, 0.8)
}

FILTERED = {
    "effect above 0.25": FilteredOnEffect(theta=0.9, least=0.25),
    "effect above 0.1": FilteredOnEffect(theta=0.9, least=0.1),
    "3 v 3, fold change above 2": FilteredOnEffect(theta=1, least=1, se=0.35, spread=0.4, df=4),
    "sets with a hit, 30 genes": Enrichment(theta=0.97, genes=30, hits_only=True),
    "sets with a hit, 200 genes": Enrichment(theta=0.97, genes=200, hits_only=True),
}


def expression(genes, seed=0):
    """[genes, 24 samples] with a few shared factors of falling strength, and heavy tails."""
    rng = np.random.default_rng(seed)
    loadings = rng.normal(0.3, 1, (genes, 5)) * [0.6, 0.45, 0.3, 0.3, 0.2]
    return loadings @ rng.normal(size=(5, 24)) + rng.standard_t(6, (genes, 24))


def shuffled(genes):
    return {
        f"shuffled labels, {sides}-sided, θ {theta}": ShuffledLabels(
            expression(genes), per_group=12, sides=sides, theta=theta
        )
        for sides in (1, 2)
        for theta in (1, 0.9)
    }


def false_rate(q, null, alpha=0.05):
    """FDR / α, and its Monte Carlo error."""
    shares = ((q <= alpha) & null).sum(1) / np.maximum((q <= alpha).sum(1), 1) / alpha
    return shares.mean(), shares.std() / len(shares) ** 0.5


def _row(name, model, n, replicates):
    p, null = map(np.asarray, model.sample(n, (replicates, n), return_null=True))
    fit, truth = pi0jax.estimate(p), float(model.pi0)
    rates = (pi0jax.qvalues(p, fit), pi0jax.qvalues(p, 1), pi0jax.qvalues(p, fit, n_tests=n))
    covered = np.mean((fit.lower <= truth) & (truth <= fit.upper))
    estimates = fit.pi0.mean(), np.quantile(fit.pi0, 0.01), covered
    return name, n, truth, *estimates, *(false_rate(q, null)[0] for q in rates)


def run():
    header = ["", "n", "truth", "mean π0", "1% quantile", "covered", "FDR/α", "BH's", "n_tests"]
    rows = (
        _row(name, model, n, replicates)
        for n, replicates in SIZES.items()
        for name, model in (LATTICES | SHARED_NOISE | shuffled(n) | FILTERED).items()
    )
    table("The default on messy p-values, at α = 0.05", header, rows)
