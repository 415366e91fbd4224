"""The cells that covariates cut the tests into, and the smooth functions of those cells."""

import itertools
import math
from collections.abc import Sequence, Sized
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple

import numpy as np

MOST_CELLS = 8192
_QUICK_CELLS = 800
_RANK_BINS = (64, 32, 24, 16, 12, 8, 6, 4, 3, 2)
_FEWEST_FOR_SPEED = 8  # bins; fewer are used only to stay within `MOST_CELLS`
_SHARE_TERMS, _STRENGTH_TERMS, _JOINT_TERMS = 20, 5, 2

type Kind = Literal["ranks", "levels", "sign"]


class Axis(NamedTuple):
    """One covariate's cells. The last holds missing entries, except for the sign."""

    kind: Kind
    cells: int

    @property
    def quantiles(self) -> np.ndarray:
        """Where the bins of ranks meet. They narrow toward the ends, where signal gathers."""
        bins = self.cells - 1
        steps = np.arange(1, bins) / bins
        steps = (1 - np.cos(np.pi * steps)) / 2 if bins > _FEWEST_FOR_SPEED else steps
        return np.round(steps * 2**13) / 2**13  # so that float32 finds the same ranks


@dataclass(frozen=True)
class Layout:
    """The cells are all combinations of those of the axes, with the last axis varying fastest."""

    axes: tuple[Axis, ...]

    @classmethod
    def of(cls, levels: Sequence[Sized | None], signed: bool) -> Layout:
        """For covariates with these levels, where None stands for numbers."""
        for bins in _RANK_BINS:
            axes = [Axis("levels", len(x) + 1) if x else Axis("ranks", bins + 1) for x in levels]
            layout = cls((*axes, Axis("sign", 2)) if signed else tuple(axes))
            if layout.cells <= (_QUICK_CELLS if bins > _FEWEST_FOR_SPEED else MOST_CELLS):
                return layout
        raise ValueError(
            f"these {len(levels)} covariates have over {MOST_CELLS} combinations of values, even "
            "with numbers cut in two; pass fewer, or combine them into a score"
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.cells for axis in self.axes)

    @property
    def cells(self) -> int:
        return math.prod(self.shape)


class Terms(NamedTuple):
    """Functions of the cell, each with a coefficient whose prior is normal.

    Attributes:
        values: a row per cell and a column per term.
        of_strength: whether a term moves the size of effects, and not their share.
        kernels: a row per variance that is learned, with its part in each term's prior variance.
        axes: a row per term, marking the axes that it reads.
    """

    values: np.ndarray
    of_strength: np.ndarray
    kernels: np.ndarray
    axes: np.ndarray


def _functions(axis: Axis, most: int) -> tuple[np.ndarray, list[np.ndarray]]:
    """Up to `most` smooth functions of one axis, and the shapes that their prior may take."""
    if axis.kind == "sign":
        return np.array([[-1.0], [1.0]]), [np.ones(1)]
    if axis.kind == "levels":
        return np.eye(axis.cells), [np.ones(axis.cells)]
    bins = axis.cells - 1
    orders = np.arange(1.0, min(most, bins - 1) + 1)
    waves = np.cos(np.pi * np.outer(np.arange(bins) + 0.5, orders) / bins)
    values = np.zeros((axis.cells, len(orders) + 1))
    values[:-1, :-1], values[-1, -1] = waves, 1
    trend, wiggle = orders**-3, 1 / (1 + (orders / 6) ** 2) / 4
    missing = np.append(0 * orders, 1)
    return values, [np.append(trend, 0), np.append(wiggle, 0), missing]


@cache
def terms_of(layout: Layout) -> Terms:
    """An effect of each covariate on share and strength, and gentle ones of pairs on the share."""
    places = np.indices(layout.shape).reshape(len(layout.axes), -1)
    blocks = []
    for of_strength, most in ((False, _SHARE_TERMS), (True, _STRENGTH_TERMS)):
        for number, axis in enumerate(layout.axes):
            values, kernels = _functions(axis, most)
            blocks.append((values[places[number]], of_strength, kernels, [number]))
    ordered = [number for number, axis in enumerate(layout.axes) if axis.kind != "levels"]
    for pair in itertools.combinations(ordered, 2):
        first, second = (
            _functions(layout.axes[number], _JOINT_TERMS)[0][places[number], :_JOINT_TERMS]
            for number in pair
        )
        values = (first[:, :, None] * second[:, None, :]).reshape(layout.cells, -1)
        blocks.append((values, False, [np.full(values.shape[1], 0.5)], list(pair)))

    sizes = [values.shape[1] for values, *_ in blocks]
    ends = np.cumsum(sizes)
    kernels = [
        np.pad(kernel, (end - size, ends[-1] - end))
        for (_, _, own, _), size, end in zip(blocks, sizes, ends, strict=True)
        for kernel in own
    ]
    return Terms(
        np.concatenate([values for values, *_ in blocks], axis=1),
        np.repeat([of_strength for _, of_strength, *_ in blocks], sizes),
        np.array(kernels),
        np.repeat([np.isin(range(len(layout.axes)), axes) for *_, axes in blocks], sizes, axis=0),
    )
