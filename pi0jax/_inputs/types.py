"""Names for what the verbs take and give."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Literal, Protocol

from jaxtyping import ArrayLike


class Table(Protocol):
    """A pandas, Polars or Arrow frame."""

    @property
    def columns(self) -> Any: ...


type DataSets = ArrayLike | Iterable[Any] | Mapping[Any, Any] | Table
"""An array, a series, a list or dict of vectors, a frame, a record array or an xarray."""

type Covariates = DataSets
"""Numbers or categories in the form of the values, one vector for all, or a dict of several."""

type PerValue = Any
"""A number for each value, in whichever of those forms the input had."""

type Labels = ArrayLike | Iterable[Hashable]
"""A label for each value."""

type PerDataSet = ArrayLike | Iterable[float] | Mapping[Any, float]
"""One number, or one for each data set: by label if both sides have labels, or else in order."""

type ScaleName = Literal["p", "z", "chi2", "ln", "log10", "-log10"]
type Alternative = Literal["two-sided", "less", "greater"]
