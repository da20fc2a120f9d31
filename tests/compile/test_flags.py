import pytest

from extsmith.compile.flags import raise_standard
from extsmith.cxx.arguments import source_files


@pytest.mark.parametrize(
    ("given", "expected", "too_low"),
    [
        ("-std=c++14 -c a.cpp", "-std=c++17 -c a.cpp", "14"),
        ("-std=gnu++0x", "-std=gnu++17", "0x"),
        ("-std=c++98", "-std=c++17", "98"),
        ("-std=c++2a", "-std=c++2a", None),
        ("--std c++11", "--std c++17", "11"),
        ("-Xcompiler -fPIC,-std=c++14", "-Xcompiler -fPIC,-std=c++17", "14"),
        ("-I/opt/c++11 -DX=c++14", "-I/opt/c++11 -DX=c++14 -std=gnu++17", None),
    ],
)
def test_raising_the_standard(given, expected, too_low):
    assert raise_standard(given.split(), 17, nvcc=False) == (expected.split(), too_low)


def test_an_output_is_not_a_source():
    assert source_files(["-include", "x.cc", "-c", "a.cu", "-o", "a.cpp", "-DNAME=b.c"]) == ["a.cu"]
