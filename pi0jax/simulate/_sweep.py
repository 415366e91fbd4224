"""Run estimators over models, sizes and replicates."""

import itertools
import os
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from pi0jax._api.estimate import checked_level
from pi0jax._estimators.names import Method, by_name
from pi0jax._kernels.threads import in_parallel
from pi0jax._math.options import check_option, whole_number
from pi0jax.simulate import _devices
from pi0jax.simulate._cell import TOTALS, Design, source
from pi0jax.simulate._model import Model
from pi0jax.simulate._result import Sweep
from pi0jax.simulate._store import Store, described

MOST_REPLICATES = 2**31 - 1
MOST_COUNTED = 10**12
MOST_DRAWN = 2 * 10**8
_MOST_ESTIMATES_IN_MEMORY = 2**28
_SECONDS_BETWEEN_SAVES = 1.0


def _named_models(models: Model | Iterable[Model] | Mapping[str, Model]) -> dict[str, Model]:
    if isinstance(models, Mapping):
        named = {str(name): model for name, model in models.items()}
    else:
        named = {}
        for position, model in enumerate(
            [models] if isinstance(models, Model) else models, start=1
        ):
            named[f"{model!r} #{position}" if repr(model) in named else repr(model)] = model
    if not named or not all(isinstance(model, Model) for model in named.values()):
        raise TypeError("models must be a model of pi0jax.simulate, or a list or dict of them")
    return named


def _cell_key(seed: int, name: str, n: int) -> np.ndarray:
    """Adding a model or a size leaves the draws of the others as they were."""
    return np.random.SeedSequence([seed, zlib.crc32(name.encode()), n]).generate_state(2)


def _tasks(
    design: Design,
    models: dict[str, Model],
    result: Sweep,
    settings: dict[str, Any],
    plan: tuple[list[Any], int | None],
) -> Iterator[Callable[[], Any]]:
    """Each runs some blocks of one cell, and says where their results belong."""
    devices, chunk_size = plan
    replicates = settings["replicates"]

    def run(
        cell: tuple[int, int], arguments: tuple[Any, ...], size: int, begin: int, end: int
    ) -> Any:
        with jax.enable_x64(True):
            blocks = _devices.run_blocks(
                devices, arguments, begin // size, -(-end // size) - begin // size
            )
        return cell, begin, end, blocks

    for (i, (name, model)), (j, n) in itertools.product(
        enumerate(models.items()), enumerate(result.sizes)
    ):
        if result.done[i, j] == replicates:
            continue
        size, begin = design.block_size(model, n), int(result.done[i, j])
        most = _devices.BLOCKS_PER_CALL * len(devices)
        step = size * min(most, -(-(chunk_size or size * most) // size))
        key, draw = _cell_key(settings["seed"], name, n), source(design, model, n)
        while begin < replicates:
            end = min(begin // size * size + step, replicates)
            arguments = (design, draw, size, key, np.array(result.pi0[i]), np.array([begin, end]))
            yield partial(run, (i, j), arguments, size, begin, end)
            begin = end


def _add(result: Sweep, cell: tuple[int, int], begin: int, end: int, blocks: Any) -> None:
    totals, estimates = blocks
    # Adding block by block makes the rounding independent of the chunks.
    result.totals[cell] = np.cumsum([result.totals[cell], *totals], axis=0)[-1]
    if result.estimates is not None:
        skipped = begin % estimates.shape[-1]
        result.estimates[*cell, :, begin:end] = np.hstack(estimates)[:, skipped:][:, : end - begin]
    result.done[cell] = end


def sweep(
    models: Model | Iterable[Model] | Mapping[str, Model],
    *,
    sizes: int | Iterable[int],
    methods: Method | Iterable[Method] | Mapping[str, Method] = "auto",
    replicates: int = 1000,
    seed: int = 0,
    level: float = 0.95,
    fdr: float | None = None,
    keep_estimates: bool = False,
    output: str | os.PathLike[str] | None = None,
    chunk_size: int | None = None,
    devices: Sequence[Any] | None = None,
    progress: Callable[[float], None] | None = None,
) -> Sweep:
    """Measure each method's error on each model at each size. All methods see the same draws.

    Where tests are independent and all methods work from counts, the counts are drawn directly,
    and the cost does not grow with n.

    Args:
        models, methods: one, a list, or a dict that names them.
        sizes: the numbers of p-values per data set.
        level: of the intervals whose coverage is measured.
        fdr: also measure the FDR and the power of q-values at this level.
        keep_estimates: keep every estimate in `Sweep.estimates`.
        output: a folder for the results. A run that was stopped resumes there.
        chunk_size: at most about this many replicates run per call. It changes no result.
        devices: by default all, those of other processes included.
        progress: is called with the share done.
    """
    named, estimators = _named_models(models), by_name(methods)
    given = sizes if isinstance(sizes, Iterable) and not isinstance(sizes, str) else [sizes]
    sizes = tuple(dict.fromkeys(whole_number("each size", n, 1, MOST_COUNTED) for n in given))
    replicates = whole_number("replicates", replicates, 1, MOST_REPLICATES)
    chunk_size = (
        None if chunk_size is None else whole_number("chunk_size", chunk_size, 1, MOST_REPLICATES)
    )
    check_option("sizes", sizes, len, "one or more numbers")
    check_option("fdr", fdr, lambda a: a is None or 0 < a < 1, "between 0 and 1")
    design = Design(tuple(estimators.values()), checked_level(level), fdr, bool(keep_estimates))
    if max(sizes) > MOST_DRAWN and not all(map(design.draws_counts, named.values())):
        raise ValueError(f"this sweep draws every p-value, so sizes can be at most {MOST_DRAWN:,}")
    shape = (len(named), len(sizes), len(estimators))
    if (
        keep_estimates
        and output is None
        and np.prod(shape) * replicates > _MOST_ESTIMATES_IN_MEMORY
    ):
        raise ValueError("too many estimates to keep in memory; pass output= to keep them on disk")
    settings = {
        "sizes": sizes,
        "replicates": replicates,
        "seed": whole_number("seed", seed, 0, 2**63 - 1),
        "level": design.level,
        "fdr": fdr,
        "keep_estimates": design.keep_estimates,
    }
    result = Sweep(
        tuple(named),
        sizes,
        tuple(estimators),
        pi0=np.array([float(model.pi0) for model in named.values()]),
        delta=np.array([float(model.delta) for model in named.values()]),
        done=np.zeros(shape[:2], np.int64),
        totals=np.zeros((*shape, len(TOTALS))),
        fdr_level=fdr,
    )

    with ExitStack() as stack:
        store = None
        if output is not None and jax.process_index() == 0:
            parts: dict[str, Any] = {"models": named, "methods": estimators}
            store = Store(
                output,
                {k: {n: described(x) for n, x in v.items()} for k, v in parts.items()} | settings,
            )
            stack.enter_context(store.claimed())
            result.done[:], result.totals[:] = store.resume(result)
        if keep_estimates and (store or output is None):
            full = (*shape, replicates)
            kept = store.estimates(full, bool(result.done.any())) if store else np.empty(full)
            result = replace(result, estimates=kept)
        with jax.enable_x64(True):
            result.done[:], result.totals[:] = _devices.from_first_process(
                (result.done, result.totals)
            )

        devices = list(devices or jax.devices())
        tasks = _tasks(design, named, result, settings, (devices, chunk_size))
        saved = time.monotonic()
        for finished in in_parallel(tasks, _devices.calls_at_once(devices)):
            _add(result, *finished)
            if store and time.monotonic() > saved + _SECONDS_BETWEEN_SAVES:
                store.save(result)
                saved = time.monotonic()
            if progress:
                progress(result.done.mean() / replicates)
        if store:
            store.save(result)
            store.write_table(result)
    return result
