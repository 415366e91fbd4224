"""A self-contained HTML page. It has no scripts, and loads nothing."""

import base64
import io
import warnings
from collections.abc import Iterable, Mapping
from html import escape
from typing import Any

import numpy as np

from pi0jax._api.estimate import estimate
from pi0jax._api.text_table import format_cell
from pi0jax._estimators.names import Method
from pi0jax._fdr.qvalues import qvalues
from pi0jax.plot import _many, _single
from pi0jax.plot._canvas import Figure, new_figure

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


def _pictures(p: Any, method: Method, level: float) -> str:
    figure = new_figure((12, 3.4))
    first, second, third = figure.subplots(1, 3)
    _single.histogram(p, method, level=level, ax=first)
    _single.pi0_curve(p, method, level=level, ax=second)
    _single.qvalue_curves(p, method, ax=third)
    return _image(figure, "Histogram, π0 against λ, and discoveries against the cut-off")


def _list(heading: str, items: Iterable[str]) -> list[str]:
    return [_element("h2", heading), "<ul>", *(_element("li", item) for item in items), "</ul>"]


def html_report(
    sets: Mapping[Any, Any],
    method: Method = "auto",
    *,
    level: float = 0.95,
    failed: Mapping[str, str] | None = None,
) -> str:
    """A page about labelled data sets. Flagged ones come first, and up to twelve get pictures.

    `failed` has the files that could not be read, each with the cause, for the page to list.
    """
    if not sets:
        raise ValueError("there are no data sets to report on")
    fit = estimate(sets, method, level=level, on_invalid="flag")
    order = np.argsort(np.asarray(fit.flags) == 0, kind="stable")[:_MOST_LISTED].tolist()
    q, records = qvalues(sets, fit, on_invalid="flag"), fit.to_records(order)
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
    for record in pictured:
        parts += [
            _element("h3", record["dataset"]),
            _pictures(sets[record["dataset"]], method, level),
        ]
    return "\n".join(parts) + "\n</html>\n"
