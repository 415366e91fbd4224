"""Learn from a panel of data sets: their mixture, and how far to trust the result."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from pi0jax._estimators.auto import Auto
from pi0jax._estimators.base import Fit
from pi0jax._estimators.pooled import dictionary
from pi0jax._estimators.pooled.mixture import fit_mixture
from pi0jax._estimators.pooled.posterior import Posterior, evidence, tempering
from pi0jax._kernels.bins import Bins
from pi0jax._math.numerics import is_traced, normal_multiplier, ramp
from pi0jax._summary.diagnosis import diagnose
from pi0jax._summary.sample import Sample

# Chosen on the families of benchmarks/pooling.py that are not held out.
_FEW_DATA_SETS = (4, 16)  # from no pooling to full pooling
_FEW_VALUES = (200, 1500)  # in all of them
_MOST_IN_SUM, _MOST_IN_GRAINY_SUM = 20_000, 4000  # values
_GRAINY = (0.5, 0.8)  # of the rise at which a flag is raised
_GAP_VARIANCE, _GAP_SETTLES_AT = 1.5, 80_000  # times 1 / values; and values
_LEAST_SIGNAL = 0.01  # a batch with less cannot tell by what factor its signal is off
_LARGEST_SCALE = 1.5
_SUM_VARIANCE, _WEIGHTS_VARIANCE = 2, 2  # times 1 / values, and posterior variance / data sets
_GRID_ERROR = 0.003
_WORST_MISFIT = 0.08  # of 1 − π0
_LEVEL = 0.95
_TINY = 1e-9


class Note(NamedTuple):
    """Of one data set.

    Attributes:
        counts, even_counts: in the dictionary's cells, and in equal bins.
        smooth: from 0 to 1, how far `auto` takes the values to have a smooth density.
        alone: the estimate of `auto`.
        variance, covariance: of that estimate's noise, and of that with each count.
    """

    counts: Float[Array, " cells"]
    even_counts: Float[Array, " bins"]
    smooth: Float[Array, ""]
    alone: Float[Array, ""]
    variance: Float[Array, ""]
    covariance: Float[Array, " cells"]


class Learned(NamedTuple):
    """What a batch has taught. `pi0` and `shares` give the spread of π0 over it.

    Attributes:
        weights: the share of the data sets with each π0 and each shape of effects.
        shapes: the density of each, on the dictionary's cells.
        scale: corrects 1 − π0, so that its mean agrees with `auto` on the sum of the histograms.
        below, above: standard deviations of that mean, to each side.
        trust, useful_below: a data set of n values moves from `auto` toward its posterior mean by
            the share trust · (1 − n / useful_below).
        data_sets: how many it was learned from. A large batch is represented by 1024.
    """

    weights: Float[Array, "pi0s shapes"]
    shapes: Float[Array, "cells shapes"]
    scale: Float[Array, ""]
    below: Float[Array, ""]
    above: Float[Array, ""]
    trust: Float[Array, ""]
    useful_below: Float[Array, ""]
    data_sets: Float[Array, ""]

    @property
    def pi0(self) -> Float[Array, " pi0s"]:
        """A grid that falls from 1."""
        return (1 - self.scale * (1 - dictionary.PI0).astype(self.scale.dtype)).clip(0, 1)

    @property
    def shares(self) -> Float[Array, " pi0s"]:
        """The share of the data sets at each value of `pi0`."""
        return self.weights.sum(-1)

    @property
    def no_signal(self) -> Float[Array, ""]:
        """The share of the data sets in which every test is null."""
        return self.shares @ (self.pi0 == 1).astype(self.scale.dtype)

    def shapes_on(self, cells: Bins) -> Float[Array, "cells shapes"]:
        """Counts in other cells than the dictionary's get the shapes that it started from."""
        if cells == dictionary.CELLS:
            return self.shapes
        return jnp.asarray(dictionary.first_shapes(cells), self.shapes.dtype)

    def __repr__(self) -> str:
        if not isinstance(self.scale, np.ndarray | jax.Array) or is_traced(self) or self.scale.ndim:
            return "Learned(...)"
        if self.data_sets == 0:
            return "Learned(nothing: every data set was empty, invalid or flagged)"
        return (
            f"Learned(from {self.data_sets:.0f} data sets: mean π0 "
            f"{self.shares @ self.pi0:.3f}, no signal in {self.no_signal:.1%})"
        )


def _auto_on_sum(total: Float[Array, " bins"], auto: Auto) -> Fit:
    """Data sets that share tests leave a grain in their sum, which `auto` would take for a lattice.

    So the sum counts as a limited number of values, and as fewer still if it looks rough then.
    """

    def as_at_most(values: Array | float) -> Sample:
        counts = total / jnp.hypot(1, total.sum() / values)
        return Sample.from_counts(counts, Bins.regular(len(total)))

    grainy = ramp(diagnose(as_at_most(_MOST_IN_SUM)).rise, *_GRAINY)
    return auto(as_at_most(_MOST_IN_SUM + grainy * (_MOST_IN_GRAINY_SUM - _MOST_IN_SUM)), _LEVEL)


def _scale(signal: Array, reference: Array, values: Array) -> Array:
    """The factor that takes the mean of 1 − π0 to the reference, if they clearly differ."""
    gap, noise = reference - signal, _GAP_VARIANCE * jnp.hypot(1 / values, 1 / _GAP_SETTLES_AT)
    gap *= 1 - noise / jnp.maximum(gap**2, noise)
    return jnp.clip(1 + gap / (signal + _LEAST_SIGNAL), 0, _LARGEST_SCALE)


def learn(notes: Note, seated: Array, cells: Bins, auto: Auto) -> Learned:
    """`auto` must work from any bins."""
    n = notes.counts.sum(1)
    weights, shapes = fit_mixture(notes.counts, seated * notes.smooth, cells)
    likelihood, fits = jax.vmap(partial(evidence, cells=cells, shapes=shapes))(notes.counts)
    votes = seated * notes.smooth * fits
    data_sets = votes.sum()
    posterior = jax.vmap(Posterior.of, (0, None))(likelihood, weights)
    signal = jax.vmap(lambda own: own.signal_share)(posterior)

    def mean(x: Array, by: Array | float = 1.0) -> Array:
        return (votes * by) @ x / ((votes * by).sum() + _TINY)

    # π0 is linear in the density, so the sum of the histograms has the mean π0, and enough values
    # for `auto` to find it with few assumptions.
    total = (votes * tempering(n)) @ notes.even_counts
    values = total.sum() + 1
    whole = _auto_on_sum(total, auto)
    scale = _scale(mean(signal, n * tempering(n)), 1 - whole.pi0, values)

    # Stein's lemma gives how far a right posterior mean would lie from `auto`. Any more is bias:
    # the dictionary's up to a limit, and beyond that `auto`'s, which few values pull toward 1.
    moves = (1 - jnp.minimum(scale * signal, 1) - notes.alone) ** 2
    expected = notes.variance - scale * _covariance_with_auto(notes, likelihood, weights, shapes)
    misfit = jnp.clip(mean(moves - expected, n**2), 0, mean((_WORST_MISFIT * signal) ** 2, n**2))

    # As in James and Stein's rule, the part of a move that is its own error is not made.
    move = mean(n * moves) + _TINY
    variance = mean(n * jax.vmap(lambda own: own.variance)(posterior))
    gain = jnp.maximum(move - _WEIGHTS_VARIANCE * variance / (data_sets + _TINY), _TINY)
    error = _SUM_VARIANCE / values + _GRID_ERROR**2 + misfit
    enough = ramp(data_sets, *_FEW_DATA_SETS) * ramp(values, *_FEW_VALUES)
    trust = gain / move * enough * (whole.null.reach == 1)

    sides = jnp.stack([whole.pi0 - whole.lower, jnp.minimum(whole.upper, 1) - whole.pi0])
    below, above = jnp.sqrt((sides / normal_multiplier(_LEVEL)) ** 2 + error)
    if cells != dictionary.CELLS:
        shapes = jnp.asarray(dictionary.first_shapes(dictionary.CELLS), weights.dtype)
    return Learned(weights, shapes, scale, below, above, trust, gain / error, data_sets)


def _covariance_with_auto(notes: Note, likelihood: Array, weights: Array, shapes: Array) -> Array:
    """For each data set, that of the noise in its posterior mean with the noise in `auto`."""
    # The mean's slope in a count is the posterior covariance of π0 with that cell's log density.
    logs = jnp.log(dictionary.densities(shapes))
    terms = weights * jnp.concatenate([jnp.ones_like(logs[:1]), logs])
    terms = jnp.concatenate([terms, terms * dictionary.PI0[:, None].astype(weights.dtype)])
    sums = likelihood.reshape(len(likelihood), -1) @ terms.reshape(len(terms), -1).T
    plain, with_pi0 = jnp.split(sums / (sums[:, :1] + _TINY), 2, axis=1)
    slopes = with_pi0[:, 1:] - with_pi0[:, :1] * plain[:, 1:]
    return (slopes * notes.covariance).sum(1) * tempering(notes.counts.sum(1))
