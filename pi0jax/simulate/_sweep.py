"""Run estimators over models, sizes and replicates."""

import itertools
import json
import math
import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import jax
import numpy as np

from pi0jax._api.estimate import checked_level
from pi0jax._estimators.base import Estimator
from pi0jax._estimators.names import Method, method_name
from pi0jax._kernels.threads import in_parallel
from pi0jax._math.options import check_option, whole_number
from pi0jax._summary.learner import sees_batch
from pi0jax.simulate import _devices, _processes, _record, _truth
from pi0jax.simulate._cell import Design, Source
from pi0jax.simulate._grid import Grid, gathered
from pi0jax.simulate._methods import as_sweep_method
from pi0jax.simulate._model import Model
from pi0jax.simulate._result import Sweep
from pi0jax.simulate._store import Store
from pi0jax.simulate._totals import FDR_TOTALS, TOTALS, Replicates, added, tallied

MOST_REPLICATES = 2**31 - 1
MOST_COUNTED = 10**12
MOST_IN_A_BATCH = 100_000
MOST_ROWS = 10**6
_MOST_ESTIMATES_IN_MEMORY = 2**28

type Models = Model | Mapping[str, Model] | Iterable[Model | Mapping[str, Model]]
type _Method = Method | float
type Methods = _Method | Mapping[str, _Method] | Iterable[_Method | Mapping[str, _Method]]


def _named_models(models: Models) -> Grid[Model]:
    named = gathered(models, repr, "{} #{}")
    if not named or not all(isinstance(model, Model) for model in named.values()):
        raise TypeError("models must be a model of pi0jax.simulate, or a list or dict of them")
    return named


def _named_methods(methods: Methods) -> Grid[Estimator]:
    named = gathered(methods, lambda x: str(x) if isinstance(x, Real) else method_name(x), "{}_{}")
    if not named:
        raise ValueError("methods must not be empty")
    return replace(named, entries={name: as_sweep_method(x) for name, x in named.items()})


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _fdr_levels(fdr: float | Iterable[float] | None) -> tuple[float, ...]:
    levels = [] if fdr is None else _listed(fdr)
    check_option("fdr", fdr, lambda _: fdr is None or levels, "one or more levels")
    for level in levels:
        check_option("fdr", level, lambda x: isinstance(x, Real) and 0 < x < 1, "between 0 and 1")  # type: ignore[operator]
    return tuple(dict.fromkeys(map(float, levels)))


def _checked_batch(batch: int | None, methods: Grid[Estimator], replicates: int) -> int | None:
    learners = [name for name, method in methods.items() if sees_batch(method)]
    if batch is None and learners:
        raise ValueError(
            f"{learners[0]} learns from a batch of data sets, so its error depends on how many; "
            "state that, as in batch=200"
        )
    if batch is None:
        return None
    batch = whole_number("batch", batch, 1, MOST_IN_A_BATCH)
    if replicates % batch:
        raise ValueError(f"replicates must be a multiple of batch, got {replicates} and {batch}")
    return batch if learners else None


def _cell_key(seed: int, name: str, n: int) -> np.ndarray:
    """Adding a model or a size leaves the draws of the others as they were."""
    return np.random.SeedSequence([seed, zlib.crc32(name.encode()), n]).generate_state(2)


class _Chunk(NamedTuple):
    """Replicates of one cell, from the one numbered `begin` on."""

    cell: tuple[int, int]
    begin: int
    found: Replicates


@dataclass(frozen=True)
class _Job:
    design: Design
    models: Grid[Model]
    seed: int
    replicates: int
    devices: list[Any]
    chunk_size: int | None

    def tasks(self, result: Sweep) -> Iterator[Callable[[], _Chunk]]:
        """Each runs some blocks of one cell."""
        design, most = self.design, _devices.BLOCKS_PER_CALL * len(self.devices)
        # A setting made by a `with` statement would not reach the other threads.
        partitionable = jax.config.jax_threefry_partitionable

        def run(cell: tuple[int, int], source: Source, size: int, begin: int, end: int) -> _Chunk:
            name, first = result.models[cell[0]], begin // size
            arguments = (source, size, _cell_key(self.seed, name, result.sizes[cell[1]]))
            with jax.enable_x64(True), jax.threefry_partitionable(partitionable):
                blocks = _devices.run_blocks(
                    self.devices, arguments, first, -(-end // size) - first
                )
            wanted = slice(begin - first * size, end - first * size)
            return _Chunk(cell, begin, design.in_order(blocks, wanted, name))

        for (i, model), (j, n) in itertools.product(
            enumerate(self.models.values()), enumerate(result.sizes)
        ):
            if (begin := int(result.done[i, j])) == self.replicates:
                continue
            size, source = design.block_size(model, n), design.source(model, n)
            step = size * min(most, -(-(self.chunk_size or size * most) // size))
            while begin < self.replicates:
                end = min(begin // size * size + step, self.replicates)
                yield partial(run, (i, j), source, size, begin, end)
                begin = end

    def chunks(self, result: Sweep) -> Iterator[_Chunk]:
        n = max(result.sizes)
        numbers = max(self.design.numbers_per_replicate(x, n) for x in self.models.values())
        numbers *= self.design.batch or 1
        return in_parallel(self.tasks(result), _devices.calls_at_once(self.devices, numbers))


def _add(result: Sweep, chunk: _Chunk) -> None:
    cell, begin, found = chunk
    result.totals[cell] = added(result.totals[cell], found.terms(result.pi0[cell[0]]), result.batch)
    if found.false is not None:
        result.fdr_totals[cell] = added(result.fdr_totals[cell], found.fdr_terms(), result.batch)
        proportions = found.proportions.reshape(-1, len(found.effects))
        for tally, values in zip(result.proportions[cell].flat, proportions, strict=True):
            tally.update(tallied(values))
    result.done[cell] = end = begin + found.pi0.shape[-1]
    if result.estimates is not None and result.estimates.flags.writeable:
        result.estimates[*cell, :, begin:end] = found.pi0


def _empty(models: Grid[Model], methods: Grid[Estimator], settings: dict[str, Any]) -> Sweep:
    sizes, fdr = settings["sizes"], settings["fdr"]
    shape = (len(models), len(sizes), len(methods), 0 if fdr is None else np.size(fdr))
    pi0, delta = np.array([_truth.estimand(model) for model in models.values()]).T
    return Sweep(
        tuple(models),
        sizes,
        tuple(methods),
        pi0,
        delta,
        done=np.zeros(shape[:2], np.int64),
        totals=np.zeros((*shape[:3], len(TOTALS))),
        fdr_totals=np.zeros((*shape, len(FDR_TOTALS))),
        proportions=_record.tallies([[]] * np.prod(shape), shape),
        fdr_level=fdr,
        batch=settings["batch"],
        model_parameters=tuple(models.parameters.values()),
        method_parameters=tuple(methods.parameters.values()),
    )


def _as_in_the_first_process(result: Sweep, configuration: _record.Record) -> Sweep:
    own = _record.as_record(result, configuration, np.zeros(0))
    first = _processes.from_first(own)
    with _processes.failing_together():
        for key in ("pi0jax", "random", "configuration"):
            if json.dumps(first[key]) != json.dumps(own[key]):
                raise ValueError(f"the processes do not run the same sweep ({key} differs)")
    return replace(_record.as_sweep(first), estimates=result.estimates)


def _run(
    job: _Job,
    result: Sweep,
    configuration: _record.Record,
    output: str | os.PathLike[str] | None,
    progress: Callable[[float], None] | None,
) -> Sweep:
    store = Store(output, configuration) if output is not None and not jax.process_index() else None
    with ExitStack() as stack:
        with _processes.failing_together():
            if store:
                stack.enter_context(store.opened(result))
                result = store.sweep
        if jax.process_count() > 1:
            shared = _as_in_the_first_process(result, configuration)
            result = result if store else shared
        for chunk in job.chunks(result):
            with _processes.failing_together():
                _add(result, chunk)
                if store:
                    store.note(chunk.cell, chunk.begin, chunk.found.pi0)
                if progress:
                    progress(result.done.mean() / job.replicates)
        with _processes.failing_together():
            if store:
                store.finish()
    return result


def sweep(
    models: Models,
    *,
    sizes: int | Iterable[int],
    methods: Methods = "auto",
    replicates: int = 1000,
    seed: int = 0,
    level: float = 0.95,
    fdr: float | Iterable[float] | None = None,
    batch: int | None = None,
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
        models, methods: one, a dict that names them, a `grid`, or a list of those. A method may
            also be a number, which is taken as π0, or "bh" for Benjamini and Hochberg's 1.
        sizes: the numbers of p-values per data set.
        level: of the intervals whose coverage is measured.
        fdr: also measure the FDR and the power of q-values, at one level or at each of several.
        batch: how many replicates `pooled` sees in one call. It must divide `replicates`.
        keep_estimates: keep every estimate in `Sweep.estimates`.
        output: a folder for the results. A run that was stopped resumes there, and one that
            asks for more replicates adds them.
        chunk_size: at most about this many replicates run per call. It changes no result.
        devices: by default all, those of other processes included.
        progress: is called with the share done.
    """
    named = _named_models(models)
    estimators = _named_methods(methods)
    levels = _fdr_levels(fdr)
    sizes = tuple(
        dict.fromkeys(whole_number("each size", n, 1, MOST_COUNTED) for n in _listed(sizes))
    )
    check_option("sizes", sizes, len, "one or more numbers")
    replicates = whole_number("replicates", replicates, 1, MOST_REPLICATES)
    seed = whole_number("seed", seed, 0, 2**63 - 1)
    level = checked_level(level)
    settings: dict[str, Any] = {
        "sizes": sizes,
        "replicates": replicates,
        "seed": seed,
        "level": level,
        "fdr": levels[0] if isinstance(fdr, Real) else levels or None,
        "keep_estimates": bool(keep_estimates),
        "batch": _checked_batch(batch, estimators, replicates),
    }
    if chunk_size is not None:
        chunk_size = whole_number("chunk_size", chunk_size, 1, MOST_REPLICATES)
    shape = (len(named), len(sizes), len(estimators))
    if math.prod(shape) * max(len(levels), 1) > MOST_ROWS:
        raise ValueError(f"the table of a sweep can have at most {MOST_ROWS:,} rows")
    design = Design.of(list(estimators.values()), level, levels, settings["batch"])
    for name, model in named.items():
        design.check(name, model, max(sizes))
    in_memory = keep_estimates and output is None
    if in_memory and math.prod(shape) * replicates > _MOST_ESTIMATES_IN_MEMORY:
        raise ValueError("too many estimates to keep in memory; pass output= to keep them on disk")
    job = _Job(design, named, seed, replicates, list(devices or jax.devices()), chunk_size)
    result = _empty(named, estimators, settings)
    if in_memory:
        result = replace(result, estimates=np.empty((*shape, replicates)))
    if output is not None or jax.process_count() > 1:
        parts: dict[str, Grid[Any]] = {"models": named, "methods": estimators}
        described = {k: {n: _record.described(x) for n, x in v.items()} for k, v in parts.items()}
        settings = described | settings
    return _run(job, result, settings, output, progress)
