"""Run on a GPU, once the sample is installed."""

import torch
from torch.testing import assert_close

import old_cuda  # isort: skip

torch.manual_seed(0)
a, b = torch.randn(5, 7, device="cuda"), torch.randn(7, 3, device="cuda")
wanted = [
    (a > 0).sum().reshape(1),
    a @ b,
    2 * a @ a.T,
    a[0] @ b,
    torch.outer(a[:, 0], a[0]),
    a @ b,
    a.square().sum().reshape(1),
    a @ b,
    a.flatten().sort().values,
]
assert_close(old_cuda.thc_results(a, b), wanted)

values = torch.arange(64.0, device="cuda") - 10
total = values.sum().item()
expected = [total, 0xAAAAAAAA, -9, 32, 53, -10, total, 5, 25, 4, 8, 2, 6, 1, 0, 0]
assert old_cuda.kernel_results(values).tolist() == expected, old_cuda.kernel_results(values).tolist()

try:
    old_cuda.fail()
except RuntimeError as error:
    assert "invalid argument" in str(error)
else:
    raise AssertionError("THCudaCheck let an error pass")
