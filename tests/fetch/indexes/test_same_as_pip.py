"""extsmith and the real pip, asked the same thing, take the same file."""

import itertools
from urllib.parse import unquote

import pytest
from listings import distribution, found_by_extsmith, taken_by_pip, wheel

A_AND_B = {"PIP_INDEX_URL": "{a}", "PIP_EXTRA_INDEX_URL": "{b}"}
ONLY_C = {"PIP_INDEX_URL": "{c}"}


@pytest.fixture(autouse=True)
def releases(served):
    served.add("a", wheel("p", "1.0"))
    served.add("a", wheel("p", "1.1"))
    served.add("b", wheel("p", "9.0"))
    served.add("c", wheel("p", "1.0"))
    served.add("c", "p-1.0.tar.gz")
    served.add("c", "p-2.0.tar.gz")
    served.add("c", wheel("p", "3.0"), yanked="broken")
    served.add("c", wheel("p", "4.0"), requires_python="<3")
    served.add("c", "p-5.0-cp27-cp27mu-manylinux1_x86_64.whl")
    served.add("c", wheel("p", "6.0rc1"))


def same(served, environment, expected, *options):
    arguments = [
        word for name, value in options for word in (f"--{name}", served.filled(value)) if word != "true"
    ]
    (by_pip,) = taken_by_pip(environment, *arguments, "-r", "r.txt")
    ours = found_by_extsmith(environment, None, ["r.txt"], [(name, served.filled(v)) for name, v in options])
    assert unquote(ours) == unquote(by_pip)
    assert unquote(ours).replace("/files", "").endswith(expected)


CASES = {
    "the best of all indexes": ("b/p-9.0", A_AND_B | {"r.txt": "p"}),
    "-i drops configured extras": ("a/p-1.1", A_AND_B | {"r.txt": "-i {a}\np"}),
    "-i drops earlier extras": (
        "a/p-1.1",
        {"r.txt": "--extra-index-url {b}\np\n-r more.txt", "more.txt": "-i {a}"},
    ),
    "-i keeps later extras": ("b/p-9.0", {"r.txt": "--pypi-url {a}\n--extra-index {b}\np"}),
    "-i in constraints": ("a/p-1.1", A_AND_B | {"r.txt": "p", "c.txt": "-i {a}", "PIP_CONSTRAINT": "c.txt"}),
    "constraints at a URL": (
        "a/p-1.0",
        A_AND_B | {"r.txt": "p", "/c": "P<1.1", "PIP_CONSTRAINT": "{server}/c"},
    ),
    "includes at a URL": (
        "a/p-1.0",
        {"r.txt": "-r {server}/x/r", "/x/r": "-i {a}\n-c c\np", "/x/c": "p<1.1"},
    ),
    "nested constraints": ("a/p-1.0", A_AND_B | {"r.txt": "-c d/c\np", "d/c": "-c e", "d/e": "p<1.1"}),
    "a constraint's marker": (
        "b/p-9.0",
        A_AND_B | {"r.txt": "-c c\np", "c": "p<2; python_version<'3'\nq @ hg+x://y"},
    ),
    "a constraint's URL": (
        "c/p-1.0",
        A_AND_B | {"r.txt": "-c c\np", "c": f"p @ {{c}}/files/{wheel('p', '1.0')}"},
    ),
    "a marker": (
        "a/p-1.1",
        A_AND_B | {"r.txt": "p @ hg+https://example.org/p ; os_name=='none'\np<2 ; os_name!='none'"},
    ),
    "a variable": ("a/p-1.1", {"r.txt": "-i ${MIRROR}\np", "MIRROR": "{a}"}),
    "the environment's file": ("a/p-1.1", {"r.txt": "p", "env/pip.conf": "[global]\nindex_url = {a}"}),
    "[install] in an earlier file": (
        "a/p-1.1",
        {
            "r.txt": "p",
            "home/pip/pip.conf": "[install]\nindex-url = {a}",
            "env/pip.conf": "[global]\nindex-url = {b}",
        },
    ),
    "neither yanked nor early nor for another Python": ("c/p-2.0.tar.gz", ONLY_C | {"r.txt": "p"}),
    "yanked and pinned": ("c/p-3.0", ONLY_C | {"r.txt": "p==3.0"}),
    "--pre": ("c/p-6.0rc1", ONLY_C | {"r.txt": "p\n--pre"}),
    "PIP_PRE": ("c/p-6.0rc1", ONLY_C | {"r.txt": "p", "PIP_PRE": "yes"}),
    "--prefer-binary": ("c/p-1.0", ONLY_C | {"r.txt": "--prefer-binary\np"}),
    "--only-binary": ("c/p-1.0", ONLY_C | {"r.txt": "--only-binary P\np", "PIP_NO_BINARY": ":all:"}),
    "--no-binary": ("c/p-1.0.tar.gz", ONLY_C | {"r.txt": "--no-binary :all:\np<2"}),
    ":none:": ("c/p-2.0.tar.gz", ONLY_C | {"r.txt": "--only-binary :none:\np", "PIP_ONLY_BINARY": "p"}),
}


@pytest.mark.parametrize(("expected", "given"), CASES.values(), ids=CASES)
def test_settings_and_requirements(served, environment, lay_out, expected, given):
    lay_out(given)
    same(served, environment, expected if expected.endswith(".gz") else f"{expected}-py3-none-any.whl")


def test_an_index_on_the_command_line_keeps_the_extras(served, environment, lay_out):
    lay_out(A_AND_B | {"r.txt": "p"})
    same(served, environment, f"b/{wheel('p', '9.0')}", ("index-url", "{c}"))


def test_a_local_version_as_source_beats_the_public_wheel(served, environment, lay_out):
    served.add("a", "p-9.0+patched.tar.gz")
    lay_out(A_AND_B | {"r.txt": "p"})
    same(served, environment, "a/p-9.0+patched.tar.gz")


def test_a_hash_chooses_the_file(served, environment, lay_out):
    digest = served.add("a", "p-1.1.tar.gz")
    lay_out(A_AND_B | {"r.txt": f"p==1.1 --hash={digest}"})
    same(served, environment, "a/p-1.1.tar.gz")


def test_links_beside_the_file(served, environment, lay_out, tmp_path):
    lay_out(A_AND_B | {"r.txt": "-r d/r.txt", "d/r.txt": "--no-index\n-f .\n-i {b}\np"})
    (tmp_path / "d" / wheel("p", "0.5")).write_bytes(distribution(wheel("p", "0.5")))
    same(served, environment, f"d/{wheel('p', '0.5')}")


def test_an_index_that_is_down_is_passed_over(served, environment, lay_out):
    served.statuses["/b/"] = itertools.repeat(503)
    lay_out(A_AND_B | {"r.txt": "p"})
    same(served, environment, f"a/{wheel('p', '1.1')}")


def test_a_busy_index_is_asked_again_after_the_time_that_it_names(served, environment, lay_out):
    served.statuses["/b/p/"] = itertools.cycle([429, None])
    lay_out(A_AND_B | {"r.txt": "p"})
    same(served, environment, f"b/{wheel('p', '9.0')}")


def test_a_login_from_netrc(served, environment, lay_out):
    served.logins["b"] = "me:hush"
    lay_out(A_AND_B | {"r.txt": "p", "home/.netrc": "machine 127.0.0.1 login me password hush"})
    same(served, environment, f"b/{wheel('p', '9.0')}")
