import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from pi0jax._inputs.scales import Scale

Z = np.array([-np.inf, -9, -2.5, -0.1, 0, 1e-9, 1.96, 8, np.inf, np.nan])
SIZES = np.abs(Z)
CASES = {
    Scale("p"): (stats.norm.cdf(Z), stats.norm.cdf(Z)),
    Scale("z"): (Z, np.array([math.erfc(abs(z) / 2**0.5) for z in Z])),
    Scale("z", "less"): (Z, stats.norm.cdf(Z)),
    Scale("z", "greater"): (Z, stats.norm.sf(Z)),
    Scale("chi2"): (Z**2, stats.chi2.sf(Z**2, 1)),
    Scale("ln"): (-SIZES, np.array([math.exp(-x) for x in SIZES])),
    Scale("log10"): (-SIZES, np.array([math.pow(10, -x) for x in SIZES])),
    Scale("-log10"): (SIZES, np.array([math.pow(10, -x) for x in SIZES])),
}


def both(scale, x):
    return scale.to_p(x), scale.to_log_p(x)


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 3e-5)])
@pytest.mark.parametrize("scale", CASES, ids=str)
def test_values_agree_with_the_distributions(scale, dtype, tolerance, traced):
    x, expected = CASES[scale]
    with jax.enable_x64():
        p, log_p = (jax.jit(both, static_argnums=0) if traced else both)(scale, x.astype(dtype))
    assert p.dtype == log_p.dtype == dtype
    np.testing.assert_allclose(p, expected, rtol=tolerance)
    np.testing.assert_allclose(np.exp(np.asarray(log_p, float)), expected, rtol=tolerance)


@pytest.mark.parametrize("convert", [np.asarray, jnp.asarray])
def test_logs_stay_exact_where_p_underflows(convert):
    z = np.array([21.0, 45.0, 60.0, 1e4])
    fraction = z
    for k in range(60, 0, -1):  # Laplace's continued fraction for φ(z) over the tail
        fraction = z + k / fraction
    expected = math.log(2) - z**2 / 2 - math.log(2 * math.pi) / 2 - np.log(fraction)
    with jax.enable_x64():
        for name, x in {"z": -z, "chi2": z**2, "-log10": -expected / math.log(10)}.items():
            np.testing.assert_allclose(Scale(name).to_log_p(convert(x)), expected, rtol=1e-14)


@pytest.mark.parametrize("convert", [np.asarray, jnp.asarray])
@pytest.mark.parametrize(
    ("name", "value"), [("p", -1), ("p", 3), ("chi2", -1), ("ln", 1), ("log10", 1), ("-log10", -1)]
)
def test_impossible_values_are_not_missing(name, value, convert):
    p, log_p = both(Scale(name), convert([value]))
    assert p[0] < 0 or p[0] > 1
    assert log_p[0] > 0


def test_whole_logs_land_on_round_p_values():
    assert Scale("-log10").to_p(np.arange(4, dtype=np.uint8)).tolist() == [1, 0.1, 0.01, 0.001]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["t"], "scale must be one of 'p', 'z'"),
        (["z", "two.sided"], "alternative must be one of 'two-sided'"),
        (["chi2", "less"], "needs the scale 'z'"),
    ],
)
def test_mistakes_are_explained(arguments, message):
    with pytest.raises(ValueError, match=message):
        Scale(*arguments)
