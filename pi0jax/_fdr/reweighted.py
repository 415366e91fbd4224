"""Run a rule for p-values on new ones, which weights or covariates make of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pi0jax._engine.per_value import WithRows
from pi0jax._fdr.grid import off_zero_unranked
from pi0jax._fdr.null_share import NullShare
from pi0jax._fdr.step_up import InLog10, stand_in
from pi0jax._math.numerics import AnyArray, namespace

type Reweigher = Callable[
    [AnyArray, list[AnyArray], NullShare, Any], tuple[AnyArray, NullShare, Any]
]
"""Maps p-values, side columns, the share and its own argument to new p-values, their share, and
whatever it has to report of each row. A tiny p-value must change by a factor alone."""


@dataclass(frozen=True)
class Reweighted:
    """Called with p, the side columns, and then a tuple of the arguments that each row has.

    Those are the share, the reweigher's own, and any others of the rule. `InLog10` has the last
    side column.
    """

    reweigher: Reweigher
    rule: Callable[..., AnyArray]
    may_be_rounded: bool

    def __call__(self, p: AnyArray, *others: Any) -> WithRows:
        *columns, (share, own, *arguments) = others
        if self.may_be_rounded and share.doubt is not None:
            p = off_zero_unranked(p)
        if not isinstance(self.rule, InLog10):
            new, share, report = self.reweigher(p, columns, share, own)
            return WithRows(self.rule(new, share, *arguments), report)
        xp, log_p = namespace(p), self.rule.scale.to_log_p(columns.pop())
        p, below = stand_in(p, log_p, np.finfo(p.dtype).tiny ** 0.4)
        new, share, report = self.reweigher(p, columns, share, own)
        return WithRows(self.rule.of_logs(new * xp.exp(below), xp.log(new) + below, share), report)
