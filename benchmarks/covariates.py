"""q-values with a covariate: discoveries beside an oracle's, the FDR, speed and memory."""

import jax.numpy as jnp
import numpy as np

import pi0jax
from benchmarks.accuracy.messy import false_rate
from benchmarks.harness import best, in_fresh_process, optional, table, timed
from pi0jax.simulate import WithCovariate

MODELS = {
    "π0 falls": WithCovariate(theta=[1, 0.98, 0.9, 0.6], mu=2.5),
    "π0 steps": WithCovariate(theta=lambda x: jnp.where(x < 0.85, 0.99, 0.6), mu=2.6),
    "π0 waves": WithCovariate(theta=lambda x: 0.88 + 0.11 * jnp.cos(14 * x), mu=2.6),
    "effects grow": WithCovariate(theta=0.8, mu=[0.5, 3.5]),
    "useless": WithCovariate(theta=0.85, mu=2.6),
    "mostly upward, from z": WithCovariate(theta=[1, 0.7], mu=2.4, upward=0.95),
}
_SIZES = {300: 1500, 20_000: 60}  # replicates at each n
_HUGE = """
import numpy as np, pi0jax
from benchmarks.harness import p_values
p, x = p_values(10**8), np.random.default_rng(1).random(10**8)
pi0jax.qvalues(p[:1000], covariates=x[:1000]), pi0jax.qvalues(p[:10**6])
"""


def _oracle_discoveries(rates, null):
    order = rates.argsort(1)
    running = np.take_along_axis(rates, order, 1).cumsum(1) / np.arange(1, null.shape[1] + 1)
    return ((running <= 0.05) & ~np.take_along_axis(null, order, 1)).sum()


def _accuracy():
    for n, replicates in _SIZES.items():
        for name, model in MODELS.items():
            p, z, x, null = map(np.asarray, model.tests(n, (replicates, n)))
            p, z, signed = p.astype(float), z.astype(float), name.endswith("from z")
            q = pi0jax.qvalues(z if signed else p, scale="z" if signed else "p", covariates=x)
            found, plain = (((rate <= 0.05) & ~null).sum() for rate in (q, pi0jax.qvalues(p)))
            oracle = _oracle_discoveries(model.local_fdr(z, x, signed=signed), null)
            yield name, n, found / plain, found / oracle, *false_rate(q, null)


def _speed():
    p, _, x, _ = (np.asarray(a, float) for a in MODELS["π0 falls"].tests(0, (500, 20_000)))
    ihw = optional("pyihw")
    peer = best(lambda: ihw.ihw(p[0], x[0], 0.05), 0) if ihw else np.nan
    for rows in (slice(1), slice(None)):
        count, plain = len(p[rows]), best(lambda r=rows: pi0jax.qvalues(p[r], 1))
        for name in ("covariates", "weights"):
            first, warm, _ = timed(lambda r=rows, k=name: pi0jax.qvalues(p[r], **{k: x[r]}))
            yield (
                f"{name}, {count} × 20,000",
                first,
                warm / count * 1e3,
                warm / plain,
                peer * count / warm,
            )


def _memory():
    for name, options in {"plain": "", "with a covariate": "covariates=x"}.items():
        yield name, *in_fresh_process(_HUGE, f"pi0jax.qvalues(p, {options})")[:2]


def run():
    header = ["", "first call, s", "ms a data set", "over Benjamini–Hochberg", "× IHW"]
    table("q-values, NumPy float64", header, _speed())
    table("One data set of 10⁸", ["", "seconds", "extra MB"], _memory())
    header = ["", "n", "over plain", "over the oracle", "FDR/α", "its standard error"]
    table("True discoveries at α = 0.05", header, _accuracy())
