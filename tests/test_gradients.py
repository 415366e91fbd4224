import inspect
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import ndtr
from scipy import stats

import pi0jax
from pi0jax import CelisseRobin, OneStep, Soft, Storey
from tests.helpers import mixture


@pytest.mark.parametrize("method", ["auto", "mean"])
def test_hard_counts_refuse_a_gradient(rng, method):
    p = jnp.asarray(mixture(rng, 200))
    with pytest.raises(TypeError, match="differentiable=True"):
        jax.grad(lambda x: pi0jax.estimate(x, method).pi0)(p)
    held = jax.grad(lambda x: x[0] * pi0jax.estimate(jax.lax.stop_gradient(x), method).pi0)(p)
    np.testing.assert_allclose(held[0], pi0jax.estimate(p, method).pi0, rtol=1e-4)


def test_a_hard_threshold_refuses_a_gradient(rng):
    with pytest.raises(TypeError, match="differentiable=True"):
        jax.grad(lambda t: pi0jax.estimate(mixture(rng, 200), Storey(t)).pi0)(0.5)


@pytest.mark.parametrize(
    ("build", "value"),
    [
        (lambda p, t: pi0jax.estimate(p, Storey(t), differentiable=True), 0.4),
        (lambda p, h: pi0jax.estimate(p, OneStep("storey", bandwidth=h), differentiable=True), 0.1),
        (lambda p, m: pi0jax.estimate(p, OneStep("storey", margin=m), differentiable=True), 1.5),
        (lambda p, t: pi0jax.estimate(p, "celisse_robin", differentiable=Soft(temperature=t)), 2.0),
        (lambda p, power: pi0jax.estimate(p**power, "celisse_robin", differentiable=True), 1.1),
        (lambda p, power: pi0jax.estimate([p**power, p[:9]], "storey", differentiable=True), 1.1),
    ],
    ids=["threshold", "bandwidth", "margin", "temperature", "upstream", "ragged"],
)
@pytest.mark.slow
def test_first_and_second_derivatives_reach_options_and_inputs(rng, build, value):
    p, step = mixture(rng, 500), 1e-6

    def pi0(x):
        return build(p, x).pi0.sum()

    with jax.enable_x64():
        everything = jax.jit(lambda x: jnp.stack([pi0(x), *jax.jvp(jax.grad(pi0), (x,), (1.0,))]))
        here, ahead, behind = (np.asarray(everything(value + h)) for h in (0, step, -step))
    assert here[1] != 0
    np.testing.assert_allclose(here[1:], (ahead - behind)[:2] / (2 * step), rtol=1e-4)


@pytest.mark.parametrize("family", ["tail", "interval"])
def test_the_soft_choice_tends_to_the_hard_one(rng, family):
    p, method = mixture(rng, (32, 2000)), CelisseRobin(family=family)
    hard = pi0jax.estimate(p, method).pi0
    gaps = [
        np.abs(pi0jax.estimate(p, method, differentiable=Soft(t / 64, t)).pi0 - hard).mean()
        for t in (1, 0.03, 1e-6)
    ]
    assert gaps[0] > gaps[1] > gaps[2]
    assert gaps[2] < 1e-6


def test_soft_counts_keep_their_digits_in_float32():
    p = np.linspace(0, 1, 2**24 + 2**23, dtype=np.float32) ** 2
    pi0 = jax.jit(lambda x: pi0jax.estimate(x, pi0jax.Oracle((0.25, 1)), differentiable=True).pi0)(
        p
    )
    assert pi0 == pytest.approx(2 / 3, abs=1e-4)


def test_gradients_reach_counts():
    gradient = jax.grad(lambda c: pi0jax.estimate_counts(c, "storey").pi0)(
        jnp.array([300.0, 100.0])
    )
    np.testing.assert_allclose(gradient, [-200 / 400**2, 600 / 400**2], rtol=1e-5)


def test_q_values_from_a_smooth_estimate_match_finite_differences(rng):
    @jax.jit
    def total(power):
        moved = p**power
        return pi0jax.qvalues(moved, pi0jax.estimate(moved, "storey", differentiable=True)).sum()

    p, step = mixture(rng, 300), 1e-7
    with jax.enable_x64():
        expected = float(total(1 + step) - total(1 - step)) / (2 * step)
        assert float(jax.grad(total)(1.0)) == pytest.approx(expected, rel=1e-4)


SMOOTH = {"differentiable": True}
SMOOTHED = {
    "local_fdr": lambda p: pi0jax.local_fdr(p, **SMOOTH).sum(1),
    "qvalue's local_fdr": lambda p: pi0jax.local_fdr(p, 0.8).sum(1),
    "qvalues": lambda p: pi0jax.qvalues(p, **SMOOTH).sum(1),
    "log10 pfdr": lambda p: pi0jax.qvalues(p, 1, pfdr=True, log10=True).sum(1),
    "soft_discoveries": pi0jax.soft_discoveries,
    "compare": lambda p: pi0jax.compare(p, ["storey"], **SMOOTH)["storey"].upper,
    **{
        name: lambda p, name=name: pi0jax.estimate(p, name, **SMOOTH).pi0
        for name in ("auto", "celisse_robin", "one_step", "smoother", "mean", "convex", "bum")
    },
}


def slopes(function, at, step):
    """Of each draw: the derivative, and the central difference."""
    with jax.enable_x64():
        both = jax.jit(lambda x: jax.jvp(function, (x,), (1.0,)))
        ahead, behind = (np.asarray(both(at + h)[0]) for h in (step, -step))
        return np.asarray(both(at)[1]), (ahead - behind) / (2 * step)


def shifted_tests(rng, shape):
    """Two-sided p-values as a function of the size of a fifth of the effects."""
    noise, effect = rng.normal(size=shape), rng.random(shape) < 0.2
    return lambda mu: 2 * ndtr(-jnp.abs(noise + effect * mu))


@pytest.mark.parametrize("name", SMOOTHED)
@pytest.mark.slow
def test_gradients_match_finite_differences_over_many_draws(rng, name):
    p = shifted_tests(rng, (300, 1000))
    found, expected = slopes(lambda mu: SMOOTHED[name](p(mu)), 2.0, 0.05)
    error = (found - expected).std() / 300**0.5
    assert abs(found.mean() - expected.mean()) < 4 * error + 0.01 * abs(expected.mean())
    assert abs(expected.mean()) > 4 * error  # so that a gradient of 0 would fail


def total_local_fdr(p, pi0):
    """qvalue's formula, with the kernel summed over all pairs."""
    x = np.sort(stats.norm.ppf(np.clip(p, 1e-8, 1 - 1e-8)))
    bandwidth = 1.5 * 0.9 * min(x.std(ddof=1), stats.iqr(x) / 1.34) * len(x) ** -0.2
    density = stats.norm.pdf(x[:, None], x, bandwidth).mean(1)
    return np.minimum(np.maximum.accumulate(pi0 * stats.norm.pdf(x) / density), 1).sum()


@pytest.mark.parametrize(
    "mu", [3.0, *(pytest.param(x, marks=pytest.mark.slow) for x in (1.0, 7.0))]
)
def test_the_gradient_of_the_local_fdr_is_right_in_each_data_set(rng, mu):
    p = shifted_tests(rng, (40, 200))
    with jax.enable_x64():
        found = np.asarray(jax.jit(jax.jacfwd(lambda x: pi0jax.local_fdr(p(x), 0.8).sum(1)))(mu))
        ahead, behind = (np.asarray(p(mu + h)) for h in (1e-6, -1e-6))
    changes = [
        total_local_fdr(a, 0.8) - total_local_fdr(b, 0.8)
        for a, b in zip(ahead, behind, strict=True)
    ]
    expected = np.array(changes) / 2e-6
    np.testing.assert_allclose(found, expected, atol=0.1 * expected.std(), rtol=0.02)


@pytest.mark.parametrize("function", [pi0jax.local_fdr, pi0jax.soft_discoveries])
@pytest.mark.slow
def test_gradients_are_finite_on_awkward_values(rng, function):
    p = jnp.asarray(np.r_[0, 0, 1e-35, 1, np.nan, 0.5, 0.5, mixture(rng, 200)])
    gradient = jax.grad(lambda x: jnp.nansum(function(x, differentiable=True)))(p)
    assert np.isfinite(gradient).all()
    assert gradient[4] == 0 != np.abs(gradient).max()


HARD = {
    "qvalues": pi0jax.qvalues,
    "local_fdr": pi0jax.local_fdr,
    "upper_bound": pi0jax.upper_bound,
    "risk_table": lambda p: pi0jax.risk_table(p).risk,
    "summarize": lambda p: pi0jax.estimate_summary(pi0jax.summarize(p), "storey").pi0,
    "empirical_pvalues": lambda p: pi0jax.empirical_pvalues(p, p[::-1]),
    "estimate_score": pi0jax.theory.estimate_score,
    "empirical_influence": lambda p: pi0jax.theory.empirical_influence(p).standard_error,
}


@pytest.mark.parametrize("name", HARD)
@pytest.mark.slow
def test_a_step_function_refuses_with_advice_that_works(rng, name):
    p = jnp.asarray(mixture(rng, 200))
    with pytest.raises(TypeError, match="stop_gradient") as refusal:
        jax.eval_shape(jax.grad(lambda x: HARD[name](x).sum()), p)
    jax.eval_shape(jax.grad(lambda x: HARD[name](jax.lax.stop_gradient(x)).sum()), p)
    for named in re.findall(r"`(\w+)`", str(refusal.value)):
        assert "differentiable" in inspect.signature(getattr(pi0jax, named)).parameters


@pytest.mark.parametrize(
    "function",
    [
        lambda p: pi0jax.replicate({"a": p, "b": p}).pi1,
        lambda p: pi0jax.block_bootstrap(p, np.arange(200) // 10).upper,
    ],
)
def test_what_runs_on_the_host_alone_says_so(rng, function):
    with pytest.raises(TypeError, match="does not run under jit, vmap or grad"):
        jax.grad(lambda p: function(p).sum())(jnp.asarray(mixture(rng, 200)))


def test_the_soft_count_is_its_formula_and_tends_to_the_hard_one(rng):
    p, groups = mixture(rng, 900), rng.integers(0, 3, 900)
    q = [0.8 * stats.false_discovery_control(p[groups == g]) for g in range(3)]
    p, groups = np.append(p, np.nan), np.append(groups, 0)
    soft = pi0jax.soft_discoveries(p, 0.8, fdr=0.1, width=0.5, groups=groups)
    np.testing.assert_allclose(soft, [np.sum(1 / (1 + (x / 0.1) ** 2)) for x in q])
    hard = pi0jax.soft_discoveries(p, 0.8, fdr=0.1, width=1e-9, groups=groups)
    np.testing.assert_allclose(hard, [np.sum(x <= 0.1) for x in q])
    with pytest.raises(ValueError, match="width must be"):
        pi0jax.soft_discoveries(p, width=0)
