"""The table that a sweep produces."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd

from pi0jax._api.text_table import format_table
from pi0jax.simulate._grid import Value, as_columns
from pi0jax.simulate._totals import FDR_TOTALS, FLAGS, TOTALS, quantile_and_error
from pi0jax.theory import variance_bound

type Table = dict[str, np.ndarray]

_ROWS_SHOWN = 40
_COLUMNS_SHOWN = (
    *("model", "n", "method", "fdr_level", "bias", "mse", "mse_se", "n_mse_over_bound"),
    *("coverage", "width", "slope", "fdr", "fdr_se", "fdp_90", "power"),
)


def _error(total: np.ndarray, squares: np.ndarray, count: np.ndarray) -> np.ndarray:
    """Of the mean of independent terms."""
    error = np.sqrt(np.maximum(squares / count - (total / count) ** 2, 0) / (count - 1))
    return np.where(count > 1, error, np.nan)


class _Means(NamedTuple):
    total: Table
    batch: int | None

    def of(self, name: str, term: str, square: str, count: np.ndarray) -> Table:
        """A column and its standard error."""
        error = _error(self.total[term], self.total[square], count)
        if self.batch is not None:  # its data sets err together, so each batch counts once
            squares = self.total[f"batch_{term}"]
            error = _error(self.total[term], squares, count / self.batch) / self.batch
        return {name: self.total[term] / count, f"{name}_se": error}

    def widening(self, term: str, square: str, count: np.ndarray) -> np.ndarray | float:
        """By how much batches raise this term's error. A related figure's is raised alike."""
        if self.batch is None:
            return 1.0
        alone = _error(self.total[term], self.total[square], count)
        return np.where(alone > 0, self.of("", term, square, count)["_se"] / alone, 1)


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
        batch: how many replicates a method saw at once, if one learns from them.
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
    batch: int | None
    model_parameters: tuple[dict[str, Value], ...]
    method_parameters: tuple[dict[str, Value], ...]
    estimates: np.ndarray | None = None

    def _errors(self) -> Table:
        total = dict(zip(TOTALS, np.moveaxis(self.totals, -1, 0), strict=True))
        n, count = np.array(self.sizes)[:, None], self.done[..., None]
        pi0, delta = self.pi0[:, None, None], self.delta[:, None, None]
        means, table = _Means(total, self.batch), {"replicates": count, "pi0": pi0}
        table |= means.of("bias", "error", "error_2", count)
        # The sums of the second and the fourth power about the mean.
        bias = table["bias"]
        second = np.maximum(total["error_2"] - count * bias**2, 0)
        fourth = total["error_4"] - 4 * bias * total["error_3"] + 6 * bias**2 * total["error_2"]
        table["variance"] = second / count
        table["variance_se"] = _error(second, fourth - 3 * count * bias**4, count)
        table["variance_se"] *= means.widening("error_2", "error_4", count)
        table |= means.of("mse", "error_2", "error_4", count)
        bound = table["bound"] = np.asarray(variance_bound(pi0, delta))
        scale = np.where((bound > 0) & (bound < math.inf), n / bound, np.nan)
        table |= {f"n_mse_over_bound{x}": scale * table[f"mse{x}"] for x in ("", "_se")}
        table |= means.of("coverage", "covered", "covered", total["intervals"])
        table |= means.of("width", "width", "width_2", total["intervals"])
        table |= _slopes(n, table["mse"], table["mse_se"])
        for name in ("flagged", *FLAGS):
            table |= means.of(name, name, name, count)
        return table

    def _discoveries(self) -> Table:
        total = dict(zip(FDR_TOTALS, np.moveaxis(self.fdr_totals, -1, 0), strict=True))
        count, table = self.done[..., None, None], {"fdr_level": np.array(self.fdr_level)}
        means = _Means(total, self.batch)
        for name, term in {"fdr": "fdp", "power": "power", "discoveries": "discoveries"}.items():
            table |= means.of(name, term, f"{term}_2", count)
        quantile, error = np.vectorize(quantile_and_error, [float, float])(self.proportions, 0.9)
        error = error * means.widening("fdp", "fdp_2", count)
        return table | {"fdp_90": quantile, "fdp_90_se": error}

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

    def to_pandas(self) -> pd.DataFrame:
        """One row per model, size, method and FDR level; docs/sweeps.md describes the columns."""
        return pd.DataFrame({name: column.ravel() for name, column in self.columns().items()})

    def __repr__(self) -> str:
        records = self.to_records()
        shown = [{k: row[k] for k in _COLUMNS_SHOWN if k in row} for row in records[:_ROWS_SHOWN]]
        lines = format_table(shown, "{:.3g}")
        if len(records) > len(shown):
            lines.append(f"... and {len(records) - len(shown)} more rows")
        return "\n".join(lines)
