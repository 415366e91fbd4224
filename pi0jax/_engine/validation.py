"""Name the value that made a data set invalid. The counting pass only tells that there is one."""

from collections.abc import Hashable
from typing import Literal

import numpy as np

from pi0jax._inputs.rows import Rows
from pi0jax._math.slack import highest_valid

_SEARCHED_AT_ONCE = 2**20
_RULES = {
    "p": "p-values must lie in [0, 1]",
    "chi2": "χ² statistics cannot be negative",
    "-log10": "−log10 p-values cannot be negative",
    "log10": "log10 p-values cannot be positive",
    "ln": "ln p-values cannot be positive",
}

type OnInvalid = Literal["raise", "flag"]


class InvalidPValueError(ValueError):
    """A value lies outside [0, 1].

    Attributes:
        dataset: the label or index of its data set; None if there is just one.
        position: its index along the axis of p-values.
        value: the value.
    """

    def __init__(self, dataset: Hashable, position: int, value: float, scale: str = "p") -> None:
        super().__init__(dataset, position, value, scale)
        self.dataset, self.position, self.value, self.scale = dataset, position, value, scale

    def __str__(self) -> str:
        where = "the data set" if self.dataset is None else f"data set {self.dataset!r}"
        rule, hint = _RULES[self.scale], ""
        if self.scale == "p" and abs(self.value) > 1.01:
            hint = 'For −log10 p-values or z-scores, pass scale="-log10" or scale="z". '
        return (
            f"{rule}, but {where} has {self.value!s} at position "
            f'{self.position}. {hint}With on_invalid="flag", such data sets get NaN.'
        )


def should_raise(on_invalid: str) -> bool:
    if on_invalid not in ("raise", "flag"):
        raise ValueError(f'on_invalid must be "raise" or "flag", got {on_invalid!r}')
    return on_invalid == "raise"


def outside_unit_interval(values: np.ndarray) -> np.ndarray:
    """Which float32 or float64 values the counting pass rejects."""
    return (values < 0) | (values > highest_valid(values.dtype))


def raise_if_invalid(rows: Rows, invalid: np.ndarray, first_row: int = 0) -> None:
    """Raise for the first row that `invalid` marks, counting rows from `first_row`."""
    if not invalid.any():
        return
    row = first_row + int(np.argmax(invalid))
    values = rows.row(row)
    for start in range(0, len(values), _SEARCHED_AT_ONCE):
        chunk = np.asarray(values[start : start + _SEARCHED_AT_ONCE], rows.dtype)
        if (outside := outside_unit_interval(rows.scale.to_p(chunk))).any():
            index = int(outside.argmax())
            position = rows.position(row, start + index)
            raise InvalidPValueError(rows.name(row), position, chunk[index], rows.scale.name)
