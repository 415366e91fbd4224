"""p-values that were rounded, or counted as b / B, and so hold zeros that are not small."""

import numpy as np
from jax.lax import stop_gradient

from pi0jax._kernels import callbacks
from pi0jax._math.numerics import AnyArray, namespace

# The least gap of a small set may be several steps. This is a multiple of any up to six.
_STEPS_PER_GAP = 60
_PRINTED_ERROR = 0.1  # of a step, for a grid whose values were themselves rounded for printing


def _step(p: AnyArray) -> AnyArray:
    """For ranked rows, the least gap between values if the least positive one fits it; else 0."""
    xp, noise = namespace(p), 8 * np.finfo(p.dtype).eps
    upper, gaps = p[..., 1:], p[..., 1:] - p[..., :-1]
    inside, distinct = (upper > 0) & (upper < 1), gaps > noise * upper
    step = xp.where(inside & distinct, gaps, 1).min(-1, keepdims=True)
    steps = xp.where(inside, upper, 1).min(-1, keepdims=True) / step

    def is_whole(x: AnyArray, tolerance: AnyArray | float) -> AnyArray:
        return xp.abs(x - xp.round(x)) < tolerance

    tied = (inside & ~distinct).any(-1, keepdims=True)
    parts = _STEPS_PER_GAP * steps
    on_grid = is_whole(parts, xp.minimum(noise * parts / step, 1e-3))
    on_grid |= tied & is_whole(steps, _PRINTED_ERROR)
    return xp.where(on_grid & (step < 1) & (p[..., :1] == 0), step, 0)


def _moved(p: AnyArray, step: AnyArray) -> AnyArray:
    # A set without zeros is not moved, so its first step can be rejected at that level. The zeros
    # go a little further, or else the two chances of a false discovery would add up.
    return (namespace(p).where(p == 0, step / 4, p) + step) / (1 + step)


def off_zero_unranked(p: AnyArray) -> AnyArray:
    """`off_zero` for rows in any order, which it leaves as they are."""
    if p.shape[-1] < 2 or (isinstance(p, np.ndarray) and not (p == 0).any()):
        return p
    ordered = np.sort(p) if isinstance(p, np.ndarray) else callbacks.sort(p)
    step = _step(ordered)
    del ordered
    return _moved(p, step) if not isinstance(p, np.ndarray) or step.any() else p


def off_zero(p: AnyArray) -> AnyArray:
    """Ranked rows, with a grid that holds 0 moved up a step, as from b / B to (b + 1) / (B + 1).

    That makes rounded p-values valid too. A zero that underflowed has no grid, and stays.
    """
    if p.shape[-1] < 2:
        return p
    if not isinstance(p, np.ndarray):
        return _moved(p, _step(stop_gradient(p)))
    if (with_zeros := np.flatnonzero(p[:, 0] == 0)).size:
        rows = slice(None) if len(with_zeros) == len(p) else with_zeros
        p[rows] = _moved(p[rows], _step(p[rows]))
    return p
