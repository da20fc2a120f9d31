"""In an environment that uv made, extsmith and the real uv take the same release."""

import itertools
import re
import sys

import pytest
from listings import distribution, found_by_extsmith, uv, wheel

from extsmith.model.errors import ExtsmithError

DEFAULT_B = {"UV_DEFAULT_INDEX": "{b}"}
INDEX_A = '[[index]]\nname = "my-own"\nurl = "{a}"\n'
PROJECT = '[project]\nname = "x"\nversion = "1"\n'


@pytest.fixture
def environment(tmp_path):
    assert uv("venv", "--python", sys.executable, tmp_path / "env").returncode == 0
    return tmp_path / "env"


@pytest.fixture(autouse=True)
def releases(served, tmp_path):
    served.add("a", wheel("p", "1"))
    served.add("a", wheel("p", "2"), upload_time="2024-06-15T12:00:00.123456Z")
    served.add("a", wheel("p", "3rc1"), upload_time="2024-07-01T00:00:00Z")
    served.add("b", wheel("p", "9"))
    served.add("c", wheel("p", "5"))
    (tmp_path / "flat").mkdir()
    (tmp_path / "flat" / wheel("p", "7")).write_bytes(distribution(wheel("p", "7")))


def same(environment, expected):
    said = uv("pip", "install", "--dry-run", "--python", environment, "-r", "r.txt").stderr
    try:
        ours = found_by_extsmith(environment, None, ["r.txt"]).rpartition("/")[2].split("-")[1]
    except ExtsmithError:
        ours = None
    by_uv = re.search(r"\+ p==(\S+)", said)
    assert (ours, by_uv and by_uv[1]) == (expected, expected), said


CASES = {
    "UV_INDEX_URL": ("2", {"UV_INDEX_URL": "{a}", "PIP_INDEX_URL": "{b}", "PIP_EXTRA_INDEX_URL": "{c}"}),
    "UV_INDEX": ("2", DEFAULT_B | {"UV_INDEX": "{server}/empty name={a} {c}"}),
    "UV_EXTRA_INDEX_URL": ("2", DEFAULT_B | {"UV_EXTRA_INDEX_URL": "{a}"}),
    "no later index for a version": (None, DEFAULT_B | {"UV_INDEX": "{a}", "r.txt": "p>8"}),
    "first match": ("2", DEFAULT_B | {"UV_INDEX": "{a}", "UV_INDEX_STRATEGY": "unsafe-first-match"}),
    "later match": (
        "9",
        DEFAULT_B | {"UV_INDEX": "{a}", "UV_INDEX_STRATEGY": "unsafe-first-match", "r.txt": "p>8"},
    ),
    "best match": ("9", DEFAULT_B | {"uv.toml": 'index-strategy = "unsafe-best-match"\n' + INDEX_A}),
    "pyproject.toml": (
        "2",
        DEFAULT_B | {"pyproject.toml": PROJECT + INDEX_A.replace("index", "tool.uv.index")},
    ),
    "uv.toml hides it": (
        "5",
        {"uv.toml": 'index-url = "{c}"', "pyproject.toml": '[tool.uv]\nindex-url = "{b}"'},
    ),
    "[pip] and the user's file": (
        "5",
        {"uv.toml": 'index-url = "{b}"', "home/uv/uv.toml": '[pip]\nindex-url = "{c}"'},
    ),
    "indexes of all files": ("2", {"uv.toml": 'index-url = "{b}"', "home/uv/uv.toml": INDEX_A}),
    "UV_CONFIG_FILE": (
        "5",
        {"uv.toml": INDEX_A, "other.toml": 'index-url = "{c}"', "UV_CONFIG_FILE": "other.toml"},
    ),
    "UV_NO_CONFIG": ("9", DEFAULT_B | {"uv.toml": INDEX_A, "UV_NO_CONFIG": "1"}),
    "explicit": ("9", DEFAULT_B | {"uv.toml": INDEX_A + "explicit = true"}),
    "a default is last": ("5", {"uv.toml": INDEX_A + 'default = true\n[[index]]\nurl = "{c}"'}),
    "flat": ("7", DEFAULT_B | {"uv.toml": '[[index]]\nurl = "./flat"\nformat = "flat"'}),
    "links": ("7", {"UV_DEFAULT_INDEX": "{a}", "UV_FIND_LINKS": "flat"}),
    "no-index": ("7", DEFAULT_B | {"uv.toml": 'no-index = true\nfind-links = ["flat"]'}),
    "a file's extra index": ("2", DEFAULT_B | {"r.txt": "--extra-index-url {a}\np"}),
    "a file's index": ("9", DEFAULT_B | {"r.txt": "-i {a}\np"}),
    "exclude-newer": ("1", {"UV_DEFAULT_INDEX": "{a}", "UV_EXCLUDE_NEWER": "2024-06-15T11:00:00Z"}),
    "a whole day": ("2", {"UV_DEFAULT_INDEX": "{a}", "uv.toml": 'exclude-newer = "2024-06-15"', "TZ": "UTC"}),
    "a duration": (None, {"UV_DEFAULT_INDEX": "{a}", "UV_EXCLUDE_NEWER": "2000 weeks"}),
    "for one package": (
        "1",
        {"UV_DEFAULT_INDEX": "{a}", "uv.toml": 'exclude-newer-package = {p = "2021-01-01"}'},
    ),
    "prerelease": ("3rc1", {"UV_DEFAULT_INDEX": "{a}", "UV_PRERELEASE": "allow"}),
    "UV_CONSTRAINT": ("1", {"UV_DEFAULT_INDEX": "{a}", "UV_CONSTRAINT": "c.txt", "c.txt": "p<2"}),
    "constraints in uv.toml": (
        "1",
        {"UV_DEFAULT_INDEX": "{a}", "uv.toml": 'constraint-dependencies = ["p<2"]'},
    ),
    "UV_OVERRIDE": (
        "1",
        {"UV_DEFAULT_INDEX": "{a}", "UV_OVERRIDE": "o.txt", "o.txt": "p<2", "r.txt": "p==2"},
    ),
    "overrides add up": (
        "2",
        {
            "UV_DEFAULT_INDEX": "{a}",
            "r.txt": "p==1",
            "uv.toml": """override-dependencies = ["p>1", "p<3", "p==1; os_name=='nt'"]""",
        },
    ),
    "lowest": ("1", {"UV_DEFAULT_INDEX": "{a}", "UV_RESOLUTION": "lowest"}),
    "constraint-dependencies": (
        "1",
        {
            "UV_DEFAULT_INDEX": "{a}",
            "pyproject.toml": PROJECT + '[tool.uv]\nconstraint-dependencies = ["p<2"]',
        },
    ),
}


@pytest.mark.parametrize(("expected", "given"), CASES.values(), ids=CASES)
def test_settings(environment, lay_out, expected, given):
    lay_out({"r.txt": "p"} | given)
    same(environment, expected)


@pytest.mark.parametrize(
    ("status", "more", "expected"),
    [(403, "", None), (503, "", None), (403, "ignore-error-codes = [403]", "9")],
)
def test_no_other_index_stands_in_for_one_that_fails(served, environment, lay_out, status, more, expected):
    served.statuses["/a/"] = itertools.repeat(status)
    lay_out(DEFAULT_B | {"r.txt": "p", "uv.toml": INDEX_A + more})
    same(environment, expected)


def test_an_index_that_has_the_name_and_no_file_that_fits_ends_the_search(served, environment, lay_out):
    served.add("old", "p-1-cp27-cp27mu-manylinux1_x86_64.whl")
    lay_out(DEFAULT_B | {"r.txt": "p", "UV_INDEX": "{server}/old"})
    same(environment, None)
    assert "/b/p/" not in served.requests


def test_a_login_from_variables(served, environment, lay_out):
    served.logins["a"] = "me:hu/sh@"
    login = {"UV_INDEX_MY_OWN_USERNAME": "me", "UV_INDEX_MY_OWN_PASSWORD": "hu/sh@"}
    lay_out(DEFAULT_B | login | {"r.txt": "p", "uv.toml": INDEX_A})
    same(environment, "2")


def test_a_workspace_member_has_the_settings_of_its_root(environment, lay_out, monkeypatch):
    root = '[tool.uv]\nindex-url = "{c}"\nworkspace = {members = ["parts/*"]}'
    member = PROJECT + '[tool.uv]\nindex-url = "{b}"'
    lay_out({"pyproject.toml": root, "parts/x/pyproject.toml": member, "parts/x/r.txt": "p"})
    monkeypatch.chdir("parts/x")
    same(environment, "5")


def test_a_package_that_the_project_pins_to_an_index(environment, lay_out):
    pinned = 'dependencies = ["p"]\n[tool.uv.sources]\nP = {index = "my-own"}\n'
    index = INDEX_A.replace("index", "tool.uv.index") + "explicit = true"
    lay_out(DEFAULT_B | {"pyproject.toml": PROJECT + pinned + index})

    said = uv("pip", "install", "--dry-run", "--python", environment, "-r", "pyproject.toml").stderr

    assert "+ p==2" in said and found_by_extsmith(environment, "p").endswith(wheel("p", "2"))


def test_pips_index_takes_the_place_of_pypi(served, environment, lay_out):
    served.add("b", wheel("q", "1"))
    lay_out({"UV_INDEX": "{a}", "PIP_INDEX_URL": "{b}"})
    assert found_by_extsmith(environment, "p").endswith(wheel("p", "2"))
    assert found_by_extsmith(environment, "q").endswith(wheel("q", "1"))


@pytest.mark.parametrize("text", ['index = "{a}"', '[[index]]\nname = "a"', "index-url = {a}"])
def test_a_malformed_file_is_named(environment, lay_out, text):
    lay_out({"uv.toml": text})
    with pytest.raises(ExtsmithError, match=r"uv\.toml cannot be read"):
        found_by_extsmith(environment, "p")


def test_they_do_not_hold_in_another_environment(environment, lay_out):
    lay_out({"UV_DEFAULT_INDEX": "{a}", "PIP_INDEX_URL": "{b}"})
    configuration = environment / "pyvenv.cfg"
    configuration.write_text(re.sub(r"(?m)^uv =.*", "", configuration.read_text()))
    assert found_by_extsmith(environment, "p").endswith(wheel("p", "9"))
