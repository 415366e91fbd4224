"""One Newton step on the efficient score, from any pilot estimate."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from pi0jax._estimators import flat_set
from pi0jax._estimators.base import Estimator, Fit
from pi0jax._estimators.celisse_robin import CelisseRobin
from pi0jax._estimators.flat_set import Fold, Membership
from pi0jax._estimators.names import as_estimator
from pi0jax._estimators.storey import binomial_fit
from pi0jax._kernels.bins import Bins
from pi0jax._math.numerics import Level, ratio
from pi0jax._math.options import check_option, real_option
from pi0jax._math.smoothing.linear import Method, check_bandwidth
from pi0jax._math.smoothing.methods import as_method
from pi0jax._summary.sample import Needs, Sample

_LEAST_CHANCE = 1e-4  # keeps θδ off 0 and 1, where the score is infinite
# The estimated flat set runs on into the slope, which raises π0 by up to a standard error. So the
# lower limit counts on only this share of it. Set on the paper's six models, n from 300 to 10⁶.
_SURELY_FLAT = 0.33


class Step(NamedTuple):
    """The estimate is `pilot + step`, clipped. `delta` is the length of the flat set.

    Where that set is empty or the pilot is 0, `stepped` is False and the pilot is kept.
    """

    pilot: Float[Array, " *batch"]
    step: Float[Array, " *batch"]
    delta: Float[Array, " *batch"]
    stepped: Bool[Array, " *batch"]


def log_likelihood(theta: Array, inside: Array, outside: Array, delta: Array) -> Array:
    """Of "the value is in the flat set", of chance θδ. Its score is the efficient one."""
    return inside * jnp.log(theta) + outside * jnp.log1p(-theta * delta)


def usable(pilot: Array, fold: Fold) -> tuple[Array, Array]:
    """θ and δ at which the likelihood is finite."""
    theta = jnp.maximum(pilot, _LEAST_CHANCE)
    return theta, jnp.minimum(fold.length, (1 - _LEAST_CHANCE) / theta)


def _as_density(method: Method | str | None) -> Method | None:
    return None if method is None else as_method(method)


class OneStep(Estimator):
    """The one-step estimator of Nguyen and Matias (§2.3), with an improved flat set.

    It is near the efficiency bound where the density of the p-values is flat on some set. The
    interval comes from the estimated information, and assumes that there is such a set.

    Attributes:
        pilot: the estimator to start from, or its name.
        bandwidth: of the Gaussian kernel; by default it shrinks as n^(−1/5).
        margin: how many standard errors the density may exceed the pilot by on the flat set.
            0 gives the paper's set.
        halves: cross-fit on two halves as the paper does, rather than leaving one value out.
        round_pilot: round the pilot to a grid of mesh n^(−1/2), as the paper's proof does.
        bins: how many bins the density is estimated on.
        density: a method of `pi0jax.density` to use in place of the Gaussian kernel.
    """

    pilot: Estimator = eqx.field(default=CelisseRobin(), converter=as_estimator)
    bandwidth: float | Float[Array, ""] | None = eqx.field(default=None, converter=real_option)
    margin: float | Float[Array, ""] = eqx.field(default=2.0, converter=real_option)
    halves: bool = eqx.field(default=False, static=True)
    round_pilot: bool = eqx.field(default=False, static=True)
    bins: int = eqx.field(default=128, static=True)
    density: Method | None = eqx.field(default=None, converter=_as_density)
    _two_scales: bool = eqx.field(default=True, static=True, repr=False, init=False)

    def __post_init__(self) -> None:
        self._two_scales = not (isinstance(self.margin, int | float) and self.margin == 0)

    def __check_init__(self) -> None:
        check_bandwidth(self.bandwidth)
        check_option("margin", self.margin, lambda m: 0 <= m < float("inf"), "0 or more")
        check_option("bins", self.bins, range(8, 2049).__contains__, "from 8 to 2048")

    @property
    def grid(self) -> Bins:
        return Bins.regular(self.bins)

    @property
    def needs(self) -> Needs:
        return self.pilot.needs | Needs((self.grid,))

    @property
    def workspace(self) -> int:
        return self.pilot.workspace + 8 * self.bins

    @property
    def _in_halves(self) -> bool:
        # Leaving one value out takes a kernel's own weight, which other densities do not have.
        return self.halves or self.density is not None

    @property
    def smooth(self) -> bool:
        return self.pilot.smooth and not (self._in_halves or self.round_pilot)

    def _membership(self, pilot: Array, counts: Array) -> Membership:
        if self._two_scales and self.density is None:
            return flat_set.two_scale_membership(counts, pilot, self.bandwidth, self.margin)
        return flat_set.plain_membership(counts, pilot, self.bandwidth, self.margin, self.density)

    def cross_fit(self, sample: Sample, level: Level) -> tuple[Fit, list[Fold]]:
        """The clipped pilot, and the flat set that each part of the data is scored on."""
        start = self.pilot(sample, level)
        pilot = jnp.clip(start.pi0, 0, 1)
        if self.round_pilot:
            root = jnp.sqrt(jnp.maximum(sample.n, 1))
            pilot = jnp.minimum(jnp.round(pilot * root) / root, 1)
        split = flat_set.two_halves if self._in_halves else flat_set.leave_one_out
        folds = split(sample.counts(self.grid), partial(self._membership, pilot))
        return replace(start, pi0=pilot), folds

    def __call__(self, sample: Sample, level: Level) -> Fit:
        start, folds = self.cross_fit(sample, level)
        pilot = start.pi0

        def total(shift: Array) -> Array:
            terms = []
            for fold in folds:
                theta, delta = usable(pilot, fold)
                inside, outside = fold.counts @ fold.flat, fold.counts @ (1 - fold.flat)
                terms.append(log_likelihood(theta + shift, inside, outside, delta))
            return jnp.sum(jnp.stack(terms))

        slope, curvature = jax.value_and_grad(jax.grad(total))(jnp.zeros_like(pilot))
        delta = jnp.mean(jnp.stack([fold.length for fold in folds]))
        stepped = (delta * self.bins > 0.5) & (pilot > 0)
        step = jnp.where(stepped, ratio(slope, -curvature), 0)
        pi0 = jnp.clip(pilot + step, 0, 1)
        # Inverting the score test uses the same information, and still works at 0 and 1.
        width = jnp.clip(delta, 0.5 / self.bins, 1)
        below, above = (
            binomial_fit(pi0 * length * sample.n, sample.n, length, level)
            for length in (_SURELY_FLAT * width, width)
        )
        lower, upper = jnp.minimum(below.lower, pi0), jnp.maximum(above.upper, pi0)
        return Fit(pi0, lower, upper, start.flags, Step(pilot, step, delta, stepped))
