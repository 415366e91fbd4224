"""Count and validate values where nothing is to be estimated. NumPy input compiles nothing."""

import numpy as np

from pi0jax._engine import dispatch, host
from pi0jax._engine.compiled import call_compiled
from pi0jax._engine.validation import raise_if_invalid
from pi0jax._inputs.rows import Rows
from pi0jax._kernels import profile
from pi0jax._kernels.host_sort import SPAN
from pi0jax._math.numerics import AnyArray


def _extent(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest value of each row, and how many it has."""
    if len(rows) != 1 or not 0 < rows.size <= SPAN:
        least, greatest, count = host.extent(rows)
        return np.stack([least, greatest]), count
    values = np.asarray(rows.row(0), rows.dtype)  # blocks would take longer than reading it
    ends = np.array([[np.fmin.reduce(values)], [np.fmax.reduce(values)]])
    return ends, np.array([np.count_nonzero(values == values)])


def _verdict(counters: AnyArray, largest: AnyArray) -> tuple[AnyArray, AnyArray]:
    return profile.total(counters), largest > 1


def checked(rows: Rows, raising: bool) -> tuple[AnyArray, AnyArray]:
    """For each data set, how many values it has, and whether one is impossible on its scale."""
    if not dispatch.runs_on_host(rows):
        return call_compiled(_verdict, *dispatch.summarize(rows, (), raising, constant=True))
    ends, count = _extent(rows)
    invalid = np.logical_or(*rows.scale.is_impossible(ends))
    if raising:
        raise_if_invalid(rows, invalid)
    return dispatch.as_result((count, invalid), rows)
