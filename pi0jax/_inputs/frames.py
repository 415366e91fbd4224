"""Data frames and series of any library that narwhals knows."""

from collections.abc import Hashable
from typing import Any

import numpy as np

_LIBRARIES = {"pandas", "polars", "pyarrow", "narwhals", "modin", "cudf"}


def _wrap(native: Any) -> Any:
    # Checking the module first spares plain arrays the import.
    if not any(cls.__module__.partition(".")[0] in _LIBRARIES for cls in type(native).__mro__):
        return None
    import narwhals as nw

    return nw.from_native(native, pass_through=True, eager_only=True, allow_series=True)


def is_frame(native: Any) -> bool:
    return hasattr(_wrap(native), "iter_columns")


def is_series(native: Any) -> bool:
    return hasattr(_wrap(native), "is_null")


def series_values(native: Any) -> np.ndarray:
    """The entries of a series, with NaN or None for missing ones."""
    return np.asarray(_wrap(native).to_numpy())


def frame_columns(native: Any) -> dict[Hashable, np.ndarray]:
    """Each column by name."""
    return {column.name: column.to_numpy() for column in _wrap(native).iter_columns()}
