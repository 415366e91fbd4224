"""Covariates turn p-values into ones that rank the tests better (docs/covariates.md)."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jaxtyping import Array, Bool, Float

from pi0jax._engine.chunks import concatenate, run_chunk
from pi0jax._engine.contexts import on_host
from pi0jax._engine.per_value import WithRows
from pi0jax._engine.traced import map_rows
from pi0jax._fdr.covariates import cells
from pi0jax._fdr.covariates.calibration import calibrate
from pi0jax._fdr.covariates.dependence import CLEAR, SUSPECT, dependence
from pi0jax._fdr.covariates.layout import Layout, terms_of
from pi0jax._fdr.covariates.mixture import fit_mixture
from pi0jax._fdr.null_share import NullShare
from pi0jax._fdr.p_bins import P_BINS
from pi0jax._fdr.ranking import times
from pi0jax._math.numerics import AnyArray, namespace

FEWEST_TESTS = 100
_NUMBERS_PER_CELL = 4096  # that a fit keeps live
_CELLS_AT_ONCE = 2**11


class Tables(NamedTuple):
    """For each cell and bin of p: the new p-value as a line in p, and π0 over the overall π0."""

    slopes: Float[Array, "cells bins"]
    intercepts: Float[Array, "cells bins"]
    nulls: Float[Array, "cells bins"]
    dependent: Bool[Array, " axes"]


def _tables(layout: Layout, counts: Float[Array, "cells bins"], whole: Bool[Array, ""]) -> Tables:
    terms, evidence = terms_of(layout), dependence(counts, layout)
    usable, dependent = ~(terms.axes & (evidence > SUSPECT)).any(1), whole & (evidence > CLEAR)
    new = calibrate(counts, fit_mixture(counts, terms, usable.astype(counts.dtype)))
    edges = np.array(P_BINS.edges, counts.dtype)
    used = whole & usable.any() & (counts.sum() >= FEWEST_TESTS)
    p = jnp.where(used, new.p, edges)
    slopes = jnp.diff(p) / np.diff(edges)
    return Tables(slopes, p[:, :-1] - slopes * edges[:-1], jnp.where(used, new.nulls, 1), dependent)


def _tables_on_host(layout: Layout, counts: np.ndarray, whole: np.ndarray) -> Tables:
    with on_host():
        rows = (slice(row, row + 1) for row in range(len(counts)))
        return concatenate([run_chunk(_tables, layout, 1, [counts[i], whole[i]]) for i in rows])


@dataclass(frozen=True)
class ByCovariates:
    """A `Reweigher`, which reports the covariates that it left out. With `nulls` it gives π0(x)."""

    layout: Layout
    nulls: bool = False

    def _on_tables(self, p: AnyArray, columns: list[AnyArray], whole: AnyArray) -> WithRows:
        on_device = not isinstance(p, np.ndarray)
        # Counts do not move with their values, so the fit is flat in them almost everywhere.
        places = cells.locate(
            self.layout, *(stop_gradient((p, columns)) if on_device else (p, columns))
        )
        counts = cells.count(self.layout, places).astype(p.dtype)
        if on_device:
            workspace = _NUMBERS_PER_CELL * self.layout.cells
            tables = map_rows(
                partial(_tables, self.layout), (counts, whole), whole.shape, workspace
            )
        else:
            tables = _tables_on_host(self.layout, counts, whole)
        slopes, intercepts = (0 * tables.nulls, tables.nulls) if self.nulls else tables[:2]
        return WithRows(cells.look_up(slopes, intercepts, places, p), tables.dependent)

    def __call__(
        self, p: AnyArray, columns: list[AnyArray], share: NullShare, _: None
    ) -> tuple[AnyArray, NullShare, AnyArray]:
        xp, shape = namespace(p), p.shape
        p, *columns = (x.reshape(-1, shape[-1]) for x in (p, *columns))
        # In a set cut short by a filter, the nulls that are left say nothing of the covariate.
        whole = xp.ravel(share.reach >= 1)
        height = len(p) if xp is not np else max(_CELLS_AT_ONCE // self.layout.cells, 1)
        parts = [slice(top, top + height) for top in range(0, len(p), height)]
        new, dependent = concatenate(
            [self._on_tables(p[i], [x[i] for x in columns], whole[i]) for i in parts]
        )
        new = new.reshape(shape)
        if share.limit is not None and not self.nulls:
            new = xp.where(p.reshape(shape) >= share.limit[..., None], 1, new)
        return new, share, dependent.reshape(*shape[:-1], -1)


def local_share(p: AnyArray, share: NullShare) -> AnyArray:
    """The rule that follows `ByCovariates(nulls=True)`, whose "p-values" are relative shares."""
    return namespace(p).minimum(times(p, share.pi0[..., None].astype(p.dtype)), 1)
