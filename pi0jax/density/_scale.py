"""The rising map between a data set's support and [0, 1], on which it is binned."""

from typing import Any, NamedTuple

import numpy as np

NO_POLE = 1e6


class Scale(NamedTuple):
    """Linear; or with a pole at `low`, logarithmic above the share `pole` of the support.

    Its methods take NumPy or JAX arrays that broadcast against its fields.
    """

    low: Any
    high: Any
    pole: Any

    def to_unit(self, x: Any) -> Any:
        share = x - self.low
        share /= self.high - self.low
        xp = share.__array_namespace__()
        if xp is np and (self.pole == NO_POLE).all():
            return share
        # NumPy only bins the result, so it can take the faster logarithm.
        log1p = (lambda y: np.log(y + 1)) if xp is np else xp.log1p
        warped = log1p(xp.where(share < 0, 0, share) / self.pole) / log1p(1 / self.pole)
        return xp.where((self.pole == NO_POLE) | (share < 0) | (share >= 1), share, warped)

    def from_unit(self, u: Any) -> Any:
        xp = u.__array_namespace__()
        warped = self.pole * xp.expm1(u * xp.log1p(1 / self.pole))
        return self.low + (self.high - self.low) * xp.where(self.pole == NO_POLE, u, warped)

    def slope(self, x: Any) -> Any:
        """The derivative of `to_unit` inside the support."""
        share = (x - self.low) / (self.high - self.low)
        xp = share.__array_namespace__()
        warped = 1 / ((self.pole + xp.abs(share)) * xp.log1p(1 / self.pole))
        return xp.where(self.pole == NO_POLE, 1, warped) / (self.high - self.low)

    @classmethod
    def unit(cls) -> "Scale":
        return cls(0.0, 1.0, NO_POLE)
