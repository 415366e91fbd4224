"""The projected estimate, and the table of density methods."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from pi0jax._math.options import check_option, real_option
from pi0jax._math.smoothing.linear import Gaussian, Kernel, Method, Series, Smoothed
from pi0jax._math.smoothing.logspline import LogSpline
from pi0jax._math.smoothing.projection import nearest

_INTERVALS = 32


def default_tolerance(n: Array) -> Array:
    """b_n / √n, with a b_n that tends to 0 slowly: 0.3 at n = 1000, and 0.05 at a million."""
    return 0.3 * (n / 1000) ** -0.25 / jnp.sqrt(n)


def up_to_quantiles(mass: Float[Array, " bins"]) -> Float[Array, "intervals bins"]:
    """Indicators of the intervals from the first bin to equally spaced quantiles of `mass`."""
    before = jax.lax.stop_gradient(jnp.cumsum(mass) - mass / 2) / jax.lax.stop_gradient(mass.sum())
    levels = (np.arange(1, _INTERVALS) / _INTERVALS).astype(mass.dtype)
    return (before < levels[:, None]).astype(mass.dtype)


def _moments(points: Array, shares: Array) -> Array:
    """The first two, scaled so that the tolerance is a small part of their standard errors."""
    shares = jax.lax.stop_gradient(shares)
    centred = points - shares @ points
    z = centred * jax.lax.rsqrt(shares @ centred**2 + len(points) ** -2.0)
    return jnp.stack([2 * z, 2 * z**2])


class Projected(Method):
    """The density nearest to a pilot that has the sample's functionals (Bickel and Ritov, 4.19).

    Attributes:
        pilot: the estimate to correct.
        functionals: maps points, as shares of the support, to the values of k functions there
            (shape [k, points]). By default, the indicators of 31 intervals that end at quantiles,
            and the first two moments.
        tolerance: how far each may be from its sample mean; by default under n^(−1/2).
    """

    pilot: Method = Kernel()
    functionals: Callable[[Array], Array] | None = None
    tolerance: float | Float[Array, ""] | None = eqx.field(default=None, converter=real_option)

    def __check_init__(self) -> None:
        check_option("tolerance", self.tolerance, lambda t: t is None or t >= 0, "0 or more")

    @property
    def follows_quantiles(self) -> bool:
        return self.functionals is None and self.tolerance is None

    def __call__(self, counts: Float[Array, " bins"]) -> Smoothed:
        bins, dtype, n = len(counts), counts.dtype, jnp.maximum(counts.sum(), 1)
        pilot = self.pilot(counts)
        centres = (jnp.arange(bins, dtype=dtype) + 0.5) / bins
        if self.functionals is None:
            rows = jnp.concatenate([up_to_quantiles(counts + 1e-20), _moments(centres, counts / n)])
        else:
            rows = jnp.atleast_2d(self.functionals(centres))
        tolerance = default_tolerance(n) if self.tolerance is None else self.tolerance
        tolerances = jnp.pad(jnp.full(len(rows), tolerance, dtype), (1, 0))
        rows = jnp.pad(rows.astype(dtype), [(1, 0), (0, 0)], constant_values=1)  # the total mass
        weights = jnp.full(bins, 1 / bins, dtype)
        heights, met = nearest(pilot.heights, weights, rows, rows @ counts / n, tolerances)
        return Smoothed(heights, pilot.smoothing, met & pilot.converged)


METHODS: frozendict[str, Method] = frozendict(
    {
        "kernel": Kernel(),
        "series": Series(),
        "logspline": LogSpline(),
        "projected": Projected(),
        "gaussian": Gaussian(),
    }
)


def as_method(method: str | Method) -> Method:
    if isinstance(method, Method):
        return method
    if not isinstance(method, str) or method not in METHODS:
        raise ValueError(f"unknown density method {method!r}; choose from {', '.join(METHODS)}")
    return METHODS[method]
