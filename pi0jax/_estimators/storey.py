"""The mean density above a fixed threshold."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from pi0jax._estimators.base import Estimator, Fit
from pi0jax._math.numerics import Level, normal_multiplier, ratio, safe_sqrt
from pi0jax._math.options import check_option, real_option
from pi0jax._nulls.declared import StepUp
from pi0jax._summary.sample import Needs, Sample, needs_threshold


def binomial_fit(inside: Array, n: Array, width: Array | float, level: Level) -> Fit:
    """The mean density on a set of length `width`, with Wilson's score interval."""
    z2 = normal_multiplier(level) ** 2
    centre = (inside + z2 / 2) / (n + z2)
    half = safe_sqrt(z2 * (ratio(inside * (n - inside), n) + z2 / 4)) / (n + z2)
    return Fit(ratio(inside, n * width), (centre - half) / width, (centre + half) / width)


class Storey(Estimator):
    """Mean density of the p-values at or above `threshold` (Storey, 2002).

    Raising the threshold trades upward bias for variance. The interval is binomial and covers
    that mean density, which is π0 if no alternative reaches the threshold and above π0 otherwise.

    Attributes:
        plus_one: add 1 to the count, which makes q-values control the FDR at any n when tests are
            independent (Storey, Taylor and Siegmund, 2004). From the threshold up, they are 1.
    """

    threshold: float | Float[Array, ""] = eqx.field(default=0.5, converter=real_option)
    plus_one: bool = eqx.field(default=False, static=True)

    def __check_init__(self) -> None:
        check_option("threshold", self.threshold, lambda t: 0 <= t < 1, "in [0, 1)")

    @property
    def needs(self) -> Needs:
        return needs_threshold(self.threshold)

    def __call__(self, sample: Sample, level: Level) -> Fit:
        inside, width = sample.count_from(self.threshold), 1 - self.threshold
        fit = binomial_fit(inside, sample.n, width, level)
        pi0 = ratio(inside + self.plus_one, sample.n * width)
        # The proof needs the estimate as it is, even above 1, and rejects only below the threshold.
        step_up = StepUp(pi0, limit=self.threshold) if self.plus_one else None
        return Fit(pi0, fit.lower, jnp.maximum(fit.upper, pi0), step_up=step_up)


class Neuvial(Estimator):
    """Storey's estimator with a threshold that tends to 1, which is consistent (Neuvial, 2013).

    The threshold is 1 − scale · n^(−1 / (2 order + 1)), and at least 1/2. The interval is
    Storey's, and ignores the bias.

    Attributes:
        order: that of the first derivative of the density that is not 0 at p = 1.
    """

    order: float | Float[Array, ""] = eqx.field(default=1.0, converter=real_option)
    scale: float | Float[Array, ""] = eqx.field(default=1.0, converter=real_option)

    def __check_init__(self) -> None:
        check_option("order", self.order, lambda order: order > 0, "positive")
        check_option("scale", self.scale, lambda scale: scale > 0, "positive")

    @property
    def needs(self) -> Needs:
        return Needs(values=True)

    def __call__(self, sample: Sample, level: Level) -> Fit:
        rate = jnp.maximum(sample.n, 1) ** (-1 / (2 * self.order + 1))
        width = jnp.minimum(self.scale * rate, 0.5)
        return binomial_fit(sample.count_from(1 - width), sample.n, width, level)
