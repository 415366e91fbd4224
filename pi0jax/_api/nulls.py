"""The argument `null`: values are put in the units of their null, and then treated as usual."""

import copy
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from pi0jax._engine.checking import checked
from pi0jax._engine.per_value import map_values
from pi0jax._fdr.grid import off_zero_unranked
from pi0jax._inputs.labels import per_data_set
from pi0jax._inputs.rows import Rows
from pi0jax._inputs.scales import Scale
from pi0jax._inputs.squashed import Squashed
from pi0jax._inputs.types import PerDataSet
from pi0jax._math.numerics import AnyArray, is_traced, namespace
from pi0jax._nulls.declared import Null

_SD_MARGIN = 0.65  # standard errors; holds the FDR of 500 pure nulls down to α = 0.01


class NormalNull(NamedTuple):
    """A known null: the z-scores of true nulls are N(mean, sd²).

    Each is a number, or one per data set. From an inflation factor λ, such as the intercept of an
    LD score regression, `sd` is √λ. A mean other than 0 needs z-scores.
    """

    mean: PerDataSet = 0.0
    sd: PerDataSet = 1.0


type NullOption = Literal["empirical"] | NormalNull | Null | None


def is_empirical(null: NullOption) -> bool:
    if not (null is None or isinstance(null, NormalNull | Null) or null == "empirical"):
        raise ValueError(f'null must be None, "empirical" or a NormalNull, got {null!r}')
    return isinstance(null, str)


def as_scores(rows: Rows) -> Rows:
    """The rows as an empirical null counts them."""
    scores = copy.copy(rows)
    scores.scale = Squashed(rows.scale.name, rows.scale.alternative)
    return scores


def declared(null: NormalNull | Null, rows: Rows) -> Null:
    """A known null, checked, in the batch shape."""
    mean = per_data_set(null.mean, rows, "the null's mean")
    sd = per_data_set(null.sd, rows, "the null's sd")
    is_given = isinstance(null, NormalNull) and not is_traced((mean, sd))
    if is_given and not (np.isfinite(mean + sd).all() and np.all(sd > 0)):
        raise ValueError(f"a null needs a finite mean and a positive, finite sd, got {null}")
    xp = namespace(mean, sd, *rows.arrays)
    mean, sd = (xp.asarray(x * 1.0) for x in (mean, sd))
    return Null(mean, sd, xp.ones_like(sd), 0 * mean, 0 * sd)


def widened(null: Null) -> Null:
    """For the default's rates. A far tail errs most with the sd, and is where rejections begin."""
    return null._replace(sd=null.sd + _SD_MARGIN * namespace(null.sd_se).nan_to_num(null.sd_se))


@dataclass(frozen=True)
class _Standardize:
    """Maps rows of values on a scale to z-scores under the null, or to χ² if they have no sign."""

    scale: Scale
    may_be_rounded: bool

    def __call__(self, values: AnyArray, mean: AnyArray, sd: AnyArray) -> AnyArray:
        xp, missing = namespace(values, mean), namespace(values).isnan(values)
        if self.may_be_rounded:
            values = off_zero_unranked(values)
        # An invalid or empty data set has no null, and stays what it is.
        mean, sd = xp.nan_to_num(mean, nan=0), xp.nan_to_num(sd, nan=1)
        mean, sd = (x[..., None].astype(values.dtype) for x in (mean, sd))
        z = (self.scale.to_score(xp.where(missing, 0.5, values)) - mean) / sd
        if self.scale.name != "z":
            z = xp.where(self.scale.is_impossible(values), -1, z**2)
        return xp.where(missing, np.nan, z)


def standardized(rows: Rows, null: Null, raising: bool, *, off_grid: bool = False) -> Rows:
    """The same data sets, on a scale where the null is the standard one.

    With `off_grid`, p-values that were rounded to 0 are first moved as for the default q-values.
    """
    scale = rows.scale
    if scale.name != "z":
        if not is_traced(null.mean) and np.any(np.abs(null.mean) > 0):
            raise ValueError(
                f'a null with a mean other than 0 needs signed values, with scale="z", but these '
                f"are on the scale {scale.name!r}"
            )
        if raising:  # while the message can still name the value as it was given
            checked(rows, raising)
    raw = copy.copy(rows)
    raw.scale, raw.restore = Scale(), lambda values: values
    function = _Standardize(scale, off_grid and scale.name == "p")
    values = map_values(function, raw, null.mean, null.sd)
    result = rows.with_arrays(values if isinstance(values, list) else [values])
    result.scale = scale if scale.name == "z" else Scale("chi2")
    return result
