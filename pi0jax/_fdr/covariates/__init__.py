"""Covariates turn p-values into ones that rank the tests better (docs/covariates.md)."""

from collections.abc import Sized
from dataclasses import dataclass

import numpy as np

from pi0jax._engine.chunks import concatenate
from pi0jax._fdr.covariates import cells
from pi0jax._fdr.covariates.layout import Layout
from pi0jax._fdr.covariates.tables import FEWEST_TESTS, fit_tables
from pi0jax._fdr.grid import off_zero_unranked
from pi0jax._fdr.null_share import NullShare
from pi0jax._fdr.p_bins import P_BINS
from pi0jax._fdr.ranking import times
from pi0jax._math.numerics import AnyArray, namespace

_CELLS_AT_ONCE = 2**11


@dataclass(frozen=True)
class ByCovariates:
    """A `Reweigher`, which reports the covariates that it left out. With `nulls` it gives π0(x)."""

    layout: Layout
    nulls: bool = False

    def _looked_up(
        self, p: AnyArray, used: AnyArray, *columns: AnyArray
    ) -> tuple[AnyArray, AnyArray]:
        tables, places = fit_tables(self.layout, p, columns, used)
        slopes, intercepts = (0 * tables.nulls, tables.nulls) if self.nulls else tables[:2]
        return cells.look_up(slopes, intercepts, places, p), tables.dependent

    def __call__(
        self, p: AnyArray, columns: list[AnyArray], share: NullShare, _: None
    ) -> tuple[AnyArray, NullShare, AnyArray]:
        xp = namespace(p)
        # In a set cut short by a filter, the nulls that are left say nothing of the covariate.
        used = xp.ravel((share.reach >= 1) & (share.n >= FEWEST_TESTS))
        table, *columns = (x.reshape(len(used), -1) for x in (p, *columns))
        height = max(_CELLS_AT_ONCE // self.layout.cells, 1) if xp is np else len(used)
        new, dependent = concatenate(
            [
                self._looked_up(*(x[top : top + height] for x in (table, used, *columns)))
                for top in range(0, len(used), height)
            ]
        )
        new = new.reshape(p.shape)
        if share.limit is not None and not self.nulls:
            new = xp.where(p >= share.limit[..., None], 1, new)
        return new, share, dependent.reshape(*p.shape[:-1], -1)


def local_share(p: AnyArray, share: NullShare) -> AnyArray:
    """The rule that follows `ByCovariates(nulls=True)`, whose "p-values" are relative shares."""
    return namespace(p).minimum(times(p, share.pi0[..., None].astype(p.dtype)), 1)


def thresholds(
    p: np.ndarray, x: np.ndarray, levels: Sized | None, rejected: np.ndarray, least: float
) -> np.ndarray:
    """For one data set and covariate, the p up to which each test would be among those rejected.

    `least` is the new p-value that a first rejection needs.
    """
    p, used = off_zero_unranked(p[None]), np.count_nonzero(~np.isnan(p)) >= FEWEST_TESTS
    tables, places = fit_tables(Layout.of([levels], signed=False), p, [x[None]], np.array([used]))
    cut = cells.look_up(tables.slopes, tables.intercepts, places, p)[0, rejected].max(initial=least)
    edges = np.array(P_BINS.edges)
    at_edges = tables.slopes[0] * edges[1:] + tables.intercepts[0]
    by_cell = np.array([np.interp(cut, np.append(0, new), edges) for new in at_edges])
    return by_cell[cells.cell_of(places[0])]
