"""Code that this build never compiles, or that only looks old, is neither mended nor reported."""

import pytest

SHUFFLE = "__device__ float f(float v) { if (v > 0) v += __shfl_down(v, 1); return v; }\n"


@pytest.mark.parametrize("switch", ["DEMO_WITH_HIP", "USE_HIP", "WITH_ROCM", "DEMO_HIP_ENABLED"])
def test_a_branch_for_rocm(mend, switch):
    files = {"a.cu": f"#ifdef {switch}\n{SHUFFLE}#endif\n", "setup.py": f"macros = [('{switch}', None)]"}

    assert not mend(files).remaining


def test_a_branch_for_another_option_is_still_reported(mend):
    assert mend({"a.cu": f"#ifdef WITH_CHIP\n{SHUFFLE}#endif\n"}).remaining


def test_files_for_rocm_but_not_the_headers_that_they_share(mend):
    files = {
        "config.h": "#ifndef NO_RUNTIME\n#include <hip/hip_runtime.h>\n#endif\nint x;\n",
        "amd.cu": f'#include "config.h"\n#include "amd.cuh"\n#include "shared.cuh"\n{SHUFFLE}',
        "amd.cuh": SHUFFLE,
        "shared.cuh": SHUFFLE,
        "both.cu": f'#ifdef FOR_AMD\n#include <hip/hip_runtime.h>\n#endif\n#include "shared.cuh"\n{SHUFFLE}',
    }

    assert {place.file for place in mend(files).remaining} == {"both.cu", "shared.cuh"}


def test_a_member_of_a_template_is_not_torchs_name(mend):
    head = "#include <ATen/ATen.h>\nusing namespace at;\n"

    assert not mend({"a.cpp": head + "int f() { return Factory<int, (N < 8)>::get(1); }\n"}).files
    assert mend({"a.cpp": head + "template <class T> ::c10::variant<T> f();\n"}).files
