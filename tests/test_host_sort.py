"""Sorting by keys that carry a position, against NumPy's stable argsort."""

import numpy as np
import pytest

from pi0jax._kernels import host_sort

SHAPES = [(1, 1), (7, 1000), (1, 300_000), (1, 2**20 + 3)]
R_MISSING = np.uint64(0x7FF00000000007A2).view(np.float64)  # a signalling NaN


def awkward(rng, shape):
    """Ties, values that differ only in their last digits, both zeros, subnormals and NaN."""
    close = 0.25 + rng.integers(50, size=shape) * 2.0**-54
    special = rng.choice([0.0, -0.0, 1.0, 5e-324, 1e-310, np.nan, -np.nan, R_MISSING], shape)
    return np.choose(rng.integers(3, size=shape), [rng.random(shape), close, special])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_rows_are_ranked_and_put_back(rng, shape, dtype):
    with np.errstate(invalid="ignore"):
        table = awkward(rng, shape).astype(dtype)
        ranked, order = host_sort.ranked(table)
    width = max((~np.isnan(table)).sum(1).max(), 1)
    np.testing.assert_array_equal(ranked, np.sort(table)[:, :width])
    np.testing.assert_array_equal(np.sort(order).ravel(), np.arange(table.size))
    np.testing.assert_array_equal(host_sort.unranked(ranked, order), table)


@pytest.mark.parametrize("pick", [np.minimum, np.maximum, np.fmin])
@pytest.mark.parametrize(
    "shape", [(1, 1), (9000, 3), (41, 1001), (2, 2 * host_sort.SPAN + 7)], ids=str
)
def test_running_extremes_are_numpys(rng, shape, pick):
    table = rng.normal(size=shape).cumsum(1)
    table[0, -shape[1] // 3 :] = np.nan
    expected = pick.accumulate(table[:, ::-1], axis=1)
    host_sort.accumulate(pick, table[:, ::-1])
    np.testing.assert_array_equal(table[:, ::-1], expected)


@pytest.mark.parametrize("cores", [2, 3, 8])
def test_a_long_row_is_sorted_in_parts(rng, cores):
    row = np.where(rng.random(2**22 + 5) < 0.6, np.nan, rng.random(2**22 + 5))[None]
    expected = np.sort(row)
    host_sort.sort_rows(row, cores)
    np.testing.assert_array_equal(row, expected)


@pytest.mark.parametrize(("length", "groups"), [(0, 0), (1, 1), (1000, 2000), (2**20 + 3, 77)])
def test_groups_keep_their_order(rng, length, groups):
    codes = rng.integers(groups or 1, size=length, dtype=np.int32)
    order, bounds = host_sort.in_group_order(codes, groups)
    np.testing.assert_array_equal(order, codes.argsort(kind="stable"))
    np.testing.assert_array_equal(np.diff(bounds), np.bincount(codes, minlength=groups))
