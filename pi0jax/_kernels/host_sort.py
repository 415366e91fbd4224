"""Sort and scan NumPy rows, on all cores if they are long.

An order comes from sorting keys that carry their position, which is several times faster than an
argsort. The keys are sorted as normal floats, for which more CPUs have vector instructions.
"""

from bisect import bisect_left
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np
from numpy.typing import DTypeLike

from pi0jax._kernels.threads import core_count, for_each
from pi0jax._math.numerics import AnyArray

SPAN = 2**18  # values that stay in the cache, yet are worth handing the interpreter's lock over
_FEW = 2**12  # values, for which building keys costs more than it saves
_FEW_TO_SCAN = 2**14
_WORTH_THREADS = 2**20
_LEAST_NORMAL = np.uint64(2**52)
_MISSING = np.float64(1.5)  # stands for NaN in a key
_MISSING_KEY = _MISSING.view(np.uint64) + _LEAST_NORMAL
_FIRST_POSITIONS = np.arange(SPAN, dtype=np.uint64) + _LEAST_NORMAL


def in_spans(function: Callable[[slice], object], length: int) -> None:
    """Call `function` on slices of at most `SPAN` that cover the length, on all cores."""
    if 0 < length <= SPAN:
        function(slice(0, length))
        return
    for_each(function, [slice(i, min(i + SPAN, length)) for i in range(0, length, SPAN)])


def elementwise(function: Callable[..., AnyArray], dtype: DTypeLike, *tables: AnyArray) -> AnyArray:
    """`function(*tables)`. For long NumPy rows, in spans, which keeps its temporaries small."""
    if not isinstance(tables[0], np.ndarray) or tables[0].shape[-1] <= SPAN:
        return function(*tables)
    result = np.empty(tables[0].shape, dtype)

    def fill(span: slice) -> None:
        with np.errstate(all="ignore"):
            result[:, span] = function(*(table[:, span] for table in tables))

    in_spans(fill, result.shape[-1])
    return result


def sort_rows(table: np.ndarray, cores: int = 0) -> None:
    """In place, along the last axis, with NaN last. By default on all cores."""
    if table.shape[-1] < _WORTH_THREADS or (cores := cores or core_count()) == 1:
        table.sort()
        return
    middle = table.shape[-1] // 2
    table.partition(middle)
    for_each(partial(sort_rows, cores=cores // 2), np.split(table, [middle], -1))


def _sorted_keys(
    high_bits: Callable[[slice, np.ndarray], object], shape: tuple[int, ...]
) -> np.ndarray:
    """`high_bits` fills a span of the flat keys, below 2⁶², and leaves room for the position."""
    keys = np.empty(shape, np.uint64)

    def fill(span: slice) -> None:
        part = keys.reshape(-1)[span]
        high_bits(span, part)
        part += _FIRST_POSITIONS[: len(part)]
        if span.start:
            part += np.uint64(span.start)

    in_spans(fill, keys.size)
    sort_rows(keys.view(np.float64))
    return keys


def in_group_order(codes: np.ndarray, groups: int) -> tuple[np.ndarray, np.ndarray]:
    """A stable argsort of numbers below `groups`, and where each group begins."""
    shift = np.uint64(len(codes).bit_length())

    def shifted(span: slice, out: np.ndarray) -> None:
        np.left_shift(codes[span], shift, out, dtype=np.uint64, casting="unsafe")

    keys = _sorted_keys(shifted, codes.shape)
    bounds = keys.searchsorted((np.arange(groups + 1, dtype=np.uint64) << shift) + _LEAST_NORMAL)
    keys &= 2**shift - 1
    return keys.view(np.int64), bounds


def _filled_width(keys: np.ndarray) -> int:
    """How many columns of sorted keys some row has a value in; at least 1."""

    def is_empty(column: int) -> bool:
        return keys[:, column].min() >= _MISSING_KEY

    width = keys.shape[1]
    return bisect_left(range(width), True, 1, key=is_empty) if is_empty(width - 1) else width


def ranked(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows of p-values in rising order with NaN last, and the flat position that each came from.

    The rows, but not the positions, are cut where all of them hold only NaN.
    """
    if table.size <= _FEW and len(table) == 1 and not np.isnan(table.max(initial=0)):
        order = table.argsort()  # NaN would take it off its vectorised path
        return table.take(order), order
    flat, position = table.reshape(-1), np.uint64(2 ** (table.size - 1).bit_length() - 1)

    def leading_digits(span: slice, out: np.ndarray) -> None:
        np.fmin(flat[span], _MISSING, out.view(np.float64))
        out &= np.uint64(2**62 - 1) & ~position

    keys = _sorted_keys(leading_digits, table.shape)
    result = np.empty((len(table), _filled_width(keys)), table.dtype)

    def fetch(span: slice) -> None:
        keys[:, span] &= position
        values = result[:, span]
        order = keys[:, span].view(np.int64)[:, : values.shape[1]]
        flat.take(order, out=values, mode="wrap")
        # The position displaced the last digits, so values that differ only there may be swapped.
        for row in np.flatnonzero((values[:, 1:] < values[:, :-1]).any(1)):
            mended = values[row].argsort(kind="stable")
            order[row], values[row] = order[row, mended], values[row, mended]

    cuts = [0]
    if len(table) == 1:  # cut only where the leading digits change
        cuts = keys[0].searchsorted(keys[0, : result.size : SPAN] & ~position).tolist()
    for_each(fetch, [slice(*ends) for ends in pairwise([*cuts, None])])
    return result, keys.view(np.int64)


def unranked(results: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Put each result back at the position that `ranked` gave, and NaN where it cut the rows."""
    restored = np.empty(order.size, results.dtype)
    if results.size < order.size:
        in_spans(lambda span: restored[span].fill(np.nan), order.size)

    def put(span: slice) -> None:
        restored[order[..., span]] = results[..., span]

    in_spans(put, results.shape[-1])
    return restored.reshape(order.shape)


def _accumulate_by_pairs(pick: np.ufunc, table: np.ndarray) -> None:
    if table.size <= _FEW_TO_SCAN or table.shape[1] < 4:
        pick.accumulate(table, axis=1, out=table)
        return
    firsts, seconds = table[:, ::2], table[:, 1::2]
    pairs = pick(firsts[:, : seconds.shape[1]], seconds)
    _accumulate_by_pairs(pick, pairs)
    seconds[...], later = pairs, firsts[:, 1:]
    pick(later, pairs[:, : later.shape[1]], out=later)


def accumulate(pick: np.ufunc, table: np.ndarray) -> None:
    """The running minimum or maximum along each row, in place.

    NumPy's own takes twice as long as halving the rows does, and holds the interpreter's lock.
    """
    length = table.shape[1]
    in_spans(lambda span: _accumulate_by_pairs(pick, table[:, span]), length)
    if length > SPAN:
        carried, rest = pick.accumulate(table[:, SPAN - 1 :: SPAN], axis=1), table[:, SPAN:]

        def carry(span: slice) -> None:
            pick(rest[:, span], carried[:, span.start // SPAN, None], out=rest[:, span])

        in_spans(carry, length - SPAN)
