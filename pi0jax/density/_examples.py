"""The three semiparametric examples of Bickel and Ritov's §4.3, each one call to `project`.

In each, the efficient estimate is a measure with a jump at each observation. The pilot smooths
those jumps, and the functionals are its integrals up to a set of points.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from pi0jax._engine.compiled import call_compiled
from pi0jax._engine.contexts import in_input_precision
from pi0jax._inputs.arrays import as_array
from pi0jax._math.smoothing import kernel
from pi0jax._math.smoothing.methods import default_tolerance, up_to_quantiles
from pi0jax.density import _survey
from pi0jax.density._project import Projection, project
from pi0jax.density._scale import Scale, Support

_CELLS = 1024
_UNIT_EDGES = np.linspace(0, 1, _CELLS + 1)
_UNIT_POINTS = (_UNIT_EDGES[1:] + _UNIT_EDGES[:-1]) / 2
_MOST_ROUNDS = 10_000
# With so few levels of x, each is a functional of its own, which leaves nothing to smooth.
_MOST_LEVELS, _FEWEST_PER_LEVEL = 32, 10
_local_means = in_input_precision(partial(call_compiled, kernel.local_means))


def _columns(**named: Any) -> list[np.ndarray]:
    """Vectors of one length, without the observations in which any is missing."""
    columns = [np.asarray(as_array(values, name), float) for name, values in named.items()]
    if len({column.shape for column in columns}) > 1 or columns[0].ndim != 1:
        shapes = ", ".join(f"{name} {c.shape}" for name, c in zip(named, columns, strict=True))
        raise ValueError(f"expected vectors of one length, got {shapes}")
    table = np.stack(columns)
    complete = ~np.isnan(table).any(0)
    if complete.sum() < 2 or np.isinf(table).any():
        raise ValueError("need at least two complete observations, all finite")
    return [column[complete] for column in columns]


def _binned(x: np.ndarray, amounts: np.ndarray | None, scale: Scale) -> np.ndarray:
    cells = np.clip(scale.to_unit(x) * _CELLS, 0, _CELLS - 1).astype(int)
    return np.bincount(cells, amounts, _CELLS).astype(float)


@in_input_precision
def _smoothed(jumps: Any, variance: float) -> Array:
    """The kernel estimate of the jumps' density on the unit scale."""
    heights = jnp.asarray(jumps) * _CELLS
    bandwidth = kernel.choose_bandwidth(kernel.to_spectrum(heights), jnp.asarray(1 / variance))
    return kernel.smooth(heights, bandwidth)


@in_input_precision
def _matched(pilot: Any, jumps: Any, variance: float, measure: Any, spacing: Any) -> Projection:
    functionals = up_to_quantiles(jnp.asarray(spacing))
    tolerance = default_tolerance(jnp.sum(spacing)) * jnp.sqrt(variance * jnp.sum(spacing))
    return project(
        pilot,
        functionals,
        functionals @ jumps,
        tolerance,
        points=_UNIT_POINTS,
        weights=measure,
        total=jumps.sum(),
    )


def _on_support(fit: Projection, scale: Scale) -> Projection:
    return replace(fit, points=scale.from_unit(_UNIT_POINTS), edges=scale.from_unit(_UNIT_EDGES))


def _from_jumps(jumps: np.ndarray, counts: np.ndarray, variance: float, scale: Scale) -> Projection:
    """The density of binned jumps, whose squares add up to `variance`."""
    fit = _matched(_smoothed(jumps, variance), jumps, variance, np.diff(_UNIT_EDGES), counts)
    widths = np.diff(scale.from_unit(_UNIT_EDGES))
    values = np.divide(fit.values, widths * _CELLS, np.zeros(_CELLS), where=widths > 0)
    return replace(_on_support(fit, scale), values=values, weights=widths)


def _spread_back(times: np.ndarray, amounts: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The amounts in each cell, if what was recorded at a time arose since the time before."""
    distinct, index = np.unique(times, return_inverse=True)
    totals = np.cumsum(np.bincount(index, amounts))
    if distinct[0] == 0 and len(distinct) > 1:  # it has no time before, so it joins the next
        distinct, totals = distinct[1:], totals[1:]
    start = max(3 * distinct[0] - 2 * distinct[1], 0) if len(distinct) > 1 else 0
    reached = np.interp(edges[1:], np.append(start, distinct), np.append(0, totals))
    return np.diff(reached, prepend=0)


def biased_sample(
    x: ArrayLike,
    bias: Callable[[Any], Any] | Sequence[Callable[[Any], Any]],
    *,
    support: Support = None,
    strata: ArrayLike | None = None,
) -> Projection:
    """The density f of a population that was sampled in proportion to bias(x) · f(x).

    With several strata, `bias` has one function for each, and `strata` numbers them from 0. Its
    `cumulative` is close to Vardi's (1985) efficient estimate of the CDF. `support` is as in
    `fit`.
    """
    _survey.refuse_traced("biased_sample", x, strata)
    functions = [bias] if callable(bias) else list(bias)
    x, stratum = _columns(x=x, strata=np.zeros(np.shape(x)) if strata is None else strata)
    if not np.isin(stratum, range(len(functions))).all() or (strata is None and len(functions) > 1):
        raise ValueError(
            f"strata must give each observation a number from 0 to {len(functions) - 1}"
        )
    weights = np.array([np.broadcast_to(function(x), x.shape) for function in functions], float)
    if not ((weights >= 0).all() and (weights[stratum.astype(int), np.arange(len(x))] > 0).all()):
        raise ValueError("bias must not be negative, and must be positive where it gave a value")
    sizes = np.bincount(stratum.astype(int), minlength=len(functions))
    jumps = np.full(len(x), 1 / len(x))
    for _ in range(_MOST_ROUNDS):
        before, jumps = jumps, 1 / (sizes / np.maximum(weights @ jumps, 1e-300) @ weights)
        jumps /= jumps.sum()
        if settled := np.abs(jumps - before).sum() < 1e-10:
            break
    order = np.argsort(x)
    scale, x = _survey.survey_vector(x[order], support, largest_tie=0.25)
    binned = _binned(x, jumps[order], scale)
    fit = _from_jumps(binned, _binned(x, None, scale), float(jumps @ jumps), scale)
    return replace(fit, converged=fit.converged & settled)


def cox_hazard(
    time: ArrayLike,
    event: ArrayLike,
    covariates: ArrayLike,
    coefficients: ArrayLike,
    *,
    until: float,
) -> Projection:
    """The baseline hazard of a Cox model on (0, until). Its `cumulative` is close to Breslow's.

    `event` is 0 where `time` is censored, and `covariates` has one row per subject. Fit the
    `coefficients` with a survival library, such as statsmodels' `PHReg`. Events that share a time,
    as in whole months, are taken to have happened since the time before.
    """
    _survey.refuse_traced("cox_hazard", time, event, covariates, coefficients, until)
    table, beta = np.asarray(covariates, float), np.atleast_1d(np.asarray(coefficients, float))
    if table.size != np.size(time) * len(beta):
        raise ValueError(
            f"covariates must have the shape {(np.size(time), len(beta))}, got {table.shape}"
        )
    time, event, score = _columns(
        time=time, event=event, covariates=table.reshape(-1, len(beta)) @ beta
    )
    order = np.argsort(time)
    time, seen, risk = time[order], event[order] != 0, np.exp(score[order])
    within = time[seen] <= until
    if time[0] < 0 or not 0 < until <= time[-1] or not within.any():
        raise ValueError(
            "times must not be negative, and (0, until) must lie within them and hold an event"
        )
    jumps = 1 / np.cumsum(risk[::-1])[::-1][np.searchsorted(time, time[seen])]
    # Ties, even at 0, are no pole of the hazard, so the scale comes from the distinct times.
    scale, _ = _survey.survey_vector(np.unique(time[seen][within]), (0, until))
    edges = scale.from_unit(_UNIT_EDGES)
    binned, counts = (_spread_back(time[seen], x, edges) for x in (jumps, np.ones_like(jumps)))
    return _from_jumps(binned, counts, float(jumps[within] @ jumps[within]), scale)


def regression(x: ArrayLike, y: ArrayLike, *, support: Support = None) -> Projection:
    """The function m in y = m(x) + noise. Its `integral(h)` is close to the mean of h(x) · y.

    The projection's weights are the shares of the x in each cell. Where there are no x, as between
    the levels of a dose, m is a straight line. `support` is as for `fit`.
    """
    _survey.refuse_traced("regression", x, y)
    x, y = _columns(x=x, y=y)
    levels, level, sizes = np.unique(x, return_inverse=True, return_counts=True)
    scale, _ = _survey.survey_vector(levels, support)
    if len(levels) <= min(_MOST_LEVELS, len(x) / _FEWEST_PER_LEVEL):
        edges = np.r_[scale.low, (levels[1:] + levels[:-1]) / 2, scale.high]
        return Projection(levels, sizes / len(x), np.bincount(level, y) / sizes, np.True_, edges)
    counts, centred = _binned(x, None, scale), y - y.mean()
    squares, filled = max(float(centred @ centred), 1e-200), counts > 0
    pilot = y.mean() + _local_means(_binned(x, centred, scale), counts, np.array(squares))
    sums = _binned(x, y / len(x), scale)
    fit = _on_support(_matched(pilot, sums, squares / len(x) ** 2, counts / len(x), counts), scale)
    values = np.interp(fit.points, fit.points[filled], fit.values[filled])
    return replace(fit, values=np.asarray(values))
