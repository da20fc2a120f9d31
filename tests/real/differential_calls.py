"""Calls a built release's compiled operators on seeded inputs, and prints the results exactly, as JSON.

    python differential_calls.py FUNCTION SITE DEVICE...

SITE is the unpacked wheel. Where a kernel adds or multiplies with atomics, in no fixed order, its inputs are
small integers or powers of two, so that no order rounds differently.
"""

import json
import runpy
import sys
from pathlib import Path

import torch

# These compare with plain PyTorch, and need a GPU.
REFERENCE_CHECKS = Path(__file__).parents[2] / "benchmarks/releases/checks.py"


def integers(low, high, *shape):
    return torch.randint(low, high, shape).double()


def with_gradients(output, *inputs):
    upstream = integers(-3, 4, *output.shape).to(output)
    return [output, *torch.autograd.grad(output, inputs, upstream)]


def torchsort(device):
    from torchsort import soft_rank, soft_sort

    for function in (soft_rank, soft_sort):
        for regularization in ("l2", "kl"):
            values = (torch.rand(3, 20, device=device) + 0.5).requires_grad_()
            yield from with_gradients(function(values, regularization, 2.0), values)


def inplace_abn(device):
    from inplace_abn.functions import inplace_abn

    for activation in ("leaky_relu", "elu", "identity"):
        images = torch.randn(4, 3, 5, 5, device=device, requires_grad=True)
        weight, bias = (torch.rand(3, device=device, requires_grad=True) for _ in range(2))
        mean, variance = torch.zeros(3, device=device), torch.ones(3, device=device)
        output = inplace_abn(images.clone(), weight, bias, mean, variance, activation=activation)
        yield output.clone()  # the backward pass overwrites it
        yield from (*with_gradients(output, images, weight, bias)[1:], mean, variance)


def lpc(device):
    signal, start = integers(-3, 4, 2, 16).to(device), integers(-3, 4, 2, 3).to(device)
    yield torch.ops.torchlpc.lpc(signal, integers(-1, 2, 2, 16, 3).to(device), start)
    impulse, decay = torch.rand(2, 2, 300, device=device)
    yield torch.ops.torchlpc.scan(impulse, decay, torch.rand(2, device=device))


def chamfer(device):
    from chamferdist.chamfer import knn_points

    first, second = torch.randn(2, 2, 30, 3, device=device)
    yield from knn_points(first, second, K=4)[:2]
    first, second = (integers(-50, 50, 2, 30, 3).float().to(device).requires_grad_() for _ in range(2))
    yield from with_gradients(knn_points(first, second).dists, first, second)


def discounted_cumsum(device):
    from torch_discounted_cumsum import discounted_cumsum_left, discounted_cumsum_right

    for function in (discounted_cumsum_left, discounted_cumsum_right):
        for dtype in (torch.float32, torch.float64):
            rewards = torch.randn(5, 70, device=device, dtype=dtype, requires_grad=True)
            gamma = torch.rand(5, device=device, dtype=dtype, requires_grad=True)
            yield from with_gradients(function(rewards, gamma), rewards, gamma)


def linear_assignment(device):
    from torch_linear_assignment import _backend

    yield torch.tensor(_backend.has_cuda())  # all that it compiles for the CPU
    if device == "cuda":
        yield from _backend.batch_linear_assignment(torch.rand(3, 8, 11, device=device))


def corner_pool(device):
    from cornerpool import BottomPool, LeftPool, RightPool, TopPool

    for pool in (BottomPool, LeftPool, RightPool, TopPool):
        yield pool()(torch.randn(2, 3, 6, 7, device=device))


def scatter(device):
    from torch_scatter import scatter_max, scatter_min, scatter_mul

    index = torch.arange(50, device=device).remainder(7).expand(4, 50).contiguous()
    for dtype in (torch.float32, torch.float64):
        source = torch.randn(4, 50, device=device, dtype=dtype)
        yield from (*scatter_max(source, index, dim=1), *scatter_min(source, index, dim=1))
        factors = (2 ** integers(-2, 3, 4, 50)).to(source).requires_grad_()
        yield from with_gradients(scatter_mul(factors, index, dim=1), factors)


def scatter_and_segment(device):
    from torch_scatter import segment_coo, segment_csr

    yield from scatter(device)
    source = torch.randn(12, 5, device=device, requires_grad=True)
    index, bounds = torch.arange(12, device=device) // 4, torch.tensor([0, 5, 6, 12], device=device)
    for reduction in ("sum", "mean", "max"):
        yield from with_gradients(segment_coo(source, index, reduce=reduction), source)
        yield from with_gradients(segment_csr(source, bounds, reduce=reduction), source)


def spline(device):
    operators = torch.ops.torch_spline_conv
    sizes, is_open = torch.tensor([5, 5]).to(device), torch.tensor([1, 0], dtype=torch.uint8).to(device)
    for degree in (1, 2, 3):
        shapes = [(9, 2), (9, 3), (25, 3, 4)]
        pseudo, features, weight = (torch.rand(shape, device=device, requires_grad=True) for shape in shapes)
        basis, index = operators.spline_basis(pseudo, sizes, is_open, degree)
        output = operators.spline_weighting(features, weight, basis, index)
        yield from (basis, index, *with_gradients(output, pseudo, features, weight))


def correlation(device):
    from spatial_correlation_sampler import spatial_correlation_sample

    first, second = (torch.randn(2, 5, 8, 8, device=device, requires_grad=True) for _ in range(2))
    output = spatial_correlation_sample(first, second, kernel_size=3, patch_size=3, padding=1)
    yield from with_gradients(output, first, second)


def warp_rnnt(device):
    from warp_rnnt import rnnt_loss

    scores = torch.randn(2, 6, 4, 5, device=device).log_softmax(-1).requires_grad_()
    labels = torch.tensor([[1, 3, 2], [4, 1, 1]], dtype=torch.int32, device=device)
    for gather in (False, True):
        loss = rnnt_loss(scores, labels, labels.new_tensor([6, 5]), labels.new_tensor([3, 2]), gather=gather)
        yield from with_gradients(loss, scores)


def iso_surface(device):
    from diso import DiffDMC, DiffMC

    for dtype in (torch.float32, torch.float64):
        grid = torch.randn(6, 6, 6, device=device, dtype=dtype)
        yield from DiffMC(dtype)(grid)
        yield from DiffDMC(dtype)(grid, return_quads=True)


def main(function, site, *devices):
    sys.path.insert(0, site)
    for library in sorted(Path(site).rglob("*.so")):
        torch.ops.load_library(library)
    checks = runpy.run_path(str(REFERENCE_CHECKS))
    results = {}
    for device in devices:
        torch.manual_seed(0)
        for number, value in enumerate(globals()[function](device)):
            assert value.numel() and value.isfinite().all(), f"result {number} on {device} is {value}"
            results[f"{device} {number}"] = [str(value.dtype), repr(value.tolist())]
    if "cuda" in devices and function in checks:
        checks[function]()
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
