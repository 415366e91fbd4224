"""The leave-p-out risk of every partition, for inspection."""

from collections.abc import Hashable

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float, Int

from pi0jax._engine import dispatch
from pi0jax._engine.validation import OnInvalid, should_raise
from pi0jax._estimators.celisse_robin import CelisseRobin
from pi0jax._estimators.names import Method, as_estimator
from pi0jax._inputs.convert import as_rows
from pi0jax._inputs.types import Alternative, DataSets, Labels, ScaleName
from pi0jax._summary.rule import Rule, Wrapping
from pi0jax._summary.sample import Sample


class RiskTable(eqx.Module):
    """One column per partition, widest merged bin first.

    Attributes:
        bins, start, stop: of `bins` equal bins, `start` to `stop − 1` are merged.
        held_out: the partition's own p̂.
        risk: its leave-p-out risk at that p̂.
        excess: its risk above the least one, which keeps its digits in float32.
        height: the height of its merged bin, not clipped.
    """

    bins: Int[np.ndarray, " partitions"]
    start: Int[np.ndarray, " partitions"]
    stop: Int[np.ndarray, " partitions"]
    held_out: Int[Array, "*batch partitions"]
    risk: Float[Array, "*batch partitions"]
    excess: Float[Array, "*batch partitions"]
    height: Float[Array, "*batch partitions"]


class _EveryRisk(Wrapping, Rule):
    inner: CelisseRobin

    def __call__(self, sample: Sample) -> tuple[Array, ...]:
        common, excess, held_out, height = self.inner.risks(sample)
        return held_out.astype(int), common + excess, excess - excess.min(), height


def risk_table(
    p: DataSets,
    method: Method = "celisse_robin",
    *,
    axis: int | None = -1,
    dim: Hashable | None = None,
    groups: Labels | None = None,
    scale: ScaleName = "p",
    alternative: Alternative = "two-sided",
    on_invalid: OnInvalid = "raise",
) -> RiskTable:
    """The risk of each partition that a `CelisseRobin` estimator chooses among.

    The arguments are those of `estimate`.
    """
    selector = as_estimator(method)
    if not isinstance(selector, CelisseRobin):
        raise ValueError(f"only CelisseRobin has a risk table, got {type(selector).__name__}")
    rows = as_rows(p, axis, dim, groups, scale, alternative)
    columns = dispatch.run(_EveryRisk(selector), rows, should_raise(on_invalid)).value
    partitions = selector.partitions
    return RiskTable(
        partitions.bins.copy(), partitions.start.copy(), partitions.stop.copy(), *columns
    )
