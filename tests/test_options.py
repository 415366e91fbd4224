"""An option means the same on every verb, and whatever has labels is matched by label."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import pi0jax
from pi0jax import Flag, theory
from tests.helpers import assert_same, mixture, storey

PER_DATA_SET = {
    "estimate": lambda p, **o: pi0jax.estimate(p, "storey", **o).pi0,
    "compare": lambda p, **o: pi0jax.compare(p, ["storey"], **o)["storey"].pi0,
    "summarize": lambda p, **o: pi0jax.summarize(p, **o).counters[..., :48],
    "upper_bound": pi0jax.upper_bound,
    "risk_table": lambda p, **o: pi0jax.risk_table(p, **o).risk,
    "influence": lambda p, **o: theory.empirical_influence(p, "storey", **o).values,
}
PER_VALUE = {
    "qvalues": lambda p, **o: pi0jax.qvalues(p, "storey", **o),
    "local_fdr": lambda p, **o: pi0jax.local_fdr(p, "storey", **o),
    "estimate_score": theory.estimate_score,
}
VERBS = PER_DATA_SET | PER_VALUE


@pytest.mark.parametrize("name", VERBS)
def test_groups_dim_scale_and_one_whole(rng, name):
    xr = pytest.importorskip("xarray")
    verb, p = VERBS[name], mixture(rng, (3, 400))
    expected, flat = verb(p), p.ravel()
    forms = [
        verb(flat, groups=np.repeat([4, 5, 6], 400)),
        verb(p, groups=np.repeat([4, 5, 6], 400).reshape(3, 400), axis=None),
        verb(xr.DataArray(p, dims=["set", "test"]), dim="test"),
        verb(np.log(p), scale="ln"),
    ]
    for found in forms:
        np.testing.assert_allclose(
            np.reshape(np.array(found), expected.shape), expected, 1e-6, 1e-9
        )
    for whole in (p, p.T.copy().T, list(p)):
        np.testing.assert_allclose(
            np.ravel(verb(whole, axis=None)), np.ravel(verb(flat)), 1e-9, 1e-9
        )
    with pytest.raises(ValueError, match="do not apply"):
        verb(flat, groups=np.zeros(1200), axis=1)
    p[1, 7] = 2
    with pytest.raises(pi0jax.InvalidPValueError):
        verb(p)
    np.testing.assert_allclose(verb(p, on_invalid="flag")[0], expected[0])


def test_the_block_bootstrap_takes_groups_and_a_scale(rng):
    p, blocks = mixture(rng, (2, 600)), np.arange(600) // 20
    expected = pi0jax.block_bootstrap(p, blocks, "storey", resamples=30)
    found = pi0jax.block_bootstrap(
        np.log(p[::-1].T.ravel()),
        np.repeat(blocks, 2),
        "storey",
        groups=np.tile(["b", "a"], 600),
        scale="ln",
        resamples=30,
    )
    assert_same((found.lower, found.upper), (expected.lower, expected.upper), 1e-9)
    with pytest.raises(ValueError, match="from 20 to 100,000"):
        pi0jax.block_bootstrap(p, blocks, resamples=10**9)


SCALES = {
    ("z", "two-sided"): lambda z: (z, 2 * special.ndtr(-abs(z))),
    ("z", "greater"): lambda z: (z, special.ndtr(-z)),
    ("z", "less"): lambda z: (z, special.ndtr(z)),
    ("chi2", "two-sided"): lambda z: (z**2, stats.chi2.sf(z**2, 1)),
    ("-log10", "two-sided"): lambda z: (abs(z), 10 ** -abs(z)),
}


@pytest.mark.parametrize(("scale", "alternative"), SCALES)
def test_each_scale_gives_what_its_p_values_give(rng, scale, alternative):
    x, p = SCALES[scale, alternative](rng.normal(size=(2, 900)) * 1.4)
    x[0, 5] = p[0, 5] = np.nan
    options = {"scale": scale, "alternative": alternative}
    np.testing.assert_allclose(pi0jax.estimate(x, **options).pi0, pi0jax.estimate(p).pi0, 1e-6)
    log_q = pi0jax.qvalues(x, 0.8, log10=True, **options)
    np.testing.assert_allclose(10**log_q, pi0jax.qvalues(p, 0.8), 1e-11)


@pytest.mark.parametrize("traced", [False, True])
def test_order_and_q_values_stay_exact_below_the_least_float(traced):
    def log_q(x):
        return pi0jax.qvalues(x, 1, scale="-log10", log10=True)

    x = np.array([441, 0.1, 784, np.nan, 440.9, 2, np.inf])
    # Benjamini–Hochberg by hand, on six values. 441 takes the rate of 440.9, one rank later.
    by_hand = [-440.9 + np.log10(6 / 4), -0.1, -784 + np.log10(3), np.nan, -440.9 + np.log10(6 / 4)]
    expected = [*by_hand, -2 + np.log10(6 / 5), -np.inf]
    by_itself = -441 + np.log10(6 / 3)
    assert by_itself > by_hand[0]
    found = jax.jit(log_q)(x) if traced else log_q(x)
    np.testing.assert_allclose(found, expected, 2e-6 if traced else 1e-13, 2e-6 * traced)


def test_an_impossible_value_is_named_on_its_own_scale():
    with pytest.raises(pi0jax.InvalidPValueError, match=r"cannot be negative.*-0\.5 at position 1"):
        pi0jax.estimate([3.0, -0.5], "storey", scale="-log10")


def test_gradients_reach_z_scores_and_pass_through_pi0_to_q_values(rng):
    def total(z):
        return jnp.nansum(pi0jax.qvalues(z, "storey", scale="z", differentiable=True))

    z, direction = rng.normal(size=300) * 1.6, rng.normal(size=300)
    z[0] = np.nan
    with jax.enable_x64():
        both = jax.jit(jax.value_and_grad(total))
        ahead, behind = (float(both(z + step * direction)[0]) for step in (1e-7, -1e-7))
        slope = np.asarray(both(z)[1]) @ direction
    assert slope == pytest.approx((ahead - behind) / 2e-7, rel=1e-4)


@pytest.fixture
def frame(rng):
    return pd.DataFrame({"a": mixture(rng, 900, 0.2), "b": rng.random(900), "c": mixture(rng, 900)})


@pytest.mark.parametrize("verb", [pi0jax.qvalues, pi0jax.local_fdr])
def test_an_estimate_is_matched_by_label(frame, verb):
    fit = pi0jax.estimate(frame)
    pd.testing.assert_frame_equal(verb(frame[["b", "a"]], fit), verb(frame)[["b", "a"]])
    with pytest.raises(ValueError, match="no entry for the data set 'd'"):
        verb(frame.rename(columns={"c": "d"}), fit)


def test_series_and_xarrays_are_matched_by_label(rng, frame):
    xr = pytest.importorskip("xarray")
    shares = {"c": 0.7, "a": 0.2, "b": 1.0}
    expected = pi0jax.qvalues(frame, [0.2, 1, 0.7])
    for given in (shares, pd.Series(shares), pd.Series(shares).to_xarray()):
        pd.testing.assert_frame_equal(pi0jax.qvalues(frame, given), expected)

    cube = xr.DataArray(
        mixture(rng, (2, 2, 500), rng.random((2, 2, 1))),
        {"x": ["u", "v"], "y": ["s", "t"]},
        ["x", "y", "test"],
    )
    turned = cube.transpose("y", "x", "test").isel(x=[1, 0])
    found = pi0jax.qvalues(turned, pi0jax.estimate(cube, "storey"))
    xr.testing.assert_allclose(found, pi0jax.qvalues(turned, "storey"))

    p = frame.a.set_axis([f"g{i}" for i in range(900)])
    groups = pd.Series(np.repeat(["x", "y"], 450), p.index)
    shuffled = pi0jax.estimate(p, "storey", groups=groups.sample(frac=1, random_state=0))
    assert shuffled.pi0.tolist() == pytest.approx([storey(p[:450]), storey(p[450:])])
    with pytest.raises(ValueError, match="index of groups"):
        pi0jax.estimate(p, groups=groups.add_prefix("other "))


def test_an_estimate_is_indexed_like_its_input(frame):
    fit = pi0jax.estimate(frame, "storey")
    a, b, c = (storey(frame[name]) for name in "abc")
    assert len(fit) == 3
    assert [fit["b"].pi0, fit[0].pi0, fit[-1].pi0] == pytest.approx([b, a, c])
    assert [part.pi0 for part in fit] == pytest.approx([a, b, c])
    for key in (["c", "a"], [2, 0], slice(None, None, -2)):
        assert (fit[key].labels, list(fit[key].pi0)) == (("c", "a"), pytest.approx([c, a]))
    assert fit[fit.pi0 < 0.5].labels == ("a",)
    assert (fit["a"].null.reach, fit["a"].null.sd, bool(fit["a"])) == (1, 1, True)
    numbered = pi0jax.estimate({7: frame.a, 0: frame.b}, "storey")
    assert numbered[0].pi0 == pytest.approx(b)
    for bad, error in [(fit, "d"), (numbered, 1)]:
        with pytest.raises(KeyError):
            bad[error]
    cube = pi0jax.estimate(jnp.asarray(frame.to_numpy().T.reshape(3, 2, 450)), "storey")
    assert cube[2, 1].pi0 == cube[2][1].pi0 == cube.pi0[2, 1]
    with pytest.raises(IndexError):
        cube[3]


def test_a_record_array_is_a_frame(frame):
    records = frame.assign(gene="x").to_records(index=False)
    fit, q = pi0jax.estimate(records, "storey"), pi0jax.qvalues(records, "storey")
    assert fit.labels == ("a", "b", "c")
    assert_same(fit.pi0, pi0jax.estimate(frame, "storey").pi0)
    np.testing.assert_array_equal(q.a, pi0jax.qvalues(frame.a, "storey"))
    assert (q.gene == "x").all()


def test_summaries_of_jax_arrays_add_up_past_32_bits(rng):
    p = jnp.asarray(mixture(rng, 4096))
    total = part = pi0jax.summarize(p)
    for _ in range(22):
        total += total
    fit = pi0jax.estimate_summary(total, "storey")
    assert (int(fit.n), float(fit.pi0)) == (2**34, pytest.approx(storey(p)))

    @jax.jit
    def doubled_in_a_loop(summary):
        summary = jax.lax.fori_loop(0, 22, lambda _, s: s + s, summary)
        return pi0jax.estimate_summary(summary, "storey")

    assert doubled_in_a_loop(part).flags == Flag.INVALID
