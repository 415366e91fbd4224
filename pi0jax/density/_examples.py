"""The three semiparametric examples of Bickel and Ritov's §4.3, each one call to `project`.

In each, the efficient estimate is a measure with a jump at each observation. The pilot smooths
those jumps, and the functionals are its integrals up to a set of points.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from pi0jax._engine.contexts import in_input_precision
from pi0jax._inputs.arrays import as_array
from pi0jax._math.numerics import ratio
from pi0jax._math.smoothing import kernel
from pi0jax._math.smoothing.methods import default_tolerance, up_to_quantiles
from pi0jax.density._project import Projection, grid, project

_CELLS = 1024
_MOST_ROUNDS = 10_000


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


def _binned(x: np.ndarray, amounts: np.ndarray, support: tuple[float, float]) -> np.ndarray:
    if x.min(initial=support[0]) < support[0] or x.max(initial=support[1]) > support[1]:
        raise ValueError(f"x must lie within the support {support}")
    return np.histogram(x, _CELLS, support, weights=amounts)[0]


@in_input_precision
def _smoothed(jumps: Any, variance: float, measure: Any) -> Array:
    """The kernel estimate of the jumps' density with respect to `measure`."""
    bandwidth = kernel.choose_bandwidth(
        kernel.to_spectrum(jnp.asarray(jumps) * _CELLS), jnp.asarray(1 / variance)
    )
    return ratio(*(kernel.smooth(jnp.asarray(x), bandwidth) for x in (jumps, measure)))


@in_input_precision
def _matched(
    pilot: Any, jumps: Any, variance: float, measure: Any, points: Any, spacing: Any
) -> Projection:
    functionals = up_to_quantiles(jnp.asarray(spacing))
    tolerance = default_tolerance(jnp.sum(spacing)) * jnp.sqrt(variance * jnp.sum(spacing))
    return project(
        pilot,
        functionals,
        functionals @ jumps,
        tolerance,
        points=points,
        weights=measure,
        total=jumps.sum(),
    )


def _from_jumps(x: np.ndarray, jumps: np.ndarray, support: tuple[float, float]) -> Projection:
    points, widths = grid(support, _CELLS)
    binned, variance = _binned(x, jumps, support), float(jumps @ jumps)
    spacing = _binned(x, np.ones(len(x)), support)
    return _matched(_smoothed(binned, variance, widths), binned, variance, widths, points, spacing)


def biased_sample(
    x: ArrayLike,
    bias: Callable[[Any], Any] | Sequence[Callable[[Any], Any]],
    *,
    support: tuple[float, float],
    strata: ArrayLike | None = None,
) -> Projection:
    """The density f of a population that was sampled in proportion to bias(x) · f(x).

    With several strata, `bias` has one function for each, and `strata` numbers them from 0. Its
    `cumulative` is close to Vardi's (1985) efficient estimate of the CDF.
    """
    functions = [bias] if callable(bias) else list(bias)
    x, stratum = _columns(x=x, strata=np.zeros(np.shape(x)) if strata is None else strata)
    if not np.isin(stratum, range(len(functions))).all() or (strata is None and len(functions) > 1):
        raise ValueError(
            f"strata must give each observation a number from 0 to {len(functions) - 1}"
        )
    weights = np.array([np.broadcast_to(function(x), x.shape) for function in functions], float)
    if not ((weights >= 0).all() and (weights[stratum.astype(int), np.arange(len(x))] > 0).all()):
        raise ValueError("bias must not be negative, and must be positive where it gave a value")
    sizes, jumps = (
        np.bincount(stratum.astype(int), minlength=len(functions)),
        np.full(len(x), 1 / len(x)),
    )
    for _ in range(_MOST_ROUNDS):
        before, jumps = jumps, 1 / (sizes / np.maximum(weights @ jumps, 1e-300) @ weights)
        jumps /= jumps.sum()
        if settled := np.abs(jumps - before).sum() < 1e-10:
            break
    fit = _from_jumps(x, jumps, support)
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
    `coefficients` with a survival library, such as statsmodels' `PHReg`.
    """
    table, beta = np.asarray(covariates, float), np.atleast_1d(np.asarray(coefficients, float))
    if table.size != np.size(time) * len(beta):
        raise ValueError(
            f"covariates must have the shape {(np.size(time), len(beta))}, got {table.shape}"
        )
    time, event, score = _columns(
        time=time, event=event, covariates=table.reshape(-1, len(beta)) @ beta
    )
    order = np.argsort(time)
    time, seen, risk = (
        time[order],
        (event[order] != 0) & (time[order] <= until),
        np.exp(score[order]),
    )
    if time[0] < 0 or not 0 < until <= time[-1] or not seen.any():
        raise ValueError(
            "times must not be negative, and (0, until) must lie within them and hold an event"
        )
    at_risk = np.cumsum(risk[::-1])[::-1][np.searchsorted(time, time[seen])]
    return _from_jumps(time[seen], 1 / at_risk, (0, until))


def regression(x: ArrayLike, y: ArrayLike, *, support: tuple[float, float]) -> Projection:
    """The function m in y = m(x) + noise. Its `integral(h)` is close to the mean of h(x) · y.

    The projection's weights are the shares of the x in each cell.
    """
    x, y = _columns(x=x, y=y)
    points, _ = grid(support, _CELLS)
    counts, centred = _binned(x, np.ones(len(x)), support), (y - y.mean()) / len(x)
    measure, variance = counts / len(x), max(float(centred @ centred), 1e-300)
    pilot = y.mean() + _smoothed(_binned(x, centred, support), variance, measure)
    return _matched(pilot, _binned(x, y / len(x), support), variance, measure, points, counts)
