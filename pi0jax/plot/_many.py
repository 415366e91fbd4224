"""Pictures of many data sets."""

import itertools

import numpy as np

from pi0jax._api.replicate import Replication
from pi0jax._api.result import Estimate
from pi0jax._estimators.pooled import Pooled
from pi0jax._flags import Flag
from pi0jax.plot._canvas import COLOURS, GREY, RED, Axes, as_label, axes_or_new

_MOST_LABELLED = 25
_MOST_ANNOTATED = 15
_SPREAD_BINS = 25
_MARKERS = "x.vs^D*<>+"
_STYLES = dict(zip(Flag, zip(itertools.cycle(COLOURS), itertools.cycle(_MARKERS)), strict=False))


def overview(fit: Estimate, *, ax: Axes | None = None) -> Axes:
    """Every data set's π0 and interval, in rising order. Flagged ones stand out in colour."""
    ax = axes_or_new(ax)
    order = np.argsort(np.ravel(fit.pi0), kind="stable")
    pi0, lower, upper, flags = (
        np.ravel(x)[order] for x in (fit.pi0, fit.lower, fit.upper, fit.flags)
    )
    rank, few = np.arange(1, len(order) + 1), len(order) <= _MOST_LABELLED
    if few:
        ax.vlines(rank, lower, upper, color=GREY, lw=3)
        labels = [as_label(record["dataset"]) for record in fit.to_records(order.tolist())]
        ax.set_xticks(rank, labels, rotation=40, ha="right", rotation_mode="anchor")
    else:
        ax.fill_between(
            rank, lower, upper, step="mid", color=GREY, lw=0, alpha=0.6, rasterized=True
        )
        ax.set_xlabel("data sets, by π0")
    clean = flags == 0
    ax.plot(
        rank[clean],
        pi0[clean],
        "o",
        ms=5 if few else 1.5,
        color="#444",
        label=f"no flag ({clean.sum():,})",
    )
    for flag, (colour, marker) in _STYLES.items():
        if (marked := flags & flag != 0).any():
            label = f"{flag.name} ({marked.sum():,})"
            ax.plot(
                rank[marked],
                np.nan_to_num(pi0[marked]),
                marker,
                color=colour,
                mfc="none",
                ms=7,
                label=label,
            )
    ax.set(ylabel="π0", ylim=(-0.03, 1.03), xlim=(0, len(order) + 1))
    ax.legend(frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def learned(pooled: Pooled, *, ax: Axes | None = None) -> Axes:
    """The spread of π0 that `pool` has learned, beside the share of data sets with no signal."""
    if not isinstance(pooled, Pooled) or pooled.learned is None:
        raise ValueError("there is nothing learned to plot; pass the result of pi0jax.pool")
    ax = axes_or_new(ax)
    pi0, shares = map(np.asarray, (pooled.learned.pi0, pooled.learned.shares))
    signal, step = pi0 < 1, 1 / _SPREAD_BINS
    # Interpolating the running sum keeps the uneven grid from showing as a comb.
    rising, edges = shares[signal][::-1], np.linspace(0, 1, _SPREAD_BINS + 1)
    points = [0, *pi0[signal][::-1], 1]
    below = np.interp(edges, points, [0, *(rising.cumsum() - rising / 2), rising.sum()])
    ax.stairs(np.diff(below), edges, fill=True, color=GREY, label="with signal")
    none = float(pooled.learned.no_signal)
    ax.bar(1 + step, none, step, color=RED, label=f"no signal ({none:.0%})")
    ax.set(xlabel="π0", ylabel="share of the data sets", xlim=(0, 1 + 2 * step))
    ax.legend(frameon=False, fontsize="small", loc="upper left")
    return ax


def _mark_flags(ax: Axes, flags: np.ndarray) -> None:
    """A marker for each flag along the top of its cell, with a legend."""
    present, size = list(Flag.of(flags)), float(np.clip(50 / max(flags.shape), 2, 8))
    for place, flag in enumerate(present):
        rows, columns = np.nonzero(flags & flag)
        x, marker = columns + (place + 1) / (len(present) + 1) - 0.5, _STYLES[flag][1]
        ax.plot(x, rows - 0.35, marker, color=RED, mfc="white", ms=size, label=flag.name)
    if present:
        ax.legend(frameon=False, fontsize="small", ncols=3, loc="lower left", bbox_to_anchor=(0, 1))


def _write_in_cells(ax: Axes, result: Replication, size: float) -> None:
    for i, j in np.argwhere(~np.isnan(result.pi1)).tolist():
        colour = "white" if result.pi1[i, j] < 0.6 else "black"
        text = f"{result.pi1[i, j]:.2f}\n({result.n[i, j]})"
        ax.text(j, i, text, ha="center", va="center", color=colour, fontsize=size)


def replication(result: Replication, *, ax: Axes | None = None) -> Axes:
    """The π1 matrix as a heat map, with the number of p-values and the flags of each cell."""
    ax, count = axes_or_new(ax), max(result.pi1.shape)
    ax.figure.colorbar(ax.imshow(result.pi1, vmin=0, vmax=1, cmap="viridis"), ax=ax, label="π1")
    studies, targets = (list(map(as_label, names)) for names in (result.studies, result.targets))
    ax.set_xticks(range(len(targets)), targets, rotation=40, ha="right", rotation_mode="anchor")
    ax.set_yticks(range(len(studies)), studies)
    ax.set(xlabel="looked up in", ylabel="discovered in")
    if count <= _MOST_ANNOTATED:
        _write_in_cells(ax, result, min(10, 60 / count))
    _mark_flags(ax, result.flags)
    return ax
