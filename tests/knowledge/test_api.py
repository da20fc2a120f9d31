from __future__ import annotations

import pytest

from extsmith.knowledge import api
from extsmith.knowledge.api import Lifetime, StdFeature
from extsmith.knowledge.files import DATA
from extsmith.model.version import Version, dotted


def span(lifetime: Lifetime | None) -> str | None:
    """Such as "1.8..", "..1.11", or ".." for always."""
    return f"{dotted(lifetime.added or ())}..{dotted(lifetime.removed or ())}" if lifetime else None


@pytest.mark.parametrize(
    ("include", "expected"),
    [
        ("THC/THC.h", "..1.11"),
        ("<THC/THC.h>", "..1.11"),
        ("THC\\THC.h", "..1.11"),
        ("THC/THCAtomics.cuh", ".."),
        ("ATen/cuda/CUDAGraphsUtils.cuh", "1.8.."),
        ("ATen/ops/empty.h", "1.11.."),
        ("torch/library.h", "1.6.."),
        ("torch/torch.h", ".."),
        ("torch/extension.h", ".."),
        ("torch/no_such_header.h", None),
        ("fmt/format.h", None),
    ],
)
def test_torch_header(include: str, expected: str | None) -> None:
    assert span(api.torch_header(include)) == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("AT_CHECK", "..1.5"),
        ("TORCH_CHECK", "1.2.."),
        ("THCState", "..1.11"),
        ("THCudaCheck", "..1.11"),
        ("THCudaTensor_size", "..1.10"),  # pasted together in a generic header
        ("torch::kFloat8_e4m3fn", "2.1.."),  # made by a macro in c10, then aliased
        ("c10::ScalarType::BFloat16", "1.2.."),
        ("at::Tensor::const_data_ptr", "2.1.."),
        ("const_data_ptr", "2.1.."),
        ("Tensor::const_data_ptr", "2.1.."),
        ("c10::variant", "1.4..2.2"),
        ("c10::cuda::SetDevice(int)", "2.1.."),
        ("at::Tensor::no_such_member", None),
        ("at::AT_CHECK", None),
        ("std::optional", None),
        ("snprintf", None),  # TH once defined it for Windows
    ],
)
def test_torch_name(name: str, expected: str | None) -> None:
    assert span(api.torch_name(name)) == expected


@pytest.mark.parametrize(
    "name",
    [
        "at::Tensor::data_ptr",  # moved to a base class
        "torch::Tensor::data_ptr<float>() const",
        "torch::autograd::Variable::grad",  # the class became an alias
        "c10::optional",  # became a using-declaration
        "c10::optional::has_value",  # of a class that is no longer torch's
        "at::cuda::getCurrentCUDAStream",  # moved behind a using-directive
        "at::IntList",  # declared by a macro for years
        "torch::nn::RNN",
        "torch::zeros",
        "at::kFloat",
        "at::ScalarType::Half",
        "AT_DISPATCH_FLOATING_TYPES",
    ],
)
def test_a_name_that_moved_is_never_absent(name: str) -> None:
    lifetime = api.torch_name(name)
    assert lifetime
    assert [release for release, present in lifetime.history if not present] == []


def test_cuda_only() -> None:
    def cuda_only(lifetime: Lifetime | None) -> bool | None:
        return lifetime.cuda_only if lifetime else None

    assert cuda_only(api.torch_header("c10/cuda/impl/cuda_cmake_macros.h")) is True
    assert cuda_only(api.torch_header("c10/cuda/CUDAStream.h")) is False
    assert cuda_only(api.torch_name("at::cuda::getCurrentCUDAStream")) is True
    assert cuda_only(api.torch_name("at::Tensor::is_cuda")) is False


@pytest.mark.parametrize(
    ("version", "expected"),
    [((1, 10, 2), True), ((1, 11), False), ((2,), False), ((1,), None), ((0, 4), None), ((99, 0), None)],
)
def test_present_in(version: Version, expected: bool | None) -> None:
    lifetime = api.torch_header("THC/THC.h")
    assert lifetime
    assert lifetime.present_in(version) is expected


def test_a_header_that_came_back() -> None:
    lifetime = api.torch_header("ATen/core/VariableHooksInterface.h")
    assert lifetime
    assert span(lifetime) == ".."
    assert [lifetime.present_in((1, minor)) for minor in (1, 2, 4)] == [True, False, True]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("cudaDeviceProp::clockRate", "..13.0"),
        ("cudaDeviceProp::major", ".."),
        ("cub::Sum", "..13.0"),
        ("cub::DeviceReduce::Sum", ".."),
        ("thrust::identity", "..13.0"),
        ("thrust::plus", ".."),
        ("cuda::atomic", ".."),
        ("cuda::std::tuple", ".."),
        ("::texture", "..12.0"),
        ("cudaBindTexture", "..12.0"),
        ("__nv_fp8_e4m3", "11.8.."),
        ("cuTensorMapEncodeTiled", "12.0.."),
        ("cusparseScsrmm", "..11.0"),
        ("cudaMallocAsync", "11.2.."),
        ("cudaNoSuchCall", None),
        ("std::atomic", None),
        ("cuda::std::regex_match", None),  # shipped for years, in a file that nothing included
    ],
)
def test_cuda_name(name: str, expected: str | None) -> None:
    assert span(api.cuda_name(name)) == expected


@pytest.mark.parametrize(
    ("include", "expected", "component"),
    [
        ("cuda_runtime.h", "..", "cudart"),
        ("cuda_bf16.h", "11.0..", "cudart"),
        ("cuda_fp8.h", "11.8..", "cudart"),
        ("nvfunctional", "..", "cudart"),
        ("cusparse.h", "..", "cusparse"),
        ("cuda/std/type_traits", "..", "cccl"),
        ("nvToolsExt.h", "..12.9", "nvtx"),
        ("cudnn.h", None, None),
    ],
)
def test_cuda_header(include: str, expected: str | None, component: str | None) -> None:
    assert span(api.cuda_header(include)) == expected
    assert api.cuda_component(include) == component


def test_cuda_releases_outside_the_index() -> None:
    removed, added, always = map(api.cuda_name, ("cusparseScsrmm", "cudaMallocAsync", "cudaMalloc"))
    assert removed and added and always
    assert [removed.present_in(version) for version in ((10, 2), (11, 0), (12, 4))] == [True, False, False]
    assert [added.present_in(version) for version in ((11, 1), (11, 2))] == [False, True]
    assert always.present_in((10, 2)) is None
    assert always.present_in((12, 7)) is True  # a driver's number; no such toolkit was released


def test_no_public_cuda_header_has_a_gap() -> None:
    for include in ("cuda/atomic", "nv/target", "cuda/std/tuple"):
        lifetime = api.cuda_header(include)
        assert lifetime and all(present for _, present in lifetime.history)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("std::optional", StdFeature(17, None, "optional")),
        ("std::is_same_v", StdFeature(17, None, "type_traits")),
        ("uint32_t", StdFeature(11, None, "cstdint")),
        ("std::make_unique", StdFeature(14, None, "memory")),
        ("std::runtime_error", StdFeature(None, None, "stdexcept")),
        ("std::sqrt", StdFeature(None, None, "cmath")),
        ("std::stringstream", StdFeature(None, None, "sstream")),
        ("std::filesystem::path", StdFeature(17, (8,), "filesystem")),
        ("std::string::starts_with", StdFeature(20, (9,), "string")),
        ("std::bit_cast", StdFeature(20, (11,), "bit")),
        ("std::format", StdFeature(20, (13,), "format")),
        ("std::no_such_name", None),
    ],
)
def test_std_name(name: str, expected: StdFeature | None) -> None:
    assert api.std_name(name) == expected


@pytest.mark.parametrize(
    ("name", "standard", "gcc"),
    [("vector", None, None), ("filesystem", 17, (8,)), ("execution", 17, (9,)), ("span", 20, (10,))],
)
def test_std_header(name: str, standard: int | None, gcc: Version | None) -> None:
    assert api.std_header(name) == StdFeature(standard, gcc, name)


@pytest.mark.parametrize(
    "text", ["", "::", "a::", "<", "!releases", ":at", "a\nb", "x\ty", "\udc80", "名前", "a::" * 50, "<" * 50]
)
def test_nonsense_is_unknown(text: str) -> None:
    for look_up in (api.torch_header, api.cuda_header, api.cuda_name, api.cuda_component, api.std_header):
        assert look_up(text) is None
    assert api.std_name(text) is None
    assert api.torch_name(f"{text}!") is None


def test_the_data_is_small_and_names_its_source() -> None:
    assert sum(path.stat().st_size for path in DATA.rglob("*") if path.is_file()) < 3_200_000
    for path in DATA.glob("*.index"):
        assert f"tools/index_{path.stem}.py".encode() in path.read_bytes().partition(b"\n")[0]
