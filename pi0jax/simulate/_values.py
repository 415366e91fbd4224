"""Draw every p-value of some data sets."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from pi0jax.simulate._model import Model, Piece, draws_in_pieces

# A draw needs up to 350 bytes a value while it runs, and keeps 9.
LONGEST_PIECE = 2**18


def _whole(model: Model, key: PRNGKeyArray, n: int) -> tuple[Array, Array]:
    p, null = map(jnp.asarray, model.draw(key, (n,)))
    if not (p.shape == null.shape == (n,) and null.dtype == bool):
        raise ValueError(
            f"{type(model).__name__} must draw p-values and a boolean array of the shape {(n,)}, "
            f"got {p.shape} and {null.dtype}{null.shape}"
        )
    return p.astype(float), null


def _in_pieces(model: Model, key: PRNGKeyArray, n: int) -> tuple[Array, Array]:
    """The last piece is filled up with missing values."""
    shared, own = jax.random.split(key)
    count = -(-n // LONGEST_PIECE)
    length = -(-n // count)

    def draw(carried: Array, index: Array) -> tuple[Array, tuple[Array, Array]]:
        piece = Piece(shared, index * length, carried)
        p, null, carried = model.draw_piece(jax.random.fold_in(own, index), length, piece)
        inside = piece.start + jnp.arange(length) < n
        return carried, (jnp.where(inside, p.astype(float), jnp.nan), null | ~inside)

    p, null = jax.lax.scan(draw, jnp.zeros(()), jnp.arange(count))[1]
    return p.ravel(), null.ravel()


def draw_values(
    model: Model, keys: PRNGKeyArray, n: int
) -> tuple[Float[Array, "rows length"], Bool[Array, "rows length"]]:
    """A row of p-values for each key, and which are null."""
    draw = _in_pieces if n > LONGEST_PIECE and draws_in_pieces(model) else _whole
    # Without the barrier, XLA may draw the values again inside each pass that reads them.
    return jax.lax.optimization_barrier(jax.vmap(lambda key: draw(model, key, n))(keys))
