"""Draw a histogram directly, at a cost that does not depend on n.

Bins are split in halves, and the halves again, with one uniform number per split. A binomial
is drawn by inversion, which unlike rejection takes the same steps for every draw.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax.scipy.special import erfinv
from jaxtyping import Array, Float, PRNGKeyArray

from pi0jax._math.numerics import ratio

_LARGEST_SEARCHED_MEAN = 16
_SEARCH_STEPS = 48
_NEVER_SEARCHED = 80  # an expected count whose mean falls to 16 with a chance below 1e-17


def _by_search(u: Array, n: Array, chance: Array) -> Array:
    odds = chance / (1 - chance)
    term = jnp.exp(n * jnp.log1p(-chance))
    count = jnp.zeros_like(u)
    for k in range(_SEARCH_STEPS):
        u -= term
        count += u > 0
        term *= (n - k) * odds * (1 / (k + 1))
    return count


def _by_expansion(u: Array, n: Array, chance: Array) -> Array:
    """The asymptotic series of the binomial quantile in the normal one (Cornish and Fisher)."""
    w = 2**0.5 * erfinv(2 * u - 1)
    product, skew, square = chance * (1 - chance), 1 - 2 * chance, w**2
    inverse_sd = jax.lax.rsqrt(jnp.maximum(n * product, 1))
    return jnp.floor(
        n * chance
        + w * n * product * inverse_sd
        + (2 + 2 * chance + skew * square) * (1 / 6)
        + w * (14 * product - 2 - (1 + 2 * product) * square) * inverse_sd * (1 / 72)
        - skew * (2 + product) * (16 - square * (7 + 3 * square)) * inverse_sd**2 * (1 / 1620)
    )


def binomial_quantile(u: Array, n: Array, chance: Array, *, search: bool = True) -> Array:
    """Exact for means up to 16. Above, the CDF of the result is within 3e-5 of the binomial's.

    The search, which takes most of the time, can be left out where no mean is that small.
    """
    rarer = jnp.minimum(chance, 1 - chance)
    tail = jnp.where(chance > 0.5, 1 - u, u)
    count = _by_expansion(tail, n, rarer)
    if search:
        count = jnp.where(n * rarer <= _LARGEST_SEARCHED_MEAN, _by_search(tail, n, rarer), count)
    count = jnp.clip(count, 0, n)
    return jnp.where(chance > 0.5, n - count, count)


def uniforms(key: PRNGKeyArray, like: Array) -> Array:
    """Strictly between 0 and 1, in the shape and the type of `like`."""
    bits = jax.random.bits(key, like.shape, jnp.uint32).astype(like.dtype)
    return jnp.minimum((bits + 0.5) * 2.0**-32, 1 - jnp.finfo(like.dtype).epsneg)


def draw_counts(
    key: PRNGKeyArray, n: Array, chances: Float[Array, " bins"]
) -> Float[Array, " bins"]:
    """A multinomial draw, as floats of the dtype of `chances`."""
    bins, dtype = len(chances), chances.dtype
    size = 1 << (bins - 1).bit_length()
    # Node j of a level holds the bins that equal j modulo the level's width, so halves are slices.
    levels = [jnp.pad(jnp.maximum(chances, 0), (0, size - bins))]
    u = uniforms(key, levels[0])
    while len(levels[-1]) > 1:
        levels.append(levels[-1].reshape(2, -1).sum(0))
    counts = jnp.asarray(n, dtype)[None]
    for whole, halves in zip(levels[:0:-1], levels[-2::-1], strict=True):
        width = len(whole)
        # The condition is the same for all replicates, so it stays a branch under `vmap`.
        first = jax.lax.cond(
            n * halves.min() < _NEVER_SEARCHED,
            binomial_quantile,
            partial(binomial_quantile, search=False),
            u[width : 2 * width],
            counts,
            ratio(halves[:width], whole),
        )
        counts = jnp.concatenate([first, counts - first])
    return counts[:bins]
