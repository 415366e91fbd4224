"""Normal scores squeezed into [0, 1], so that the pass that counts p-values can count them."""

from dataclasses import dataclass
from functools import cache

import numpy as np
lazy import jax

from pi0jax._inputs.scales import Scale
from pi0jax._kernels.bins import Bins

_KNEE = 3.0  # the score that goes halfway to its end; bins are then 0.05 wide at 0, and 0.2 here
SCORE_BINS = Bins.regular(128)
_BELOW_ONE = 1 - 2.0**-20


@dataclass(frozen=True)
class Squashed(Scale):
    """Its "p-values" rise with the score. A score of exactly 0 gives 1, and so is counted apart."""

    def to_p[Values: (np.ndarray, jax.Array)](self, x: Values) -> Values:
        xp = x.__array_namespace__()
        z = self.to_score(x)
        size = xp.minimum(xp.abs(z), 2.0**20)
        squashed = size / (size + _KNEE) * _BELOW_ONE
        if self.name == "z":
            squashed = (1 + xp.where(z < 0, -squashed, squashed)) / 2
        return xp.where(self.is_impossible(x), 2, xp.where(z == 0, 1, squashed))


@cache
def score_edges(signed: bool) -> np.ndarray:
    """The scores at the edges of `SCORE_BINS`."""
    squashed = np.array(SCORE_BINS.edges)
    squashed = 2 * squashed - 1 if signed else squashed
    return _KNEE * squashed / np.maximum(_BELOW_ONE - np.abs(squashed), 1e-3)
