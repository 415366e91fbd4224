"""What is timed: each function, and each form of input."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pyarrow as pa

import pi0jax
from pi0jax import density, theory

ON_ANY_INPUT = {
    "auto": (pi0jax.estimate, pi0jax.estimate_groups),
    "lfdr_mean": tuple(
        partial(f, method="lfdr_mean") for f in (pi0jax.estimate, pi0jax.estimate_groups)
    ),
    "qvalues": (pi0jax.qvalues, lambda p, groups: pi0jax.qvalues(p, groups=groups)),
    "qvalues, pi0=1": (
        partial(pi0jax.qvalues, pi0=1),
        lambda p, groups: pi0jax.qvalues(p, 1, groups=groups),
    ),
}
"""One job of each kind, and its grouped form: from counts, from sorted values, and per value."""

_ON_AN_ARRAY = (
    pi0jax.summarize,
    pi0jax.upper_bound,
    pi0jax.risk_table,
    pi0jax.compare,
    pi0jax.qvalues,
    pi0jax.local_fdr,
    theory.estimate_score,
    theory.empirical_influence,
)


def functions(p):
    """The name of each job, a call that does it, and the rows that it takes."""
    for name in pi0jax.METHODS:
        rows = p[:5000] if name in ("convex", "bum") else p  # their cost is per row
        yield name, partial(pi0jax.estimate, rows, name), rows
    for function in _ON_AN_ARRAY:
        rows = p[:5000] if function is theory.empirical_influence else p
        yield function.__name__, partial(function, rows), rows
    yield "qvalues, pi0=1", partial(pi0jax.qvalues, p, 1), p
    some = p[:500]  # a fit's cost is per row
    x = np.random.default_rng(1).random(some.shape)
    for function in (pi0jax.qvalues, pi0jax.local_fdr, pi0jax.local_pi0):
        yield f"{function.__name__}, a covariate", partial(function, some, covariates=x), some
    yield "qvalues, weights", partial(pi0jax.qvalues, some, weights=x), some
    yield "an empirical null", partial(pi0jax.estimate, p[:5000], null="empirical"), p[:5000]
    for name in density.METHODS:
        yield f"density {name}", partial(density.fit, p[:5000], name, support=(0, 1)), p[:5000]
    summary, tenth = pi0jax.summarize(p), p.shape[1] // 10
    yield "estimate_summary", partial(pi0jax.estimate_summary, summary), p
    yield "estimate_counts", partial(pi0jax.estimate_counts, summary.counters[:, :32]), p
    yield "empirical_pvalues", partial(pi0jax.empirical_pvalues, p[:, :tenth], p[:, tenth:]), p
    blocks = np.arange(p.shape[1], dtype=np.int32) // tenth
    yield "block_bootstrap", partial(pi0jax.block_bootstrap, p[:50], blocks), p[:50]
    studies = p[:8] if len(p) > 1 else p.reshape(4, -1)
    yield "replicate", partial(pi0jax.replicate, studies), studies


def inputs(p):
    """The same values, or awkward ones, in each form. Each is made only when it is reached."""
    rng, columns = np.random.default_rng(0), np.ascontiguousarray(p.T)
    yield "NumPy", p, {}
    yield "JAX float32", jnp.asarray(p), {}
    yield "axis=0", columns, {"axis": 0}
    yield "ragged list", np.split(p.ravel(), np.sort(rng.integers(p.size, size=len(p) - 1))), {}
    yield "pandas frame", pd.DataFrame(columns), {}
    if len(p) <= 10_000:  # Arrow itself takes seconds for more columns
        yield "Arrow table", pa.table({str(i): row for i, row in enumerate(p)}), {}
    yield "sorted", np.sort(p), {}
    yield "heavily tied", np.ceil(p * 20) / 20, {}
    yield "half missing", np.where(rng.random(p.shape, np.float32) < 0.5, np.nan, p), {}


def under_jit(function, p):
    return partial(jax.jit(function), jnp.asarray(p))


def group_labels(p):
    labels = np.repeat(np.arange(len(p), dtype=np.int32), p.shape[1])
    yield "groups in runs", labels
    if len(p) > 1:
        yield "groups shuffled", np.random.default_rng(0).permutation(labels)
