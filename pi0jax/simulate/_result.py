"""The table that a sweep produces."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from pi0jax._api.text_table import format_table
from pi0jax.simulate._grid import Value, as_columns
from pi0jax.simulate._totals import FDR_TOTALS, FLAGS, TOTALS, quantile_and_error
from pi0jax.theory import variance_bound

if TYPE_CHECKING:
    import pandas as pd

Table = dict[str, np.ndarray]

_ROWS_SHOWN = 40
_COLUMNS_SHOWN = (
    *("model", "n", "method", "fdr_level", "bias", "mse", "mse_se", "n_mse_over_bound"),
    *("coverage", "width", "slope", "fdr", "fdr_se", "fdp_90", "power"),
)


def _mean_and_error(name: str, total: np.ndarray, squares: np.ndarray, count: np.ndarray) -> Table:
    mean = total / count
    error = np.sqrt(np.maximum(squares / count - mean**2, 0) / (count - 1))
    return {name: mean, f"{name}_se": np.where(count > 1, error, np.nan)}


def _slopes(sizes: np.ndarray, mse: np.ndarray, error: np.ndarray) -> Table:
    """Of log MSE on log n, for each model and method. Each size has draws of its own."""
    x = np.log(sizes) - np.log(sizes).mean()
    weights = x / (x * x).sum()
    return {
        "slope": (weights * np.log(mse)).sum(1, keepdims=True),
        "slope_se": np.sqrt(((weights * error / mse) ** 2).sum(1, keepdims=True)),
    }


@dataclass(frozen=True)
class Sweep:
    """Errors against π0 = inf g, for each model, size and method.

    Attributes:
        pi0, delta: of each model.
        done: the replicates run, per model and size.
        totals: sums over those replicates, per model, size and method; NaN where not measured.
        fdr_totals: more sums, with an axis over the FDR levels.
        proportions: for each of those, a `Counter` of the false discovery proportions.
        fdr_level: None, one level, or several.
        model_parameters, method_parameters: what a grid gave each.
        estimates: shape [models, sizes, methods, replicates], if they were kept.
    """

    models: tuple[str, ...]
    sizes: tuple[int, ...]
    methods: tuple[str, ...]
    pi0: np.ndarray
    delta: np.ndarray
    done: np.ndarray
    totals: np.ndarray
    fdr_totals: np.ndarray
    proportions: np.ndarray
    fdr_level: float | tuple[float, ...] | None
    model_parameters: tuple[dict[str, Value], ...]
    method_parameters: tuple[dict[str, Value], ...]
    estimates: np.ndarray | None = None

    def _errors(self) -> Table:
        total = dict(zip(TOTALS, np.moveaxis(self.totals, -1, 0), strict=True))
        n, count = np.array(self.sizes)[:, None], self.done[..., None]
        pi0, delta = self.pi0[:, None, None], self.delta[:, None, None]
        table = {"replicates": count, "pi0": pi0}
        table |= _mean_and_error("bias", total["error"], total["error_2"], count)
        # The sums of the second and the fourth power about the mean.
        bias = table["bias"]
        second = np.maximum(total["error_2"] - count * bias**2, 0)
        fourth = total["error_4"] - 4 * bias * total["error_3"] + 6 * bias**2 * total["error_2"]
        table |= _mean_and_error("variance", second, fourth - 3 * count * bias**4, count)
        table |= _mean_and_error("mse", total["error_2"], total["error_4"], count)
        bound = table["bound"] = np.asarray(variance_bound(pi0, delta))
        scale = np.where((bound > 0) & (bound < math.inf), n / bound, np.nan)
        table |= {f"n_mse_over_bound{x}": scale * table[f"mse{x}"] for x in ("", "_se")}
        table |= _mean_and_error("coverage", total["covered"], total["covered"], total["intervals"])
        table |= _mean_and_error("width", total["width"], total["width_2"], total["intervals"])
        table |= _slopes(n, table["mse"], table["mse_se"])
        for name in ("flagged", *FLAGS):
            table |= _mean_and_error(name, total[name], total[name], count)
        return table

    def _discoveries(self) -> Table:
        total = dict(zip(FDR_TOTALS, np.moveaxis(self.fdr_totals, -1, 0), strict=True))
        count, table = self.done[..., None, None], {"fdr_level": np.array(self.fdr_level)}
        for name, term in {"fdr": "fdp", "power": "power", "discoveries": "discoveries"}.items():
            table |= _mean_and_error(name, total[term], total[f"{term}_2"], count)
        quantiles = np.vectorize(quantile_and_error, [float, float])(self.proportions, 0.9)
        return table | dict(zip(("fdp_90", "fdp_90_se"), quantiles, strict=True))

    def parameter_columns(self, taken: Table | None = None) -> tuple[Table, Table]:
        """The grids' columns: vectors over the models, and vectors over the methods."""
        used, result = set(self.columns(False) if taken is None else taken), []
        for kind, rows in (("model", self.model_parameters), ("method", self.method_parameters)):
            columns = as_columns(rows)
            result.append({f"{kind}_{k}" if k in used else k: x for k, x in columns.items()})
            used |= set(columns)
        return result[0], result[1]

    def columns(self, parameters: bool = True) -> Table:
        """The table's columns, each of shape [models, sizes, methods].

        With a list of FDR levels, they have a last axis over those.
        """
        with np.errstate(all="ignore"):
            figures = {name: column[..., None] for name, column in self._errors().items()}
            figures |= {} if self.fdr_level is None else self._discoveries()
        cell = {
            "model": np.array(self.models, object)[:, None, None, None],
            "n": np.array(self.sizes)[:, None, None],
            "method": np.array(self.methods, object)[:, None],
        }
        if parameters:
            of_models, of_methods = self.parameter_columns(cell | figures)
            cell |= {name: x[:, None, None, None] for name, x in of_models.items()}
            cell |= {name: x[:, None] for name, x in of_methods.items()}
        shape = (*self.totals.shape[:3], np.size(self.fdr_level))  # type: ignore[arg-type]
        levels = slice(None) if isinstance(self.fdr_level, tuple) else 0
        return {k: np.broadcast_to(x, shape)[..., levels] for k, x in (cell | figures).items()}

    def to_records(self) -> list[dict[str, Any]]:
        """One dict per model, size, method and FDR level."""
        table = {name: column.ravel().tolist() for name, column in self.columns().items()}
        return [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]

    def to_pandas(self) -> "pd.DataFrame":
        """One row per model, size, method and FDR level; docs/sweeps.md describes the columns."""
        import pandas as pd

        return pd.DataFrame({name: column.ravel() for name, column in self.columns().items()})

    def __repr__(self) -> str:
        records = self.to_records()
        shown = [{k: row[k] for k in _COLUMNS_SHOWN if k in row} for row in records[:_ROWS_SHOWN]]
        lines = format_table(shown, "{:.3g}")
        if len(records) > len(shown):
            lines.append(f"... and {len(records) - len(shown)} more rows")
        return "\n".join(lines)
