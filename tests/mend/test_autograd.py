"""Old-style autograd Functions run again, with the right gradients."""

import runpy
from types import SimpleNamespace

import pytest
from support import extension_project, write_files

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:.*should not be instantiated")

SOURCE = """
    '''Operators.'''
    from torch.autograd import Function
    from torch.autograd.function import InplaceFunction, once_differentiable

    class Product(Function):
        def __init__(self, scale=1):
            super(Product, self).__init__()
            self.scale = scale
        def forward(self, x, y, shift=0, *, power=1):
            self.save_for_backward(x, y)
            self.size = x.numel()
            return x * y * self.scale**power * self.size + shift
        @once_differentiable
        def backward(self, grad):
            (x, y), factor = self.saved_variables, grad * self.scale * self.size
            self.needed = self.needs_input_grad
            return factor * y, factor * x

    class Base(Function):
        def __init__(self): self.sign = -1
    class Largest(Base):
        def forward(self, x):
            self.save_for_backward(x)
            index = x.argmax().double()
            self.mark_non_differentiable(index)
            return self.sign * x.max(), index
        def backward(self, grad, _):
            (x,) = self.saved_tensors
            return self.sign * grad * (x == x.max())

    class Double(InplaceFunction):
        def forward(self, x):
            assert self.inplace
            self.mark_dirty(x)
            return x.mul_(2)
        def backward(self, grad): return grad * 2
"""


@pytest.fixture
def ops(mend):
    assert not mend({"ops.py": SOURCE}).remaining
    return SimpleNamespace(**runpy.run_path(mend.folder / "ops.py"))


def values(*numbers):
    return torch.tensor(numbers, dtype=torch.float64, requires_grad=True)


def test_it_raises_before(tmp_path):
    old = runpy.run_path(write_files(tmp_path, {"ops.py": SOURCE}) / "ops.py")

    with pytest.raises(RuntimeError, match="Legacy autograd function"):
        old["Product"]()(values(1), values(2))


def test_values_and_gradients_with_keyword_arguments(ops):
    x, y = values(1, 2), values(3, 5)

    assert ops.Product(scale=3)(x, shift=1, y=y, power=2).tolist() == [55, 181]
    assert torch.autograd.gradcheck(lambda x, y: ops.Product(scale=3)(y=y, x=x), (x, y))


def test_one_instance_keeps_the_state_of_each_call(ops):
    product, inputs = ops.Product(), [values(1), values(2), values(1, 2, 3)]

    sum(product(x, x.detach()).sum() for x in inputs).backward()

    assert [x.grad.tolist() for x in inputs] == [[1], [2], [3, 6, 9]]
    assert (product.size, product.needed) == (3, (True, False))


def test_backward_sees_what_was_set_on_the_instance_after_forward(ops):
    product, x = ops.Product(), values(1)
    result = product(x, values(2))

    product.scale = 10
    result.backward()

    assert x.grad.tolist() == [20]


def test_subclasses_several_results_and_changes_in_place(ops):
    x = values(1, 4, 2)

    largest, index = ops.Largest()(ops.Double(inplace=True)(x.clone()))
    largest.backward()

    assert (largest.item(), index.item(), index.requires_grad) == (-8, 1, False)
    assert x.grad.tolist() == [0, -2, 0]


def test_a_direct_call_of_forward_still_works(ops):
    assert ops.Product(2).forward(values(3), values(4)).tolist() == [24]


def test_functions_that_work_are_left_alone(mend):
    source = """
        from torch.autograd import Function
        class Applied(Function):
            def forward(self, x): return x
        class New(Function):
            @staticmethod
            def forward(ctx, x): return x
    """

    assert not mend({"a.py": source, "b.py": "import a\nf = a.Applied.apply"}).files
    assert not mend({"a.py": SOURCE}, torch=(1, 4)).files


def test_install_mends_them_although_the_build_succeeds(target, tmp_path):
    files = {"demo/ops.py": SOURCE, "demo/other.py": "import collections\nf = lambda: collections.Set"}

    result = target.install(extension_project(tmp_path / "p", "demo", files=files), "--plain")

    assert {mend["file"] for mend in result.package["mends"]} == {"demo/ops.py"}
    code = "x = torch.ones(1, requires_grad=True); ops.Product(3)(x, x).backward(); print(x.grad.item())"
    assert target.evaluate(f"import torch; from demo import ops; {code}") == "6.0"
