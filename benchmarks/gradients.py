"""The one-step estimator's speed and efficiency, and the cost of a gradient."""

import jax
import jax.numpy as jnp
import numpy as np

import pi0jax
from benchmarks.harness import check, loop, optional, p_values, table, timed
from pi0jax import OneStep, simulate


def kde_loop(rows):
    kdepy = optional("KDEpy")
    return (
        loop(lambda x: kdepy.FFTKDE(bw="silverman").fit(x).evaluate(), rows)[0] if kdepy else np.nan
    )


def _speed():
    p = p_values((4096, 10_000))
    single, peer = jnp.asarray(p), kde_loop(p)
    yield "KDEpy FFTKDE loop", np.nan, peer / p.size * 1e9, 1
    first, warm, fit = timed(lambda: pi0jax.estimate(p, "one_step"))
    check([fit.pi0.mean()], [0.85], 0.04)
    yield "one_step, NumPy float64", first, warm / p.size * 1e9, peer / warm
    for method in ("auto", "celisse_robin", "one_step"):

        def mean(x, method=method):
            return pi0jax.estimate(x, method, differentiable=True).pi0.mean()

        both = jax.jit(jax.value_and_grad(mean))
        first, warm, (value, _) = timed(lambda both=both: both(single))
        check([value], [0.85], 0.04)
        yield f"{method} with its gradient, float32", first, warm / p.size * 1e9, peer / warm


def _efficiency(models):
    methods = {
        "pilot": "celisse_robin",
        "the paper's step": OneStep(margin=0, halves=True),
        "one_step": "one_step",
        **{
            f'density="{name}"': OneStep(density=name)
            for name in ("kernel", "series", "logspline", "projected")
        },
    }
    result = simulate.sweep(models, sizes=50_000, methods=methods, replicates=4000).columns()
    for k, name in enumerate(methods):
        yield name, *result["n_mse_over_bound"][:, 0, k]
    yield "coverage of one_step", *result["coverage"][:, 0, 2]
    oracles = (
        simulate.sweep(m, sizes=50_000, methods=pi0jax.Oracle((1 - m.delta, 1)), replicates=4000)
        for m in models.values()
    )
    yield "oracle", *(oracle.to_records()[0]["n_mse_over_bound"] for oracle in oracles)


def _against_finite_differences():
    """The derivative of each figure in the size of the effects, over 400 data sets."""
    rng = np.random.default_rng(0)
    noise, effect = rng.normal(size=(400, 2000)), rng.random((400, 2000)) < 0.2
    figures = {
        "sum of local_fdr": lambda z: pi0jax.local_fdr(z, scale="z", differentiable=True).sum(1),
        "sum of qvalues": lambda z: pi0jax.qvalues(z, scale="z", differentiable=True).sum(1),
        "soft_discoveries": lambda z: pi0jax.soft_discoveries(z, scale="z"),
    }
    for name, figure in figures.items():
        with jax.enable_x64():
            both = jax.jit(
                lambda mu, f=figure: jax.jvp(lambda m: f(noise + effect * m), (mu,), (1.0,))
            )
            ahead, behind = (np.asarray(both(2.5 + h)[0]) for h in (0.05, -0.05))
            found, expected = np.asarray(both(2.5)[1]), (ahead - behind) / 0.1
        yield name, found.mean(), expected.mean(), (found - expected).std() / 20, abs(found).max()


def run():
    header = ["", "gradient", "finite differences", "error of their difference", "largest"]
    table("Means over 400 data sets of 2000", header, _against_finite_differences())
    table("4096 × 10,000", ["", "first call, s", "ns a value", "× KDEpy"], _speed())
    models = {name: model for name, model in simulate.PAPER.items() if model.delta > 0}
    table("n · MSE over the bound, n = 50,000, 4000 replicates", ["", *models], _efficiency(models))
