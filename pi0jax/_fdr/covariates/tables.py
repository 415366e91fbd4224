"""From the counts of one data set to the tables in which its tests are looked up."""

from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from pi0jax._engine.chunks import concatenate, run_chunk
from pi0jax._engine.contexts import on_host
from pi0jax._engine.traced import map_rows
from pi0jax._fdr.covariates import cells
from pi0jax._fdr.covariates.calibration import calibrate
from pi0jax._fdr.covariates.clustering import cluster_size
from pi0jax._fdr.covariates.dependence import CLEAR, SUSPECT, dependence
from pi0jax._fdr.covariates.layout import Layout, terms_of
from pi0jax._fdr.covariates.mixture import fit_mixture
from pi0jax._fdr.p_bins import P_BINS
from pi0jax._math.numerics import AnyArray
from pi0jax._summary.soft import without_gradient

FEWEST_TESTS = 100
_NUMBERS_PER_CELL = 4096  # that a fit keeps live
_NO_GRADIENT = (
    "what is learned from covariates has no gradient. Make `weights` of them instead, which have "
    "one, or hold the input constant with jax.lax.stop_gradient."
)


class Tables(NamedTuple):
    """For each cell and bin of p: the new p-value as a line in p, and π0 over the overall π0."""

    slopes: Float[AnyArray, "cells bins"]
    intercepts: Float[AnyArray, "cells bins"]
    nulls: Float[AnyArray, "cells bins"]
    dependent: Bool[AnyArray, " axes"]


def _tables(layout: Layout, counts: Float[Array, "cells bins"], used: Bool[Array, ""]) -> Tables:
    counts = counts / cluster_size(counts, layout)
    terms, evidence = terms_of(layout), dependence(counts, layout)
    usable, dependent = ~((evidence > SUSPECT) & terms.axes).any(1), used & (evidence > CLEAR)
    new = calibrate(counts, fit_mixture(counts, terms, usable.astype(counts.dtype)))
    edges, used = np.array(P_BINS.edges, counts.dtype), used & usable.any()
    p = jnp.where(used, new.p, edges)
    slopes = jnp.diff(p) / np.diff(edges)
    return Tables(slopes, p[:, :-1] - slopes * edges[:-1], jnp.where(used, new.nulls, 1), dependent)


@cache
def _changing_nothing(layout: Layout, dtype: np.dtype) -> Tables:
    ones = np.ones((1, layout.cells, len(P_BINS)), dtype)
    return Tables(ones, 0 * ones, ones, np.zeros((1, len(layout.axes)), bool))


def _one_on_host(layout: Layout, counts: np.ndarray, used: np.ndarray) -> Tables:
    if not used:
        return _changing_nothing(layout, counts.dtype)
    with on_host(inline=True):
        return run_chunk(_tables, layout, 1, [counts[None], used[None]])


def fit_tables(
    layout: Layout, p: AnyArray, columns: Sequence[AnyArray], used: AnyArray
) -> tuple[Tables, AnyArray]:
    """The tables of each row, and each test's place in them. A row not `used` keeps its p."""
    if not (in_numpy := isinstance(p, np.ndarray)):
        p, *columns = (without_gradient(x, _NO_GRADIENT) for x in (p, *columns))
    places = cells.locate(layout, p, columns)
    counts = cells.count(layout, places).astype(p.dtype)
    if in_numpy:
        tables = [_one_on_host(layout, *row) for row in zip(counts, used, strict=True)]
        return concatenate(tables), places
    workspace = _NUMBERS_PER_CELL * layout.cells
    return map_rows(partial(_tables, layout), (counts, used), used.shape, workspace), places
