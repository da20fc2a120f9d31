"""The headers that may be pruned, by library. Any other is kept whole, so a name missing here only costs time.

Libraries share folders such as /usr/include or a conda prefix's, so a folder alone proves nothing. A header is
a library's if one of the library's marker files lies in a folder above it, and its name from there is listed.
"""

from __future__ import annotations

from typing import NamedTuple


class PrunableLibrary(NamedTuple):
    markers: tuple[str, ...]
    names: str  # regular expressions, separated by white space. One that ends in "/" is a whole folder


# In torch's include folder, which also holds fmt, protobuf, oneDNN and others that users call directly.
TORCH_FOLDERS = ("ATen", "c10", "caffe2", "torch", "TH", "THC", "THH")

LIBRARIES = {
    "pybind11": PrunableLibrary(
        ("pybind11/detail/common.h",),
        r"""
        pybind11/(detail|conduit|eigen|stl)/
        pybind11/(attr|buffer_info|cast|chrono|common|complex|critical_section|eigen|embed|eval|functional)\.h
        pybind11/(gil|gil_safe_call_once|gil_simple|iostream|native_enum|numpy|operators|options|pybind11)\.h
        pybind11/(pytypes|stl|stl_bind|trampoline_self_life_support|typing|warnings)\.h
        """,
    ),
    "Python": PrunableLibrary(
        ("pythonrun.h",),
        r"""
        cpython/ internal/
        (bool|bytearray|bytes|cell|class|complex|descr|dict|enum|file|float|frame|func|gen|genericalias)object\.h
        (iter|list|long|memory|method|module|namespace|odict|picklebuf|range|set|slice|tuple|unicode|weakref)object\.h
        py(arena|atomic|buffer|capsule|config|ctype|debug|errors|fpe|frame|hash|lifecycle|macconfig|macro|math)\.h
        py(mem|port|state|stats|strcmp|strtod|thonrun|thread|time|typedefs)\.h
        (Python|abstract|audit|bltinmodule|ceval|code|codecs|compile|context|critical_section|datetime|eval)\.h
        (exports|fileutils|import|intrcheck|lock|longintrepr|modsupport|monitoring|object|objimpl|osmodule)\.h
        (patchlevel|refcount|structmember|structseq|sysmodule|traceback|tracemalloc|typeslots|warnings)\.h
        """,
    ),
    "libstdc++": PrunableLibrary(
        ("bits/stl_algo.h", "bits/c++config.h"),
        r"""
        [a-z_]+ (backward|bits|debug|experimental|ext|parallel|pstl|tr1)/
        (complex|cxxabi|fenv|math|stdatomic|stdlib|tgmath)\.h
        """,
    ),
    "libc++": PrunableLibrary(
        ("__bit_reference",),
        r"[a-z_]+ __\w+/ (ctype|cxxabi|errno|float|inttypes|locale|math|std(def|int|io|lib)|string|wchar|wctype)\.h",
    ),
    "gcc and clang": PrunableLibrary(
        ("stdint-gcc.h", "__stddef_max_align_t.h"),
        r"""
        \w+intrin\w*\.h __\w+\.h arm_(acle|bf16|fp16|neon|sve)\.h
        (cpuid|float|inttypes|limits|mm3dnow|mm_malloc|omp|std(align|arg|bool|def|int|int-gcc)|syslimits)\.h
        """,
    ),
    "glibc": PrunableLibrary(
        ("stdc-predef.h", "bits/typesizes.h"),
        r"""
        (asm|asm-generic|bits|gnu)/ linux/(close_range|errno|falloc|limits|posix_types|stat|stddef|types)\.h
        (alloca|assert|complex|crypt|ctype|dirent|dlfcn|endian|errno|execinfo|fcntl|features|features-time64)\.h
        (fenv|inttypes|libintl|limits|locale|malloc|math|memory|pthread|sched|semaphore|setjmp|signal)\.h
        (stdc-predef|stdint|stdio|stdlib|string|strings|syscall|time|uchar|unistd|wchar|wctype|xlocale)\.h
        sys/(cdefs|mman|resource|select|single_threaded|stat|syscall|sysmacros|time|types|ucontext|wait)\.h
        """,
    ),
    "CUDA": PrunableLibrary(
        # NVIDIA's wheels for CUDA 11 and 12 have a folder for each library.
        ("cuda_runtime_api.h", "cublas_api.h", "cusparse.h", "cusolver_common.h", "curand.h", "cudnn.h"),
        r"""
        (cccl/)?(thrust|cub|cuda/std|cuda/__\w+|nv/detail)/ (cccl/)?(cuda/\w+|nv/target) cooperative_groups/
        crt/(common_functions|cudacc_ext|device_\w+|func_macro|host_\w+|math_functions|mma|sm_\d+_rt|storage_class)\.h(pp)?
        cuda_(awbarrier|pipeline)(_helpers|_primitives)?\.h cuda_(bf16|fp16|fp8|fp6|fp4)\.h(pp)?
        cuda(_device_runtime_api|_runtime|_runtime_api|_surface_types|_texture_types|Typedefs)?\.h
        (builtin|device|driver|library|surface|texture|vector)_types\.h
        (common|device|device_atomic|device_double|driver|math|surface|surface_indirect|vector)_functions\.h(pp)?
        texture_(fetch|indirect)_functions\.h sm_\d+_(atomic_functions|intrinsics)\.h(pp)?
        (channel_descriptor|cooperative_groups|cuComplex|device_launch_parameters|host_config|host_defines|mma)\.h
        cublas(_api|_v2|Lt)?\.h cusparse(_v2|Lt)?\.h cusolver(_common|Dn|Sp)\.h cufft(Xt)?\.h nvrtc\.h
        curand(_discrete2?|_globals|_kernel|_lognormal|_mrg32k3a|_mtgp32(_kernel)?|_normal(_static)?)?\.h
        curand_(philox4x32_x|poisson|precalc|uniform)\.h
        cudnn(_(adv|cnn|ops)(_infer|_train)?|_backend|_graph|_version)?(_v\d+)?\.h
        """,
    ),
}
