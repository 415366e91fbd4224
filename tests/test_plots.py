from html.parser import HTMLParser

import numpy as np
import pytest

import pi0jax
from pi0jax import plot
from tests.helpers import mixture

SINGLE = [plot.histogram, plot.pi0_curve, plot.risk, plot.qvalue_curves, plot.calibration]


@pytest.mark.parametrize("draw", SINGLE)
def test_each_plot_draws_any_data_set_on_the_given_axes(rng, draw):
    for p in (mixture(rng, 500), 0.01 * rng.random(500), [0.3, np.nan], np.ones(50)):
        ax = plot.new_axes()
        assert draw(p, ax=ax) is ax
        ax.figure.draw_without_rendering()
        assert ax.lines


def test_the_histogram_shows_the_estimate_and_the_partition(rng):
    p = mixture(rng, 2000)
    ax, chosen = (
        plot.histogram(p, "celisse_robin", ax=plot.new_axes()),
        pi0jax.estimate(p, "celisse_robin"),
    )
    heights, edges, _ = ax.patches[1].get_data()
    assert ax.lines[0].get_ydata()[0] == chosen.pi0 == pytest.approx(heights[-1])
    assert edges[-2] == chosen.details.start / chosen.details.bins


def test_the_overview_counts_the_flagged(rng):
    p = mixture(rng, (300, 400))
    p[:7] /= 10
    legend = plot.overview(pi0jax.estimate(p), ax=plot.new_axes()).get_legend()
    assert "TRUNCATED (7)" in [text.get_text() for text in legend.get_texts()]


def test_the_heat_map_shows_the_matrix_and_takes_any_label(rng):
    result = pi0jax.replicate({r"$\oops$": mixture(rng, 900), "b": mixture(rng, 900)})
    ax = plot.replication(result, ax=plot.new_axes())
    ax.figure.draw_without_rendering()
    np.testing.assert_array_equal(ax.images[0].get_array().filled(np.nan), result.pi1)


def test_the_report_is_self_contained_and_keeps_text_as_text(run, tmp_path, rng):
    hostile = "<script>alert(1)</script>&amp;"
    rows = [f"{label}\t{p}" for label in (hostile, "b") for p in mixture(rng, 200)] + ["c\tNA"]
    (tmp_path / "f").write_text("\n".join(["set\tp", *rows]))
    assert run("report", "f", "--by", "set").status == 0
    assert "report.html exists" in run("report", "f").err

    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed((tmp_path / "report.html").read_text("utf-8"))
    assert texts.count(hostile) == 2
    assert not {"script", "link", "a"} & {tag for tag, _ in tags}
    assert [a["src"][:15] for _, a in tags if "src" in a] == ["data:image/png;"] * 3


@pytest.mark.slow
def test_the_threshold_drawn_separates_the_discoveries(rng):
    kind = rng.choice(["a$", "b"], 4000)
    p = rng.random(4000) ** np.where((kind == "b") & (rng.random(4000) < 0.4), 9, 1)
    found = pi0jax.qvalues(p, covariates=kind) <= 0.1
    top, bottom = plot.covariate(p, kind, fdr=0.1, figure=plot.new_figure()).axes
    assert [label.get_text() for label in bottom.get_xticklabels()] == [r"a\$", "b"]
    np.testing.assert_allclose(top.lines[1].get_ydata(), [1, 0.65], atol=0.08)
    cuts = bottom.lines[1].get_ydata()
    np.testing.assert_array_equal(p <= np.where(kind == "b", cuts[1], cuts[0]) * (1 + 1e-9), found)


def test_the_qq_plot_is_light_and_gives_lambda(rng):
    from scipy import stats

    z = np.append(rng.normal(0, 1.1, 200_000), [60, np.nan])
    ax = plot.qq(z, scale="z", ax=plot.new_axes())
    points = ax.lines[1]
    assert len(points.get_xdata()) <= 2000
    assert points.get_label() == f"λ = {np.nanmedian(z**2) / stats.chi2(1).median():.3f}"
    np.testing.assert_allclose(
        points.get_ydata()[0], -(stats.norm.logsf(60) + np.log(2)) / np.log(10)
    )
    grid, fitted = plot.null_fit(z, ax=plot.new_axes()).lines[1].get_data()
    np.testing.assert_allclose(fitted, stats.norm.pdf(grid, 0, 1.1), atol=0.005)
