"""The empirical null: its errors, the FDR under it, and its speed beside R's fdrtool."""

from typing import NamedTuple

import numpy as np

import pi0jax
from benchmarks.accuracy.messy import false_rate
from benchmarks.harness import check, r_loop, table, timed


class Scores(NamedTuple):
    """Effects are N(±size, spread²), in units of the null's sd."""

    theta: float
    mean: float
    sd: float
    size: float = 3.5
    spread: float = 1.0
    upward: float = 0.5

    def draw(self, shape):
        rng = np.random.default_rng(shape[1])
        null, signs = rng.random(shape) < self.theta, 2 * (rng.random(shape) < self.upward) - 1
        effects = ~null * signs * rng.normal(self.size, self.spread, shape)
        return self.mean + self.sd * (rng.normal(size=shape) + effects), null


MODELS = {
    "no effects, too wide": Scores(1, 0, 1.2),
    "too narrow": Scores(0.92, 0, 0.8),
    "shifted, equal effects one way": Scores(0.9, -0.3, 1.1, size=3, spread=0, upward=0),
    "a quarter are effects": Scores(0.75, 0.2, 1.3, size=4.5, spread=1.5, upward=0.8),
    "weak effects, N(0, 3²)": Scores(0.85, 0, 1, size=0, spread=3),
}
_SIZES = {500: 4000, 5000: 1000, 100_000: 50}  # replicates at each n


def _accuracy():
    for n, replicates in _SIZES.items():
        for name, model in MODELS.items():
            z, null = model.draw((replicates, n))
            fit = pi0jax.estimate(z, scale="z", null="empirical")
            errors = fit.pi0 - model.theta, fit.null.sd / model.sd - 1
            covered = np.mean((fit.lower <= model.theta) & (model.theta <= fit.upper))
            rates = (pi0jax.qvalues(z, share, scale="z") for share in (fit, "auto"))
            rmse = (np.mean(error**2) ** 0.5 for error in errors)
            yield name, n, *rmse, covered, *(false_rate(q, null)[0] for q in rates)


def _speed():
    z, _ = MODELS["too narrow"].draw((4096, 10_000))
    peer, sds = r_loop('fdrtool::fdrtool(p, plot = FALSE, verbose = FALSE)$param[, "sd"]', z, 30)
    for name, verb in {"estimate": pi0jax.estimate, "qvalues": pi0jax.qvalues}.items():
        first, warm, _ = timed(lambda verb=verb: verb(z, scale="z", null="empirical"))
        yield name, first, warm / z.size * 1e9, peer / warm
    check(pi0jax.estimate(z[:30], scale="z", null="empirical").null.sd, sds, 0.2)


def run():
    table("4096 × 10,000 z-scores", ["", "first call, s", "ns a value", "× fdrtool"], _speed())
    header = ["", "n", "RMSE of π0", "of sd", "covered", "FDR/α", "under the uniform null"]
    table("An empirical null, at α = 0.05", header, _accuracy())
