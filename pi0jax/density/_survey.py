"""What a sample's order statistics say before it is binned: its scale, its ties, its quantiles.

Each function takes sorted rows with NaN last, in NumPy or JAX.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from pi0jax._kernels import callbacks
from pi0jax._math.numerics import AnyArray, is_traced, namespace
from pi0jax.density._scale import LINEAR, Scale, Support, open_ends

_PER_MILLE = np.array([1, 2, 5, *range(10, 1000, 10), 995, 998, 999])
LEVELS = _PER_MILLE / 1000
"""The levels at which a fit is held to the sample's quantiles."""
CLOSELY_HELD = np.flatnonzero(np.isin(_PER_MILLE, [100, 250, 500, 750, 900])).astype(np.int32)

# How many standard errors a fit's quantile may be from the sample's. A smooth fit is about a
# quarter off by itself, so the wide slack binds only at gaps and ties. Small samples get more, as
# following them so closely would make the density rough.
_CLOSE_SLACK, _WIDE_SLACK, _FULL_SAMPLE = 0.15, 1.0, 8000
_FEWEST_IN_A_TAIL = 10
# A million exponential values span 13 interquartile ranges, and are fitted well as they are.
_MOST_LINEAR_RANGES = 16
# At a pole, the nearer of these shares of the support is over four times as dense as the other.
_NEAR_END = (2.0**-11, 2.0**-7)
_DEEPEST_POLE = 2.0**-56


class Sorted(NamedTuple):
    """Rows in rising order. An empty one must start with a 0."""

    values: AnyArray
    n: AnyArray  # at least 1, as a float

    def quantiles(self, levels: AnyArray) -> AnyArray:
        """As by NumPy. `levels` is a vector, or has a row for each row."""
        xp, last = namespace(*self), self.n[..., None] - 1
        position = last * xp.clip(namespace(levels).asarray(levels).astype(last.dtype), 0, 1)
        index = xp.concatenate([xp.floor(position), xp.ceil(position)], -1).astype(int)
        below, above = xp.split(xp.take_along_axis(self.values, index, -1), 2, -1)
        return below + (position - xp.floor(position)) * (above - below)

    def count(self, holds: AnyArray) -> AnyArray:
        return holds.sum(-1).astype(self.n.dtype)


@jax.custom_jvp
def _sorted_rows(table: Array) -> Array:
    return callbacks.sort(table)


_sorted_rows.defjvp(partial(jax.jvp, jnp.sort))


def sort(table: AnyArray) -> Sorted:
    n = (table == table).sum(-1)
    if isinstance(table, np.ndarray):
        values = np.sort(table)
        values[n == 0] = 0
        return Sorted(values, np.maximum(n, 1).astype(float))
    ranked = jnp.where(n[..., None] > 0, _sorted_rows(table), 0)
    return Sorted(ranked, jnp.maximum(n, 1).astype(table.dtype))


def _support(sample: Sorted, low: AnyArray, high: AnyArray) -> tuple[AnyArray, AnyArray]:
    """An open end lies as far beyond the data as the next value would, if they were uniform."""
    xp = namespace(*sample)
    least, first, third, greatest = xp.moveaxis(sample.quantiles([0, 0.25, 0.75, 1]), -1, 0)
    alone = 0.5 + xp.abs(least) * 1e-3

    def margin(outer_quarter: AnyArray) -> AnyArray:
        # The quarter at this end keeps a long tail at the other from setting the margin.
        span = xp.where(outer_quarter > 0, 4 * outer_quarter, np.inf)
        span = xp.minimum(span, greatest - least)
        return xp.where(span > 0, span / xp.maximum(sample.n - 1, 1), alone)

    return (
        least - margin(first - least) if low is None else low + 0 * least,
        greatest + margin(greatest - third) if high is None else high + 0 * least,
    )


def _pole(sample: Sorted, end: AnyArray, span: AnyArray, upper: bool) -> tuple[AnyArray, AnyArray]:
    """Whether the values pile up at this end, and within what distance lie too few to matter."""
    xp, negligible, values = namespace(*sample), sample.n**0.5 / 4, sample.values
    # A tie at the very end, as from censoring, is no pole: no scale could spread it.
    tied = sample.count(values == sample.quantiles([float(upper)]).astype(values.dtype))
    cuts = ((end + (-share if upper else share) * span)[..., None] for share in _NEAR_END)
    nearer, near = (sample.count(values > cut if upper else values < cut) - tied for cut in cuts)
    piled_up = (nearer > 4 * near * _NEAR_END[0] / _NEAR_END[1]) & (nearer > negligible + 8)
    level = ((tied + negligible) / sample.n)[..., None]
    distance = xp.abs(sample.quantiles(1 - level if upper else level)[..., 0] - end)
    return piled_up, xp.maximum(distance, _DEEPEST_POLE * span)


def choose_scale(sample: Sorted, low: AnyArray, high: AnyArray) -> Scale:
    """Linear if that serves; else whichever warp that the data call for spreads them most evenly.

    An end of the support is None where the data decide it.
    """
    xp, ends = namespace(*sample), _support(sample, low, high)
    # A fit hardly depends on its warp, so that is held constant.
    sample, (low, high) = (sample, ends) if xp is np else jax.lax.stop_gradient((sample, ends))
    span, quantiles = high - low, sample.quantiles(LEVELS)
    first, median, third = xp.moveaxis(quantiles[..., np.isin(_PER_MILLE, [250, 500, 750])], -1, 0)
    # Where over half of the values are equal, the others give the width.
    spread = xp.where(third > first, third - first, quantiles[..., -1] - quantiles[..., 0])
    spread = xp.where(spread > 0, spread, span)
    at_low, at_high = _pole(sample, low, span, False), _pole(sample, high, span, True)
    warps = [
        (at_low[0], low, at_low[1]),
        (at_high[0], high, at_high[1]),
        (span > _MOST_LINEAR_RANGES * spread, median, spread),
    ]
    widest = np.finfo(sample.values.dtype).max / (4 * LINEAR)
    centre, width, least = low, LINEAR * xp.minimum(span, widest), np.inf
    for called_for, own_centre, own_width in warps:
        places = Scale(low, high, own_centre, own_width).per_value().to_unit(quantiles)
        # The integral of the squared density, in which a tie has the width of a fine bin.
        crowding = (np.diff(LEVELS).astype(span.dtype) ** 2 / (xp.diff(places) + 2.0**-13)).sum(-1)
        better = called_for & (crowding < least)
        centre, width = xp.where(better, own_centre, centre), xp.where(better, own_width, width)
        least = xp.where(better, crowding, least)
    return Scale(*ends, centre, width)


def rounding_step(sample: Sorted, largest_tie: float = 1 / 80) -> AnyArray:
    """The step to which the middle half was rounded, or 0.

    It is also 0 for ties so large that smoothing over them would move the quantiles: those that
    hold more than `largest_tie` of the sample, and more than three standard errors.
    """
    xp, values, n = namespace(*sample), sample.values, sample.n
    quartiles = sample.quantiles([0.25, 0.75]).astype(values.dtype)
    inside = (values[..., :-1] >= quartiles[..., :1]) & (values[..., 1:] <= quartiles[..., 1:])
    rises = values[..., 1:] > values[..., :-1]
    steps = xp.maximum(sample.count(inside & rises), 1)
    ties = sample.count(inside[..., 1:] & rises[..., :-1] & ~rises[..., 1:])
    # Half of the sample is shared among the steps.
    slight = (ties > steps / 4) & (0.5 / steps < xp.maximum(1.5 / n**0.5, largest_tie))
    return xp.where(slight, xp.diff(quartiles)[..., 0] / steps, 0)


def unrounded(values: AnyArray, step: AnyArray, scale: Scale) -> AnyArray:
    """Sorted values spread over their rounding step, without which they would make a comb."""
    xp, rows = namespace(values), scale.per_value()
    # Multiples of the golden ratio, which wrap around at 2³², fill any stretch of them evenly.
    shares = (xp.arange(values.shape[-1], dtype=np.uint32) * np.uint32(0x9E3779B1)) / 2.0**32
    moved = values + step[..., None] * (shares - 0.5).astype(values.dtype)
    return xp.where((moved < rows.low) | (moved > rows.high), values, moved)


def allowed_quantiles(sample: Sorted, step: AnyArray) -> tuple[AnyArray, AnyArray]:
    """The least and the greatest value that a fit's quantile may have, at each of `LEVELS`."""
    xp, n = namespace(*sample), sample.n[..., None]
    levels = LEVELS.astype(n.dtype)
    in_ranks = (levels * (1 - levels) / n) ** 0.5
    around = xp.concatenate([levels + errors * in_ranks for errors in (-2, -0.5, 0, 0.5, 2)], -1)
    far_below, below, middle, above, far_above = xp.split(sample.quantiles(around), 5, -1)
    # The nearer side gives the standard error, as a gap may lie on the other.
    error = xp.minimum(middle - far_below, far_above - middle) / 2
    error *= xp.maximum(_FULL_SAMPLE / n, 1) ** 0.75
    close, wide = _CLOSE_SLACK * error, _WIDE_SLACK * error + step[..., None] / 2
    is_close = np.isin(np.arange(len(LEVELS)), CLOSELY_HELD)
    least = xp.where(is_close, middle - close, xp.minimum(middle - wide, below))
    greatest = xp.where(is_close, middle + close, xp.maximum(middle + wide, above))
    # A tail of a few values says too little to hold a fit to.
    free = n * xp.minimum(levels, 1 - levels) < _FEWEST_IN_A_TAIL
    return xp.where(free, -np.inf, least), xp.where(free, np.inf, greatest)


def survey_vector(
    values: np.ndarray, support: Support, **rounding: float
) -> tuple[Scale, np.ndarray]:
    """The scale of one sorted vector of finite values, and those values unrounded."""
    sample = Sorted(values, np.array(float(len(values))))
    scale = Scale(*map(np.asarray, choose_scale(sample, *open_ends(support))))
    if values[0] < scale.low or values[-1] > scale.high:
        raise ValueError(f"x must lie within the support {support}")
    return scale, unrounded(values, rounding_step(sample, **rounding), scale)


def refuse_traced(function: str, *arguments: object) -> None:
    if is_traced(arguments):
        raise TypeError(
            f"{function} does not run under jit, vmap or grad. Call it beforehand; its result does."
        )
