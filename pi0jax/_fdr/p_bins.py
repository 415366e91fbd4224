"""Bins of p that NumPy finds quickly: even ones, and octaves below those."""

import numpy as np

from pi0jax._kernels.bins import Bins
from pi0jax._kernels.profile import EVEN_BINS
from pi0jax._math.numerics import AnyArray, namespace

_FIRST_OCTAVE, _LAST_OCTAVE = 5, 36  # the even bins end at 2⁻⁵; 2⁻³⁶ is 1e-11
P_BINS = Bins.cut_at([*Bins.regular(EVEN_BINS).edges, *2.0 ** -np.arange(1, _LAST_OCTAVE + 1)])


def bin_of(p: AnyArray, bins: Bins = P_BINS) -> AnyArray:
    """The bin of each p-value, and `len(bins)` for a missing one."""
    xp = namespace(p)
    inside = xp.fmin(p, 1)
    if bins != P_BINS:
        return xp.searchsorted(bins.thresholds(p.dtype), inside, side="right") + xp.isnan(p)
    inside = xp.clip(inside, 2.0 ** -(_LAST_OCTAVE + 1), 1 - 0.5 / EVEN_BINS)
    octave = xp.minimum(xp.frexp(inside)[1], -_FIRST_OCTAVE) + _LAST_OCTAVE
    return octave + (inside * EVEN_BINS).astype(np.int32) + xp.isnan(p)
