"""One cell of a sweep: draw replicates of one model at one size, and estimate, on the device.

Replicates run in blocks of a fixed size, and each has its own key. Chunks, devices and processes
only decide who runs which block, so they cannot change a result.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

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
from pi0jax._math.numerics import AnyArray, stable_numerics
from pi0jax.simulate import _discoveries, _truth
from pi0jax.simulate._counts import draw_counts
from pi0jax.simulate._covariate import Tests
from pi0jax.simulate._discoveries import Populations
from pi0jax.simulate._methods import Alike, UsingCovariate, grouped
from pi0jax.simulate._model import Model, follows_its_cdf, with_array_parameters
from pi0jax.simulate._totals import Replicates
from pi0jax.simulate._values import draw_values
from pi0jax.simulate._varying import Varying

MOST_DRAWN = 2 * 10**8
_COVARIATE_COST = 10  # times the memory of a plain p-value
_NUMBERS_PER_BLOCK = {"cpu": 2**19, "accelerator": 2**25}


def _groups(plan: Plan) -> list[list[Any]]:
    """The estimators within the plan of a `Design`."""
    return [[member.inner for member in group.members] for group in plan.rule.members]  # type: ignore[attr-defined]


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
    levels: AnyArray
    chances: AnyArray
    n: AnyArray
    populations: Populations | None

    def __call__(self, keys: Array) -> Replicates:
        (bins,) = self.plan.binnings
        assert isinstance(bins, Bins)
        counts = jax.vmap(draw_counts, (0, None, None))(keys, self.n, self.chances)
        outcome = traced.run_counted(from_counts, self.plan, counts)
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
    levels: AnyArray
    model: Model
    n: int = eqx.field(static=True)
    uses_covariate: bool = eqx.field(static=True)

    def _draw(self, keys: Array) -> Tests:
        if self.uses_covariate:
            return jax.vmap(lambda key: self.model.draw_tests(key, (self.n,)))(keys)  # type: ignore[attr-defined]
        p, null = draw_values(self.model, keys, self.n)
        return Tests(p, None, None, null)  # type: ignore[arg-type]

    def _discoveries(self, tests: Tests, outcome: Outcome) -> Float[Array, "methods levels 2 rows"]:
        p, null, found = tests.p, tests.null, []
        search = partial(
            _discoveries.among_values, p, null, _discoveries.grid_steps(p), self.levels
        )
        for methods, shares in zip(_groups(self.plan), _shares(outcome), strict=True):
            if isinstance(methods[0], UsingCovariate):
                for q in (method.qvalues(tests) for method in methods):
                    counts = [_discoveries.false_and_true(q <= x, null) for x in self.levels]
                    found.append(jnp.stack(counts)[None])
            else:
                found.append(jax.lax.map(search, jax.tree.map(jnp.transpose, shares)))
        return jnp.concatenate(found)

    def __call__(self, keys: Array) -> Replicates:
        tests, model = self._draw(keys), self.model
        outcome = traced.run_dense(tests.p, self.plan)
        found = _estimates(outcome)
        if isinstance(model, Varying):
            found = found._replace(truth=jax.vmap(lambda key: model.for_data_set(key)[0].pi0)(keys))
        if not len(self.levels):
            return found
        both = self._discoveries(tests, outcome)
        effects = _discoveries.false_and_true(~tests.null, tests.null)[1]
        return found._replace(false=both[:, :, 0], true=both[:, :, 1], effects=effects)


type Source = FromCounts | FromValues


@dataclass(frozen=True)
class Design:
    """What is done with each data set.

    Attributes:
        bins: the counts that serve all methods, if none needs the values.
        levels: of the FDR; there may be none.
        order: where each method is among the plan's, which come in groups.
        batch: how many replicates a method must see at once, if any.
    """

    plan: Plan
    bins: Bins
    levels: np.ndarray
    order: np.ndarray
    batch: int | None
    uses_covariate: bool

    @classmethod
    def of(
        cls, methods: Sequence[Estimator], level: float, fdr: Sequence[float], batch: int | None
    ) -> Design:
        groups = grouped(methods)
        rule = Several(
            tuple(Alike(tuple(Estimation.at(level, methods[i]) for i in group)) for group in groups)
        )
        needed = (*rule.needs.all_bins, *([PROFILE_BINS] if fdr else []))  # it gives the flags
        bins = Bins.cut_at(edge for bins in needed for edge in bins.edges)
        order = np.argsort(np.concatenate(groups))
        covariate = any(isinstance(method, UsingCovariate) for method in methods)
        return cls(Plan.of(rule), bins, np.array(fdr, float), order, batch, covariate)

    def check(self, name: str, model: Model, n: int) -> None:
        """Refuse a model that cannot be run at sizes up to n."""
        if self.uses_covariate and not hasattr(model, "draw_tests"):
            raise ValueError(f"a method uses the covariate, but the model {name} has none")
        most = MOST_DRAWN // (self.batch or 1) // (_COVARIATE_COST if self.uses_covariate else 1)
        if n > most and not self.draws_counts(model):
            raise ValueError(f"this sweep draws every p-value, so sizes can be at most {most:,}")

    def draws_counts(self, model: Model) -> bool:
        return follows_its_cdf(model) and not (self.plan.needs.values or self.uses_covariate)

    def numbers_per_replicate(self, model: Model, n: int) -> int:
        return self.plan.workspace + (0 if self.draws_counts(model) else 2 * n)

    def block_size(self, model: Model, n: int) -> int:
        if self.batch:
            return self.batch
        budget = _NUMBERS_PER_BLOCK["cpu" if jax.default_backend() == "cpu" else "accelerator"]
        return 1 << (max(budget // self.numbers_per_replicate(model, n), 1).bit_length() - 1)

    def source(self, model: Model, n: int) -> Source:
        if not self.draws_counts(model):
            model = with_array_parameters(model)
            return FromValues(self.plan, self.levels, model, n, self.uses_covariate)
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
