"""Every function through every interface, at many shapes and on awkward input."""

import tempfile
from functools import partial

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

import pi0jax
from benchmarks.files import command_statement
from benchmarks.harness import best, in_fresh_process, p_values, seconds, table
from benchmarks.main import one_read
from benchmarks.matrix import jobs, peers
from benchmarks.memory import peak_memory

SHAPES = [(1, 3000), (100_000, 200), (4096, 10_000), (1, 10**8), (777, 4321)]
HEADER = ["", "first call, s", "ns a value", "reads", "peak MB", "fastest peer", "× peer"]

_PEER_COMMAND = """
import contextlib, pandas as pd, py_qvalue
def pi0(p):
    with contextlib.suppress(ValueError):
        return py_qvalue.pi0est(p.to_numpy())["pi0"]
pd.read_{ending}({path!r}).groupby("gene").p.apply(pi0).to_csv({path!r} + ".out")"""


def _row(name, call, size, read, peer):
    """`read` is the time for one value."""
    (first, _), memory = peak_memory(partial(seconds, call))
    warm = min(seconds(call)[0] for _ in range(int(np.clip(0.5 / first, 1, 200))))
    warm = min(warm, best(call, 0.3)) if warm < 0.3 else warm
    peer_time, library = peer
    return (
        name,
        first,
        warm / size * 1e9,
        warm / size / read,
        round(memory, 0),
        library,
        peer_time / warm,
    )


def functions(p):
    read = one_read(p) / p.size
    for name, call, rows in jobs.functions(p):
        yield _row(name, call, rows.size, read, peers.fastest(name, rows))


def interfaces(p):
    row = partial(_row, size=p.size, read=one_read(p) / p.size)
    for name, (function, grouped) in jobs.ON_ANY_INPUT.items():
        peer, uneven = peers.fastest(name, p), peers.fastest(name, p, batched=False)
        for form, given, options in jobs.inputs(p):
            own = uneven if form in ("ragged list", "Arrow table") else peer
            if form in ("axis=0", "sorted", "heavily tied"):
                own = peers.fastest(name, given.T if options else given)
            elif form == "half missing":  # the peer gets only as many values as are present
                own = peers.fastest(name, p[:, : p.shape[1] // 2], batched=False)
            yield row(f"{name}, {form}", partial(function, given, **options), peer=own)
        yield row(f"{name}, under jit", jobs.under_jit(function, p), peer=peer)
        for form, labels in jobs.group_labels(p):
            own = peers.grouped(name, p.ravel(), labels) if "shuffled" in form else uneven
            yield row(f"{name}, {form}", partial(grouped, p.ravel(), labels), peer=own)


def _command(shape):
    p, ending = p_values(shape), "csv" if np.prod(shape) < 10**7 else "parquet"
    columns = pa.table({"gene": next(jobs.group_labels(p))[1], "p": p.ravel()})
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/long.{ending}"
        (csv.write_csv if ending == "csv" else parquet.write_table)(columns, path)
        ours, _, memory = in_fresh_process("", command_statement(path))
        peer = np.nan
        if peers.has("py_qvalue"):
            peer = in_fresh_process("", _PEER_COMMAND.format(path=path, ending=ending))[0]
    return f"{shape[0]:,} × {shape[1]:,}, {ending}", ours, memory, peer / ours


def scaling():
    calls = {name: partial(pi0jax.estimate, method=name) for name in pi0jax.METHODS}
    calls |= {f.__name__: f for f in (pi0jax.qvalues, pi0jax.local_fdr, pi0jax.density.fit)}
    calls["an empirical null"] = partial(pi0jax.estimate, null="empirical")
    for side in ("covariates", "weights"):
        calls[side] = lambda p, side=side: pi0jax.qvalues(p, **{side: np.arange(1, p.shape[1] + 1)})
    arrays = [p_values(shape) for shape in [(400, 10_000), (4000, 10_000), (400, 100_000)]]
    for name, call in calls.items():
        base, *larger = (best(partial(call, p), 0.5) for p in arrays)
        yield name, *(time / base for time in larger)


def run():
    for shape in SHAPES:
        p, size = p_values(shape), f"{shape[0]:,} × {shape[1]:,}"
        table(f"Functions, NumPy float64, {size}", HEADER, functions(p))
        table(f"Interfaces, {size}", HEADER, interfaces(p))
    header = ["", "seconds", "peak MB", "× pandas and py-qvalue"]
    table("pi0jax estimate --by, imports included", header, map(_command, SHAPES))
    table("Time for ten times 400 × 10,000", ["", "in rows", "in length"], scaling())
