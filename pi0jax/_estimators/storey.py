"""The mean density above a fixed threshold."""

import equinox as eqx
from jaxtyping import Array, Float

from pi0jax._estimators.base import Estimator, Fit
from pi0jax._numerics import normal_multiplier, ratio, safe_sqrt
from pi0jax._options import check_option, real_option
from pi0jax._summary.sample import Needs, Sample, needs_threshold


def binomial_fit(inside: Array, n: Array, width: Array | float, level: float) -> Fit:
    """The mean density on a set of length `width`, with Wilson's score interval."""
    z2 = normal_multiplier(level) ** 2
    centre = (inside + z2 / 2) / (n + z2)
    half = safe_sqrt(z2 * (ratio(inside * (n - inside), n) + z2 / 4)) / (n + z2)
    return Fit(ratio(inside, n * width), (centre - half) / width, (centre + half) / width)


class Storey(Estimator):
    """Mean density of the p-values at or above `threshold` (Storey, 2002).

    Raising the threshold trades upward bias for variance. The interval is binomial and covers
    that mean density, which is π0 if no alternative reaches the threshold and above π0 otherwise.
    """

    threshold: float | Float[Array, ""] = eqx.field(default=0.5, converter=real_option)

    def __check_init__(self) -> None:
        check_option("threshold", self.threshold, lambda t: 0 <= t < 1, "in [0, 1)")

    @property
    def needs(self) -> Needs:
        return needs_threshold(self.threshold)

    def __call__(self, sample: Sample, level: float) -> Fit:
        return binomial_fit(sample.count_from(self.threshold), sample.n, 1 - self.threshold, level)
