"""Several methods on the same data, from one pass."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import replace

import equinox as eqx
import numpy as np
lazy import pandas as pd

from pi0jax._api.estimate import as_estimate, estimation, fit_of_null, is_default, under
from pi0jax._api.nulls import NullOption, declared, is_empirical, standardized
from pi0jax._api.result import Estimate
from pi0jax._api.text_table import format_table
from pi0jax._engine import dispatch
from pi0jax._engine.plan import Outcome
from pi0jax._engine.validation import OnInvalid, should_raise
from pi0jax._estimators.estimation import Several
from pi0jax._estimators.names import Method, by_name
from pi0jax._inputs.convert import as_rows
from pi0jax._inputs.types import Alternative, DataSets, Labels, ScaleName
from pi0jax._math.numerics import is_traced
from pi0jax._summary.soft import Soft

_DEFAULT = (
    "auto",
    "celisse_robin",
    "one_step",
    "storey",
    "smoother",
    "bootstrap",
    "hist",
    "lfdr_mean",
)
_DATA_SETS_SHOWN = 6


class Comparison(eqx.Module, Mapping[str, Estimate]):  # type: ignore[misc]
    """Each method's `Estimate`, by name."""

    estimates: tuple[Estimate, ...]

    def __getitem__(self, name: str) -> Estimate:
        return {fit.method: fit for fit in self.estimates}[name]

    def __iter__(self) -> Iterator[str]:
        return (fit.method for fit in self.estimates)

    def __len__(self) -> int:
        return len(self.estimates)

    def to_pandas(self) -> pd.DataFrame:
        """π0 with one row per data set and one column per method."""
        table = self.estimates[0].to_pandas()[[]]
        return table.assign(**{name: np.ravel(fit.pi0) for name, fit in self.items()})

    def __repr__(self) -> str:
        if is_traced(self):
            return f"Comparison({', '.join(self)})"
        count = np.size(self.estimates[0].pi0)
        shown = list(range(min(count, _DATA_SETS_SHOWN)))
        rows = [
            {"π0 by": name} | {str(r["dataset"]): r["pi0"] for r in fit.to_records(shown)}
            for name, fit in self.items()
        ]
        more = [f"... and {count - len(shown)} more data sets"] if count > len(shown) else []
        return "\n".join([*format_table(rows), *more])


def compare(
    p: DataSets,
    methods: Iterable[Method] | Mapping[str, Method] = _DEFAULT,
    *,
    axis: int | None = -1,
    dim: Hashable | None = None,
    groups: Labels | None = None,
    scale: ScaleName = "p",
    alternative: Alternative = "two-sided",
    null: NullOption = None,
    level: float = 0.95,
    on_invalid: OnInvalid = "raise",
    differentiable: bool | Soft = False,
) -> Comparison:
    """Estimate π0 by several methods, which share the counting and the sorting.

    `methods` is a list, or a dict that names them. The other arguments are those of `estimate`.
    """
    members, rows = by_name(methods), as_rows(p, axis, dim, groups, scale, alternative)
    rule = Several(tuple(estimation(member, level, differentiable) for member in members.values()))
    raising = should_raise(on_invalid)
    fitted = fit_of_null(rows, level, raising, differentiable) if is_empirical(null) else None
    known = fitted.null if fitted else null and declared(null, rows)  # type: ignore[arg-type]
    answers, n, status = dispatch.run(
        rule, standardized(rows, known, raising) if known else rows, raising
    )
    fits = []
    for answer, (name, member) in zip(answers, members.items(), strict=True):
        fit = as_estimate(Outcome(answer, n, answer.flags | status), name, level, rows)
        if fitted and is_default(member):
            fits.append(replace(fitted, method=name))
        else:
            fits.append(under(known, fit, fitted) if known else fit)
    return Comparison(tuple(fits))
