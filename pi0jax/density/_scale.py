"""The rising map between a data set's support and [0, 1], on which it is binned."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike

from pi0jax._math.numerics import AnyArray, is_traced, namespace

type Support = tuple[ArrayLike | None, ArrayLike | None] | None

LINEAR = 2.0**20  # a width of this many supports leaves the map linear to 13 digits


def open_ends(support: Support) -> tuple[AnyArray, AnyArray]:
    """The two ends, each None where the data decide it."""
    try:
        low, high = (None, None) if support is None else support
    except TypeError, ValueError:
        raise ValueError(f"support must be a pair (low, high), got {support!r}") from None
    low, high = (
        None if isinstance(end, int | float) and math.isinf(end) else end for end in (low, high)
    )
    if low is None or high is None or is_traced((low, high)):
        return low, high
    if not np.all(np.asarray(low) < np.asarray(high)):
        raise ValueError(f"support must have low < high, got {support!r}")
    return low, high


class Scale(NamedTuple):
    """Linear within `width` of `centre`, and logarithmic beyond, which draws in poles and tails.

    Its methods take NumPy or JAX arrays that broadcast against its fields.
    """

    low: AnyArray
    high: AnyArray
    centre: AnyArray
    width: AnyArray

    def _warped(self, x: AnyArray) -> AnyArray:
        return namespace(x, *self).arcsinh((x - self.centre) / self.width)

    def _ends(self) -> tuple[AnyArray, AnyArray]:
        """Where the warped support starts, and its length."""
        start = self._warped(self.low)
        return start, self._warped(self.high) - start

    def to_unit(self, x: AnyArray) -> AnyArray:
        start, length = self._ends()
        return (self._warped(x) - start) / length

    def from_unit(self, u: AnyArray) -> AnyArray:
        xp, (start, length) = namespace(u, *self), self._ends()
        x = self.centre + self.width * xp.sinh(start + u * length)
        return xp.where(x < self.low, self.low, xp.where(x > self.high, self.high, x))

    def slope(self, x: AnyArray) -> AnyArray:
        """The derivative of `to_unit`."""
        return 1 / (namespace(x, *self).hypot(x - self.centre, self.width) * self._ends()[1])

    def per_value(self) -> Scale:
        """With an axis added, to meet rows of values."""
        return Scale(*(field[..., None] for field in self))
