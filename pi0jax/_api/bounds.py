"""Intervals that do not rest on a model of the alternatives."""

import operator
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import rel_entr
from jaxtyping import Array, Float
lazy from scipy.special import stdtrit

from pi0jax._api.counts import count_based, estimate_summary, summarize
from pi0jax._api.estimate import checked_level, estimate_rows, is_default
from pi0jax._api.nulls import NullOption, is_empirical, standardized
from pi0jax._api.pooling import taught_by_rows
from pi0jax._api.result import Estimate
from pi0jax._engine import dispatch
from pi0jax._engine.validation import OnInvalid, should_raise
from pi0jax._estimators.auto import Auto
from pi0jax._estimators.names import Method
from pi0jax._flags import FEW_VALUES_BELOW
from pi0jax._inputs.convert import as_rows
from pi0jax._inputs.groups import Grouped, label_array
from pi0jax._inputs.labels import aligned
from pi0jax._inputs.rows import Rows
from pi0jax._inputs.types import Alternative, DataSets, Labels, ScaleName
from pi0jax._kernels import profile
from pi0jax._kernels.bins import Bins
from pi0jax._math.linear import running_sum, take
from pi0jax._math.numerics import is_traced
from pi0jax._math.options import whole_number
from pi0jax._summary.diagnosis import diagnose
from pi0jax._summary.rule import Rule
from pi0jax._summary.sample import Needs, Sample
from pi0jax._summary.summary import Summary

_BINS = Bins.regular(32)
_WATCHED = np.array([1, 4, 8, 16, 24, 28, 31])  # the edges that get a bound of their own
_FEWEST_BLOCKS = 5
_MOST_RESAMPLES = 100_000
_WEIGHTS_AT_ONCE = 2**22


def _highest_chance(share: Array, surprise: Array) -> Array:
    """The largest binomial chance whose divergence from `share` is within `surprise`."""

    def halve(step: Array, chance: Array) -> Array:
        trial = chance - (1 - share) * 0.5 ** (step + 1).astype(share.dtype)
        too_high = rel_entr(share, trial) + rel_entr(1 - share, 1 - trial) > surprise
        return jnp.where(too_high, trial, chance)

    return jax.lax.fori_loop(0, 30, halve, jnp.ones_like(share))


class _UpperBound(Rule):
    risk: float

    @property
    def needs(self) -> Needs:
        return Needs((_BINS,)) | Auto().needs

    @property
    def workspace(self) -> int:
        return Auto().workspace

    def __call__(self, sample: Sample) -> Array:
        n, risk = jnp.maximum(sample.n, 1), self.risk / 2
        shares = jnp.minimum(running_sum(sample.counts(_BINS), reverse=True) / n, 1)
        widths = (1 - np.array(_BINS.edges[:-1])).astype(n.dtype)
        everywhere = (shares + jnp.sqrt(-jnp.log(risk) / (2 * n))) / widths
        watched = _highest_chance(take(shares, _WATCHED), jnp.log(len(_WATCHED) / risk) / n)
        bound = jnp.minimum(everywhere.min(), (watched / widths[_WATCHED]).min())
        # A gap below 1, as in a lattice, shows that the nulls are not valid there. The default
        # estimate allows for that, and raising a bound keeps it true.
        bound = jnp.maximum(bound, jnp.where(n < FEW_VALUES_BELOW, 0, Auto()(sample, 0.95).pi0))
        return jnp.where(diagnose(sample).truncated, 1, jnp.minimum(bound, 1))


def upper_bound(
    p: DataSets,
    *,
    axis: int | None = -1,
    dim: Hashable | None = None,
    groups: Labels | None = None,
    scale: ScaleName = "p",
    alternative: Alternative = "two-sided",
    level: float = 0.95,
    on_invalid: OnInvalid = "raise",
) -> Float[Array, " *batch"]:
    """A number that π0 is at most, with probability `level`, at any n and for any alternatives.

    It assumes only independent tests and valid null p-values. The share of p-values above t is at
    least π0 (1 − t). Half of the risk bounds that share at every t (Genovese and Wasserman, 2004),
    and half at a few, in proportion to its standard deviation (Meinshausen and Rice, 2006). A
    truncated set gets 1. The arguments are those of `estimate`.
    """
    rows = as_rows(p, axis, dim, groups, scale, alternative)
    return dispatch.run(_UpperBound(1 - checked_level(level)), rows, should_raise(on_invalid)).value


def _student_multiplier(level: float, df: int) -> float:
    return stdtrit(df, (1 + level) / 2)


def _resampled(blocks: Summary, resamples: int, seed: int) -> Summary:
    rng, count = np.random.default_rng(seed), len(blocks.largest)
    counters, parts = np.asarray(blocks.counters, float), []
    step = max(_WEIGHTS_AT_ONCE // count, 1)
    for start in range(0, resamples, step):
        picks = rng.integers(count, size=(min(step, resamples - start), count))
        parts.append(np.stack([np.bincount(row, minlength=count) for row in picks]) @ counters)
    # Drawing a block twice makes ties, and dropping one may open a gap. Neither is in the data.
    totals = profile.with_ties_of(np.concatenate(parts).astype(np.int64), counters.sum(0))
    largest = np.full(resamples, np.max(blocks.largest))
    return Summary(totals, largest, blocks.extra_bins, null=blocks.null)


def _blocks_of(rows: Rows, row: int, blocks: Any) -> Any:
    if not isinstance(rows, Grouped):
        return blocks
    labels = label_array(blocks)
    if labels.shape != (rows.size,):
        raise ValueError(f"blocks must have a label for each of the {rows.size} values")
    return labels[rows.span(rows.bounds[row], rows.bounds[row + 1])]


def block_bootstrap(
    p: DataSets,
    blocks: Labels,
    method: Method = "auto",
    *,
    axis: int | None = -1,
    dim: Hashable | None = None,
    groups: Labels | None = None,
    scale: ScaleName = "p",
    alternative: Alternative = "two-sided",
    null: NullOption = None,
    level: float = 0.95,
    resamples: int = 500,
    seed: int = 0,
    on_invalid: OnInvalid = "raise",
) -> Estimate:
    """`estimate`, with an interval that allows for correlation within blocks of tests.

    `blocks` has a label for each position along `axis`, such as a linkage block or chromosome; with
    `groups` or `axis=None`, for each value.
    Blocks must be independent of each other, and there must be at least five. Whole blocks are
    resampled, and the method's own interval is widened wherever their spread reaches further.
    The method must work from counts. It does not run under `jit`. `resamples` is from 20 to
    100,000.
    """
    estimator, rows = count_based(method), as_rows(p, axis, dim, groups, scale, alternative)
    resamples = whole_number("resamples", resamples, 20, _MOST_RESAMPLES)
    if is_traced(rows.arrays):
        raise TypeError("block_bootstrap does not run under jit, vmap or grad")
    fit = estimate_rows(rows, method, level, on_invalid, null=null)
    if null is not None and not (is_empirical(null) and is_default(method)):
        rows, null = standardized(rows, fit.null, raising=False), None  # the null is not resampled
    on: dict[str, Any] = {"scale": rows.scale.name, "alternative": alternative, "null": null}
    estimator = taught_by_rows(estimator, rows, on_invalid)  # resamples are no batch to learn from
    lower, upper = np.array(fit.lower).ravel(), np.array(fit.upper).ravel()
    blocks = aligned(blocks, p, "blocks")
    for entry, pi0 in enumerate(np.ravel(fit.pi0)):
        if np.isnan(pi0):
            continue
        row = entry if rows.result_order is None else rows.result_order[entry]
        own = _blocks_of(rows, row, blocks)
        summary = summarize(rows.row(row), estimator, groups=own, **on)
        summary = jax.tree.map(operator.itemgetter(summary.n > 0), summary)
        count = len(summary.largest)
        if count < _FEWEST_BLOCKS:
            raise ValueError(f"need at least {_FEWEST_BLOCKS} blocks with p-values, got {count}")
        draws = estimate_summary(_resampled(summary, resamples, seed), estimator).pi0
        half = _student_multiplier(level, count - 1) * np.sqrt(draws.var() * count / (count - 1))
        lower[entry] = np.fmin(lower[entry], pi0 - half)
        upper[entry] = np.fmax(upper[entry], pi0 + half)
    xp = fit.pi0.__array_namespace__()
    lower, upper = (xp.asarray(np.clip(x, 0, 1).reshape(rows.shape))[()] for x in (lower, upper))
    return replace(fit, lower=lower, upper=upper)
