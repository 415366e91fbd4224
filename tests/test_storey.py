import numpy as np
import pytest
from scipy import stats

import pi0jax
from pi0jax import Storey
from tests.helpers import mixture, storey


@pytest.mark.parametrize("threshold", [0, 0.123, 0.5, 0.95])
def test_the_formula_and_the_binomial_interval(rng, threshold):
    p = mixture(rng, 500)
    fit = pi0jax.estimate(p, Storey(threshold), level=0.9)
    interval = stats.binomtest(int((p >= threshold).sum()), 500).proportion_ci(0.9, "wilson")
    assert fit.pi0 == pytest.approx(storey(p, threshold), rel=1e-14)
    np.testing.assert_allclose(
        [fit.lower, fit.upper], np.minimum(np.divide(interval, 1 - threshold), 1)
    )


def test_counts_along_any_axis(rng):
    p = mixture(rng, (3, 500))
    counts = np.array([np.histogram(row, 10, (0, 1))[0] for row in p]).T
    fit = pi0jax.estimate_counts(counts, Storey(0.3), axis=0)
    np.testing.assert_allclose(fit.pi0, [storey(row, 0.3) for row in p])


@pytest.mark.parametrize("threshold", [-0.1, 1, np.nan])
def test_a_bad_threshold_is_refused(threshold):
    with pytest.raises(ValueError, match=r"threshold must be in \[0, 1\)"):
        Storey(threshold)
