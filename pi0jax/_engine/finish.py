"""From the summary of one data set to its entry in an `Estimate`."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from pi0jax._estimators.base import Estimator
from pi0jax._flags import FEW_VALUES_BELOW, Flag
from pi0jax._math.numerics import stable_numerics
from pi0jax._kernels import profile
from pi0jax._kernels.bins import Bins
from pi0jax._summary.diagnosis import diagnose
from pi0jax._summary.sample import Sample
from pi0jax._summary.summary import as_sample


class Answer(NamedTuple):
    """The array fields of an `Estimate`."""

    pi0: Any
    lower: Any
    upper: Any
    n: Any
    flags: Any
    details: Any
    null: Any
    step_up: Any
    inflation: Any


def answer(
    estimator: Estimator, level: float, sample: Sample, n: Array, invalid: Bool[Array, ""]
) -> Answer:
    """Run the estimator, clip its result, and flag or blank what cannot be trusted."""
    with stable_numerics():
        fit = estimator(sample, level)
        dtype, empty = sample.n.dtype, sample.n <= 0
        flags = jnp.where(sample.n < FEW_VALUES_BELOW, int(Flag.FEW_VALUES), 0) | fit.flags
        found = diagnose(sample)
        flags |= found.flags
        flags = jnp.where(invalid, int(Flag.INVALID), jnp.where(empty, int(Flag.EMPTY), flags))

        def blanked(x: Any) -> Array:
            if jnp.issubdtype(jnp.result_type(x), jnp.floating):
                return jnp.where(invalid | empty, jnp.nan, x).astype(dtype)
            return jnp.where(invalid | empty, jnp.zeros_like(x), x)

        pi0, lower, upper = (blanked(jnp.clip(x, 0, 1)) for x in (fit.pi0, fit.lower, fit.upper))
        rest = jax.tree.map(blanked, (fit.details, fit.null, fit.step_up, found.inflation))
        return Answer(pi0, lower, upper, n, flags.astype(jnp.int32), *rest)


def answer_from_summary(
    estimator: Estimator,
    level: float,
    extra_bins: tuple[Bins, ...],
    counters: Int[Array, " counters"],
    largest: Float[Array, ""],
    values: Float[Array, " length"] | None = None,
) -> Answer:
    with stable_numerics():
        sample = as_sample(counters, largest, extra_bins, values)
    return answer(estimator, level, sample, profile.total(counters), jnp.isinf(largest))


def answer_from_counts(
    estimator: Estimator, level: float, bins: Bins, dtype: Any, counts: Array
) -> Answer:
    """From counts on `bins`. Integer counts are estimated from in `dtype`."""
    whole = not jnp.issubdtype(counts.dtype, jnp.floating)
    valid = jnp.isfinite(counts) & (counts >= 0)
    counts = jnp.where(valid, counts, jnp.zeros_like(counts))
    sample = Sample.from_counts(counts.astype(dtype) if whole else counts, bins)
    return answer(estimator, level, sample, counts.sum(), ~valid.all())
