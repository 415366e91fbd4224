"""The leave-p-out risk of every partition, each at its own best p (docs/mathematics.md).

Rival risks differ by O(1/n) on top of an O(1) term. So that float32 keeps the difference, each
is written as a common part plus small non-negative terms, computed from centred counts.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from pi0jax._estimators.partitions import Partitions
from pi0jax._kernels.bins import Bins
from pi0jax._math.linear import add_by_owner, partial_sums, take
from pi0jax._math.numerics import ratio


class Risks(NamedTuple):
    """The risk of partition i is `common + excess[i]`."""

    common: Float[Array, ""]
    excess: Float[Array, " partitions"]
    held_out: Float[Array, " partitions"]
    height: Float[Array, " partitions"]  # of the merged bin


def _regular_grids(
    counts: Float[Array, " cells"], partitions: Partitions
) -> tuple[Float[Array, " bins"], Float[Array, " grids"]]:
    """Counts on the regular grids, end to end, and n² times the squared norm that each loses."""
    sizes, cells = np.array(partitions.sizes), partitions.cells
    owners = np.stack([cells.owners(Bins.regular(size)) for size in partitions.sizes])
    owners += (np.cumsum(sizes) - sizes)[:, None]
    grids = add_by_owner(counts, owners, sizes.sum())
    share_of_bin = np.outer(sizes, cells.widths).astype(counts.dtype)
    residuals = counts - take(grids, owners.ravel()).reshape(owners.shape) * share_of_bin
    return grids, residuals**2 @ (1 / cells.widths).astype(counts.dtype)


def _merged_bins(
    grids: Float[Array, " bins"], partitions: Partitions
) -> tuple[Float[Array, " partitions"], Float[Array, " partitions"]]:
    """The count in each merged bin, and the sum of squares of its parts about their mean."""
    sizes = np.array(partitions.sizes)
    first = (np.cumsum(sizes) - sizes)[partitions.grid]
    last = first + partitions.stop - 1
    # Partitions whose merged bins end together share one row of counts, centred on that end.
    ends, example, row = np.unique(last, return_index=True, return_inverse=True)
    lengths = partitions.stop[example]
    members = np.concatenate(
        [np.arange(a, b + 1) for a, b in zip(first[example], ends, strict=True)]
    )
    centred = take(grids, members) - take(grids, np.repeat(ends, lengths))
    linear = partial_sums(centred, lengths, row, partitions.start, before=False)
    square = partial_sums(centred**2, lengths, row, partitions.start, before=False)
    parts = (partitions.stop - partitions.start).astype(grids.dtype)
    return linear + parts * take(grids, last), jnp.maximum(square - linear**2 * (1 / parts), 0)


def _sum_unmerged(
    terms: Float[Array, " bins"], partitions: Partitions
) -> Float[Array, " partitions"]:
    """Each partition's sum over the bins that it leaves as they are."""
    sizes, grid = np.array(partitions.sizes), partitions.grid
    left = partial_sums(terms, sizes, grid, partitions.start, before=True)
    if np.array_equal(partitions.stop, partitions.bins):
        return left
    return left + partial_sums(terms, sizes, grid, partitions.stop, before=False)


def _nearest_whole(kept: Array) -> Array:
    """The whole number whose reciprocal is nearest to 1 / kept."""
    fewer = jnp.floor(kept)
    return jnp.where((kept - fewer) * (2 * fewer + 1) < fewer, fewer, fewer + 1)


def leave_p_out_risks(
    counts: Float[Array, " cells"], partitions: Partitions, *, whole_p: bool = True
) -> Risks:
    """Risks from counts on `partitions.cells`. With `whole_p` off, p is not rounded.

    Under two values nothing can be held out: all partitions tie and the common part is NaN.
    """
    dtype, grid, sizes = counts.dtype, partitions.grid, np.array(partitions.sizes)
    total = counts.sum()
    n = jnp.maximum(total, 2)
    per_value, per_other_value = 1 / n, 1 / (n - 1)
    size = partitions.bins.astype(dtype)
    inverse_width = (partitions.bins / (partitions.stop - partitions.start)).astype(dtype)

    grids, lost_by_grid = _regular_grids(counts, partitions)
    merged, spread = _merged_bins(grids, partitions)
    share, rest = merged * per_value, (n - merged) * per_value
    height, lost_by_merging = share * inverse_width, size * spread * per_value**2

    # The height h of a value's bin has the mean s21, and its inverse width has the mean s11.
    grid_of_bin = np.repeat(np.arange(len(sizes)), sizes)
    shares = grids * per_value
    heights = shares * sizes[grid_of_bin].astype(dtype)
    norms = add_by_owner(shares * heights, grid_of_bin, len(sizes))
    grid_norm = take(norms, grid)
    s21 = grid_norm - lost_by_merging
    s22 = _sum_unmerged(heights**2, partitions) + height**2
    d = _sum_unmerged(heights * (n - grids) * per_value, partitions) + height * rest
    variance_h = jnp.maximum(
        _sum_unmerged(shares * (heights - take(norms, grid_of_bin)) ** 2, partitions)
        + share * (height - grid_norm) ** 2
        - lost_by_merging**2,
        0,
    )

    # n times the variances and twice the covariance of the two statistics A and Q.
    va = share * rest * (size - inverse_width) ** 2
    c = 2 * share * (s21 - height) * (size - inverse_width)
    vq = (4 * (n - 2) * variance_h + 2 * (s22 - s21**2)) * per_other_value
    kept = ratio(n * d**2 + va - 2 * c + vq, jnp.where(d > 0, d**2 + c - vq, 0), n)
    kept = jnp.clip(kept, 1, n - 1)
    if whole_p:
        kept = _nearest_whole(kept)

    lost_by_grid = take((lost_by_grid - lost_by_grid.min()) * per_value**2, grid)
    excess = lost_by_grid + lost_by_merging + d * (1 + n / kept) * per_other_value
    enough = total >= 2
    return Risks(
        common=jnp.where(enough, -norms.max(), jnp.nan),
        excess=jnp.where(enough, excess, 0),
        held_out=jnp.where(enough, jnp.maximum(n - kept, 1), 0),
        height=ratio(merged * inverse_width, total),
    )
