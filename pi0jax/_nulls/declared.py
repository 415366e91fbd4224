"""What a result says of its null, and of how q-values may use its π0."""

from typing import NamedTuple

from pi0jax._math.numerics import AnyArray


class Null(NamedTuple):
    """The null that an estimate assumes, with one entry per data set.

    Attributes:
        mean, sd: of the nulls' normal scores. 0 and 1 make their p-values uniform.
        reach: the nulls end here. It is below 1 for a set that was judged on its own range.
        mean_se, sd_se: standard errors; 0 for a known normal null, and None for the uniform one.
    """

    mean: AnyArray = 0.0
    sd: AnyArray = 1.0
    reach: AnyArray = 1.0
    mean_se: AnyArray | None = None
    sd_se: AnyArray | None = None


class StepUp(NamedTuple):
    """How q-values use an estimate, where that is not by the plain formula.

    Attributes:
        share: takes the place of π0, and may exceed 1.
        doubt: from 0 to 1, how far a share that the discoveries do not bear out is distrusted.
            None leaves out the default's guards, including that for zeros on a grid.
        limit: p-values from here up are never rejected.
    """

    share: AnyArray
    doubt: AnyArray | None = None
    limit: AnyArray | None = None
