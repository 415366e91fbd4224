import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pi0jax
from pi0jax import Flag, Storey, plot, qvalues, simulate
from pi0jax.simulate import PAPER, BlockCorrelated, NormalShift, grid, sweep
from pi0jax.simulate._sweep import _cell_key


def test_storeys_error_matches_its_exact_value():
    model, sizes = simulate.Ramp(theta=0.4, s=2, end=0.8), [100, 10**4, 10**6, 10**8]
    methods = {"biased": Storey(0.5), "unbiased": Storey(0.8)}
    table = sweep(model, sizes=sizes, methods=methods, replicates=20_000).to_pandas()
    threshold = table.method.map({"biased": 0.5, "unbiased": 0.8}).to_numpy(float)
    share = 1 - model.cdf(threshold)
    exact = (share / (1 - threshold) - 0.4) ** 2 + share * (1 - share) / (
        table.n * (1 - threshold) ** 2
    )
    assert (abs(table.mse - exact) < 3.5 * table.mse_se).all()
    unbiased = table[table.method == "unbiased"]
    np.testing.assert_allclose(unbiased[["n_mse_over_bound", "slope"]], [[1, -1]] * 4, atol=0.04)
    np.testing.assert_allclose(unbiased.coverage[unbiased.n > 100], 0.95, atol=0.005)


@pytest.mark.parametrize(
    "model", [PAPER["2a"], BlockCorrelated(NormalShift(theta=0.8, mu=2), 10, 0.5)]
)
@pytest.mark.slow
def test_chunks_and_devices_change_nothing(model):
    options = {
        "sizes": 200,
        "methods": ["storey", Storey()],
        "replicates": 3001,
        "fdr": 0.1,
        "keep_estimates": True,
    }
    cpus = jax.devices("cpu")
    whole = sweep(model, devices=cpus[:1], **options)
    for other in (
        sweep(model, devices=cpus[:1], chunk_size=1, **options),
        sweep(model, devices=cpus, **options),
    ):
        np.testing.assert_array_equal(other.estimates, whole.estimates)
        pd.testing.assert_frame_equal(other.to_pandas(), whole.to_pandas(), check_exact=True)
    first, second = whole.estimates[0, 0]
    np.testing.assert_array_equal(first, second)
    assert whole.to_pandas().mse[0] == pytest.approx(np.mean((first - model.pi0) ** 2))


def by_qvalues(p, null, method, level):
    """Each replicate's false discovery proportion, power and number of discoveries."""
    found = qvalues(p, 1 if method == "bh" else method) <= level * (1 + 1e-12)
    count = found.sum(1)
    power = (found & ~null).sum(1) / np.maximum((~null).sum(1), 1)
    return (found & null).sum(1) / np.maximum(count, 1), power, count


def assert_agrees(row, p, null, method):
    """With `qvalues` on other draws, within the Monte Carlo errors of both."""
    figures = by_qvalues(p, null, method, row["fdr_level"])
    for name, values in zip(("fdr", "power", "discoveries"), figures, strict=True):
        error = np.hypot(row[f"{name}_se"], values.std() / len(values) ** 0.5)
        assert abs(row[name] - values.mean()) <= 4 * error, (name, row)
    below = (
        np.mean(figures[0] < row["fdp_90"] * 0.995),
        np.mean(figures[0] <= row["fdp_90"] * 1.005),
    )
    assert below[0] - 0.03 < 0.9 < below[1] + 0.03, row


@pytest.mark.slow
def test_discoveries_from_counts_agree_with_qvalues():
    model, methods = NormalShift(theta=0.7, mu=3), ["storey", "bh"]
    result = sweep(model, sizes=500, methods=methods, replicates=4000, fdr=[0.02, 0.2])
    p, null = map(np.asarray, model.sample(0, (2000, 500), return_null=True))
    for row in result.to_records():
        assert_agrees(row, p.astype(float), null, row["method"])


@pytest.mark.slow
def test_discoveries_from_counts_agree_with_qvalues_for_any_model_and_rule():
    models = {
        "flat top": PAPER["1a"],
        "all null": NormalShift(theta=1),
        "few nulls": simulate.Beta(theta=0.05, a=0.1, b=4),
        "nested nulls": simulate.Mixture([NormalShift(theta=0.5, mu=3), PAPER["2b"]], theta=0.2),
    }
    methods = {"auto": "auto", "plus": "storey_plus_one", "bh": "bh", "known": 0.1}
    result = sweep(models, sizes=[40, 1000], methods=methods, replicates=4000, fdr=[0.05, 0.3])
    for (name, n), rows in result.to_pandas().groupby(["model", "n"]):
        p, null = map(np.asarray, models[name].sample(1, (2000, n), return_null=True))
        for row in rows.to_dict("records"):
            assert_agrees(row, p.astype(float), null, methods[row["method"]])


@pytest.mark.slow
def test_benjamini_and_hochbergs_fdr_is_its_exact_value_at_any_size():
    model, sizes = NormalShift(theta=0.7, mu=3), [1, 30, 10**4, 2 * 10**8, 10**12]
    table = sweep(model, sizes=sizes, methods=["storey", "bh"], replicates=4000, fdr=[0.02, 0.2])
    table = table.to_pandas().query("method == 'bh'")
    assert (abs(table.fdr - 0.7 * table.fdr_level) < 4 * table.fdr_se + 2e-5 * table.fdr).all()


def drawn_by_the_sweep(model, name, n, replicates):
    with jax.enable_x64():
        key = jax.random.wrap_key_data(_cell_key(0, name, n))
        draw = jax.vmap(lambda i: model.draw(jax.random.fold_in(key, i), (n,)))
        return map(np.asarray, jax.jit(draw)(np.arange(replicates)))


@pytest.mark.parametrize(
    "model",
    [
        simulate.Reported(NormalShift(theta=0.7, mu=3), decimals=2),
        simulate.FilteredOnEffect(theta=0.7, least=0.1),
    ],
)
@pytest.mark.slow
def test_every_figure_is_that_of_the_verbs_on_the_same_draws(model):
    methods = {"auto": "auto", "high": Storey(0.8), "plus": "storey_plus_one", "low": Storey(0.3)}
    result = sweep({"m": model}, sizes=403, methods=methods, replicates=300, fdr=[0.05, 0.21])
    p, null = drawn_by_the_sweep(model, "m", 403, 300)
    for row in result.to_records():
        fit = pi0jax.estimate(p, methods[row["method"]])
        proportion, power, count = by_qvalues(p, null, methods[row["method"]], row["fdr_level"])
        error = fit.pi0 - model.pi0
        for name, values in {
            "bias": error,
            "variance": (error - error.mean()) ** 2,
            "mse": error**2,
            "coverage": (fit.lower <= model.pi0) & (model.pi0 <= fit.upper),
            "width": fit.upper - fit.lower,
            "flagged": fit.flags != 0,
            "flag_discrete": fit.flags & Flag.DISCRETE != 0,
            "fdr": proportion,
            "power": power,
            "discoveries": count,
        }.items():
            found, expected = (row[name], row[f"{name}_se"]), (values.mean(), stats.sem(values))
            assert found == pytest.approx(expected, rel=1e-6, abs=1e-9), (name, row["method"])
        quantile = np.quantile(proportion, 0.9, method="inverted_cdf")
        assert row["fdp_90"] == pytest.approx(quantile, rel=0.005)


@pytest.mark.slow
def test_standard_errors_match_the_spread_between_independent_cells():
    models = {copy: NormalShift(theta=0.7, mu=3) for copy in range(60)}
    options = {"methods": ["storey", "bh"], "fdr": [0.02, 0.2], "replicates": 200}
    table = sweep(models, sizes=[300, 3000], **options).columns()
    for name in ("bias", "variance", "mse", "slope", "width", "fdr", "fdp_90", "power"):
        values, errors = (table[column][:, 0, 0, 1] for column in (name, f"{name}_se"))
        assert values.std() == pytest.approx(errors.mean(), rel=0.35), name


@pytest.mark.slow
def test_flag_rates_from_counts_are_those_of_the_values():
    model = NormalShift(theta=0.5, spread=0.5)
    row = sweep(model, sizes=2000, methods="storey", replicates=2000, fdr=0.1).to_records()[0]
    flags = pi0jax.estimate(np.asarray(model.sample(0, (2000, 2000))), "storey").flags
    assert row["flag_inflated"] == pytest.approx(np.mean(flags & Flag.INFLATED != 0), abs=0.05)
    assert row["flag_inflated"] > 0.2
    assert np.isnan(sweep(model, sizes=2000, methods="storey").columns()["flagged"]).all()


@pytest.mark.slow
def test_pooled_is_measured_on_batches_of_the_stated_size():
    model = simulate.Varying(NormalShift(), {"theta": (0.4, 1), "mu": (2, 3)})
    options = {"sizes": 200, "methods": "pooled", "replicates": 600, "keep_estimates": True}
    result = sweep({"m": model}, batch=100, **options)
    assert result.pi0.item() == pytest.approx(0.7 + 0.3 * 0.0537, abs=5e-4)  # by the normal CDF
    in_chunks = sweep({"m": model}, batch=100, chunk_size=1, **options)
    pd.testing.assert_frame_equal(in_chunks.to_pandas(), result.to_pandas(), check_exact=True)
    p, null = drawn_by_the_sweep(model, "m", 200, 600)
    expected = [pi0jax.estimate(batch, "pooled").pi0 for batch in np.split(p, 6)]
    np.testing.assert_allclose(result.estimates.reshape(6, 100), expected, atol=1e-3)
    # Against the mean π0, the error would be 0.17.
    assert result.columns()["mse"].item() ** 0.5 < 0.07
    assert np.corrcoef(result.estimates.ravel(), null.mean(1))[0, 1] > 0.9


@pytest.mark.slow
def test_the_errors_of_a_batch_count_once():
    model, methods = NormalShift(theta=0.7, mu=3), ["pooled", "storey"]
    options = {"replicates": 1200, "batch": 100, "keep_estimates": True, "fdr": 0.1}
    result = sweep(model, sizes=200, methods=methods, **options)
    errors, table = result.estimates.reshape(2, 12, 100) - model.pi0, result.to_pandas()
    np.testing.assert_allclose(table.bias_se, stats.sem(errors.mean(2), axis=1))
    np.testing.assert_allclose(table.mse_se, stats.sem((errors**2).mean(2), axis=1))
    assert table.mse[0] < table.mse[1] / 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": "pooled"}, "pooled learns from a batch"),
        ({"methods": "pooled", "batch": 300}, "multiple of batch"),
        ({"methods": simulate.UsingCovariate()}, "has none"),
    ],
)
def test_a_method_that_needs_more_says_so(options, message):
    with pytest.raises(ValueError, match=message):
        sweep(PAPER["1a"], sizes=100, **options)


@pytest.mark.slow
def test_a_covariate_is_used_as_qvalues_uses_it():
    model = simulate.WithCovariate(theta=[1, 1, 0.5], mu=2.3, upward=0.95)
    methods = {"plain": "storey", "signed": simulate.UsingCovariate("storey", signed=True)}
    table = sweep({"m": model}, sizes=3000, methods=methods, replicates=16, fdr=0.1).to_pandas()
    with jax.enable_x64():
        key = jax.random.wrap_key_data(_cell_key(0, "m", 3000))
        tests = [model.tests(jax.random.fold_in(key, i), 3000) for i in range(16)]
    _, z, x, _ = map(np.array, zip(*tests, strict=True))
    found = qvalues(z, "storey", scale="z", covariates=x) <= 0.1
    assert table.discoveries[1] == pytest.approx(found.sum(1).mean(), rel=0.005)
    assert table.power[1] > 1.3 * table.power[0]


def test_a_grid_gives_its_parameters_as_columns():
    def two_groups(n, d):
        return NormalShift(theta=0.8, mu=d * (n / 2) ** 0.5)

    models = [grid(two_groups, n=np.array([8, 32]), d=[0.5, 1]), PAPER["2a"]]
    methods = ["bh", grid(Storey, threshold=[0.3, 0.6, 0.9])]
    table = sweep(models, sizes=10**10, methods=methods, replicates=4).to_pandas()
    assert len(table) == 5 * 4
    assert table.model[0] == "two_groups(n=8, d=0.5)"
    assert table.d.isna().sum() == 4
    for row in table.dropna(subset=["d", "threshold"]).itertuples():
        model = two_groups(row.model_n, row.d)
        expected = (1 - model.cdf(row.threshold)) / (1 - row.threshold) - model.pi0
        assert row.bias == pytest.approx(expected, abs=1e-4)


def test_grids_nest_and_change_an_instance():
    inner = grid(NormalShift(mu=2), theta=[0.5, 0.9])
    outer = grid(simulate.Autoregressive, model=inner, rho={"weak": 0.1, "strong": 0.9})
    assert list(outer.parameters.values())[1] == {"theta": 0.5, "rho": "strong"}
    assert (model := list(outer.values())[3]).rho == 0.9
    assert (model.model.theta, model.model.mu) == (0.9, 2)
    for parameters, message in [
        ({"mu": []}, "mu has no values"),
        ({"mu": [1, 1]}, "twice"),
        ({"mu": range(10**9)}, "at most 100,000"),
    ]:
        with pytest.raises(ValueError, match=message):
            grid(NormalShift, **parameters)


def test_a_file_gives_the_same_grids(tmp_path):
    (tmp_path / "grid.toml").write_text("""
        sizes = 100
        fdr = [0.05, 0.1]
        methods = ["bh", 0.9, { type = "Storey", threshold = [0.5, 0.8] }]
        [[models]]
        type = "Factor"
        model = { type = "NormalShift", theta = [0.5, 0.9], mu = 2 }
        factors = 3
        rho = [0.1, 0.5]
        [[models]]
        type = "Lattice"
        name = "coarse"
        model = ["1a", "2a"]
        levels = 20
        [[models]]
        type = "WithCovariate"
        theta = [1.0, 0.5]
        mu = { each = [2, [1, 3]] }
    """)
    settings = simulate.read_config(tmp_path / "grid.toml")
    inner = grid(NormalShift, theta=[0.5, 0.9], mu=2)
    expected = grid(simulate.Factor, model=inner, factors=3, rho=[0.1, 0.5])
    assert list(settings["models"].items())[:4] == list(expected.items())
    assert list(settings["models"])[4:6] == ["coarse(model=1a)", "coarse(model=2a)"]
    assert [model.mu for model in list(settings["models"].values())[6:]] == [2, (1, 3)]
    assert list(settings["methods"])[:3] == ["bh", "0.9", "Storey(threshold=0.5)"]


@pytest.fixture
def compilations():
    events = []

    def note(event, *_, **__):
        events.extend([event] if event.endswith("backend_compile_duration") else [])

    jax.monitoring.register_event_duration_secs_listener(note)
    yield events
    jax.monitoring.unregister_event_duration_listener(note)


@pytest.mark.parametrize(
    "build",
    [
        lambda a, b: simulate.TTest(theta=0.8, mu=a, df=b),
        lambda a, b: BlockCorrelated(NormalShift(theta=0.8, mu=a), b, 0.5),
        lambda a, b: simulate.Factor(NormalShift(theta=0.8, mu=a), b, 0.5),
    ],
    ids=["counts", "blocks", "factors"],
)
@pytest.mark.slow
def test_a_larger_grid_compiles_nothing_more(build, compilations, tmp_path):
    options = {"sizes": 50, "methods": "storey", "replicates": 2, "fdr": 0.1}
    sweep(grid(build, a=[1, 2], b=[3]), output=tmp_path / "small", **options)
    before = len(compilations)
    sweep(grid(build, a=[0.5, 1.5, 4], b=range(1, 9)), output=tmp_path / "large", **options)
    assert len(compilations) == before > 0


@pytest.mark.slow
def test_plots_show_any_figure_of_every_model():
    models = [grid(NormalShift, theta=np.linspace(0.5, 1, 26), mu=[2, 3]), {"$odd$": PAPER["2a"]}]
    result = sweep(
        models, sizes=[100, 900], methods=["storey", "bh"], fdr=[0.02, 0.2], replicates=9
    )
    table = result.to_pandas()

    def drawn(**options):
        figure = plot.sweep(result, figure=plot.new_figure(), **options)
        figure.draw_without_rendering()
        return figure.axes, {y for ax in figure.axes for line in ax.lines for y in line.get_ydata()}

    for options, panels in [
        ({"y": "mse"}, 2),
        ({"y": "power", "x": "theta"}, 12),
        ({"y": "fdp_90", "x": "fdr_level"}, 2),
    ]:
        axes, heights = drawn(**options)
        assert len(axes) == panels
        assert set(table[options["y"]]) <= heights
    axes, _ = drawn(y="width", models=["$odd$"])
    assert axes[0].texts[0].get_text() == "2 of 4 values are missing"
    with pytest.raises(ValueError, match="x must be one of n, fdr_level, theta, mu"):
        drawn(x="rho")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("models = [", "config.toml: "),
        ('model = "1a"', "each key must be one of"),
        ('models = "1a"', "`sizes` is missing"),
        ('models = "3z"\nsizes = 10', "must be one of 1a"),
        ('models = { type = "Ramp", end = 1 }\nsizes = 10', "Ramp: missing 1 required"),
        ('models = { type = "Ramp", s = 0 }\nsizes = 10', "s must be 1 or more"),
        ('models = { type = "Ramp", s = [2, 0] }\nsizes = 10', "s must be 1 or more"),
        ('models = { type = "Ramp", s = [] }\nsizes = 10', "s has no values"),
        ('models = "1a"\nsizes = 10\nfdr = [0.1, "low"]', "fdr must be between 0 and 1"),
        ('models = "1a"\nsizes = 10\nmethods = [2]', "must be in [0, 1]"),
        ('models = "1a"\nsizes = "many"', "whole number"),
        ('models = "1a"\nsizes = 1e11\nmethods = "mean"', "at most 200,000,000"),
    ],
)
def test_a_bad_configuration_is_explained(run, tmp_path, text, message):
    (tmp_path / "config.toml").write_text(text)
    outcome = run("sweep", "config.toml", "-o", "out")
    assert (outcome.status, message in outcome.err) == (1, True), outcome.err
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_the_papers_study(run, tmp_path):
    assert run("reproduce", "-o", "study", "--replicates", 300).status == 0
    assert len(list((tmp_path / "study").glob("figure?.png"))) == 4
    table = (
        pd.read_csv(tmp_path / "study" / "results.csv")
        .query("n == 5000")
        .set_index(["method", "model"])
    )
    relative = table.mse.unstack() / table.mse["tail: leave-p-out"]
    assert (relative.loc["tail: paper's one-step", ["1a", "1b", "2b"]] > 1.5).all()
    assert (relative.loc["interval: leave-p-out", ["2b", "2c"]] > 5).all()


class Halved(simulate.Ramp):
    def draw(self, key, shape):
        p, null = super().draw(key, shape)
        return p / 2.001, null


class TinyEffects(simulate.Ramp):
    def draw_alternative(self, key, shape):
        return jnp.full(shape, 1e-3)


class NarrowCDF(simulate.Ramp):
    def alternative_cdf(self, p):
        return jnp.minimum(4 * p, 1)


@pytest.mark.parametrize(
    ("model", "method", "mean"),
    [
        (Halved(theta=0.8, s=2), "storey", 0),
        pytest.param(
            simulate.Mixture([Halved(theta=0.8, s=2)]), "storey", 0, marks=pytest.mark.slow
        ),
        (TinyEffects(theta=0.5, s=1), "storey", 0.5),
        (NarrowCDF(theta=0.5, s=1), "storey", 0.5),
        pytest.param(NarrowCDF(theta=0.5, s=1), "neuvial", 0.5, marks=pytest.mark.slow),
    ],
    ids=["draw", "nested", "sampler", "cdf by counts", "cdf by values"],
)
def test_a_subclass_is_simulated_as_it_says(model, method, mean):
    result = sweep(model, sizes=3000, methods=method, replicates=8, keep_estimates=True)
    assert result.estimates.mean() == pytest.approx(mean, abs=0.05)


def test_a_model_of_ones_own_is_checked():
    class Scores(simulate.Study):
        def p_values(self, key, null):
            return jax.random.normal(key, null.shape)

    class Short(simulate.Study):
        def draw(self, key, shape):
            return jnp.zeros(3), jnp.zeros(3, bool)

    for model, message in [(Scores(), r"outside \[0, 1\]"), (Short(), r"of the shape \(50,\)")]:
        with pytest.raises(ValueError, match=message):
            sweep(model, sizes=50, methods="storey", replicates=2)
    with pytest.raises(ValueError, match="follow its CDF"):
        BlockCorrelated(Halved(s=2), 5, 0.5)
