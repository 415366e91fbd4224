"""The simulation study of Nguyen and Matias (§4)."""

from typing import Any

from pi0jax._estimators.celisse_robin import CelisseRobin
from pi0jax._estimators.one_step import OneStep
from pi0jax.simulate._families import PAPER
from pi0jax.simulate._result import Sweep
from pi0jax.simulate._sweep import sweep

_SIZES = (1000, 2000, 3000, 3500, 4000, 4500, 5000)


def reproduce(replicates: int = 100, seed: int = 0, **options: Any) -> Sweep:
    """The paper's eight models and seven sizes. `options` go to `sweep`.

    Each family of partitions gives a leave-p-out estimate, and from it the paper's one-step
    estimate (with the sign of its step corrected) and ours.
    """
    methods: dict[str, Any] = {}
    for pilot in (CelisseRobin(family="tail"), CelisseRobin(family="interval")):
        methods |= {
            f"{pilot.family}: leave-p-out": pilot,
            f"{pilot.family}: paper's one-step": OneStep(pilot, margin=0, halves=True),
            f"{pilot.family}: our one-step": OneStep(pilot),
        }
    return sweep(PAPER, sizes=_SIZES, methods=methods, replicates=replicates, seed=seed, **options)
