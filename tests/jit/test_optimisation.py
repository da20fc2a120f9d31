"""torch's loader leaves C++ unoptimised."""

import pytest

# Only an optimiser sees through the call.
IS_OPTIMISED = "static inline int is_known(int x) { return __builtin_constant_p(x); }"
LACKS_A_RETURN = "int seen; int remember(int x) { seen = x; }"


@pytest.mark.parametrize(
    ("flags", "more", "expected"),
    [([], "", 1), (["-O0"], "", 0), (["-g"], "", 0), ([], LACKS_A_RETURN, 0)],
    ids=["by default", "not against the user's level", "not for debugging", "not where it would crash"],
)
def test_it_is_optimised(project, light, flags, more, expected):
    project.write({"a.cpp": light("is_known(1)", f"{IS_OPTIMISED}\n{more}")})
    assert project.evaluate(f"load('optimised', ['a.cpp'], extra_cflags={flags}).answer()") == expected
