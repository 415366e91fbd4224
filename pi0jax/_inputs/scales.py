"""The scales that a test's result may come on, and the way from each to its p-value."""

import math
from dataclasses import dataclass
from types import ModuleType

import numpy as np
lazy import jax
lazy from jax.scipy import special as jax_special
lazy from scipy import special

from pi0jax._math.slack import highest_valid

SCALES = ("p", "z", "chi2", "ln", "log10", "-log10")
ALTERNATIVES = ("two-sided", "less", "greater")

_TO_NATURAL_LOG = {"ln": 1.0, "log10": math.log(10), "-log10": -math.log(10)}
_IMPOSSIBLE_P = 2.0
_SERIES_TERMS = 6  # JAX's default of 3 leaves an error of 4e-9 in log Φ(−20)


def _is_numpy(x: object) -> bool:
    return isinstance(x, np.ndarray | np.generic)


def _special_functions(x: object) -> ModuleType:
    return special if _is_numpy(x) else jax_special


def _log_normal_cdf[Values: (np.ndarray, jax.Array)](z: Values) -> Values:
    options = {} if _is_numpy(z) else {"series_order": _SERIES_TERMS}
    return _special_functions(z).log_ndtr(z, **options)


@dataclass(frozen=True)
class Scale:
    """What some values are. Its methods work elementwise on NumPy and JAX arrays, traced or not.

    Floats keep their dtype, and NaN stays NaN.

    Attributes:
        name: "p", "z", "chi2" (one degree of freedom), or the logs "ln", "log10" and "-log10".
        alternative: which tail of z counts, as in SciPy: "two-sided", "less" or "greater".

    >>> print(Scale("-log10").to_p(np.array([0.0, 2.0])))
    [1.   0.01]
    """

    name: str = "p"
    alternative: str = "two-sided"

    def __post_init__(self) -> None:
        for option, value, choices in (
            ("scale", self.name, SCALES),
            ("alternative", self.alternative, ALTERNATIVES),
        ):
            if not isinstance(value, str) or value not in choices:
                allowed = ", ".join(map(repr, choices))
                raise ValueError(f"{option} must be one of {allowed}, got {value!r}")
        if self.alternative != "two-sided" and self.name != "z":
            raise ValueError(
                f"the alternative {self.alternative!r} needs the scale 'z', as values on the "
                f"scale {self.name!r} do not tell the direction of an effect"
            )

    def _lower_tail[Values: (np.ndarray, jax.Array)](self, x: Values) -> Values:
        """The z whose lower tail is the p-value, or half of it if the test is two-sided."""
        xp = x.__array_namespace__()
        if self.name == "chi2":
            # The inner `where` keeps the root's infinite slope at 0 out of gradients.
            return -xp.where(x <= 0, 0, xp.sqrt(xp.where(x <= 0, 1, x)))
        if self.alternative == "two-sided":
            return -xp.abs(x)
        return x if self.alternative == "less" else -x

    def _unless_impossible[Values: (np.ndarray, jax.Array)](
        self, x: Values, result: Values, mark: float
    ) -> Values:
        """Logs need no mark, as the wrong sign gives a p-value above 1 by itself."""
        if self.name not in ("p", "chi2"):
            return result
        return x.__array_namespace__().where(x < 0, mark, result)

    def is_impossible[Values: (np.ndarray, jax.Array)](self, x: Values) -> Values:
        """Where a value cannot be on this scale. A p-value may pass 1 by rounding."""
        if self.name in ("z", "chi2"):
            return (x < 0) & (self.name == "chi2")
        p = Scale.to_p(self, x)
        return (p < 0) | (p > highest_valid(p.dtype))

    def to_score[Values: (np.ndarray, jax.Array)](self, x: Values) -> Values:
        """z-scores, or the sizes of those that have these two-sided p-values."""
        x, xp = x * 1.0 if x.dtype.kind in "iub" else x, x.__array_namespace__()
        if self.name in ("z", "chi2"):
            return x if self.name == "z" else -self._lower_tail(x)
        least = np.finfo(x.dtype).tiny ** 0.9
        p = Scale.to_p(self, x)
        z = -_special_functions(x).ndtri(xp.clip(p, least, 1) / 2)
        if self.name == "p":
            return xp.where(p <= 0, np.inf, z)
        # Where p underflows, solve Mills' series for z².
        square = far = -2 * xp.clip(self.to_log_p(x), -np.finfo(x.dtype).max / 4, math.log(least))
        for _ in range(4):
            square = far - xp.log(square) - math.log(math.pi / 2) - (2 - 5 / square) / square
        return xp.where(p < least, xp.sqrt(square), z)

    def to_p[Values: (np.ndarray, jax.Array)](self, x: Values) -> Values:
        """The p-values. A value that is impossible on this scale gives one outside [0, 1]."""
        if self.name == "p":
            return x
        x, xp = x * 1.0 if x.dtype.kind in "iub" else x, x.__array_namespace__()
        with np.errstate(over="ignore", under="ignore"):
            if self.name == "ln":
                return xp.exp(x)
            if self.name in _TO_NATURAL_LOG:
                # Unlike exp(x ln 10), this puts whole x exactly on the edges 0.1, 0.01 and so on.
                return xp.pow(10.0, x if self.name == "log10" else -x)
            tail = _special_functions(x).ndtr(self._lower_tail(x))
        if self.alternative == "two-sided":
            tail *= 2
        return self._unless_impossible(x, tail, _IMPOSSIBLE_P)

    def to_log_p[Values: (np.ndarray, jax.Array)](self, x: Values) -> Values:
        """ln p, exact also where p underflows. An impossible value gives one above 0."""
        x, xp = x * 1.0 if x.dtype.kind in "iub" else x, x.__array_namespace__()
        with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
            if self.name in _TO_NATURAL_LOG:
                return x * _TO_NATURAL_LOG[self.name]
            if self.name == "p":
                log_p = xp.log(x)
            elif self.alternative == "two-sided":
                log_p = xp.minimum(_log_normal_cdf(self._lower_tail(x)) + math.log(2), 0)
            else:
                log_p = _log_normal_cdf(self._lower_tail(x))
        return self._unless_impossible(x, log_p, math.log(_IMPOSSIBLE_P))
