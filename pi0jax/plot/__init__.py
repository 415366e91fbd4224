"""Pictures, drawn with Matplotlib. Each takes `ax=` or `figure=`, and returns what it drew on."""

from pi0jax.plot._canvas import new_axes, new_figure, save
from pi0jax.plot._covariates import covariate
from pi0jax.plot._many import learned, overview, replication
from pi0jax.plot._nulls import null_fit, qq
from pi0jax.plot._report import html_report
from pi0jax.plot._simulation import paper_figure, sweep
from pi0jax.plot._single import calibration, histogram, pi0_curve, qvalue_curves, risk

__all__ = [
    "calibration",
    "covariate",
    "histogram",
    "html_report",
    "learned",
    "new_axes",
    "new_figure",
    "null_fit",
    "overview",
    "paper_figure",
    "pi0_curve",
    "qq",
    "qvalue_curves",
    "replication",
    "risk",
    "save",
    "sweep",
]
