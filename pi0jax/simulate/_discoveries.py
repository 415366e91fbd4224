"""The false and true discoveries that `qvalues` would make, from p-values or from counts alone."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from pi0jax._fdr.grid import grid_step, moved_up
from pi0jax._fdr.null_share import NullShare
from pi0jax._fdr.step_up import StepUpRule
from pi0jax._kernels import callbacks
from pi0jax._math.numerics import ratio
from pi0jax.simulate._counts import binomial_quantile, uniforms

_TABLE_POINTS = 1024
_TINY = 1e-200
_ROUNDING = 1 + 1e-14  # so that a p-value on a lattice passes where its q-value is the level
_SHOW_A_GRID = 2**20  # values
_OWN_STREAM = 2**31  # beyond any counter that the counts use


def false_and_true(found: Bool[Array, "rows n"], null: Bool[Array, "rows n"]) -> Array:
    # One reduction of two operands is fused, where each alone would be written to memory first.
    kinds = [(found & kind).astype(jnp.int32) for kind in (null, ~null)]
    counts = jax.lax.reduce(
        kinds, [np.int32(0)] * 2, lambda a, b: [*map(jnp.add, a, b, strict=True)], (1,)
    )
    return jnp.stack(counts).astype(float)


def grid_steps(p: Float[Array, "rows n"]) -> Float[Array, "rows 1"]:
    """The step of each row's grid, which its first values show; or 0 unless it holds a zero."""
    has_zero = (p == 0).any(-1, keepdims=True)

    def found() -> Array:
        first = jnp.concatenate([jnp.where(has_zero, 0.0, jnp.nan), p[:, :_SHOW_A_GRID]], -1)
        return grid_step(callbacks.sort(first))

    return jax.lax.cond(has_zero.any(), found, lambda: jnp.zeros(has_zero.shape, p.dtype))


def among_values(
    p: Float[Array, "rows n"],
    null: Bool[Array, "rows n"],
    steps: Float[Array, "rows 1"],
    levels: Float[Array, " levels"],
    share: NullShare,
) -> Float[Array, "levels 2 rows"]:
    """For one method, without a sort, which would take more memory than the p-values do.

    If r values lie below some cut, none above the critical value of rank r can be rejected. So the
    cut falls to that value, until it falls no more.
    """

    def below(rank: Array, level: Array) -> Array:
        cut = critical_values(share, rank, level[None])
        # The guarded rule moves a grid off zero. Tying that to the cut keeps it inside the loop.
        moved = p if share.doubt is None else moved_up(p, steps + 0 * cut)
        return false_and_true(moved <= cut, null)

    def at(level: Array) -> Array:
        def fall(state: tuple[Array, Array]) -> tuple[Array, Array]:
            return state[1].sum(0), below(state[1].sum(0), level)

        def falls(state: tuple[Array, Array]) -> Array:
            return (state[1].sum(0) < state[0]).any()

        return jax.lax.while_loop(falls, fall, (share.n + 1, jnp.stack([share.n, 0 * share.n])))[1]

    return jax.lax.map(at, levels)


def critical_values(
    share: NullShare, rank: Array, levels: Float[Array, " levels"]
) -> Float[Array, "shares levels"]:
    """The largest p-value that passes the step-up rule at this rank, for a vector of shares."""
    # The rule is proportional to p, and sees the rank only in n / rank. So one value shows it all.
    alone = share._replace(n=share.n / jnp.maximum(rank, 1))
    rate, cap = StepUpRule(may_be_rounded=False).rates(jnp.full((1, 1), _TINY), alone)
    limit = 1 if share.limit is None else jnp.nextafter(share.limit[:, None], 0)
    highest = jnp.minimum(ratio(levels * _TINY * _ROUNDING, rate), limit)
    return jnp.where(cap <= levels, 1, highest)


class Populations(NamedTuple):
    """The chances of a null and of an effect below any p-value.

    Attributes:
        nulls: the chance that a test is null, which makes its p-value uniform.
        log_effects: the log of the chance of an effect below each of `points(least)`.
    """

    nulls: Float[np.ndarray, ""]
    least: Float[np.ndarray, ""]
    log_effects: Float[np.ndarray, " points"]

    @staticmethod
    def points(least: float) -> np.ndarray:
        return np.geomspace(least, 1, _TABLE_POINTS)

    @classmethod
    def of(cls, nulls: float, points: np.ndarray, cdf: np.ndarray) -> Populations:
        effects = np.maximum.accumulate(np.maximum(cdf - nulls * points, _TINY))
        return cls(np.array(nulls), np.array(points[0]), np.log(effects))

    def below(self, p: Float[Array, " k"]) -> Float[Array, "2 k"]:
        table = jnp.asarray(self.log_effects)
        place = (1 - jnp.log(jnp.maximum(p, _TINY)) / jnp.log(self.least)) * (len(table) - 1)
        index = jnp.clip(jnp.floor(place), 0, len(table) - 2).astype(jnp.int32)
        log_effects = table[index] + (place - index) * (table[index + 1] - table[index])
        return jnp.stack([self.nulls * p, jnp.where(p > 0, jnp.exp(log_effects), 0)])


class _Descent(NamedTuple):
    step: Array
    cut: Float[Array, ""]
    below: Float[Array, " 2"]  # the nulls and the effects up to the cut
    found: Float[Array, "methods levels 2"]  # negative until a rule has stopped


def among_counts(
    key: PRNGKeyArray,
    counts: Float[Array, " bins"],
    chances: Float[Array, " bins"],
    edges: Float[Array, " edges"],
    populations: Populations,
    shares: list[NullShare],
    levels: Float[Array, " levels"],
) -> tuple[Float[Array, "methods levels 2"], Float[Array, ""]]:
    """For one data set of independent tests; and its number of effects.

    The cut falls as in `among_values`. Each fall needs only how many nulls and effects it leaves
    below, which is binomial. All rules share one descent, and so see one data set.
    """
    key = jax.random.fold_in(key, _OWN_STREAM)
    null_chance = jnp.minimum(ratio(populations.nulls * jnp.diff(edges), chances), 1)
    nulls = binomial_quantile(uniforms(jax.random.fold_in(key, 0), counts), counts, null_chance)
    in_bins = jnp.stack([nulls, counts - nulls])
    before = jnp.cumsum(in_bins, 1) - in_bins

    def fall(state: _Descent) -> _Descent:
        step, cut, below, found = state
        critical = jnp.concatenate([critical_values(x, below.sum(), levels) for x in shares])
        stops = (found[..., 0] < 0) & (~(critical < cut) | (below.sum() == 0))
        found = jnp.where(stops[..., None], below, found)
        lower = jnp.where(found[..., 0] < 0, critical, 0).max()
        i = (lower >= edges[1:-1]).sum()
        in_reach = jnp.where(cut < edges[i + 1], below - before[:, i], in_bins[:, i])
        start, end, top = populations.below(
            jnp.stack([edges[i], lower, jnp.minimum(cut, edges[i + 1])])
        ).T
        chance = jnp.clip(ratio(end - start, top - start), 0, 1)
        kept = binomial_quantile(uniforms(jax.random.fold_in(key, step), below), in_reach, chance)
        return _Descent(step + 1, lower, before[:, i] + kept, found)

    shape = (sum(len(share.pi0) for share in shares), len(levels), 2)
    start = _Descent(jnp.array(1), jnp.array(1.0), in_bins.sum(1), jnp.full(shape, -1.0))
    found = jax.lax.while_loop(lambda state: (state.found < 0).any(), fall, start).found
    return found, in_bins[1].sum()
