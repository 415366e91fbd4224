"""Show a whole batch to the learners within a plan, on the host or traced."""

from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, PyTree

from pi0jax._engine.compiled import call_compiled
from pi0jax._engine.contexts import on_host
from pi0jax._engine.plan import Plan
from pi0jax._math.numerics import AnyArray, namespace
from pi0jax._summary.learner import Learner, is_untaught
from pi0jax._summary.rule import Rule, Wrapping
from pi0jax._summary.sample import Needs, Sample

# The host compiles for just these. Spread over the ranks, the last stands well for any batch.
_PANEL_SIZES = (128, 1024)

type RunOnRows = Callable[[Plan, AnyArray | None], PyTree]
"""A plan's value for these positions in the flattened batch, or for all of them."""


class _Ranking(Wrapping, Rule):
    inner: Learner

    def __call__(self, sample: Sample) -> Array:
        return self.inner.rank(sample)


class _Noting(Wrapping, Rule):
    inner: Learner

    def __call__(self, sample: Sample) -> PyTree:
        return self.inner.note(sample)


def _panel(ranks: AnyArray) -> tuple[AnyArray, AnyArray]:
    """The position of the data set in each seat, and whether the seat is taken."""
    xp = namespace(ranks)
    ranked = xp.count_nonzero(~xp.isnan(ranks))
    if xp is np:
        seats = next((size for size in _PANEL_SIZES if size >= ranked), _PANEL_SIZES[-1])
    else:
        seats = min(len(ranks), _PANEL_SIZES[-1])
    # The middles of equal stretches of the ranks, without a product that could wrap.
    step, rest = divmod(xp.maximum(ranked, seats), seats)
    seat = xp.arange(seats)
    places = seat * step + step // 2 + seat * rest // seats
    return xp.argsort(ranks)[xp.minimum(places, len(ranks) - 1)], places < ranked


def _learn(learner: Learner, notes: PyTree, seated: Bool[Array, " panel"]) -> PyTree:
    return learner.learn(jax.tree.map(lambda x: jnp.where(seated, x.T, 0).T, notes), seated)


def _taught(learner: Learner, plan: Plan, run: RunOnRows) -> Learner:
    needs = replace(learner.needs, bins=(), cuts=())
    ranks = run(Plan(_Ranking(learner), plan.binnings, Needs(), learner.workspace), None)
    chosen, seated = _panel(jax.lax.stop_gradient(ranks) if namespace(ranks) is jnp else ranks)
    notes = run(Plan(_Noting(learner), plan.binnings, needs, learner.workspace), chosen)
    if namespace(ranks) is jnp:
        return learner.taught(call_compiled(_learn, learner, notes, seated))
    with on_host():
        return learner.taught(jax.tree.map(np.array, call_compiled(_learn, learner, notes, seated)))


def taught(plan: Plan, run: RunOnRows) -> Plan:
    """The plan, made to judge each data set alone. `run` must reach every row of the batch."""

    def teach(node: PyTree) -> PyTree:
        return _taught(node, plan, run) if is_untaught(node) else node

    if isinstance(plan.rule, _Ranking | _Noting):  # these are steps of the teaching itself
        return plan
    return plan._replace(rule=jax.tree.map(teach, plan.rule, is_leaf=is_untaught))


def at_rows(arrays: PyTree, chosen: AnyArray | None) -> PyTree:
    """The chosen rows of each array. A batch with no rows gets an empty data set to choose."""
    if chosen is None:
        return jax.tree.map(_with_a_row, arrays)
    return jax.tree.map(lambda x: namespace(x, chosen).asarray(_with_a_row(x))[chosen], arrays)


def _with_a_row(x: AnyArray) -> AnyArray:
    return x if len(x) else namespace(x).zeros((1, *x.shape[1:]), x.dtype)
