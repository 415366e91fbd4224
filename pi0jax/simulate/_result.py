"""The table that a sweep produces."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from pi0jax._api.text_table import format_table
from pi0jax.simulate._cell import TOTALS
from pi0jax.theory import variance_bound

if TYPE_CHECKING:
    import pandas as pd

_ROWS_SHOWN = 40


def _mean_and_error(total: np.ndarray, squares: np.ndarray, count: Any) -> tuple[Any, Any]:
    mean = total / count
    return mean, np.sqrt(np.maximum(squares / count - mean**2, 0) / (count - 1))


def _slopes(sizes: np.ndarray, mse: np.ndarray) -> np.ndarray:
    """Of log MSE on log n, for each model and method."""
    x = np.log(sizes) - np.log(sizes).mean()
    return np.broadcast_to((np.einsum("s,msk->mk", x, np.log(mse)) / (x @ x))[:, None], mse.shape)


@dataclass(frozen=True)
class Sweep:
    """Errors against π0 = inf g, for each model, size and method.

    Attributes:
        pi0, delta: of each model.
        done: the replicates run, per model and size.
        totals: sums over those replicates, per model, size and method.
        estimates: shape [models, sizes, methods, replicates], if they were kept.
    """

    models: tuple[str, ...]
    sizes: tuple[int, ...]
    methods: tuple[str, ...]
    pi0: np.ndarray
    delta: np.ndarray
    done: np.ndarray
    totals: np.ndarray
    fdr_level: float | None = None
    estimates: np.ndarray | None = None

    def columns(self) -> dict[str, np.ndarray]:
        """The table's columns, each of shape [models, sizes, methods]."""
        total = dict(zip(TOTALS, np.moveaxis(self.totals, -1, 0), strict=True))
        n, count = np.array(self.sizes)[:, None], self.done[..., None]
        pi0, delta = self.pi0[:, None, None], self.delta[:, None, None]
        with np.errstate(all="ignore"):
            bias = total["error"] / count
            mse, mse_se = _mean_and_error(total["error_2"], total["error_4"], count)
            bound = np.asarray(variance_bound(pi0, delta))
            table = {
                "model": np.array(self.models, object)[:, None, None],
                "n": n,
                "method": np.array(self.methods, object),
                "replicates": count,
                "pi0": pi0,
                "bias": bias,
                "variance": np.maximum(mse - bias**2, 0),
                "mse": mse,
                "mse_se": mse_se,
                "bound": bound,
                "n_mse_over_bound": np.where(
                    (bound > 0) & (bound < math.inf), n * mse / bound, np.nan
                ),
                "coverage": total["covered"] / total["intervals"],
                "slope": _slopes(n[:, 0], mse),
            }
            if self.fdr_level is not None:
                table["fdr"], table["fdr_se"] = _mean_and_error(total["fdp"], total["fdp_2"], count)
                table["power"] = total["power"] / count
        return {name: np.broadcast_to(column, mse.shape) for name, column in table.items()}

    def to_records(self) -> list[dict[str, Any]]:
        """One dict per model, size and method."""
        table = {name: column.ravel().tolist() for name, column in self.columns().items()}
        return [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]

    def to_pandas(self) -> "pd.DataFrame":
        """One row per model, size and method; docs/sweeps.md describes the columns."""
        import pandas as pd

        return pd.DataFrame({name: column.ravel() for name, column in self.columns().items()})

    def __repr__(self) -> str:
        hidden = ("replicates", "pi0", "variance", "bound", "fdr_se")
        records = [{k: v for k, v in r.items() if k not in hidden} for r in self.to_records()]
        more = [f"... and {len(records) - _ROWS_SHOWN} more rows"] * (len(records) > _ROWS_SHOWN)
        return "\n".join([*format_table(records[:_ROWS_SHOWN], "{:.3g}"), *more])
