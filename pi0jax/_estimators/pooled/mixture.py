"""Fit the dictionary to a panel of data sets by EM: the weight of each entry, and the shapes."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from pi0jax._estimators.pooled import dictionary
from pi0jax._estimators.pooled.posterior import (
    UNLIKE_THE_REST,
    chance_if_unlike,
    evidence,
    tempering,
)
from pi0jax._kernels.bins import Bins

# Chosen on the families of benchmarks/pooling.py that are not held out.
_ROUNDS, _STEPS_PER_ROUND = 3, 9  # of EM. Stopping early smooths the weights
_FIRST_WEIGHTS_COUNT_AS = 4  # data sets
_INDEPENDENCE_COUNTS_AS = 200  # data sets
_FIRST_SHAPE_COUNTS_AS = 1000  # effects


def _normalized(x: Array) -> Array:
    return x / x.sum()


def _reweighted(weights: Array, likelihood: Array, votes: Array, joint: Array) -> Array:
    """Steps of EM. Unless `joint`, π0 and shape are independent, which few data sets pin down."""
    start = _FIRST_WEIGHTS_COUNT_AS * dictionary.first_weights().astype(votes.dtype)
    table, unlike = likelihood.reshape(len(votes), -1), chance_if_unlike(likelihood)

    def step(_: int, weights: Array) -> Array:
        weights = (1 - UNLIKE_THE_REST) * weights.ravel()
        pull = votes / (table @ weights + unlike)
        members = (weights * (pull @ table)).reshape(start.shape)
        counted = members + start
        # Data sets without signal say nothing of the shape.
        apart = jnp.outer(_normalized(counted.sum(1)), _normalized(counted[1:].sum(0)))
        return _normalized(joint * members + _INDEPENDENCE_COUNTS_AS * apart)

    return jax.lax.fori_loop(0, _STEPS_PER_ROUND, step, weights)


def _reshaped(
    shapes: Array, weights: Array, likelihood: Array, votes: Array, counts: Array, cells: Bins
) -> Array:
    """A step of EM for the shapes: each becomes the histogram of the effects that it explains."""
    table, widths = likelihood.reshape(len(votes), -1), cells.widths[:, None].astype(votes.dtype)
    pull = votes / (table @ weights.ravel() + chance_if_unlike(likelihood))
    counts = counts * (pull * tempering(counts.sum(1)))[:, None]
    explained = (counts.T @ table).reshape(len(cells), *weights.shape) * weights
    nulls = dictionary.PI0[:, None].astype(votes.dtype) / dictionary.densities(shapes)
    first = dictionary.first_shapes(cells).astype(votes.dtype) * widths
    effects = (explained * (1 - nulls)).sum(1) + _FIRST_SHAPE_COUNTS_AS * first
    return effects / effects.sum(0) / widths


def fit_mixture(
    counts: Float[Array, "sets cells"], votes: Float[Array, " sets"], cells: Bins
) -> tuple[Float[Array, "pi0s shapes"], Float[Array, "cells shapes"]]:
    """The weights and the shapes. `votes` says how much each data set counts, from 0 to 1."""

    def one_round(fit: tuple[Array, Array], last: Array) -> tuple[tuple[Array, Array], None]:
        weights, shapes = fit
        likelihood, fits = jax.vmap(partial(evidence, cells=cells, shapes=shapes))(counts)
        weights = _reweighted(weights, likelihood, votes * fits, joint=last)
        if cells == dictionary.CELLS:  # `Learned` holds shapes for no others
            shapes = _reshaped(shapes, weights, likelihood, votes * fits, counts, cells)
        return (weights, shapes), None

    first = dictionary.first_weights(), dictionary.first_shapes(cells)
    start = jnp.asarray(first[0], votes.dtype), jnp.asarray(first[1], votes.dtype)
    return jax.lax.scan(one_round, start, jnp.arange(_ROUNDS) == _ROUNDS - 1)[0]
