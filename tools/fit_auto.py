"""Fit the prior of `auto` to simulated experiments, and write it into the package.

Run `python tools/fit_auto.py`. It is seeded, and takes about three minutes on two cores.
"""

import argparse
import json
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.scipy.special import erf

from pi0jax._estimators.auto import average
from pi0jax._estimators.auto.average import HIGH, IS_PART, LOW, STRENGTHS, Prior
from pi0jax.simulate import Beta, FromCDF, LaplaceShift, Mixture, NormalShift, Ramp


def bell(width):
    """A half-normal bump in p itself: concave near 0, which no test statistic's family is."""
    return FromCDF(lambda p: erf(p / width) / erf(1 / width))


SHAPES = {
    **{f"two-sided shift {mu}": NormalShift(mu=mu) for mu in (0.8, 1.5, 2, 2.5, 3.2)},
    **{f"two-sided spread {s}": NormalShift(spread=s) for s in (1, 2, 4)},
    **{f"one-sided shift {mu}": NormalShift(mu=mu, sides=1) for mu in (0.6, 1, 1.5, 2, 3)},
    **{
        f"beta {a}, {b}": Beta(a=a, b=b)
        for a, b in [(0.3, 1), (0.5, 1.5), (0.5, 3), (0.5, 5), (0.5, 9)]
    },
    **{f"ramp {s}": Ramp(s=s) for s in (1.2, 1.4, 1.7, 2.2, 3, 4.5, 7, 12, 25)},
    **{f"ramp {s} to {end}": Ramp(s=s, end=end) for s in (1.4, 2.5) for end in (0.3, 0.45, 0.7)},
    **{f"bell {width}": bell(width) for width in (0.25, 0.45, 0.7)},
    "Laplace shift 2": LaplaceShift(mu=2),
}
FIRST_BINS = (0, 1, 2, 4, 7, 11, 16, 22, 27, 31)
MODELS_KEPT = 144
# Near 1 any density is close to one of these, so they take over once n is huge.
ALWAYS_KEPT = ("ramp 1.2", "ramp 1.4", "ramp 1.7", "ramp 2.2", "ramp 3", "one-sided shift 1")
REPLICATES = 12
REGRET = 1.2
MISS_RATE = 0.011


def cell_chances(model):
    return model.cdf(HIGH) - model.cdf(LOW)


def tabulate(model):
    """The shape's mean on each cell, with its floor removed and its mass restored to 1."""
    return np.maximum(cell_chances(model) / (HIGH - LOW) - model.pi0, 0) / (1 - model.pi0)


def log_uniform(rng, low, high, size):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def alternatives(rng, count):
    """Cell chances and inf f for a broad random mix of families, all with decreasing densities."""

    def family(share, build, *ranges):
        size = int(share * count)
        parameters = [log_uniform(rng, low, high, size) for low, high in ranges]

        def describe(*values):
            model = build(*values)
            return cell_chances(model), model.pdf(1 - 1e-16)

        return jax.jit(jax.vmap(describe))(*parameters)

    def pair(build):
        return lambda a, b, odds: Mixture([build(a), build(b)], [odds, 1.0])

    def narrow_and_wide(narrow, wide, odds):
        return Mixture([NormalShift(spread=narrow), NormalShift(spread=wide)], [odds, 1.0])

    def one_sided(mu):
        return NormalShift(mu=mu, sides=1)

    odds = (0.3, 3)
    parts = [
        family(0.13, lambda mu: NormalShift(mu=mu), (1.2, 4)),
        family(0.08, lambda spread: NormalShift(spread=spread), (1, 5)),
        family(0.05, lambda mu, spread: NormalShift(mu=mu, spread=spread), (1, 3.5), (0.4, 2)),
        family(0.06, pair(lambda mu: NormalShift(mu=mu)), (0.8, 2.5), (2, 5), odds),
        family(0.05, narrow_and_wide, (0.5, 1.5), (2, 6), odds),
        family(0.12, one_sided, (0.9, 3.5)),
        family(0.03, pair(one_sided), (0.8, 2), (2, 4), odds),
        family(0.05, lambda a: Beta(a=a), (0.1, 0.7)),
        family(0.13, lambda a, b: Beta(a=a, b=b), (0.2, 1), (1.5, 30)),
        family(0.06, lambda s: Ramp(s=s), (1.8, 8)),
        family(0.19, lambda s: Ramp(s=s), (1.25, 1.8)),
        family(0.08, lambda s, end: Ramp(s=s, end=end), (1, 2), (0.2, 0.7)),
        family(0.09, lambda s, end: Ramp(s=s, end=end), (1.5, 6), (0.3, 1)),
        family(0.12, lambda mu: LaplaceShift(mu=mu), (1.3, 5.5)),
        family(0.04, bell, (0.15, 0.9)),
    ]
    pure = [np.concatenate(column) for column in zip(*parts, strict=True)]
    # Blends of any two stand for the shapes that no family has.
    first, second = rng.integers(len(pure[1]), size=(2, count // 4))
    blend = rng.random(count // 4)
    return [np.concatenate([x, (x[first].T * blend + x[second].T * (1 - blend)).T]) for x in pure]


def rival_error(chances, n, truth):
    """About the mean squared error of the best simple rule for each experiment."""
    even, starts = chances[:, ~IS_PART], LOW[~IS_PART]
    tails = np.cumsum(even[:, ::-1], axis=1)[:, ::-1]
    variances = tails * (1 - tails) / (n[:, None] * (1 - starts) ** 2)
    storey = (tails / (1 - starts) - truth[:, None]) ** 2 + variances
    twice_mean = (2 * even @ (starts + 1 / 64) - truth) ** 2 + truth / (2 * n)
    to_one = np.linalg.pinv(np.vander(starts[8:] + 1 / 64 - 1, 2))[1] * 32  # a line, read at 1
    line = (even[:, 8:] @ to_one - truth) ** 2 + even[:, 8:] @ to_one**2 / n
    return np.min([storey[:, 16], twice_mean, line, 1.4 * storey[:, 2:].min(1)], axis=0)


def experiments(rng, pool, count):
    """Replicates of the counts of `count` experiments, their π0 and their rival's error."""
    chances, floors = pool
    which = rng.integers(len(floors), size=count)
    kind = rng.random(count)
    theta = np.where(
        kind < 0.02, 1, np.where(kind < 0.12, rng.random(count), rng.beta(4, 1.45, count))
    )
    large = rng.random(count) < 0.2
    n = np.where(large, log_uniform(rng, 1e5, 2e8, count), log_uniform(rng, 100, 2e5, count))
    mixed = theta[:, None] * (HIGH - LOW) + (1 - theta[:, None]) * np.maximum(chances[which], 0)
    last = np.flatnonzero(~IS_PART)[-1]
    disjoint = np.delete(mixed, last, axis=1)
    disjoint /= disjoint.sum(1, keepdims=True)
    counts = rng.multinomial(n.astype(int), disjoint, (REPLICATES, count))
    counts = np.insert(counts, last, counts[..., last:].sum(-1), axis=-1)
    truth = theta + (1 - theta) * floors[which]
    return counts.astype(float), truth, rival_error(mixed, n, truth)


def as_prior(raw):
    """Map unconstrained numbers into their ranges."""
    share, share_sd = 1.2 * jax.nn.sigmoid(raw["share"]), jnp.exp(raw["share_sd"])
    return Prior(**raw | {"share": share, "share_sd": share_sd, "reach": jnp.exp(raw["reach"])})


def averages(prior, counts):
    def one(cells):
        return average.model_average(cells, average.trust_in_cells(cells[~IS_PART].sum()), prior)

    return jax.vmap(jax.vmap(one))(counts)


def accuracy_loss(fit, truth, rival):
    """The log of the error relative to the rival's, and a penalty that grows where we lose."""
    relative = ((jnp.clip(fit.pi0, 0, 1) - truth) ** 2).mean(0) / rival
    return jnp.mean(
        jnp.log(0.3 + relative) + REGRET * optax.huber_loss(30 * jnp.log1p(relative / 30), delta=4)
    )


def interval_loss(fit, truth, rival):
    """The pinball loss of both ends of the 95% interval, as quantiles of the truth."""
    error = fit.pi0 - truth
    misses = jnp.stack([error - 1.96 * fit.below, -error - 1.96 * fit.above])
    scale = jnp.sqrt((error**2).mean(0) + rival / 4)
    return jnp.mean((jnp.maximum(misses, 0) - MISS_RATE * misses) / scale)


def train(loss, free, fixed, batches, steps, rate):
    """Fit the entries of `free`. Also returns how often each model leads."""
    optimizer = optax.chain(
        optax.clip_by_global_norm(5), optax.adam(optax.cosine_decay_schedule(rate, steps))
    )

    def objective(free, counts, *targets):
        fit = averages(as_prior(fixed | free), counts)
        return loss(fit, *targets), (fit.weights.mean(0) ** 2).mean(0)

    @jax.jit
    def step(free, state, *batch):
        gradient, use = jax.grad(objective, has_aux=True)(free, *batch)
        updates, state = optimizer.update(gradient, state)
        return optax.apply_updates(free, updates), state, use

    state, used = optimizer.init(free), 0
    for _ in range(steps):
        free, state, use = step(free, state, *batches())
        used = 0.995 * used + use
    return free, np.asarray(used)


def fit(seed, steps):
    rng = np.random.default_rng(seed)
    batches = partial(experiments, rng, alternatives(rng, 20_000), 128)
    shapes = {name: tabulate(model) for name, model in SHAPES.items()}
    names, first = np.repeat(list(SHAPES), len(FIRST_BINS)), np.tile(FIRST_BINS, len(SHAPES))
    offset, reach = np.zeros(len(STRENGTHS)), np.full((len(STRENGTHS), 2, 3), [0.0, 0.0, -5.0])
    free = {
        "share": np.full(len(first), 0.7),
        "share_sd": np.full(len(first), -1.0),
        "log_weight": -first * (0.5 + 0.25 * STRENGTHS[:, None]),  # each free bin has a cost
        "offset": offset,
    }

    def fixed():
        return {
            "start": first / 32,
            "shape": np.array([shapes[name] for name in names]),
            "reach": reach,
        }

    free, used = train(accuracy_loss, free, fixed(), batches, steps // 3, 0.08)
    kept = np.sort(
        np.argsort(-np.where(np.isin(names, ALWAYS_KEPT) & (first >= 22), np.inf, used))[
            :MODELS_KEPT
        ]
    )
    names, first = names[kept], first[kept]
    free = {key: value if key == "offset" else value[..., kept] for key, value in free.items()}
    free, _ = train(accuracy_loss, free, fixed(), batches, steps, 0.05)
    ends, _ = train(interval_loss, {"reach": reach}, fixed() | free, batches, steps // 4, 0.08)
    prior = as_prior(fixed() | free | ends)
    stored = {
        name: np.vectorize(rounded)(value).tolist() for name, value in prior._asdict().items()
    }
    tables = {name: list(map(rounded, shapes[name])) for name in dict.fromkeys(names.tolist())}
    return stored | {"shape": names.tolist(), "shapes": tables}


def rounded(value):
    return float(f"{value:.6g}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=4000)
    parser.add_argument(
        "--output", type=Path, default=Path(average.__file__).with_name("prior.json")
    )
    arguments = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    lines = (
        f'"{key}": {json.dumps(value)}'
        for key, value in fit(arguments.seed, arguments.steps).items()
    )
    arguments.output.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
