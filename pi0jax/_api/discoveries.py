"""A count of discoveries that has a gradient."""

from collections.abc import Hashable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from pi0jax._api.nulls import NullOption
from pi0jax._api.rates import qvalues
from pi0jax._api.shares import Share
from pi0jax._engine import dispatch
from pi0jax._engine.validation import OnInvalid
from pi0jax._inputs.convert import as_rows
from pi0jax._inputs.types import Alternative, DataSets, Labels, ScaleName
from pi0jax._math.options import check_option
from pi0jax._summary.rule import Rule
from pi0jax._summary.sample import Needs, Sample
from pi0jax._summary.soft import Soft

_FAR = 80.0  # widths, beyond which the logistic function is 0 or 1 to any precision that matters


class _SoftCount(Rule):
    """Of the q-values below `fdr`, by a logistic function of their logs."""

    fdr: float | Float[Array, ""]
    width: float | Float[Array, ""]

    @property
    def needs(self) -> Needs:
        return Needs(values=True, gradient=True)

    def __call__(self, sample: Sample) -> Float[Array, ""]:
        assert sample.values is not None
        present = ~jnp.isnan(sample.values)
        # The root of the least number keeps the log's derivative finite.
        q = jnp.maximum(jnp.where(present, sample.values, 1), np.finfo(sample.n.dtype).tiny ** 0.5)
        distance = jnp.clip(jnp.log(q / self.fdr) / self.width, -_FAR, _FAR)
        return jnp.where(present, (1 - jnp.tanh(distance / 2)) / 2, 0).sum()


def soft_discoveries(
    p: DataSets,
    pi0: Share = "auto",
    *,
    fdr: float = 0.05,
    width: float = 0.1,
    axis: int | None = -1,
    dim: Hashable | None = None,
    groups: Labels | None = None,
    scale: ScaleName = "p",
    alternative: Alternative = "two-sided",
    null: NullOption = None,
    weights: DataSets | None = None,
    on_invalid: OnInvalid = "raise",
    differentiable: bool | Soft = True,
) -> Float[Array, " *batch"]:
    """A smooth count of the q-values up to `fdr`, for each data set. Maximise it to gain power.

    A test counts as 1 / (1 + (q / fdr)^(1 / width)). As `width` tends to 0, that gives the number
    of discoveries; a wider one has a steadier gradient, which also reaches tests that are far
    from being discovered. An empty data set gives NaN. The other arguments are those of `qvalues`.

    >>> print(soft_discoveries([0.001, 0.002, 0.4, 0.9], pi0=1).round(3))
    2.0
    """
    check_option("fdr", fdr, lambda level: 0 < level < 1, "between 0 and 1")
    check_option("width", width, lambda w: 0 < w < np.inf, "finite and positive")
    q = qvalues(
        p,
        pi0,
        axis=axis,
        dim=dim,
        groups=groups,
        scale=scale,
        alternative=alternative,
        null=null,
        weights=weights,
        on_invalid=on_invalid,
        differentiable=differentiable,
    )
    return dispatch.run(_SoftCount(fdr, width), as_rows(q, axis, dim, groups), False).value
