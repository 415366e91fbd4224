"""A rule made ready to compile, and the way from one data set's summary to its outcome."""

from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from pi0jax._engine import identity
from pi0jax._engine.compiled import Static
from pi0jax._flags import Flag
from pi0jax._kernels import profile
from pi0jax._kernels.bins import Binning, Bins, Cut
from pi0jax._summary.rule import Rule
from pi0jax._summary.sample import Needs, Sample
from pi0jax._summary.summary import as_sample


class Outcome(NamedTuple):
    """A rule's value, which is NaN or 0 for a data set that `flags` calls empty or invalid."""

    value: Any
    n: Int[Array, " *batch"]
    flags: Int[Array, " *batch"]


class Plan(NamedTuple):
    """What is compiled. The floats of pi0jax's own rules are arrays here, and so may change.

    A rule with a user's code in it keeps its Python floats, on which that code may rely.

    Attributes:
        binnings: what is counted beside the profile.
        needs: the rule's, for their switches alone.
    """

    rule: Rule
    binnings: tuple[Binning, ...]
    needs: Needs
    workspace: int

    @classmethod
    def of(cls, rule: Rule, counted: tuple[Bins, ...] | None = None) -> Plan:
        """`counted` are the extra bins of a summary that already exists."""
        needs, workspace = rule.needs, rule.workspace
        binnings: tuple[Binning, ...] = needs.extra_bins if counted is None else counted
        with suppress(identity.ForeignError):
            identity.spelled_out(rule)
            rule = jax.tree.map(lambda x: np.array(x) if type(x) is float else x, rule)
            cuts = {Bins.cut_at([cut]) for cut in needs.cuts} - set(needs.bins)
            binnings = tuple(Cut.of(bins) if bins in cuts else bins for bins in binnings)  # type: ignore[arg-type]
        return cls(rule, binnings, replace(needs, bins=(), cuts=()), workspace)


@lru_cache(maxsize=64)
def plan_of_static(rule: Static) -> Plan:
    return Plan.of(rule.filled([]))


_latest: tuple[Any, ...] = (None,)


def looked_at(rule: Rule) -> tuple[Static | None, Plan]:
    """The rule, unless it holds arrays, and its plan. A loop passes the same one every time."""
    global _latest
    if (latest := _latest)[0] is not rule:
        static, arrays = Static.split(rule)
        if arrays:
            return None, Plan.of(rule)
        _latest = latest = rule, static, plan_of_static(static)
    return latest[1:]


def _outcome(rule: Rule, sample: Sample, n: Array, invalid: Bool[Array, ""]) -> Outcome:
    dtype, empty = sample.n.dtype, sample.n <= 0

    def is_float(x: Any) -> bool:
        return jnp.issubdtype(jnp.result_type(x), jnp.floating)

    def in_dtype(x: Any) -> Any:
        return x.astype(dtype) if isinstance(x, jax.Array) and is_float(x) else x

    def blanked(x: Any) -> Array:
        if is_float(x):
            return jnp.where(invalid | empty, jnp.nan, x).astype(dtype)
        return jnp.where(invalid | empty, jnp.zeros_like(x), x)

    rule = jax.tree.map(in_dtype, rule)
    value = rule(sample)
    flags = jnp.where(empty, int(Flag.EMPTY), rule.flags(value))
    flags = jnp.where(invalid, int(Flag.INVALID), flags).astype(jnp.int32)
    return Outcome(jax.tree.map(blanked, value), n, flags)


def from_summary(
    plan: Plan,
    counters: Int[Array, " counters"],
    largest: Float[Array, ""],
    values: Float[Array, " length"] | None = None,
) -> Outcome:
    sample = as_sample(counters, largest, plan.binnings, values)
    return _outcome(plan.rule, sample, profile.total(counters), jnp.isinf(largest))


def from_counts(plan: Plan, counts: Array) -> Outcome:
    """From counts on the plan's only binning. Whole counts are read as the widest float."""
    whole = not jnp.issubdtype(counts.dtype, jnp.floating)
    valid = jnp.isfinite(counts) & (counts >= 0)
    counts = jnp.where(valid, counts, jnp.zeros_like(counts))
    sample = Sample.from_counts(counts.astype(float) if whole else counts, *plan.binnings)  # type: ignore[arg-type]
    return _outcome(plan.rule, sample, counts.sum(), ~valid.all())
