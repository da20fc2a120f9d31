"""Which uses of a header or a name stop a build. torch 2.4 has neither AT_CHECK nor THC/THC.h."""

import random
import subprocess

import pytest

from extsmith.cxx.conditions import Macro, evaluate, expand
from extsmith.cxx.lexer import scan

TORCH = "#include <torch/extension.h>\n"
GONE = "void f() { AT_CHECK(true); }\n"

CASES = {
    "plain": (GONE, "blocking"),
    "line comment": (f"// {GONE}", "clean"),
    "continued comment": (f"// see \\\n{GONE}", "clean"),
    "block comment": ("/*\n#include <THC/THC.h>\n*/", "clean"),
    "string": ('auto s = "AT_CHECK(x) \\" AT_CHECK";', "clean"),
    "raw string": ('auto s = R"x(\n)"\n#include <THC/THC.h>\n)x";', "clean"),
    "comment sign in a string": (f'auto s = "/*";\n{GONE}auto t = "*/";', "blocking"),
    "quote in a character": (f"char c = '\"'; {GONE}", "blocking"),
    "digit separator": (f"int n = 1'000; {GONE.strip()} int m = 2'000;", "blocking"),
    "if 0": (f"#if 0\n{GONE}#endif", "clean"),
    "else": (f"#if 0\n#elif 1 - 1\n#else\n{GONE}#endif", "blocking"),
    "old torch only": (f"#if TORCH_VERSION_MAJOR < 2\n{GONE}#endif", "clean"),
    "new torch only": (
        f"#if TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR >= 204\n{GONE}#endif",
        "blocking",
    ),
    "own version macro": (
        f"#define AT_LEAST(a) (TORCH_VERSION_MINOR >= (a))\n#if !AT_LEAST(1 + 2)\n{GONE}#endif",
        "clean",
    ),
    "old cuda only": (f"#include <cuda.h>\n#if CUDA_VERSION < 11000\n{GONE}#endif", "clean"),
    "new cuda only": (f"#include <cuda.h>\n#if CUDA_VERSION >= 12010\n{GONE}#endif", "blocking"),
    "has_include": ("#if __has_include(<THC/THC.h>)\n#include <THC/THC.h>\n#endif", "clean"),
    "has_include of its own": (f'#if __has_include("a.cpp")\n{GONE}#endif', "blocking"),
    "windows only": (f"#ifdef _WIN32\n#include <windows.h>\n{GONE}#endif", "clean"),
    "macro that nothing defines": (f"#ifdef WITH_LEGACY\n{GONE}#endif", "clean"),
    "macro that a library may define": (f"#if NCCL_MAJOR > 2\n{GONE}#endif", "warnings"),
    "fallback for an old torch": (
        "#ifndef TORCH_CHECK\n#define TORCH_CHECK AT_CHECK\n#endif\nvoid f() { TORCH_CHECK(1); }",
        "clean",
    ),
    "own definition": (f"#ifndef AT_CHECK\n#define AT_CHECK TORCH_CHECK\n#endif\n{GONE}", "clean"),
    "own function": (
        "template <class T>\nT THCCeilDiv(T a, T b) { return a; }\nint x = THCCeilDiv(1, 2);",
        "clean",
    ),
    "own function after a macro": (
        "#define LARGER(a, b) ((a) > (b) ? (a) : (b))\ninline void* THAlloc(long n) { return 0; }\nvoid* p = THAlloc(8);",
        "clean",
    ),
    "own type": ("struct THCState;\nTHCState* state;", "clean"),
    "not its own type": ("extern THCState* state;", "blocking"),
    "not its own function": ("int f(int n) { return 2 * THCCeilDiv(n, 2); }", "blocking"),
    "own backport": ("namespace c10 { struct Float8_e8m0fnu {}; }\nc10::Float8_e8m0fnu x;", "clean"),
    "no backport": ("namespace c10 { int other; }\nc10::Float8_e8m0fnu x;", "blocking"),
    "another namespace": ("mine::c10::Float8_e8m0fnu x;", "clean"),
    "unused macro": ("#define CHECK_IT(x) AT_CHECK(x)", "clean"),
    "used macro": (
        "#define INNER(x) AT_CHECK(x)\n#define OUTER(x) INNER(x)\nvoid f() { OUTER(1); }",
        "blocking",
    ),
    "dropped argument": ("#define DEBUG_ONLY(x)\nvoid f() { DEBUG_ONLY(AT_CHECK(1)); }", "warnings"),
    "unused template": ("template <class T>\nvoid g(T x) { AT_CHECK(x); }", "warnings"),
    "used template": ("template <class T>\nvoid g(T x) { AT_CHECK(x); }\nvoid f() { g(1); }", "blocking"),
    "member of a tensor": ("void f(const at::Tensor& t) { t.storage_offset(); }", "clean"),
    "error for an old torch": ('#if TORCH_VERSION_MINOR < 6\n#error "needs torch 2.6"\n#endif', "blocking"),
    "error for a compiler": ('#if __GNUC__ < 99\n#error "needs a newer gcc"\n#endif', "clean"),
    "own header that is absent": ('#include "kernels.h"', "blocking"),
    "system header in quotes": (
        '#include "math.h"\n#include "cuda_fp16.h"\n#include "pybind11/stl.h"',
        "clean",
    ),
    "unknown library": ("#include <frobnicate/api.h>", "warnings"),
}


@pytest.mark.parametrize(("code", "severity"), CASES.values(), ids=CASES)
def test_only_a_certain_use_blocks(project, check, code, severity):
    assert check(project({"src/a.cpp": f"{TORCH}{code}\n"}), "--no-mend").severity == severity


def test_a_problem_has_its_file_and_line(project, check):
    files = {
        "src/a.cpp": '#include "b.h"\n',
        "src/b.h": "#pragma once\n/* two\nlines */\n#include <THC/THC.h>\n",
    }
    (cause,) = check(project(files), "--no-mend").blocking
    assert (cause["code"], cause["summary"]) == (
        "torch-too-new",
        "THC/THC.h was removed in torch 1.11; this is torch 2.4",
    )
    assert cause["evidence"] == [{"file": "src/b.h", "line": 4, "text": "#include <THC/THC.h>"}]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: b"\xef\xbb\xbf" + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("latin-1"),
    ],
    ids=["bom", "crlf", "latin-1"],
)
def test_files_as_people_save_them(project, check, saved):
    folder = project({"src/a.cpp": "#define A \\\n  1 // café\n#if A\n#include <THC/THC.h>\n#endif\n"})
    clean = check(folder, "--no-mend").json
    for file in (folder / "setup.py", folder / "src/a.cpp"):
        file.write_bytes(saved(file.read_text(encoding="utf-8")))
    assert check(folder, "--no-mend").json == clean and clean["causes"][0]["evidence"][0]["line"] == 4


def test_files_that_are_not_built_do_not_count(project, check):
    assert (
        check(project({"src/a.cpp": TORCH, "src/old.h": GONE, "legacy/b.cpp": GONE}), "--no-mend").severity
        == "clean"
    )


def test_a_header_is_read_with_the_macros_of_each_unit(project, check):
    padding = "".join(f"#define PAD{number}\n" for number in range(50))
    header = f"#ifndef B_H\n#define B_H\n{padding}#ifdef LEGACY\n{GONE}#endif\n#endif\n"
    files = {"src/b.h": header, "src/a.cpp": '#include "b.h"\n', "src/b.cpp": '#include "b.h"\n'}
    assert check(project(files), "--no-mend").severity == "clean"
    assert (
        check(project({**files, "src/c.cpp": '#define LEGACY\n#include "b.h"\n'}), "--no-mend").severity
        == "blocking"
    )


def test_headers_that_include_each_other_end(project, check):
    files = {
        "src/a.cpp": '#include "b.h"\n',
        "src/b.h": '#include "c.h"\n' * 2,
        "src/c.h": '#include "b.h"\n' * 2,
    }
    assert check(project(files)).json["files_read"] == 3


def test_a_member_counts_only_on_a_tensor(project, check):
    call = "void f(const {}& t) {{ t.const_data_ptr<float>(); }}"
    assert check(project({"src/a.cpp": call.format("at::Tensor")}), torch="1.13").severity == "blocking"
    assert check(project({"src/a.cpp": call.format("Buffer")}), torch="1.13").severity == "clean"


def test_a_vendored_library_is_not_the_toolkits(project, check):
    use = "#include <cub/cub.cuh>\nauto x = cub::Sum();\n"
    assert check(project({"src/a.cu": use}), "--no-mend", torch="2.11").severity == "blocking"
    setup = "from torch.utils.cpp_extension import *\nfrom setuptools import setup\n"
    setup += 'setup(ext_modules=[CUDAExtension("a", ["src/a.cu"], include_dirs=["lib"])])'
    vendored = {
        "lib/cub/cub.cuh": '#include "space.cuh"\n#include "sum.cuh"\n',
        "lib/cub/space.cuh": "#define BEGIN namespace cub {\n",
        "lib/cub/sum.cuh": "BEGIN\nstruct Sum {};\n}\n",
    }
    assert (
        check(project({"setup.py": setup, "src/a.cu": use, **vendored}), "--no-mend", torch="2.11").severity
        == "clean"
    )


def test_a_cuda_name_blocks_only_if_no_toolkit_for_this_torch_has_it(project, check):
    folder = project(
        {"src/a.cu": "#include <cuda_runtime.h>\nvoid f() { cudaGraphConditionalHandleCreate(); }\n"}
    )
    within = check(folder, "--cuda", "12.1")
    assert within.severity == "handled" and within.json["needs"]["at_least"] == {"cuda": "12.3"}
    assert check(folder, "--cuda", "11.8").blocking[0]["code"] == "cuda-too-old"


def test_the_range_follows_guards(project, check):
    def spans(code):
        found = check(project({"src/a.cpp": TORCH + code}), "--no-mend").json["torch_range"]
        return [(span["from"], span["to"]) for span in found]

    new = "#include <ATen/cuda/CUDAGraphsUtils.cuh>\n"
    assert spans(f"#include <THC/THC.h>\n{new}") == [("1.8", "1.10")]
    assert spans(f"#if TORCH_VERSION_MAJOR == 1 && TORCH_VERSION_MINOR == 12\n{GONE}#endif\n{new}")[0] == (
        "1.8",
        "1.11",
    )
    assert spans(new + GONE) == []


def test_the_source_shows_the_compiler_and_standard_that_it_needs(project, check):
    answer = check(project({"src/a.cpp": "#include <filesystem>\nstd::filesystem::path p;\n"}), torch="1.13")
    assert answer.json["needs"] == {"standard": 17, "at_least": {"gcc": "8"}}
    assert [cause["code"] for cause in answer.handled] == ["cxx-standard-too-low"]


def test_rocm_names_what_has_no_hip_form(project, check):
    code = "#include <cuda_fp16.h>\n#include <mma.h>\n#ifndef USE_ROCM\n#include <cuda_pipeline.h>\n#endif\n"
    code += (
        'void f() { asm volatile("ld.global.f32 %0, [%1];"); }\nvoid g() { asm volatile("" ::: "memory"); }\n'
    )
    folder = project({"src/a.cu": code})
    answer = check(folder, "--rocm")
    assert [cause["summary"] for cause in answer.blocking] == [
        "mma.h has no HIP form: warp matrix operations"
    ]
    assert [[each["line"] for each in cause["evidence"]] for cause in answer.warnings] == [[6]]
    assert check(folder).severity == "clean"


def random_condition(chance, depth):
    if depth == 0:
        return chance.choice(
            [
                "0",
                "1",
                "7",
                "0x10",
                "010",
                "2L",
                "ONE",
                "SUM",
                "NONE",
                "defined(ONE)",
                "defined NONE",
                "TWICE(SUM)",
                "'a'",
            ]
        )
    left, middle, right = (random_condition(chance, depth - 1) for _ in range(3))
    sign = chance.choice(["||", "&&", "|", "^", "&", "==", "!=", "<", ">", "<=", ">=", "+", "-", "*"])
    return chance.choice(
        [f"{left} {sign} {right}"] * 4
        + [f"!({left})", f"(-{left}) / 2", f"({left}) % 3", f"({left} ? {middle} : {right})"]
    )


def test_conditions_come_out_as_in_the_real_preprocessor():
    chance = random.Random(5)
    conditions = [random_condition(chance, 3) for _ in range(500)]
    definitions = "#define ONE 1\n#define SUM ONE + 2\n#define TWICE(x) x * 2\n"
    text = definitions + "".join(f"#if {each}\nyes\n#else\nno\n#endif\n" for each in conditions)
    real = subprocess.run(
        ["g++", "-E", "-P", "-w", "-xc++", "-"], input=text, capture_output=True, text=True, check=True
    )
    macros = {item.subject: Macro(item.body, item.parameters) for item in scan(definitions.encode()).items}
    ours = [evaluate(expand(each, macros), lambda _: 0) for each in conditions]
    assert ours == [word == "yes" for word in real.stdout.split()]
    # With NONE unknown, an answer may be withheld but never wrong.
    cautious = [evaluate(expand(each, macros), lambda _: None) for each in conditions]
    assert (
        all(answer in (None, truth) for answer, truth in zip(cautious, ours, strict=True))
        and None in cautious
    )


def test_any_text_can_be_scanned():
    chance = random.Random(7)
    pieces = [
        '"',
        "'",
        "/*",
        "*/",
        "//",
        "\\",
        "\n",
        "#if ",
        "#endif",
        "#define ",
        "#include ",
        'R"(',
        ')"',
        "(",
        "a",
        " ",
        "\0",
    ]
    for _ in range(500):
        text = "".join(chance.choices(pieces, k=30))
        found = scan(text.encode())
        assert len(found.text) == len(text) + 1, text
        for item in found.items:
            assert item.line == text.count("\n", 0, item.start) + 1, text
            # These pieces make no number, so a condition is either malformed or depends on the macro `a`.
            assert item.kind != "if" or evaluate(expand(item.subject, {}), lambda _: None) is None, text


@pytest.mark.parametrize(
    ("condition", "value"),
    [
        ("1 || UNKNOWN", True),
        ("UNKNOWN && 0", False),
        ("UNKNOWN ? 2 : 2", True),
        ("UNKNOWN || 0", None),
        ("!defined(UNKNOWN)", None),
        ("1 /* a\n comment */ + \\\r\n -1", False),
        ("1 / 0", None),
        ("(1", None),
        ("1 1", None),
        ("", None),
    ],
)
def test_a_condition_is_unknown_only_if_it_is_malformed_or_depends_on_an_unknown_macro(condition, value):
    (item,) = scan(f"#if {condition}\n".encode()).items
    assert evaluate(expand(item.subject, {}), lambda _: None) is value


def test_the_installed_torch_is_asked_for_its_headers(project, check, target):
    """The index has never heard of this one."""
    folder = project({"src/a.cpp": "#if __has_include(<ATen/NoSuch.h>)\n#include <THC/THC.h>\n#endif\n"})
    (folder / "setup.py").write_text(
        (folder / "setup.py").read_text().replace("CUDAExtension", "CppExtension")
    )
    assert check(folder, "--python", target.folder, "--no-mend", torch=None).severity == "clean"
    assert check(folder, "--no-mend").severity == "warnings"
    (folder / "src/a.cpp").write_text("#include <ATen/NoSuch.h>\n")
    assert check(folder, "--python", target.folder, torch=None).blocking[0]["code"] == "torch-too-old"
    assert check(folder).severity == "warnings"
