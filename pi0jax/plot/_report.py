"""A self-contained HTML page. It has no scripts, and loads nothing."""

import base64
import io
import warnings
from collections.abc import Iterable, Mapping
from html import escape
from typing import Any

import numpy as np

from pi0jax._api.estimate import estimate
from pi0jax._api.nulls import NullOption, standardized
from pi0jax._api.pooling import taught_by_rows
from pi0jax._api.rates import qvalues
from pi0jax._api.result import Estimate
from pi0jax._api.text_table import format_cell
from pi0jax._estimators.names import Method
from pi0jax._inputs.convert import as_rows
from pi0jax._inputs.rows import Rows
from pi0jax._inputs.types import Alternative, ScaleName
from pi0jax._nulls.declared import Null
from pi0jax.plot import _many, _nulls, _single
from pi0jax.plot._canvas import Figure, new_figure
from pi0jax.plot._points import as_vector

_MOST_PICTURED = 12
_MOST_LISTED = 2000
_FDR = 0.05
_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>π0 report</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: white }
body { max-width: 70rem; margin: 2rem auto; padding: 0 1rem }
img { max-width: 100% }
h3, td:first-child { overflow-wrap: anywhere }
.rows { max-height: 30rem; overflow: auto }
.flagged { background: #fff3dc }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th { position: sticky; top: 0; background: white }
td, th { padding: .2rem .8rem; border-bottom: 1px solid #ddd; text-align: right }
:is(td, th):is(:first-child, :last-child) { text-align: left }
</style>"""


def _element(tag: str, text: Any) -> str:
    return f"<{tag}>{escape(str(text))}</{tag}>"


def _image(figure: Figure, description: str) -> str:
    png = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the table has the label in full
        figure.savefig(png, format="png", dpi=110)
    data = base64.b64encode(png.getvalue()).decode()
    return f'<img alt="{escape(description)}" src="data:image/png;base64,{data}">'


def _table(records: list[dict[str, Any]]) -> str:
    rows = ["<tr>" + "".join(_element("th", key) for key in records[0]) + "</tr>"]
    for record in records:
        cells = "".join(_element("td", format_cell(value)) for value in record.values())
        rows.append(('<tr class="flagged">' if record["flags"] else "<tr>") + cells + "</tr>")
    return '<div class="rows"><table>\n' + "\n".join(rows) + "\n</table></div>"


def _standardized(values: Any, null: Null, on: dict[str, Any]) -> Rows:
    """Rows on a scale where the null is the standard one."""
    rows = as_rows(values, **on)
    return rows if null.sd_se is None else standardized(rows, null, raising=False)


def _pictures(values: Any, fit: Estimate, method: Method, on: dict[str, Any]) -> str:
    """The first row shows the p-values under the estimate's null, and the second the null."""
    figure, rows = new_figure((12, 6.6)), _standardized(as_vector(values), fit.null, on)
    panels, p = figure.subplot_mosaic("aabbcc;dddeee"), rows.scale.to_p(rows.row(0))
    _single.histogram(p, method, level=fit.level, ax=panels["a"])
    _single.pi0_curve(p, method, level=fit.level, ax=panels["b"])
    _single.qvalue_curves(p, method, ax=panels["c"])
    _nulls.qq(values, ax=panels["d"], **on)
    known = fit.null if fit.null.sd_se == 0 else None
    _nulls.null_fit(values, scale=on["scale"], null=known, ax=panels["e"])
    shown = "Histogram, π0 against λ, discoveries against the cut-off, QQ plot, and the null's fit"
    return _image(figure, shown)


def _list(heading: str, items: Iterable[str]) -> list[str]:
    return [_element("h2", heading), "<ul>", *(_element("li", item) for item in items), "</ul>"]


def html_report(
    sets: Mapping[Any, Any],
    method: Method = "auto",
    *,
    scale: ScaleName = "p",
    alternative: Alternative = "two-sided",
    null: NullOption = None,
    level: float = 0.95,
    failed: Mapping[str, str] | None = None,
) -> str:
    """A page about labelled data sets. Flagged ones come first, and up to twelve get pictures.

    `failed` has the files that could not be read, each with the cause, for the page to list.
    """
    if not sets:
        raise ValueError("there are no data sets to report on")
    on: dict[str, Any] = {"scale": scale, "alternative": alternative}
    fit = estimate(sets, method, null=null, level=level, on_invalid="flag", **on)
    order = np.argsort(np.asarray(fit.flags) == 0, kind="stable")[:_MOST_LISTED].tolist()
    q, records = qvalues(sets, fit, on_invalid="flag", **on), fit.to_records(order)
    for record in records:
        record[f"q ≤ {_FDR}"] = int(np.sum(np.asarray(q[record["dataset"]]) <= _FDR))
        record["flags"] = record.pop("flags")

    summary = f"The share of true nulls, by the method {fit.method}, at the level {100 * level:g}%."
    parts = [_HEAD, "<h1>π0 report</h1>", _element("p", summary)]
    if failed:
        causes = (f"{path}: {cause}" for path, cause in failed.items())
        parts += _list("Files that could not be read", causes)
    if len(sets) > 1:
        figure = new_figure((10, 3.8))
        _many.overview(fit, ax=figure.add_subplot())
        parts.append(_image(figure, "π0 of every data set"))
    parts.append(_table(records))
    if len(sets) > len(records):
        parts.append(_element("p", f"These are {len(records):,} of {len(sets):,} data sets."))
    if fit.all_flags:
        parts += _list("Flags", fit.advice.splitlines())
    pictured = [record for record in records if not np.isnan(record["pi0"])][:_MOST_PICTURED]
    parts.append(
        _element(
            "h2",
            "Pictures" if len(pictured) == len(sets) else f"Pictures of {len(pictured)} data sets",
        )
    )
    method = taught_by_rows(method, _standardized(sets, fit.null, on), "flag")
    for record in pictured:
        parts += [
            _element("h3", record["dataset"]),
            _pictures(sets[record["dataset"]], fit[record["dataset"]], method, on),
        ]
    return "\n".join(parts) + "\n</html>\n"
