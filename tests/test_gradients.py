import jax
import jax.numpy as jnp
import numpy as np
import pytest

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
