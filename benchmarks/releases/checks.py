"""Compares the operations of installed releases with plain PyTorch, on a GPU."""

import unittest

import torch
from torch.testing import assert_close

torch.manual_seed(0)
torch.backends.cudnn.allow_tf32 = False


def scatter():
    import torch_scatter

    for device in ("cpu", "cuda"):
        for dtype in (torch.float32, torch.float64):
            source = torch.rand(4, 50, device=device, dtype=dtype) + 0.5
            index = torch.arange(50, device=device).remainder(7).expand(4, 50).contiguous()
            start = source.new_zeros(4, 7)
            for name, reduction in (("max", "amax"), ("mul", "prod")):
                got = getattr(torch_scatter, f"scatter_{name}")(source, index, dim=1)
                wanted = start.scatter_reduce(1, index, source, reduction, include_self=False)
                assert_close(got[0] if name == "max" else got, wanted)
            most, where = torch_scatter.scatter_max(source, index, dim=1)
            assert_close(source.gather(1, where), most)


def sparse():
    from torch_sparse import SparseTensor

    dense, other = torch.randn(20, 30, device="cuda").relu(), torch.randn(30, 8, device="cuda")
    assert_close(SparseTensor.from_dense(dense) @ other, dense @ other)


def cluster():
    from torch_cluster import knn

    points, queries = torch.randn(100, 3, device="cuda"), torch.randn(9, 3, device="cuda")
    assert_close(knn(points, queries, 1)[1], torch.cdist(queries, points).argmin(1))


def fast_transformers():
    from fast_transformers.causal_product import causal_dot_product

    q, k, v = (torch.rand(2, 2, 40, 32, device="cuda") for _ in range(3))
    assert_close(causal_dot_product(q, k, v), (q @ k.mT).tril() @ v, rtol=1e-4, atol=1e-3)


def neural_renderer():
    """A silhouette is the set of pixel centres inside the triangle."""
    import neural_renderer as renderer

    size = 64
    corners = torch.tensor([[-0.71, -0.63], [0.83, -0.41], [0.07, 0.77]], device="cuda")
    face = torch.cat([corners, torch.ones(3, 1, device="cuda")], 1)
    faces = torch.stack([face, face.flip(0)])[None].requires_grad_()
    image = renderer.rasterize_silhouettes(faces, size, anti_aliasing=False)[0]
    centres = (2 * torch.arange(size, device="cuda") + 1 - size) / size
    y, x = torch.meshgrid(centres, centres, indexing="ij")
    edges = zip(corners, corners.roll(-1, 0), strict=True)
    inside = torch.stack([(b[0] - a[0]) * (y - a[1]) >= (b[1] - a[1]) * (x - a[0]) for a, b in edges]).all(0)
    assert inside.sum() > 500 and any(torch.equal(image > 0, one) for one in (inside, inside.flip(0)))
    (-image.sum()).backward()
    assert faces.grad.isfinite().all() and faces.grad.abs().sum() > 0


def warp_rnnt():
    """Its own tests, and the forward recursion of the transducer."""
    import warp_rnnt

    frames, labels = 6, torch.tensor([[1, 3, 2]], dtype=torch.int32, device="cuda")
    scores = torch.randn(1, frames, 4, 5, device="cuda").log_softmax(-1).requires_grad_()
    alpha = {(0, 0): scores.new_zeros(())}
    for t in range(frames):
        for u in range(4):
            ways = [alpha[t - 1, u] + scores[0, t - 1, u, 0]] if t else []
            ways += [alpha[t, u - 1] + scores[0, t, u - 1, labels[0, u - 1]]] if u else []
            alpha[t, u] = torch.stack(ways).logsumexp(0) if ways else alpha[0, 0]
    wanted = -(alpha[frames - 1, 3] + scores[0, -1, 3, 0])
    got = warp_rnnt.rnnt_loss(scores, labels, labels.new_tensor([frames]), labels.new_tensor([3]))[0]
    assert_close(got, wanted)
    assert_close(torch.autograd.grad(got, scores), torch.autograd.grad(wanted, scores), rtol=1e-4, atol=1e-5)
    own = unittest.TextTestRunner().run(unittest.defaultTestLoader.loadTestsFromName("warp_rnnt.test"))
    assert own.testsRun and own.wasSuccessful()


def dcn_v2():
    import _ext
    from torchvision.ops import deform_conv2d

    shapes = [(2, 4, 9, 9), (6, 4, 3, 3), (6,), (2, 18, 9, 9), (2, 9, 9, 9)]
    inputs = [torch.randn(shape, device="cuda", requires_grad=True) for shape in shapes]
    image, weight, bias, offset, mask = inputs
    geometry = (3, 3, 1, 1, 1, 1, 1, 1, 1)
    wanted = deform_conv2d(image, offset, weight, bias, padding=1, mask=mask)
    upstream = torch.randn_like(wanted)
    gradients = torch.autograd.grad(wanted, (image, offset, mask, weight, bias), upstream)
    with torch.no_grad():
        assert_close(_ext.dcn_v2_forward(*inputs, *geometry), wanted, rtol=1e-4, atol=1e-4)
        assert_close(
            _ext.dcn_v2_backward(*inputs, upstream, *geometry), list(gradients), rtol=1e-3, atol=1e-3
        )


def torchsort():
    import torchsort

    values = torch.tensor([[8.0, 0.0, 5.0]], device="cuda")
    assert torchsort.soft_rank(values).tolist() == [[3.0, 1.0, 2.0]]


def correlation():
    from spatial_correlation_sampler import spatial_correlation_sample

    first, second = torch.randn(2, 2, 5, 8, 8, device="cuda")
    assert_close(spatial_correlation_sample(first, second)[:, 0, 0], (first * second).sum(1))
