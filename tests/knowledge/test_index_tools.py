"""The generator, from small headers to a look-up in the file that it writes."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from pathlib import Path

import pytest

from extsmith.knowledge import lifetimes

Build = Callable[..., lifetimes.ApiIndex]


@pytest.fixture
def build(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Build:
    """Takes one release for each argument: a header's text, or texts by path."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "tools")
    tool = importlib.import_module("index_builder")
    monkeypatch.setattr(tool, "DATA", tmp_path)
    monkeypatch.setattr(lifetimes, "DATA", tmp_path)

    def run(*releases: str | dict[str, str]) -> lifetimes.ApiIndex:
        scanner, builder = tool.Scanner(), tool.Builder()
        for number, release in enumerate(releases, 1):
            files = release if isinstance(release, dict) else {"lib.h": release}
            builder.add((number, 0), scanner.scan({path: text.encode() for path, text in files.items()}))
        builder.write("lib", "A test.")
        return lifetimes.ApiIndex("lib")

    return run


@pytest.mark.parametrize(
    "later",
    [
        "namespace a { struct B { void f(); }; struct T : public B {}; }",
        "namespace b { template <class X> struct U { X f() const { return {}; } }; }"
        " namespace a { using T = b::U<int>; }",
        "namespace b { struct T { int f; }; } namespace a { using namespace b; }",
        "namespace b { struct T { int f; }; } namespace a = b;",
        "namespace a { inline namespace v2 { typedef struct { int (*f)(int); } T; } }",
        "namespace a { enum class T : char { e = (1, 2), f }; }",
        "namespace a { using T = std::vector<int>; }",
        "#define MAKE(n, ...) struct n { __VA_ARGS__; };\n#define AS MAKE\nnamespace a { AS(T, int e, f) }",
        "#define CAT(x, y) x##y\nnamespace a { struct API T { int CAT(f, ); }; }",
        "namespace a {\n#if X\nstruct T : A {\n#else\nstruct T {\n#endif\n};}",
        {"lib.h": 'namespace a {\n#include "part.h"\n}', "part.h": "struct T { int f; };"},
    ],
)
def test_a_name_that_is_still_reachable(build: Build, later: str | dict[str, str]) -> None:
    assert build("namespace a { struct T { void f(); }; }", later).name("a::T::f") == lifetimes.Lifetime(
        None, None
    )


@pytest.mark.parametrize(
    "later",
    [
        "// int old_call();\n/* int old_call(); */",
        'const char* s = "int old_call();", *r = R"x(" int old_call(); )x";',
        "#if 0\nint old_call();\n#endif",
        "namespace other { int old_call(); }",
    ],
)
def test_a_name_that_is_gone(build: Build, later: str) -> None:
    assert build("int old_call();", later).name("::old_call") == lifetimes.Lifetime(None, (2, 0))


def test_a_name_that_is_used_but_declared_obscurely_is_kept(build: Build) -> None:
    index = build("int old_call();", "inline int g() { return old_call(); }")
    assert index.name("old_call") == lifetimes.Lifetime(None, None)


def test_locals_and_parameters_are_not_names(build: Build) -> None:
    index = build("template <class Kind> int f(int count) { int total; struct Inner {}; }")
    assert [index.name(name) for name in ("Kind", "count", "total", "Inner")] == [None] * 4


def test_an_unchanged_header_is_read_again_when_a_macro_changes(build: Build) -> None:
    user = "#define DECLARE(n) int n;\nALL(DECLARE)"
    index = build(
        {"list.h": "#define ALL(_) _(one)", "user.h": user},
        {"list.h": "#define ALL(_) _(one) _(two)", "user.h": user},
    )
    assert index.name("two") == lifetimes.Lifetime((2, 0), None)
