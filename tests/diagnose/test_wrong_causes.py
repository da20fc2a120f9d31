"""Logs in which the most conspicuous error is not the cause."""

import subprocess

import pytest
from logs.samples import TORCH, pip_log

from extsmith import explain
from extsmith.knowledge.overloads import overload_lifetime, split_arguments

UNKNOWN = "Traceback (most recent call last):\nZeroDivisionError: division by zero\n"
IMPORT = """Traceback (most recent call last):
  File "run.py", line 1, in <module>
ModuleNotFoundError: No module named 'inkwell'
"""
CLEAN = """× python setup.py clean did not run successfully.
╰─> [2 lines of output]
    FileNotFoundError: [Errno 2] No such file or directory: 'quill/version.py'
    [end of output]
ERROR: Failed cleaning build dir for quill
"""
CHECK = "c10::cuda::c10_cuda_check_implementation"


def cause_of(log):
    return explain(log).causes[0]


@pytest.mark.parametrize(
    ("log", "evidence"),
    [
        ("Fast path not available: No module named 'einops'\n" + UNKNOWN, "ZeroDivisionError"),
        ("Some features will not be enabled\n" + IMPORT + UNKNOWN, "ZeroDivisionError"),
        ("[INFO] No module named 'triton', falling back\n" + UNKNOWN, "ZeroDivisionError"),
        (
            IMPORT + 'File "cpp_extension.py", line 9, in _jit_compile\nZeroDivisionError: no\n',
            "ZeroDivisionError",
        ),
        (IMPORT + "$ pip install ./inkwell\nERROR: Failed building wheel for inkwell\n", "Failed building"),
        ("ERROR: Failed building wheel for quill\n" + CLEAN, "Failed building"),
        (
            "The above exception was the direct cause of the following exception:\n\n" + UNKNOWN,
            "ZeroDivisionError",
        ),
        ("It stops with this error:\n" + UNKNOWN, "ZeroDivisionError"),
    ],
)
def test_a_side_error_is_not_the_cause(log, evidence):
    cause = cause_of(log)
    assert cause.code == "inconclusive"
    assert evidence in cause.evidence[0].text


@pytest.mark.parametrize(
    "log",
    [
        "Fast path not available: No module named 'inkwell'\n",
        "Fast path not available: No module named 'inkwell'\nOSError: blur cannot run without inkwell\n",
        IMPORT + "I will try pip install inkwell next.\n",
        IMPORT.replace("run.py", "setup.py") + "$ pip install .\nERROR: Failed building wheel for quill\n",
    ],
)
def test_a_failed_import_that_nothing_follows_up_is_the_cause(log):
    assert cause_of(log).code == "python-dependency-missing"


@pytest.mark.parametrize(
    ("before", "library", "code"),
    [
        ("make: *** [Makefile:4: all] Error 2", "inkwell", "inconclusive"),
        (
            "ink.c:3:1: error: expected ';' before 'return'\nmake: *** [all] Error 1",
            "inkwell",
            "source-error",
        ),
        ("make: *** [Makefile:4: all] Error 2", "cublas", "cuda-toolkit-incomplete"),
        ("running build_ext", "inkwell", "system-library-missing"),
    ],
)
def test_a_library_that_a_failed_step_did_not_make(before, library, code):
    log = f"{before}\n/usr/bin/ld: cannot find -l{library}\nerror: command 'g++' failed with exit code 1\n"
    assert [cause.code for cause in explain(log).causes] == [code]


@pytest.mark.parametrize(
    ("error", "code", "said"),
    [
        (
            f"a.cpp:9:3: error: too many arguments to function ‘void {CHECK}(const char*, const char*, int, bool)’",
            "torch-too-old",
            "more than 4",
        ),
        (
            f"a.cpp:9:3: error: too few arguments to function ‘void {CHECK}(int, const char*, const char*, int, bool)’",
            "torch-too-new",
            "fewer than 5",
        ),
        (
            f"a.cpp(9): error C2660: '{CHECK}': function does not take 4 arguments",
            "torch-too-new",
            "4 arguments",
        ),
        (
            f'a.cu(9): error: no instance of overloaded function "{CHECK}" matches the argument list\n'
            "argument types are: (int, const char [5], const char *, std::pair<int, int>, bool)",
            "torch-too-old",
            "5 arguments",
        ),
        (
            "a.cpp:9:3: error: no matching function for call to ‘at::Tensor::argsort(bool, int, bool)’",
            "torch-too-old",
            "added in torch 1.13",
        ),
        (
            "a.cpp:9:3: error: no matching member function for call to 'argsort'\n"
            f"{TORCH}/include/ATen/core/TensorBody.h:9:3: note: candidate function not viable: "
            "requires at most 2 arguments, but 3 were provided",
            "torch-too-old",
            "3 arguments",
        ),
        (
            "a.cpp:9:3: error: no matching function for call to ‘argsort(int, int, int, int)’",
            "source-error",
            "own source",
        ),
    ],
)
def test_a_changed_signature_tells_too_old_from_too_new(error, code, said):
    cause = cause_of(pip_log(error))
    assert cause.code == code
    assert said in cause.summary


def test_a_warning_that_says_why_a_binary_did_not_load_comes_before_its_absence():
    warning = "ops.py:9: UserWarning: no kernels: libcudart.so.12: cannot open shared object file\n"
    failure = "Traceback (most recent call last):\nNameError: name 'quill_ext' is not defined\n"
    assert cause_of(failure).code == "extension-not-built"
    assert cause_of(warning + failure).code == "shared-library-not-found"


def test_the_index_has_only_functions_that_changed():
    assert overload_lifetime("at::Tensor::no_such_method", lambda signature: True) is None
    assert overload_lifetime("at::Tensor::numel", lambda signature: True) is None


def test_arguments_are_split_outside_brackets():
    assert split_arguments("std::array<bool, 2>, f(a, b->c)) const, more") == [
        "std::array<bool, 2>",
        " f(a, b.c)",
    ]
    assert split_arguments(")") == []


def test_a_macro_that_breaks_a_header_is_named(tmp_path):
    header = tmp_path / "torch" / "include" / "shape.h"
    header.parent.mkdir(parents=True)
    header.write_text("template <int N> struct Shape { int N_dims; };\nint N;\n")
    source = tmp_path / "a.cpp"
    source.write_text(f'#define N 4\n#include "{header}"\n')
    run = subprocess.run(["g++", "-fsyntax-only", source], capture_output=True, text=True, check=False)
    cause = cause_of(run.stderr)
    assert (cause.code, cause.summary) == ("source-error", "the macro N changes a word in a library's header")


@pytest.mark.parametrize(
    ("log", "code"),
    [
        (
            f"a.cpp:4:9:   required from here\n{TORCH}/include/c10/util/Half.h:9:3: error: static assertion failed: bad",
            "source-error",
        ),
        (
            '/usr/local/cuda/include/thrust/pair.h(9): error: no operator "<" matches these operands\n'
            " detected during instantiation of f",
            "cuda-too-new",
        ),
        (
            "C:/src/a.cpp(9): error C2672: 'blur': no matching overloaded function found",
            "platform-unsupported",
        ),
        ("C:/src/a.cpp(9): error C2143: syntax error: missing ';' before 'return'", "source-error"),
        ("ld.lld: error: undefined hidden symbol: __hip_gpubin_handle_1a", "rocm-toolkit-problem"),
        ("ld.lld: error: undefined symbol: blur(int)", "source-error"),
        ("RuntimeError: the Quill kernels could not be loaded. Please install them.", "extension-not-built"),
        (
            "    assert have_kernels, text\nAssertionError: Quill kernels could not be loaded",
            "extension-not-built",
        ),
        ("AssertionError: the CUDA extension is required for blur", "extension-not-built"),
        ("ImportError: inkwell is not installed", "python-dependency-missing"),
        ("ValueError: the package inkwell seems to be not installed", "python-dependency-missing"),
        (
            "CMake Error at a.cmake:3 (find_library):\n  Could not find NCCL_LIBRARY using the following names: nccl",
            "system-library-missing",
        ),
        ("Building quill\nc++: fatal error: Terminated signal terminated program cc1plus", "out-of-memory"),
        (
            "ImportError: /home/ada/env/lib/python3.9/site-packages/quill/_C.cpython-39-x86_64-linux-gnu.so: "
            "undefined sym\nbol: _ZN3c105ErrorD1Ev",
            "torch-abi-mismatch",
        ),
    ],
)
def test_the_cause_is_found_in_other_words(log, code):
    assert cause_of(log).code == code


def test_msvc_flags_count_only_where_nvcc_itself_reads_them():
    refusal = "\nnvcc fatal   : A single input file is required for a non-link phase"
    assert "/Zc:__cplusplus" in cause_of("nvcc -c a.cu -Xcompiler /MD /Zc:__cplusplus -O3" + refusal).summary
    assert cause_of("nvcc -c a.cu -Xcompiler /MD -O3" + refusal).code == "source-error"
