"""Pictures, drawn with Matplotlib. Each takes `ax=` or `figure=`, and returns what it drew on."""

from pi0jax.plot._canvas import new_axes, new_figure, save
from pi0jax.plot._many import overview, replication
from pi0jax.plot._report import html_report
from pi0jax.plot._simulation import paper_figure, sweep
from pi0jax.plot._single import calibration, histogram, pi0_curve, qvalue_curves, risk

__all__ = [
    "calibration",
    "histogram",
    "html_report",
    "new_axes",
    "new_figure",
    "overview",
    "paper_figure",
    "pi0_curve",
    "qvalue_curves",
    "replication",
    "risk",
    "save",
    "sweep",
]
