"""Pruning, on small libraries in which a careless cut would still compile and give another answer."""

import subprocess

import pytest

from extsmith.compile.fast.assembly import compare
from extsmith.compile.fast.pruning.output import pruned_text
from extsmith.compile.fast.pruning.parse_cache import ParseCache
from extsmith.compile.fast.pruning.prune import mark_needed
from extsmith.compile.fast.settings import FastCompileError

UNUSED = "struct Unused { int never_called() { return 1; } }; inline int never_called_either() { return 2; }"

# The library, the user's `answer()`, and what it returns.
CASES = {
    "the better overload": (
        "namespace n { inline int f(double) { return 1; } inline int f(float) { return 2; } }",
        "return n::f(1.f);",
        2,
    ),
    "an overload found through its argument": (
        "namespace n { struct S {}; inline int f(S) { return 2; } } template <class T> int f(T) { return 1; }",
        "return f(n::S{});",
        2,
    ),
    "a function after an attribute of several lines": (
        'inline int g() { return 0; }\n[[gnu::abi_tag(\n"a")]] inline int f(int) { return 2; }\n'
        "inline int f(long) { return 1; }",
        "return f(0);",
        2,
    ),
    "an overload that takes a conversion": (
        "namespace n { struct A { A(int) {} }; inline int f(A) { return 2; } inline int f(...) { return 1; } }",
        "return n::f(0);",
        2,
    ),
    "an overload through a using-directive": (
        "namespace a { inline int f(int) { return 2; } }\n"
        "namespace b { using namespace a; inline int f(long) { return 1; } }",
        "namespace c = b; using namespace c; return f(0);",
        2,
    ),
    "an overload in a reopened inline namespace": (
        "namespace n { inline namespace v {} namespace v { inline int f(int) { return 2; } }\n"
        "inline int f(long) { return 1; } }",
        "return n::f(0);",
        2,
    ),
    "a using-declaration whose overloads nothing needs": (
        """namespace s { inline int up(int) { return 2; } inline namespace lit {}
        namespace t { using namespace lit; template <class> struct D {};
        template <class T> int up(const D<T>&) { return 1; } namespace inner { using t::up; } } }
        namespace s::t::inner { template <class T> int late(T x) { return up(x); } }""",
        "using s::t::inner::late; return s::up(0);",
        2,
    ),
    "swap from a member called swap": (
        """namespace s { template <class T> int swap(T&, T&) { return 1; } }
        namespace n { struct A {}; inline int swap(A&, A&) { return 2; } }
        template <class T> struct Box { T t; int swap(Box& o) { using s::swap; return swap(t, o.t); } };""",
        "Box<n::A> a, b; return a.swap(b);",
        2,
    ),
    "a specialisation for a type that is never named": (
        """struct A {}; inline A make() { return {}; } template <class T> struct Is { static const int v = 1; };
        using B = A; template <> struct Is<B> { static const int v = 2; };""",
        "return Is<decltype(make())>::v;",
        2,
    ),
    "a member that is only detected": (
        """struct A { void mark(); }; template <class T> auto has(T t, int) -> decltype(t.mark(), 0) { return 2; }
        template <class T> int has(T, long) { return 1; }""",
        "return has(A{}, 0);",
        2,
    ),
    "an overrider that does not say so": (
        """struct A { virtual int f() { return 1; } int g() { return f(); } }; struct B : A { int f(); };
        inline int B::f() { return 2; }""",
        "return B().g();",
        2,
    ),
    "virtual functions that nothing calls": (
        "struct L; struct A { virtual void a(L&) = 0; virtual int b() = 0; }; struct L { int big[9]; };",
        "struct B : A { void a(L&) {} int b() { return 2; } } b; return static_cast<A&>(b).b();",
        2,
    ),
    "static initialisers": (
        """inline int& count() { static int n; return n; } struct R { R(int n = 1) { count() += n; } };
        static R one; static R two(1); constexpr int k = 1; namespace { R three(k); } inline int four = ++count();
        __attribute__((constructor)) inline void five() { ++count(); }""",
        "return count();",
        5,
    ),
    "static members and objects that nothing names": (
        """inline int& count() { static int n; return n; } struct R { R(const char*) { ++count(); } };
        struct A { static inline int enrolled = ++count(); }; class B { struct C { inline static R r{""}; }; };
        template <class T> struct Of { static R r; }; template <> struct Of<char> { static inline R r{""}; };
        template <> R Of<int>::r(""); R plain("");
        struct D { __attribute__((constructor)) static void start() { ++count(); } };""",
        "return count();",
        6,
    ),
    "a member alias that only instantiates a function": (
        """inline int& count() { static int n; return n; } template <void (*)()> struct Force {};
        template <class T, int> struct Once { static inline int done = ++count(); };
        template <class T> struct Support {
          static void a() { (void)Once<T, 0>::done; } typedef Force<a> unused;
          static void b() { (void)Once<T, 1>::done; } using also_unused = Force<&Support::b>; };""",
        "Support<int> support; return count();",
        2,
    ),
    "operators, literals and range-for": (
        """namespace n { struct V { int v[2] = {1, 2}; }; inline int* begin(V& x) { return x.v; }
        inline int* end(V& x) { return x.v + 2; } inline int operator*(const V&, int k) { return k; }
        constexpr int operator""_k(unsigned long long k) { return k * 10; } }""",
        'using n::operator""_k; n::V v; int sum = v * 1_k; for (int x : v) sum += x; return sum;',
        13,
    ),
    "an object that defines its own type": (
        "inline constexpr struct Tag { int operator()() const { return 2; } } tag = {};",
        "return tag();",
        2,
    ),
    "a member class named like a namespace": (
        """namespace detail {} struct P { struct detail { static constexpr int v = 2; }; };
        template <class T> int get() { return T::detail::v; }""",
        "return get<P>();",
        2,
    ),
    "members that define their own types": (
        "struct A { union U { int a; } u{}; enum E { one } e{}; struct { int b; } s; };",
        "return sizeof(A);",
        12,
    ),
    "a function that a class defines as its friend": (
        "class A { friend int f(int) { return 2; } }; inline int f(int);",
        "return f(0);",
        2,
    ),
    "layout and packing": (
        "#pragma pack(push, 1)\n"
        "struct A { char unused; int (*callback)(int); union { int a; long b; }; void f(); };\n#pragma pack(pop)",
        "return sizeof(A);",
        17,
    ),
    "braces in literals and constraints": (
        """inline const char* text() { return R"x(})x" "}"; } inline char brace() { return '{'; }
        template <class T> requires requires(T t) { t + 1'0; } int f(T) { return 2; }
        template <class T> int f(T) { return 1; }
        struct A { int a, b; A() : a{1}, b{2} {} };""",
        "return f(A().b) + text()[0] - '}';",
        2,
    ),
    "a method that needs arguments and hides a base's": (
        """struct A { int f() { return 1; } }; struct B : A { int f(int); };
        template <class T> auto call(T t, int) -> decltype(t.f()) { return t.f(); }
        template <class T> int call(T, long) { return 2; }""",
        "return call(B{}, 0);",
        2,
    ),
    "a method whose default argument is only in its declaration": (
        "struct A { int f(int = 2); int f(A, A); }; inline int A::f(int x) { return x; }",
        "return A().f();",
        2,
    ),
    "a method that takes any number of arguments": (
        "struct A { int f(...); int g(void); }; inline int A::f(...) { return 1; } inline int A::g() { return 1; }",
        "return A().f() + A().g();",
        2,
    ),
    "a base's static member function by its bare name": (
        """struct A { static int f(int); }; inline int A::f(int x) { return x; } inline int f(int) { return 1; }
        struct B : A { int g() { auto p = f; return p(2); } };""",
        "return B().g();",
        2,
    ),
    "a method of a base's nested class": (
        """struct A { struct In { int f(int); }; }; inline int A::In::f(int x) { return x; }
        struct B : A { int g() { In in; return in.f(2); } };""",
        "return B().g();",
        2,
    ),
    "a template found through its argument": (
        "namespace n { struct S {}; template <int N> int f(S) { return N; } }",
        "return f<2>(n::S{});",
        2,
    ),
    "a declared method's parameter of a template with a default argument": (
        """template <class T, int N> struct V; template <class T, int N = 2> struct V { using type = T; };
        template <class T> struct W; template <class T> struct W { using type = T; };
        struct A { virtual int g() { return 2; } int f(V<int>); int f(W<int>::type, int); };""",
        "int f = 0; return A().g() + f;",
        2,
    ),
    "a function that returns an array": (
        "char (&f(...))[1]; char (&f(int))[2];",
        "return sizeof(f(0));",
        2,
    ),
    "a table of Python's whose initialiser runs code": (
        "struct PyType_Slot { int id; }; inline int n; inline int count() { return n = 2; }"
        "static PyType_Slot slots[] = {{count()}};",
        "return n;",
        2,
    ),
}


def pruned(folder, library, body):
    (folder / "lib").mkdir()
    (folder / "lib/library.h").write_text(f"{UNUSED}\n{library}\n")
    (folder / "a.cpp").write_text(
        f"#include <library.h>\nint answer() {{ {body} }}\nint main() {{ return answer(); }}\n"
    )
    preprocessed = subprocess.check_output(
        ["g++", "-std=c++20", "-isystem", "lib", "-E", "a.cpp"], cwd=folder, text=True
    )
    nodes = mark_needed(preprocessed, {"lib/library.h": "library"}.get, ParseCache(None), None)
    return preprocessed, pruned_text(preprocessed, nodes, None)


def compiled(text, *options):
    command = ["g++", "-std=c++20", "-x", "c++-cpp-output", "-", *map(str, options)]
    return subprocess.run(command, input=text, text=True, check=True, stdout=subprocess.PIPE).stdout


@pytest.mark.parametrize(("library", "body", "expected"), CASES.values(), ids=CASES)
def test_the_meaning_is_kept_and_the_rest_is_cut(tmp_path, library, body, expected):
    preprocessed, result = pruned(tmp_path, library, body)

    compiled(result, "-o", tmp_path / "program")

    assert subprocess.run([tmp_path / "program"]).returncode == expected
    assert "never_called" not in result
    assert not compare(*(compiled(text, "-S", "-o", "-") for text in (preprocessed, result))).different


HEAVY = "template <class T> struct List; template <class T> struct List { int costly; };"


@pytest.mark.parametrize(
    ("library", "body"),
    [
        (
            "struct D { int index() { return 2; } }; struct T { int index(const List<int>&); };",
            "T t; return D().index();",
        ),
        ("struct T { int index(const List<int>&); };", "T t; int index = 1; return index < 2;"),
        (
            "namespace n { struct S {}; inline int index(List<int>) { return 0; } }",
            "n::S s; int index = 1; return index < 2;",
        ),
        ("using Stack = List<int>; struct T { virtual void f(Stack*) = 0; };", "return sizeof(T);"),
        ("char (&fragment(List<int>))[2];", "return 0;"),
        ("struct PyMethodDef { int n; }; static PyMethodDef methods[] = {{sizeof(List<int>)}};", "return 0;"),
    ],
)
def test_a_name_that_cannot_mean_a_declaration_does_not_keep_it(tmp_path, library, body):
    result = pruned(tmp_path, f"{HEAVY}\n{library}", body)[1]

    compiled(result, "-fsyntax-only")
    assert "costly" not in result


def test_lines_are_kept(tmp_path):
    library = "\n\nstruct A {\n  void unused();\n\n  int line() { return __builtin_LINE(); }\n};"
    compiled(
        pruned(tmp_path, library, "return A().line() * 10 + __builtin_LINE();")[1], "-o", tmp_path / "program"
    )
    assert subprocess.run([tmp_path / "program"]).returncode == 72


def test_what_cannot_be_cut_safely_is_refused(tmp_path):
    with pytest.raises(FastCompileError, match="every member of Box"):
        pruned(
            tmp_path,
            "template <class T> struct Box { void f() {} };",
            "return 0; } template struct Box<int>; void g() {",
        )


def test_a_librarys_own_explicit_instantiation_is_refused(tmp_path):
    with pytest.raises(FastCompileError, match="every member of Box"):
        pruned(
            tmp_path, "template <class T> struct Box { void f() {} }; template struct Box<int>;", "return 0;"
        )


def test_a_librarys_static_assertion_still_fails(tmp_path):
    with pytest.raises(subprocess.CalledProcessError):
        compiled(
            pruned(tmp_path, "struct A {}; static_assert(sizeof(A) == 2);", "return 0;")[1], "-fsyntax-only"
        )


@pytest.mark.parametrize(
    ("lost", "culprit"),
    [("inline int f(float) { return 2; }", "answer"), ("static int registered = f(1.);", "_GLOBAL__sub_I")],
)
def test_the_audit_sees_a_change_that_still_compiles(lost, culprit):
    preprocessed = f"inline int f(double) {{ return 1; }} {lost} int answer() {{ return f(1.f); }}"
    comparison = compare(
        *(compiled(text, "-S", "-o", "-") for text in (preprocessed, preprocessed.replace(lost, "")))
    )
    assert any(culprit in name for name in comparison.different)


def test_the_audit_ignores_which_function_comes_first():
    """gcc declares the handler of exceptions inside the first function that has one."""
    one, other = (f"void {name}() {{ try {{ g(); }} catch (...) {{}} }}" for name in "ab")
    texts = (f"void g(); {one} {other}", f"void g(); {other} {one}")
    assert not compare(*(compiled(text, "-S", "-o", "-") for text in texts)).different


def test_only_code_that_takes_the_current_column_is_refused(tmp_path, tmp_path_factory):
    library = "struct source_location { static source_location current(); int column() { return 0; } };"
    with pytest.raises(FastCompileError, match="column"):
        pruned(tmp_path, library, "return source_location::current().column();")
    assert (
        "column" in pruned(tmp_path_factory.mktemp("other"), library, "return source_location().column();")[1]
    )
