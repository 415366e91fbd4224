"""What q-values and local rates need to know of each data set."""

from typing import NamedTuple

from pi0jax._math.numerics import AnyArray, namespace
from pi0jax._nulls.declared import Null, StepUp


class NullShare(NamedTuple):
    """Per data set, all in the batch shape.

    Attributes:
        n: the number of tests.
        reach: nulls are uniform on [0, reach].
        pi0, doubt, limit: the fields of a `StepUp`. `pi0` is NaN for an invalid data set.
    """

    n: AnyArray
    reach: AnyArray
    pi0: AnyArray
    doubt: AnyArray | None = None
    limit: AnyArray | None = None

    @classmethod
    def of(cls, n: AnyArray, pi0: AnyArray, null: Null, step_up: StepUp | None) -> NullShare:
        # An estimate of 0 would make every q-value 0, so it falls back to Benjamini–Hochberg.
        return cls(n, null.reach, *(step_up or StepUp(namespace(pi0).where(pi0 <= 0, 1, pi0))))
