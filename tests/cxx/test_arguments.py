"""The parser reads a command as the real g++ and nvcc do."""

import os
import re
import shlex
import shutil
import subprocess

import pytest
from support import write_files

from extsmith.cxx.arguments import (
    expand_response_files,
    flattened,
    has_option,
    include_folders,
    last_value,
    option_values,
    response_files,
    source_files,
    with_linker_options,
    without_options,
)

NVCC = shutil.which("nvcc")
FILES = {
    **{f"{name}/keep": "" for name in ("a", "b", "c", "d", "a,b", "a b", "=a")},
    "k.cpp": "",
    "k.cu": "",
    "one.h": "#define MY_ONE 1\n",
    "two.h": "#define MY_TWO 2\n",
    "gcc.rsp": "-I\"a b\" -I'c'\r\n-DMY_S=\\\"s\\\" '-DMY_Q=a\\\\b' @inner.rsp\r\n",
    "nvcc.rsp": '-I"a b" -DMY_S=\\"s\\" -DMY_T=\\\\\\"t\\\\\\" -DMY_C=1\\\\,2\r\n-optf inner.rsp\r\n',
    "inner.rsp": "-isystem d -DMY_INNER",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path, FILES))


def as_parsed(words, nvcc):
    """The include folders and the macros."""
    words = expand_response_files(words)
    flat = flattened(words, nvcc=nvcc)
    macros = {
        name: value or "1" for name, _, value in (text.partition("=") for text in option_values(flat, "-D"))
    }
    for header in option_values(flat, "-include", "-imacros"):
        macros.update([FILES[header].split()[1:]])
    for name in option_values(flat, "-U"):
        del macros[name]
    return include_folders(words, nvcc=nvcc), macros


def as_compiled(command):
    done = subprocess.run(command, text=True, capture_output=True, env=os.environ | {"LC_ALL": "C"})
    assert done.returncode == 0, done.stderr
    listed = done.stderr.partition("search starts here:")[2].partition("End of search list")[0]
    return re.findall(r"(?m)^ ([^/].*)", listed), dict(re.findall(r"#define (MY_\w+) (.*)", done.stdout))


@pytest.mark.parametrize(
    "flags",
    [
        "-Ia -I b -isystemc -iquote d",
        "-idirafter a -isystem b -iquotec -I 'a b'",
        "--include-directory=a --include-directory b --include-directory-after c",
        "-Ia,b -I=a",
        "-Wp,-Ia,-DMY_A=2 -Xpreprocessor -I -Xpreprocessor b -Ic",
        "-DMY_A -D MY_B=x=y --define-macro MY_C=1,2 --define-macro=MY_D -UMY_A --undefine-macro MY_D",
        "-include one.h -imacrostwo.h",
        "--include=one.h --imacros two.h",
        "-Xlinker -Ia -Wl,-Ib -MD -MF -Ic",
        "-Ia @gcc.rsp -Ib",
    ],
)
def test_as_gcc_reads_it(flags):
    words = shlex.split(flags)
    assert as_parsed(words, nvcc=False) == as_compiled(["g++", *words, "-E", "-dM", "-v", "k.cpp"])


@pytest.mark.skipif(not NVCC, reason="needs an nvcc on PATH")
@pytest.mark.parametrize(
    "flags",
    [
        "-Ia,b -I=c -I 'a b' -isystem=d",
        "--include-path a,b --system-include=c,d -I '\"a,b\"'",
        "-Ia -Xcompiler -Ib,-iquote,c --compiler-options \"'-DMY_A=2' -idirafter d\" -Xcompiler=-DMY_B",
        "-DMY_A=1,MY_B -D=MY_C '-DMY_D=1\\,2' '-DMY_E=\"a,b\"' --define-macro MY_F --pre-include one.h,two.h",
        "-Ia --options-file nvcc.rsp -Ib",
    ],
)
def test_as_nvcc_reads_it(flags):
    words = shlex.split(flags)
    command = [NVCC, *words, "-E", "-Xcompiler", "-dM,-v", "k.cpp"]
    assert as_parsed(words, nvcc=True) == as_compiled(command)


def test_the_value_of_an_option_is_no_source_and_no_option():
    words = shlex.split("-include x.cc -c a.cu --output-file a.cpp -DNAME=b.c -Xlinker -E -t 4 b.c")
    assert source_files(words) == ["a.cu", "b.c"]
    assert not has_option(words, "-E")
    assert without_options(words, "-include", "-o", "-D", "-Xlinker", "-t") == ["-c", "a.cu", "b.c"]


def test_nvccs_options_are_not_read_as_joined_values():
    words = shlex.split("-o first -ok.o -odir out -optf file -lineinfo -lm -t4")
    assert (last_value(words, "-o"), option_values(words, "-l"), last_value(words, "-t")) == (
        "k.o",
        ["m"],
        "4",
    )


def test_libraries_that_are_passed_on_to_the_linker():
    words = with_linker_options(shlex.split("-La,b -Xlinker -L,c -Xcompiler -Wl\\\\,-Ld"), nvcc=True)
    assert sorted(option_values(words, "-L")) == ["a", "b", "c", "d"]


def test_a_response_file_that_is_missing_or_names_itself_stays(tmp_path):
    write_files(tmp_path, {"loop": "-c @loop"})
    assert expand_response_files(["@gone", "@loop", "-optf", "gone"]) == [
        "@gone",
        "-c",
        "@loop",
        "-optf",
        "gone",
    ]


def test_nested_response_files_are_listed():
    assert response_files(["@gcc.rsp"]) == ["gcc.rsp", "inner.rsp"]
