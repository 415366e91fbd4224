"""The result of an estimate, and its forms for people and for pandas."""

import itertools
from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, Any

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float, Int

from pi0jax._flags import Flag
from pi0jax._numerics import is_traced
from pi0jax._text_table import format_table

if TYPE_CHECKING:
    import pandas as pd

_ROWS_SHOWN = 10


class Estimate(eqx.Module):
    """π0 for each data set. The arrays are NumPy or JAX, as the input was.

    Attributes:
        pi0: the estimate, in [0, 1]; NaN for an empty or invalid data set.
        lower, upper: its interval at `level`; NaN if the method has none.
        n: how many p-values are not missing.
        flags: bits of `Flag`.
        details: what else the method found, also with one entry per data set.
        labels: the keys, column names or groups of the input, if it had any.
    """

    pi0: Float[Array, " *batch"]
    lower: Float[Array, " *batch"]
    upper: Float[Array, " *batch"]
    n: Int[Array, " *batch"]
    flags: Int[Array, " *batch"]
    details: Any = None
    method: str = eqx.field(static=True, default="")
    level: float = eqx.field(static=True, default=0.95)
    labels: tuple[Hashable, ...] | None = eqx.field(static=True, default=None)

    @property
    def all_flags(self) -> Flag:
        """Every flag that some data set has."""
        return Flag(int(np.bitwise_or.reduce(np.ravel(self.flags))))

    def _label(self, row: int) -> Hashable:
        shape = np.shape(self.pi0)
        if self.labels is not None and len(shape) == 1:
            return self.labels[row]
        if len(shape) <= 1:
            return row
        *outer, last = map(int, np.unravel_index(row, shape))
        return (*outer, last if self.labels is None else self.labels[last])

    def _records(self, rows: Any) -> Iterator[dict[str, Any]]:
        columns = (np.ravel(x)[rows].tolist() for x in (self.n, self.pi0, self.lower, self.upper))
        for row, *values, flags in zip(rows, *columns, np.ravel(self.flags)[rows], strict=True):
            numbers = dict(zip(("n", "pi0", "lower", "upper"), values, strict=True))
            yield {"dataset": self._label(row), **numbers, "flags": Flag(int(flags)).names}

    def to_records(self) -> list[dict[str, Any]]:
        """A dict per data set, with `dataset`, `n`, `pi0`, `lower`, `upper` and `flags` (names)."""
        return list(self._records(list(range(np.size(self.pi0)))))

    def to_pandas(self) -> "pd.DataFrame":
        """One row per data set, indexed by its label or position. Flags are given by name."""
        try:
            import pandas as pd
        except ImportError as error:
            raise ImportError("to_pandas needs pandas: pip install pandas") from error

        shape = np.shape(self.pi0)
        axes: list[Any] = [range(size) for size in shape or (1,)]
        if self.labels is not None:
            axes[-1] = list(self.labels)
        if len(axes) > 1:
            index = pd.MultiIndex.from_product(axes)
        else:
            index = pd.Index(axes[0], name="dataset", tupleize_cols=False)
        kinds, kind = np.unique(np.ravel(self.flags), return_inverse=True)
        names = np.array(["|".join(Flag(int(bits)).names) for bits in kinds], object)
        numbers = {name: np.ravel(getattr(self, name)) for name in ("n", "pi0", "lower", "upper")}
        return pd.DataFrame({**numbers, "flags": names[kind]}, index=index)

    def __repr__(self) -> str:
        arrays = (self.pi0, self.lower, self.upper, self.n, self.flags)
        if is_traced(arrays) or not all(hasattr(x, "__array__") for x in arrays):
            return f"Estimate({self.method}, pi0={self.pi0!r})"
        count, half = np.size(self.pi0), _ROWS_SHOWN // 2
        if count == 0:
            return f"Estimate by {self.method}: no data sets"
        cut = count > _ROWS_SHOWN
        rows = list(
            itertools.chain(range(half), range(count - half, count)) if cut else range(count)
        )
        head, *body = format_table(list(self._records(rows)))
        if cut:
            body.insert(half, "...")
        title = f"Estimate by {self.method}: {count} data set{'s' * (count != 1)}"
        if not np.isnan(self.upper).all():
            title += f", {100 * self.level:g}% intervals"
        return "\n".join([title, head, *body, *self.all_flags.advice.splitlines()])
