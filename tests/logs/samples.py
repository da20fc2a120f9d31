"""Whole logs of an invented project, each with its cause."""

TORCH = "/home/ada/env/lib/python3.9/site-packages/torch"


def pip_log(error, command="c++ -std=c++17", ending="failed"):
    lines = [
        "Building wheels for collected packages: quill",
        "  building 'quill._C' extension",
        "  fatal: not a git repository (or any of the parent directories): .git",
        f"  [1/2] {command} -I{TORCH}/include -c /home/ada/quill/ops.cpp -o ops.o",
        "  /home/ada/quill/ops.cpp:3:7: warning: unused variable ‘error’ [-Wunused-variable]",
    ]
    if ending == "succeeded":
        return "\n".join([*lines, error, "Successfully installed quill-1.0", ""])
    lines += [
        "  FAILED: ops.o",
        *(f"  {line}" for line in error.splitlines()),
        "  ninja: build stopped: subcommand failed.",
        "  Traceback (most recent call last):",
        f'    File "{TORCH}/utils/cpp_extension.py", line 1900, in _run_ninja_build',
        "  subprocess.CalledProcessError: Command '['ninja', '-v']' returned non-zero exit status 1.",
        "  RuntimeError: Error compiling objects for extension",
        "  ERROR: Failed building wheel for quill",
    ]
    return "\n".join(lines) + "\n"


def no_header(name, where="/home/ada/quill/ops.cpp"):
    return f"{where}:2:10: fatal error: {name}: No such file or directory"


LOGS = {
    "torch-too-new": pip_log("/home/ada/quill/ops.cpp:9:3: error: ‘AT_CHECK’ was not declared in this scope"),
    "compiler-too-old": pip_log(no_header("filesystem")),
    "out-of-memory": pip_log("c++: fatal error: Killed signal terminated program cc1plus"),
    "arch-unknown-to-toolchain": pip_log("nvcc fatal   : Unsupported gpu architecture 'compute_89'"),
    "cuda-toolkit-incomplete": pip_log("/usr/bin/ld: cannot find -lcusparse\ncollect2: error: ld returned 1"),
    "source-error": pip_log("/home/ada/quill/ops.cpp:9:3: error: expected ‘;’ before ‘return’"),
    "inconclusive": pip_log(""),
    None: pip_log("", ending="succeeded"),
}


def first_code(explanation):
    return explanation.causes[0].code if explanation.causes else None
