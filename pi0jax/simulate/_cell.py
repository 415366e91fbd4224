"""One cell of a sweep: draw replicates of one model at one size, and estimate, on the device.

Replicates run in blocks of a fixed size, and each has its own key. Chunks, devices and processes
only decide who runs which block, so they cannot change a result.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from pi0jax._engine import traced
from pi0jax._engine.plan import Outcome, Plan, from_counts
from pi0jax._estimators.base import Estimator
from pi0jax._estimators.estimation import Answer, Estimation, Several
from pi0jax._fdr.null_share import NullShare
from pi0jax._flags import Flag
from pi0jax._kernels.bins import Bins
from pi0jax._kernels.profile import PROFILE_BINS
from pi0jax._math.numerics import stable_numerics
from pi0jax.simulate import _discoveries, _truth
from pi0jax.simulate._counts import draw_counts
from pi0jax.simulate._discoveries import Populations
from pi0jax.simulate._methods import Alike, grouped
from pi0jax.simulate._model import Model, follows_its_cdf, with_array_parameters
from pi0jax.simulate._totals import Replicates
from pi0jax.simulate._values import draw_values

_NUMBERS_PER_BLOCK = {"cpu": 2**19, "accelerator": 2**25}


def _estimates(outcome: Outcome) -> Replicates:
    """From an outcome with an entry per replicate."""
    answers: list[Answer] = outcome.value
    pi0, lower, upper, flags = (
        jnp.concatenate([getattr(answer, name) for answer in answers], 1).T
        for name in ("pi0", "lower", "upper", "flags")
    )
    return Replicates(pi0, lower, upper, flags | outcome.flags)


def _shares(outcome: Outcome) -> list[NullShare]:
    """For each group of methods, with a last axis over its members."""
    n = outcome.n[..., None].astype(float)
    return [
        NullShare.of(jnp.broadcast_to(n, x.pi0.shape), x.pi0, x.null, x.step_up)
        for x in outcome.value
    ]


class FromCounts(eqx.Module):
    """Draws histograms. All models and sizes share one compilation."""

    plan: Plan
    levels: Float[np.ndarray, " levels"]
    chances: Float[np.ndarray, " bins"]
    n: Float[np.ndarray, ""]
    populations: Populations | None

    def __call__(self, keys: Array) -> Replicates:
        (bins,) = self.plan.binnings
        assert isinstance(bins, Bins)
        counts = jax.vmap(draw_counts, (0, None, None))(keys, self.n, self.chances)
        outcome = jax.vmap(partial(from_counts, self.plan))(counts)
        found = _estimates(outcome)
        found = found if bins.refines(PROFILE_BINS) else found._replace(flags=None)
        if self.populations is None:
            return found
        search = jax.vmap(_discoveries.among_counts, (0, 0, None, None, None, 0, None), -1)
        edges = jnp.array(bins.edges)
        both, effects = search(
            keys, counts, self.chances, edges, self.populations, _shares(outcome), self.levels
        )
        return found._replace(false=both[:, :, 0], true=both[:, :, 1], effects=effects)


class FromValues(eqx.Module):
    """Draws every p-value."""

    plan: Plan
    levels: Float[np.ndarray, " levels"]
    model: Model
    n: int = eqx.field(static=True)

    def __call__(self, keys: Array) -> Replicates:
        p, null = draw_values(self.model, keys, self.n)
        outcome = traced.run_dense(p, self.plan)
        found = _estimates(outcome)
        if not len(self.levels):
            return found
        steps = _discoveries.grid_steps(p)
        search = partial(_discoveries.among_values, p, null, steps, self.levels)
        by_member = jax.tree.map(jnp.transpose, _shares(outcome))
        both = jnp.concatenate([jax.lax.map(search, shares) for shares in by_member])
        effects = _discoveries.false_and_true(~null, null)[1]
        return found._replace(false=both[:, :, 0], true=both[:, :, 1], effects=effects)


Source = FromCounts | FromValues


@dataclass(frozen=True)
class Design:
    """What is done with each data set.

    Attributes:
        bins: the counts that serve all methods, if none needs the values.
        levels: of the FDR; there may be none.
        order: where each method is among the plan's, which come in groups.
    """

    plan: Plan
    bins: Bins
    levels: np.ndarray
    order: np.ndarray

    @classmethod
    def of(cls, methods: Sequence[Estimator], level: float, fdr: Sequence[float]) -> "Design":
        groups = grouped(methods)
        rule = Several(
            tuple(Alike(tuple(Estimation.at(level, methods[i]) for i in group)) for group in groups)
        )
        needed = (*rule.needs.all_bins, *([PROFILE_BINS] if fdr else []))  # it gives the flags
        bins = Bins.cut_at(edge for bins in needed for edge in bins.edges)
        return cls(Plan.of(rule), bins, np.array(fdr, float), np.argsort(np.concatenate(groups)))

    def draws_counts(self, model: Model) -> bool:
        return follows_its_cdf(model) and not self.plan.needs.values

    def numbers_per_replicate(self, model: Model, n: int) -> int:
        return self.plan.workspace + (0 if self.draws_counts(model) else 2 * n)

    def block_size(self, model: Model, n: int) -> int:
        budget = _NUMBERS_PER_BLOCK["cpu" if jax.default_backend() == "cpu" else "accelerator"]
        return 1 << (max(budget // self.numbers_per_replicate(model, n), 1).bit_length() - 1)

    def source(self, model: Model, n: int) -> Source:
        if not self.draws_counts(model):
            return FromValues(self.plan, self.levels, with_array_parameters(model), n)
        edges, populations = np.array(self.bins.edges), None
        if len(self.levels):
            # A critical value is rarely below the level over n.
            points = Populations.points(self.levels.min() / (4 * n))
            nulls, cdf = _truth.chances(model, np.append(edges, points))
            populations = Populations.of(nulls, points, cdf[len(edges) :])
        else:
            _, cdf = _truth.chances(model, edges)
        plan, chances = self.plan._replace(binnings=(self.bins,)), np.diff(cdf[: len(edges)])
        return FromCounts(plan, self.levels, chances, np.array(float(n)), populations)

    def in_order(self, blocks: Replicates, span: slice, model: str) -> Replicates:
        """The results of `run_block` for several blocks, joined, and in the methods' own order."""
        found = jax.tree.map(lambda x: np.concatenate(x, -1)[..., span], blocks)
        if found.flags is not None and (found.flags & Flag.INVALID).any():
            raise ValueError(f"the model {model} drew a p-value outside [0, 1]")
        return jax.tree.map(lambda x: x[self.order] if x.ndim > 1 else x, found)


def run_block(source: Source, size: int, key: Array, block: Array) -> Replicates:
    with stable_numerics():
        key = jax.random.wrap_key_data(key, impl="threefry2x32")
        return source(jax.vmap(partial(jax.random.fold_in, key))(block * size + jnp.arange(size)))
