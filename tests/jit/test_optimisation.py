"""torch's loader leaves C++ unoptimised, and working code relies on that."""

import pytest

# Only an optimiser sees through the call.
IS_OPTIMISED = "static inline int is_known(int x) { return __builtin_constant_p(x); }"
# The list behind `sizes` ends at its semicolon. Unoptimised, its memory keeps the values.
DANGLES = """#include <c10/util/ArrayRef.h>
volatile long three = 3;
long area() { long n = three; c10::IntArrayRef sizes = {n, n + 1}; return sizes[0] * sizes[1]; }"""


@pytest.mark.parametrize(("flags", "expected"), [([], 0), (["-O1"], 1)])
def test_it_is_optimised_only_on_request(project, light, flags, expected):
    project.write({"a.cpp": light("is_known(1)", IS_OPTIMISED)})
    assert project.evaluate(f"load('optimised', ['a.cpp'], extra_cflags={flags}).answer()") == expected


def test_code_that_works_only_unoptimised_works(project, light):
    project.write({"a.cpp": light("area()", DANGLES)})
    assert project.evaluate("load('dangling', ['a.cpp']).answer()") == 12
