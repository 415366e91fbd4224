"""One cell of a sweep: draw replicates of one model at one size, and estimate, on the device.

Replicates run in blocks of a fixed size, and each has its own key. Chunks, devices and processes
only decide who runs which block, so they cannot change a result.
"""

from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from pi0jax._engine import traced
from pi0jax._engine.plan import Plan, from_counts
from pi0jax._estimators.base import Estimator
from pi0jax._estimators.estimation import Answer, Estimation, Several
from pi0jax._fdr.null_share import NullShare
from pi0jax._fdr.step_up import StepUpRule
from pi0jax._kernels.bins import Bins
from pi0jax._math.numerics import ratio, stable_numerics
from pi0jax.simulate._counts import draw_counts
from pi0jax.simulate._model import Model

TOTALS = ("error", "error_2", "error_4", "intervals", "covered", "fdp", "fdp_2", "power")
"""What is summed over replicates, for each method."""

_NUMBERS_PER_BLOCK = {"cpu": 2**19, "accelerator": 2**25}


class Design(eqx.Module):
    """What is compiled. Models and sizes that draw counts all share one compilation."""

    methods: tuple[Estimator, ...]
    level: float = eqx.field(static=True)
    fdr: float | None = eqx.field(static=True)
    keep_estimates: bool = eqx.field(static=True)

    @property
    def rule(self) -> Several:
        return Several(tuple(Estimation.at(self.level, method) for method in self.methods))

    @property
    def bins(self) -> Bins:
        needs = self.rule.needs
        return Bins.cut_at(edge for bins in needs.all_bins for edge in bins.edges)

    def draws_counts(self, model: Model) -> bool:
        needs_values = self.rule.needs.values
        # A subclass's own `draw` need not follow the CDF that it inherits.
        follows_cdf = model.has_cdf and type(model).draw.__module__.startswith("pi0jax.")
        return model.independent and follows_cdf and self.fdr is None and not needs_values

    def block_size(self, model: Model, n: int) -> int:
        budget = _NUMBERS_PER_BLOCK["cpu" if jax.default_backend() == "cpu" else "accelerator"]
        each = self.rule.workspace + (0 if self.draws_counts(model) else 2 * n)
        return 1 << (max(budget // each, 1).bit_length() - 1)


class Outcome(NamedTuple):
    answers: list[Answer]
    false_share: Any = 0.0
    power: Any = 0.0


class FromCounts(eqx.Module):
    chances: Float[Array, " bins"]
    n: Float[Array, ""]

    def __call__(self, design: Design, keys: Array) -> Outcome:
        def replicate(key: Array) -> list[Answer]:
            counts = draw_counts(key, self.n, self.chances)
            return from_counts(Plan.of(design.rule)._replace(binnings=(design.bins,)), counts).value

        return Outcome(jax.vmap(replicate)(keys))


class FromValues(eqx.Module):
    model: Model
    n: int = eqx.field(static=True)

    def __call__(self, design: Design, keys: Array) -> Outcome:
        p, null = jax.vmap(lambda key: self.model.draw(key, (self.n,)))(keys)
        answers, n, _ = traced.run_dense(p, Plan.of(design.rule))
        if design.fdr is None:
            return Outcome(answers)

        def discoveries(fit: Answer) -> tuple[Array, Array]:
            rejected = (
                StepUpRule()(p, NullShare.of(n, fit.pi0, fit.null, fit.step_up)) <= design.fdr
            )
            false, true = (rejected & null).sum(1), (rejected & ~null).sum(1)
            return ratio(false, false + true), ratio(true, (~null).sum(1))

        return Outcome(answers, *map(jnp.stack, zip(*map(discoveries, answers), strict=True)))


def source(design: Design, model: Model, n: int) -> FromCounts | FromValues:
    if design.draws_counts(model):
        return FromCounts(np.diff(model.cdf(np.array(design.bins.edges))), np.array(float(n)))  # type: ignore[arg-type]
    # As arrays, the parameters do not make each model compile anew.
    return FromValues(jax.tree.map(lambda x: np.array(x) if type(x) is float else x, model), n)


def run_block(
    design: Design, draw: Any, size: int, key: Array, truth: Array, span: Array, block: Array
) -> tuple[Float[Array, "methods totals"], Float[Array, "methods size"] | None]:
    """The `TOTALS` of one block's replicates within `span`, and its estimates if kept."""
    with stable_numerics():
        index = block * size + jnp.arange(size)
        key = jax.random.wrap_key_data(key, impl="threefry2x32")
        outcome = draw(design, jax.vmap(partial(jax.random.fold_in, key))(index))
        pi0, lower, upper = (jnp.stack(x) for x in list(zip(*outcome.answers, strict=True))[:3])
        error, false_share = pi0 - truth, outcome.false_share
        covered = (lower <= truth) & (truth <= upper)
        terms = (
            error,
            error**2,
            error**4,
            ~jnp.isnan(upper),
            covered,
            false_share,
            false_share**2,
            outcome.power,
        )
        counted = jnp.where(
            (span[0] <= index) & (index < span[1]),
            jnp.stack(jnp.broadcast_arrays(*terms), axis=1),
            0,
        )
        return counted.sum(-1), pi0 if design.keep_estimates else None
