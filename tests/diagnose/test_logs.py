"""One symptom has many causes, and many symptoms have one root."""

import pytest
from logs.samples import TORCH, first_code, no_header, pip_log

from extsmith import explain
from extsmith.diagnose.logs import diagnose
from extsmith.diagnose.symbols import read_symbol
from extsmith.logs.reader import read_text
from extsmith.model.cause import Remedy
from extsmith.model.environment import Compiler, Environment, Python, Toolkit, Torch

NVCC_11 = "/usr/local/cuda-11.3/bin/nvcc -std=c++17"
HERE = Environment(
    system="linux",
    python=Python(version=(3, 9, 1)),
    torch=Torch(version=(2, 1, 2), variant="cuda", cuda=(11, 8), cxx11_abi=False),
    compilers=(Compiler(name="gcc", version=(7, 5)),),
    toolkits=(Toolkit(version=(11, 8)),),
)


def built_here(text, **options):
    return diagnose(read_text(text), HERE, built_here=True, **options).causes[0]


def commands(cause):
    return [command for fix in cause.fixes for command in fix.commands]


@pytest.mark.parametrize(
    ("header", "command", "code", "said"),
    [
        ("THC/THC.h", "c++", "torch-too-new", "removed in torch 1.11"),
        ("ATen/cuda/CUDAGraphsUtils.cuh", "c++", "torch-too-old", "added in torch 1.8"),
        ("c10/cuda/impl/cuda_cmake_macros.h", "c++", "torch-without-gpu-support", "GPU"),
        ("span", "c++", "compiler-too-old", "gcc 9 or older"),
        ("cuda_fp8.h", NVCC_11, "cuda-too-old", "added in CUDA 11.8; this is CUDA 11.3"),
        ("cuda_fp8.h", "/usr/local/cuda-12.1/bin/nvcc", "cuda-toolkit-incomplete", "cuda_fp8.h"),
        ("cuda_fp16.h", "/opt/rocm/bin/hipcc", "rocm-source-unsupported", "only CUDA has"),
        ("hipblas/hipblas.h", "/opt/rocm/bin/hipcc", "rocm-toolkit-problem", "ROCm's"),
        ("libaio.h", "c++", "system-library-missing", "libaio"),
        ("Eigen/Dense", "c++", "system-library-missing", "Eigen"),
        ("Eigen/Dense", "c++ -I/home/ada/quill/third_party/eigen", "submodule-missing", "vendored"),
        ("inkwell.h", "c++ -I/home/ada/Old Work/quill/include", "path-problem", "a space"),
        ("windows.h", "c++", "platform-unsupported", "operating system"),
        ("Python.h", "c++", "python-headers-missing", "Python.h"),
        ("longintrepr.h", "c++", "python-version-unsupported", "Python 3.11"),
        ("iostream", "c++", "compiler-missing", "<iostream>"),
    ],
)
def test_a_missing_header(header, command, code, said):
    cause = explain(pip_log(no_header(header), command)).causes[0]
    assert (cause.code, cause.evidence[0].line) == (code, 7)
    assert said in cause.summary


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("c++ -std=c++14", "cxx-standard-too-low"),
        ("g++-7 -std=c++17", "compiler-too-old"),
        ("g++-13 -std=c++17", "compiler-too-new-for-source"),
    ],
)
def test_a_missing_name_of_the_standard_library(command, code):
    error = "ops.cpp:4:6: error: 'filesystem' is not a member of 'std'"
    assert first_code(explain(pip_log(error, command))) == code


def test_a_misspelt_name_gets_the_compilers_suggestion():
    error = "ops.cpp:4:6: error: ‘class at::Tensor’ has no member named ‘szie’; did you mean ‘size’?"
    assert explain(error).causes[0].summary == "at::Tensor has no member szie; did you mean size?"


def test_an_old_cmake_is_why_nvcc_gets_too_low_a_standard():
    log = '-- using CMake 3.16.3\nBuilding CUDA object a.cu.o\na.cu(8): error: "auto" is not allowed here'
    assert explain(log).causes[0].remedy == Remedy(at_least=(("cmake", (3, 18)),))


def test_the_first_error_outranks_its_consequences():
    log = pip_log(no_header("libaio.h")) + "ModuleNotFoundError: No module named 'quill._C'\n"
    assert [cause.code for cause in explain(log).causes] == ["system-library-missing"]


def test_a_full_disk_outranks_what_it_broke():
    log = pip_log("ld: a.o: file not recognized: file truncated\ncc1plus: error: No space left on device")
    assert first_code(explain(log)) == "disk-full"


@pytest.mark.parametrize(
    "line",
    [
        "-- Could NOT find CUDA (missing: CUDA_INCLUDE_DIRS)",
        "cc1plus: warning: /opt/include: Permission denied",
        "UserWarning: Attempted to use ninja as the BuildExtension backend but we could not find ninja.",
        "    raise OSError('CUDA_HOME environment variable is not set. '",
    ],
)
def test_probes_and_warnings_are_not_causes(line):
    cause = explain(pip_log(line)).causes[0]
    assert cause.code == "inconclusive"
    assert commands(cause)[-1] == "extsmith explain build.log"


@pytest.mark.parametrize(
    "line",
    [
        "sh: 1: nvidia-smi: not found",
        "find: '/opt/other': Permission denied",
        "WARNING telemetry: Connection timed out",
        "A module that was compiled using NumPy 1.x cannot be run in NumPy 2.0.1 as it may crash.",
    ],
)
def test_a_harmless_message_does_not_outrank_a_later_error(line):
    assert first_code(explain(f"{line}\n{pip_log(no_header('THC/THC.h'))}")) == "torch-too-new"


def test_an_error_that_did_not_stop_the_build_is_not_a_cause():
    assert explain(pip_log("sh: 1: git: not found", ending="succeeded")).causes == ()


def test_an_import_can_fail_after_a_successful_build():
    log = pip_log("", ending="succeeded") + "ImportError: libcudart.so.12: cannot open shared object file"
    assert first_code(explain(log)) == "shared-library-not-found"


def test_a_release_newer_than_the_tables_gets_a_note():
    notes = explain(pip_log(no_header("libaio.h"), "/usr/local/cuda-19.0/bin/nvcc")).notes
    assert notes[0].startswith("CUDA 19.0 is newer than extsmith's tables")


@pytest.mark.parametrize(
    ("symbol", "name", "abi"),
    [
        ("_ZN3c106DeviceC1ERKSs", "c10::Device", False),
        ("_ZNK3c104Type3strB5cxx11Ev", "c10::Type::str", True),
        ("__ZN2at8internal4workEv", "at::internal::work", None),
        ("_ZN5torch3jit11parseSch", "torch::jit::parseSch", None),
        ("?item@Tensor@at@@QEBAMXZ", "at::Tensor::item", None),
        ("c10::Error::what(std::__cxx11::string) const", "c10::Error::what", True),
    ],
)
def test_symbols_are_read(symbol, name, abi):
    read = read_symbol(symbol)
    assert (read.name, read.cxx11_abi) == (name, abi)


@pytest.mark.parametrize(
    ("library", "symbol", "code", "said"),
    [
        ("/q/_C.so", "_ZNK3c104Type3strB5cxx11Ev", "torch-abi-mismatch", "(_GLIBCXX_USE_CXX11_ABI=1): "),
        ("/q/_C.so", "_ZN3c106DeviceC1ERKSs", "torch-abi-mismatch", "another torch release"),
        ("/q/_C.so", "_Z7forwardN2at6TensorE", "source-error", "defines forward"),
        (f"{TORCH}/lib/libtorch_python.so", "_ZN3c104cuda4workEv", "torch-install-damaged", "own libraries"),
    ],
)
def test_an_undefined_symbol(library, symbol, code, said):
    cause = built_here(f"ImportError: {library}: undefined symbol: {symbol}")
    assert cause.code == code
    assert said in cause.summary


def test_a_fix_respects_torch_and_the_toolkit():
    cause = built_here(pip_log(no_header("filesystem")), spec="quill")
    assert cause.fixes[0].commands[0] == "conda install -c conda-forge gxx=11"
    assert not any("extsmith" in command for command in commands(cause))


@pytest.mark.parametrize(
    ("error", "remedy"),
    [
        (no_header("filesystem"), Remedy(at_least=(("gcc", (8,)),))),
        ("error: #error gcc versions later than 10 are not supported!", Remedy(at_most=(("gcc", (10,)),))),
        ("nvcc fatal : Unsupported gpu architecture 'compute_120'", Remedy(at_least=(("cuda", (12, 8)),))),
        ("CMake 3.24 or higher is required.", Remedy(at_least=(("cmake", (3, 24)),))),
        ("sh: 1: make: not found", Remedy(build_tools=frozenset({"make"}))),
        ("No module named 'pkg_resources'", Remedy(build_requirements=("setuptools<81",))),
        ("No module named 'yaml'", Remedy(build_requirements=("PyYAML",))),
        ("No module named 'some_strangers_package'", None),
        ("UnicodeDecodeError: 'ascii' codec", Remedy(variables=(("PYTHONUTF8", "1"),))),
        ("virtual memory exhausted", Remedy(fewer_jobs=True)),
        ("c++ -std=c++14\na.h:1:2: error: #error You need C++17 to compile PyTorch", Remedy(standard=17)),
    ],
)
def test_remedies(error, remedy):
    assert built_here(error).remedy == remedy


@pytest.mark.parametrize("log", ["", pip_log("", ending="succeeded")])
def test_a_build_that_ran_here_surely_failed(log):
    assert built_here(log).code == "inconclusive"


def test_an_unknown_error_is_quoted_rather_than_its_wrappers():
    assert built_here(pip_log("OddError: the moon is full")).evidence[0].text == "OddError: the moon is full"


def test_this_machine_is_not_mixed_with_a_log_from_another():
    log = r"C:\q\a.cpp(2): fatal error C1083: Cannot open include file: 'span': No such file or directory"
    explanation = diagnose(read_text(log), HERE)
    assert "gcc" not in explanation.causes[0].summary
    assert "another system" in explanation.notes[0]


def test_fixes_suit_the_platform():
    error = "fatal error C1060: compiler is out of heap space"
    assert commands(explain(error).causes[0])[0] == 'set "MAX_JOBS=1"'
    log = "C:\\CUDA\\v11.8\\bin\\nvcc.exe\nerror: #error: -- unsupported Microsoft Visual Studio version!"
    assert "vcvarsall.bat x64 -vcvars_ver=14.39" in commands(explain(log).causes[0])
    assert commands(explain("xcrun: error: invalid active developer path").causes[0]) == [
        "xcode-select --install"
    ]


def test_an_older_torch_comes_with_a_python_that_it_has_wheels_for():
    log = pip_log(no_header("THC/THC.h")).replace("python3.9", "python3.12")
    assert "conda create -n older-torch python=3.9" in commands(explain(log).causes[0])


def test_a_flag_that_a_message_recommends_was_not_passed():
    message = (
        "/usr/include/c++/5/bits/c++0x_warning.h:32:2: error: #error This file requires compiler and library "
        "support for the ISO C++ 2011 standard. Enable it with the -std=c++11 or -std=gnu++11 options."
    )
    assert first_code(explain(pip_log(message, "c++"))) == "cxx-standard-too-low"


@pytest.mark.parametrize(
    "survived",
    [
        "/usr/bin/ld: cannot find -laio\ncollect2: error: ld returned 1 exit status\nrunning build_ext",
        "CMake Warning at Find.cmake:9 (message):\n  ccache: command not found\n-- Configuring done",
    ],
)
def test_a_failed_optional_step_is_not_a_cause(survived):
    assert first_code(explain(f"{survived}\n{pip_log(no_header('THC/THC.h'))}")) == "torch-too-new"


def test_an_openmp_symbol_is_classified_by_where_it_was_expected():
    error = (
        "ImportError: dlopen(/Users/ada/quill/_C.so, 2): Symbol not found: ___kmpc_barrier\n  Expected in: "
    )
    assert first_code(explain(error + "/Users/ada/lib/libomp.dylib")) == "runtime-library-too-old"
    assert first_code(explain(error + "flat namespace")) == "source-error"


@pytest.mark.parametrize(
    ("struct", "member", "gone"),
    [
        ("'PyThreadState' {aka 'struct _ts'}", "use_tracing", "3.10"),
        ("'_PyCFrame' {aka 'struct _PyCFrame'}", "use_tracing", "3.12"),
        ("'PyThreadState' {aka 'struct _ts'}", "exc_type", "3.7"),
        ("'_PyErr_StackItem' {aka 'struct _err_stackitem'}", "exc_type", "3.11"),
        ("'PyThreadState' {aka 'struct _ts'}", "recursion_depth", "3.11"),
    ],
)
def test_a_member_of_pythons_api_is_looked_up_with_its_struct(struct, member, gone):
    log = f"ops.c:90:21: error: {struct} has no member named '{member}'"
    assert diagnose(read_text(log)).causes[0].summary.endswith(f"in Python {gone}")


@pytest.mark.parametrize(
    "line",
    [
        "ModuleNotFoundError: No module named 'torch.utils.ffi'",
        "RuntimeError: Legacy autograd function with non-static forward method is deprecated.",
    ],
)
def test_what_cannot_be_mended_is_not_sent_to_install(line):
    (cause,) = explain(line).causes
    assert cause.code == "torch-too-new"
    assert not [command for fix in cause.fixes for command in fix.commands if command.startswith("extsmith")]
