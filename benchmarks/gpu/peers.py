"""The same jobs in CuPy and PyTorch. Each does less than pi0jax, and none validates its input."""

import numpy as np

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


def cupy_histograms(cupy, p):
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


class Torch:
    """Each method does one job on the rows `p`, and waits for its result."""

    def __init__(self, torch, p, covariate):
        self.torch, self.p, self.covariate = torch, *map(torch.from_dlpack, (p, covariate))

    def _done(self, result):
        if result.is_cuda:
            self.torch.cuda.synchronize()
        return result

    def _counts(self, places, size):
        one = places.new_ones((), dtype=self.torch.int32)
        return one.new_zeros((len(places), size)).scatter_add_(1, places, one.expand(places.shape))

    def _bins(self):
        return (self.p * 32).long().clamp_(max=31)

    def histogram(self):
        return self._done(self._counts(self._bins(), 32))

    def _storey(self, p):
        return ((p >= 0.5).sum(1, keepdim=True) * (2 / p.shape[1])).clamp_(max=1)

    def _step_up(self, p):
        falling, order = p.sort(descending=True)
        ranks = self.torch.arange(p.shape[1], 0, -1, device=p.device)
        least = (falling * (p.shape[1] / ranks)).cummin(1).values.mul_(self._storey(p))
        return self._done(falling.scatter_(1, order, least))

    def qvalues(self):
        """With Storey's π0."""
        return self._step_up(self.p)

    def pooled(self):
        """EM for the weights of a grid of π0 and of Beta(a, 1) shapes; then the posterior mean."""
        edges, pi0, a = (self.torch.linspace(0, 1, k, device=self.p.device) for k in (33, 41, 13))
        shapes = (edges ** a[1:-1, None]).diff()
        chances = (pi0[:, None, None] / 32 + (1 - pi0[:, None, None]) * shapes).flatten(0, 1)
        likelihood = (self._counts(self._bins(), 32).float() @ chances.log().T).softmax(1)
        weights = likelihood.new_ones(len(chances))
        for _ in range(27):
            weights = weights * (1 / (likelihood @ weights + 1e-30) @ likelihood)
        posterior = likelihood * weights
        return self._done(posterior @ pi0.repeat_interleave(len(shapes)) / posterior.sum(1))

    def covariates(self):
        """q-values with a weight from Storey's π0 in each of 64 groups, which are not smoothed."""
        group = self.covariate.argsort().argsort() * 64 // len(self.covariate)
        counts = self._counts(group * 32 + self._bins(), 64 * 32).unflatten(1, (64, 32))
        nulls = (2 * counts[..., 16:].sum(2) / counts.sum(2)).clamp_(0.01, 0.99)
        odds = (1 - nulls) / nulls
        return self._step_up(self.p * (odds.mean(1, keepdim=True) / odds)[:, group])

    def null(self):
        """The null's sd, from a parabola through the log counts of small scores, as in locfdr."""
        sizes = self.torch.special.ndtri(self.p / 2).abs_()
        counts = self._counts((sizes * 16).clamp_(max=127).long(), 128)[:, :24]
        squares = ((self.torch.arange(24, device=self.p.device) + 0.5) / 16) ** 2
        squares -= squares.mean()
        return self._done((-2 * (counts + 0.5).log() @ squares / (squares @ squares)).rsqrt())

    def sweep(self, sizes, replicates):
        """The mean squared error of Storey's estimate, with 70% nulls and Beta(1, 4) effects."""
        u = self.torch.rand((replicates, sizes), device=self.p.device)
        p = self.torch.where(u < 0.7, u / 0.7, 1 - ((1 - u) / 0.3) ** 0.25)
        return self._done(((self._storey(p) - 0.7) ** 2).mean())
