"""How much of what one study discovers is real in another."""

import itertools
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from pi0jax._api.estimate import estimate
from pi0jax._api.rates import qvalues
from pi0jax._api.text_table import format_table
from pi0jax._estimators.names import Method
from pi0jax._flags import Flag
from pi0jax._inputs import frames
from pi0jax._inputs.arrays import as_array
from pi0jax._inputs.groups import factorize, label_array
from pi0jax._options import check_option

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Replication:
    """Entry [i, j] is about the discoveries of study i, looked up in study j.

    Attributes:
        discoveries: how many each study has.
        n: how many of those have a p-value in the other study.
        pi1: 1 − π0 of those p-values. It is NaN on the diagonal and where `n` is 0.
        lower, upper: its interval.
        flags: bits of `Flag`.
    """

    studies: tuple[Hashable, ...]
    discoveries: np.ndarray
    n: np.ndarray
    pi1: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    flags: np.ndarray

    def to_records(self) -> list[dict[str, Any]]:
        """One dict per ordered pair of studies."""
        return [
            {
                "discovery": self.studies[i],
                "replication": self.studies[j],
                "discoveries": int(self.discoveries[i]),
                **{
                    name: getattr(self, name)[i, j].item()
                    for name in ("n", "pi1", "lower", "upper")
                },
                "flags": Flag(int(self.flags[i, j])).names,
            }
            for i, j in itertools.permutations(range(len(self.studies)), 2)
        ]

    def to_pandas(self) -> "pd.DataFrame":
        """One row per ordered pair of studies."""
        import pandas as pd

        return pd.DataFrame([r | {"flags": "|".join(r["flags"])} for r in self.to_records()])

    def __repr__(self) -> str:
        rows = [
            {"π1, found in ↓": str(name)} | dict(zip(map(str, self.studies), row, strict=True))
            for name, row in zip(self.studies, self.pi1.tolist(), strict=True)
        ]
        return "\n".join(format_table(rows, "{:.3f}"))


def _ids_and_values(name: Hashable, study: Any) -> tuple[np.ndarray | None, np.ndarray]:
    if isinstance(study, Mapping):
        study = (list(study), list(study.values()))
    elif frames.is_series(study) and hasattr(study, "index"):
        study = (study.index.to_numpy(), study)
    has_ids = isinstance(study, tuple) and len(study) == 2 and not np.isscalar(study[0])
    ids, p = (label_array(study[0]), study[1]) if has_ids else (None, study)
    p = np.asarray(as_array(p, f"the p-values of {name!r}"))
    if p.ndim != 1 or (ids is not None and ids.shape != p.shape):
        raise ValueError(f"study {name!r} must have one p-value for each id")
    return ids, p


def _aligned(studies: Mapping[Hashable, Any]) -> dict[Hashable, np.ndarray]:
    """Each study's p-values, in one common order of ids."""
    ids, values = zip(*itertools.starmap(_ids_and_values, studies.items()), strict=True)
    if any(own is None for own in ids):
        if any(own is not None for own in ids) or len(set(map(len, values))) > 1:
            raise ValueError("give ids for every study, or for none and vectors of one length")
        return dict(zip(studies, values, strict=True))
    same_kind = len({own.dtype.kind for own in ids}) == 1
    distinct, codes = factorize(np.concatenate(ids, dtype=None if same_kind else object))
    aligned = {}
    parts = np.split(codes, np.cumsum([len(p) for p in values]))
    for name, p, rows in zip(studies, values, parts, strict=False):
        rows, p = rows[~np.isnan(p)], p[~np.isnan(p)]
        for repeated in np.flatnonzero(np.bincount(rows) > 1)[:1]:
            raise ValueError(f"study {name!r} has the id {distinct[repeated]!r} more than once")
        aligned[name] = np.full(len(distinct), np.nan)
        aligned[name][rows] = p
    return aligned


def replicate(
    studies: Any, method: Method = "auto", *, fdr: float = 0.05, level: float = 0.95
) -> Replication:
    """The π1 = 1 − π0 matrix: each study's discoveries, looked up by id in each other study.

    Args:
        studies: a dict whose values are pandas Series indexed by id, dicts from id to p-value,
            or pairs (ids, p). Or tests that are already aligned: a data frame with a column per
            study, or a dict or array of vectors.
        method: for the q-values that define discoveries, and for π1.
        fdr: a discovery has a q-value of at most this.
    """
    check_option("fdr", fdr, lambda alpha: 0 < alpha < 1, "between 0 and 1")
    if frames.is_frame(studies):
        studies = frames.frame_columns(studies)
    elif not isinstance(studies, Mapping):
        studies = dict(enumerate(studies))
    if len(studies) < 2:
        raise ValueError(f"replication needs at least two studies, got {len(studies)}")
    p = _aligned(studies)
    found = {name: q <= fdr for name, q in qvalues(p, method).items()}
    fit = estimate([p[b][found[a]] for a in p for b in p], method, level=level)
    shape, other = (len(p), len(p)), ~np.eye(len(p), dtype=bool)
    shares = (
        np.where(other, 1 - x.reshape(shape), np.nan) for x in (fit.pi0, fit.upper, fit.lower)
    )
    n = np.asarray(fit.n).reshape(shape)
    return Replication(
        tuple(p), n.diagonal().copy(), n, *shares, np.asarray(fit.flags).reshape(shape) * other
    )  # type: ignore[call-arg, arg-type]
