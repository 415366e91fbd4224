"""Leave-p-out selection as the paper states it, in plain float64 NumPy."""

import numpy as np


def partitions(sizes, family):
    for size in sizes:
        for start in range(size):
            for stop in range(start + 2, size + 1):
                if family == "interval" or (stop == size and start >= 1):
                    yield size, start, stop


def edges(size, start, stop):
    return np.array([k / size for k in range(size + 1) if not start < k < stop])


def risk(counts, widths, held_out):
    """Equation (9) of Nguyen and Matias. Bins run along the last axis."""
    n, p = counts.sum(-1), held_out
    shares = counts / n[..., None]
    first = (2 * n - p) / ((n - 1) * (n - p)) * (shares / widths).sum(-1)
    return first - n * (n - p + 1) / ((n - 1) * (n - p)) * (shares**2 / widths).sum(-1)


def _moments(counts, widths):
    n = counts.sum(-1)

    def s(i, j):
        return ((counts / n[..., None]) ** i / widths**j).sum(-1)

    va = (s(1, 2) - s(1, 1) ** 2) / n
    c = 2 * (s(2, 2) - s(1, 1) * s(2, 1)) / n
    vq = (4 * (n - 2) * (s(3, 2) - s(2, 1) ** 2) + 2 * (s(2, 2) - s(2, 1) ** 2)) / (n * (n - 1))
    return n, s(1, 1) - s(2, 1), va, c, vq


def mean_squared_error(counts, widths, held_out):
    n, d, va, c, vq = _moments(counts, widths)
    t = 1 / (n - held_out)
    return (t - 1 / n) ** 2 * d**2 + t**2 * va - 2 * t * (1 + t) * c + (1 + t) ** 2 * vq


def best_held_out(counts, widths):
    n, d, va, c, vq = _moments(counts, widths)
    with np.errstate(all="ignore"):
        t = np.nan_to_num((d**2 / n + c - vq) / (d**2 + va - 2 * c + vq))
    kept = np.floor(1 / np.clip(t, 1 / n, 1))
    kept += np.abs(1 / kept - t) >= np.abs(1 / (kept + 1) - t)
    return n - np.clip(kept, 1, n - 1)


def choose(finest_counts, sizes, family):
    """(bins, start, stop) for each row of counts on a grid that refines all the sizes."""
    finest = finest_counts.shape[-1]
    candidates = sorted(partitions(sizes, family), key=lambda c: (c[1] - c[2]) / c[0])
    risks = []
    for candidate in candidates:
        cuts = edges(*candidate)
        counts = np.add.reduceat(finest_counts, np.rint(cuts[:-1] * finest).astype(int), axis=-1)
        counts, widths = counts.astype(float), np.diff(cuts)
        risks.append(risk(counts, widths, best_held_out(counts, widths)))
    risks = np.stack(risks, -1)
    return np.array(candidates)[np.argmax(risks <= risks.min(-1, keepdims=True) + 1e-14, -1)]
