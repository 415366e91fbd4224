"""Check a score against its defining properties, by autodiff and quadrature."""

from dataclasses import dataclass, fields

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from pi0jax._engine.contexts import on_host
from pi0jax._math.numerics import stable_numerics
from pi0jax._math.options import check_option
from pi0jax._math.quadrature import graded_rule
from pi0jax.theory import _scores
from pi0jax.theory._scores import Density

_DIRECTIONS = 32


@dataclass(frozen=True)
class ScoreCheck:
    """How far the scores are from each property, relative to their size. True if all pass.

    Attributes:
        derivative: the ordinary score against the derivative of log g.
        mean: the mean of either score, which must be 0.
        information: the identities E[l²] = −E[∂² log g] for the ordinary score l, and
            E[e²] = E[e l] = δ / (π0 (1 − π0 δ)) for the efficient score e.
        orthogonality: the efficient score's largest correlation with a nuisance score.
    """

    derivative: float
    mean: float
    information: float
    orthogonality: float
    tolerance: float

    @property
    def errors(self) -> dict[str, float]:
        return {field.name: getattr(self, field.name) for field in fields(self)[:-1]}

    @property
    def failures(self) -> list[str]:
        return [name for name, error in self.errors.items() if not error <= self.tolerance]

    def __bool__(self) -> bool:
        return not self.failures

    def __repr__(self) -> str:
        return "\n".join(
            f"{name:14}{error:9.1e}  {'FAILED' if name in self.failures else 'ok'}"
            for name, error in self.errors.items()
        )


def _nuisance_scores(x: Array, weights: Array, f: Array, pi0: Array) -> Array:
    """Derivatives of log g along the paper's path (4), in smooth and in local directions."""
    index = np.arange(_DIRECTIONS)[:, None]
    nodes = x[None, :]
    directions = jnp.concatenate(
        [jnp.cos(np.pi * (index + 1) * nodes), jnp.floor(nodes * _DIRECTIONS) == index]
    )

    def log_density(t: Array, direction: Array) -> Array:
        tilted = 2 * jax.nn.sigmoid(2 * t * direction) * f
        return jnp.log(pi0 + (1 - pi0) * tilted / (weights @ tilted))

    return jax.vmap(jax.jacfwd(log_density), (None, 0))(jnp.zeros(()), directions)


def check_score(
    f: Density,
    theta: float,
    *,
    efficient: Density | None = None,
    ordinary: Density | None = None,
    tolerance: float = 1e-3,
) -> ScoreCheck:
    """Check the scores of the mixture θ + (1 − θ) f, in float64.

    `efficient` and `ordinary` are your own scores for π0 = inf g, as functions of an array of
    p-values. By default those of this module are checked.
    """
    check_option("theta", theta, lambda t: 0 < t < 1, "between 0 and 1")
    with on_host(), stable_numerics():
        x, weights = map(jnp.asarray, graded_rule(np.dtype(np.float64)))
        mass = float(weights @ f(x))
        found, alternative = _scores.reduced(f, float(theta))
        if not abs(mass - 1) <= 10 * tolerance or not 0 <= found.floor < 1:
            raise ValueError(
                f"f must be a density on [0, 1] other than the uniform, but it has the "
                f"integral {mass:.6g} and the least value {found.floor:.6g}"
            )
        pi0, heights = found.pi0, alternative(x)
        chance = weights * (pi0 + (1 - pi0) * heights)
        plain = ordinary(x) if ordinary else _scores.ordinary(x, found, alternative)
        best = efficient(x) if efficient else _scores.efficient(x, found, alternative)

        def log_density(share: Array) -> Array:
            return jnp.log(share + (1 - share) * heights)

        slope = jax.jacfwd(log_density)(pi0)
        fisher = -chance @ jax.jacfwd(jax.jacfwd(log_density))(pi0)
        expected = _scores.information(pi0, found.delta)
        size = expected if found.delta > 0 else fisher
        nuisance = _nuisance_scores(x, weights, heights, pi0)
        norms = jnp.sqrt(jnp.maximum(nuisance**2 @ chance, 1e-12) * size)

        def worst(*errors: Array) -> float:
            return float(np.max(np.abs(np.hstack(errors))))

        return ScoreCheck(
            derivative=worst(jnp.sqrt(chance @ (plain - slope) ** 2 / fisher)),
            mean=worst(chance @ plain / jnp.sqrt(fisher), chance @ best / jnp.sqrt(size)),
            information=worst(
                chance @ plain**2 / fisher - 1,
                (chance @ best**2 - expected) / size,
                (chance @ (best * slope) - expected) / size,
            ),
            orthogonality=worst(nuisance @ (chance * best) / norms),
            tolerance=tolerance,
        )
