"""The main job on a GPU, beside histograms in CuPy and PyTorch that only count."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import pi0jax
from benchmarks.harness import best, check, optional, table, timed
from pi0jax._kernels import mosaic, profile

SHAPE = (16_384, 65_536)

# A hand-written kernel, with one histogram per warp in shared memory.
_CUDA = r"""
extern "C" __global__ void count(const float4* p, int quads, int* out) {
    __shared__ int bins[8][32];
    int* own = bins[threadIdx.x / 32];
    own[threadIdx.x % 32] = 0;
    __syncthreads();
    for (int i = threadIdx.x; i < quads; i += 256) {
        float4 v = p[(size_t)blockIdx.x * quads + i];
        float four[4] = {v.x, v.y, v.z, v.w};
        for (float x : four) atomicAdd(own + min((int)(x * 32), 31), 1);
    }
    __syncthreads();
    atomicAdd(out + blockIdx.x * 32 + threadIdx.x % 32, own[threadIdx.x % 32]);
}"""


def _cupy_histograms(cupy, p):
    x, (rows, length) = cupy.from_dlpack(p), p.shape
    raw = cupy.RawKernel(_CUDA, "count")
    scatter = cupy.ElementwiseKernel(
        "float32 x, int32 length",
        "raw int32 out",
        "atomicAdd(&out[i / length * 32 + min((int)(x * 32), 31)], 1)",
    )

    def counted(launch):
        def call():
            out = cupy.zeros((rows, 32), cupy.int32)
            launch(out)
            cupy.cuda.Device().synchronize()
            return out

        return call

    yield "CuPy, atomic adds", counted(lambda out: scatter(x, length, out))
    yield (
        "CuPy, CUDA C kernel",
        counted(lambda out: raw((rows,), (256,), (x, np.int32(length // 4), out))),
    )


def _torch_histograms(torch, p):
    x, ones = torch.from_dlpack(p), torch.ones((), dtype=torch.int32, device="cuda").expand(p.shape)

    def by_scatter():
        out = torch.zeros((len(x), 32), dtype=torch.int32, device="cuda")
        out.scatter_add_(1, (x * 32).long().clamp_(max=31), ones)
        torch.cuda.synchronize()
        return out

    yield "PyTorch, scatter_add", by_scatter


def _main_job(p):
    read = min(best(lambda f=f: f(p)) for f in (jax.jit(lambda x: x.sum(1)), jax.jit(jnp.max)))

    def row(name, first, warm):
        return name, first, warm * 1e3, p.nbytes / warm / 1e9, 100 * read / warm

    yield row("one read", np.nan, read)
    sample = np.asarray(p[:64])
    for name in ("auto", "celisse_robin"):
        first, warm, fit = timed(lambda m=name: pi0jax.estimate(p, m))
        check(fit.pi0, pi0jax.estimate(sample, name).pi0, 1e-3)
        yield row(f"pi0jax, {name}", first, warm)
    first, warm, summary = timed(lambda: pi0jax.summarize(p))
    check(summary.counters, pi0jax.summarize(sample).counters, 0)
    yield row("pi0jax, summarize", first, warm)
    if mosaic.is_possible():
        encode = partial(profile.encode, in_mosaic=True)
        first, warm, (counters, _) = timed(
            partial(jax.jit(mosaic.count_rows, static_argnums=1), p, encode)
        )
        check(counters, summary.counters, 0)
        yield row("pi0jax, the Mosaic kernel alone", first, warm)
    expected = np.array([np.histogram(row, 32, (0, 1))[0] for row in sample])
    for name, histograms in (("cupy", _cupy_histograms), ("torch", _torch_histograms)):
        if library := optional(name):
            for label, call in histograms(library, p):
                first, warm, counts = timed(call)
                check(counts[:64].tolist(), expected, 0)
                yield row(label, first, warm)


def _other_jobs(p):
    part = p[:4096, :10_000]
    soft = jax.jit(jax.grad(lambda x: pi0jax.estimate(x, differentiable=True).pi0.sum()))
    for name, call in {
        "auto": lambda: pi0jax.estimate(part),
        "one_step": lambda: pi0jax.estimate(part, "one_step"),
        "qvalues": lambda: pi0jax.qvalues(part),
        "pooled": lambda: pi0jax.estimate(part, "pooled"),
        "qvalues with a covariate": lambda: pi0jax.qvalues(part, covariates=p[-1, :10_000]),
        "an empirical null": lambda: pi0jax.estimate(part, null="empirical"),
        "auto with its gradient": lambda: soft(part),
    }.items():
        first, warm, _ = timed(call, 0.3)
        yield f"{name}, 4096 × 10,000", first, warm * 1e3
    model = pi0jax.simulate.PAPER["1a"]
    first, warm, _ = timed(lambda: pi0jax.simulate.sweep(model, sizes=10**6, replicates=10**6), 0.3)
    yield "sweep of auto, a million replicates at n = 10⁶", first, warm * 1e3


def run():
    if jax.default_backend() != "gpu":
        print("\nNo GPU is present, so the GPU benchmark is skipped.")
        return
    u = jax.random.uniform(jax.random.key(0), SHAPE)
    p = jnp.where(jnp.arange(SHAPE[1]) % 5 == 0, u**4, u)
    del u
    rows = list(_main_job(p))
    table("16,384 × 65,536 float32", ["", "first call, s", "ms", "GB/s", "% of one read"], rows)
    table("Other jobs", ["", "first call, s", "ms"], _other_jobs(p))
    _, first, _, _, share = next(row for row in rows if row[0] == "pi0jax, auto")
    print("\nThe main job's answers agreed with the CPU's.")
    print(f"auto reaches {share:.0f}% of one read's speed; the goal is 60%.")
    print(f"Its first call took {first:.1f} s; the goal is 5 s.")
