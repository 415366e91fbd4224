import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import pi0jax
from pi0jax import OneStep, Oracle, Sample, Storey, simulate, theory
from pi0jax._math.smoothing import kernel
from tests.helpers import mixture

WITH_A_FLAT_SET = ["1a", "1b", "1c", "1d", "2a", "2b"]


@pytest.mark.parametrize("halves", [False, True])
def test_the_autodiff_step_is_the_sum_of_scores_over_the_sum_of_their_squares(rng, halves):
    p, method = mixture(rng, 5000), OneStep(Storey(), margin=0, halves=halves)
    counts = np.histogram(p, 128, (0, 1))[0].astype(float)
    with jax.enable_x64(), jax.numpy_rank_promotion("allow"):
        _, folds = jax.device_get(
            jax.jit(method.cross_fit, static_argnums=1)(
                Sample.from_counts(counts, method.grid), 0.95
            )
        )
    pilot, scores = 2 * np.mean(p >= 0.5), []
    for held_out, flat, delta in folds:
        assert set(flat) == {0, 1}
        per_bin = np.where(flat == 1, 1 / pilot, -delta / (1 - pilot * delta))
        scores += np.repeat(per_bin, held_out.astype(int)).tolist()
    fit = pi0jax.estimate(p, method)
    assert len(scores) == 5000
    assert fit.details.step == pytest.approx(np.sum(scores) / np.sum(np.square(scores)), rel=1e-10)
    assert fit.pi0 == pytest.approx(pilot + fit.details.step)
    assert theory.estimate_score(p, method).sum() == pytest.approx(np.sum(scores), rel=1e-8)


@pytest.mark.parametrize("bins", [128, 1024])
def test_the_binned_density_matches_a_direct_sum(rng, bins):
    x, centres = rng.beta(1, 2, 2000), (np.arange(bins) + 0.5) / bins
    direct = sum(stats.norm.pdf(centres[:, None], image, 0.05).mean(1) for image in (x, -x, 2 - x))
    binned = kernel.smooth(
        jnp.asarray(np.histogram(x, bins, (0, 1), density=True)[0]), jnp.asarray(0.05)
    )
    np.testing.assert_allclose(binned, direct, atol=1.5 / bins)


@pytest.mark.slow
def test_the_error_is_near_the_bound_and_the_oracle_is_on_it():
    methods = {"ours": "one_step", "paper": OneStep(margin=0, halves=True)}
    methods |= {str(start): Oracle((start, 1)) for start in (0.45, 0.5, 0.75)}
    models = {name: simulate.PAPER[name] for name in WITH_A_FLAT_SET}
    table = simulate.sweep(models, sizes=50_000, methods=methods, replicates=2000).to_pandas()
    table = table.set_index(["method", "model"])
    assert (table.n_mse_over_bound["ours"] <= 1.5).all()
    assert (table.mse["ours"] < 0.6 * table.mse["paper"]).all()
    for name, model in models.items():
        row = table.loc[f"{1 - model.delta:.2g}", name]
        assert abs(row.mse - row.bound / 50_000) < 3.5 * row.mse_se
        assert 0.93 < row.coverage < 0.97


def test_an_empty_flat_set_keeps_the_pilot(rng):
    class TooLow(Storey):
        def __call__(self, sample, level):
            return pi0jax.Fit(super().__call__(sample, level).pi0 / 10)

    fit = pi0jax.estimate(mixture(rng, 20_000), OneStep(TooLow()))
    assert not fit.details.stepped
    assert fit.pi0 == fit.details.pilot


def test_the_pilot_can_be_rounded_and_the_density_replaced(rng):
    p = mixture(rng, 10_000)
    fit = pi0jax.estimate(p, OneStep("storey", round_pilot=True, density="kernel"))
    assert fit.details.pilot == pytest.approx(round(2 * np.mean(p >= 0.5), 2))
    assert fit.pi0 == pytest.approx(0.75, abs=0.03)


def test_the_oracle_takes_several_intervals(rng):
    p = rng.random(999) ** 2
    inside = ((p >= 0.3) & (p < 0.4)) | (p >= 0.8)
    assert pi0jax.estimate(p, Oracle([(0.8, 1), (0.3, 0.4)])).pi0 == pytest.approx(
        inside.mean() / 0.3
    )
    with pytest.raises(ValueError, match="disjoint"):
        Oracle([(0.1, 0.5), (0.4, 1)])
