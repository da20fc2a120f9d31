"""Marked secrets go into every kind of input. No output and no file that a command leaves may hold a mark."""

import base64
import json
import os
import re
import shutil
import socket
import zipfile
from contextlib import closing
from importlib import metadata

import pytest
from binary_support import C10, IN_EVERY_TORCH, IN_NO_TORCH, SUFFIX, TAG, TORCH_LIB, library, module, wheel
from support import commit_all, git, write_files
from system.channel import FaultyServer

MARK = re.compile(rb"(?i)leak[a-z]+9")
VARIABLES = {
    "GH_PAT": "LEAKpat9",
    "ARTIFACTORY": "LEAKplain9",
    "BUILD_MODE": "LEAKmode9",
    "WEIGHTS_URL": "https://files.example.org/LEAKpath9/w.bin?X-Amz-Signature=LEAKsigned9",
    "CFLAGS": "-O1 -DLICENCE=LEAKflag9",
}
PATH_TOKEN = "x7LEAKpath9Qz4Kw"
UNREAD = {"NEVER_NAMED": "LEAKunread9"}
SETTING = ("-C", "login=LEAKsetting9")

# It needs no setuptools, so that a build takes a second. Its module tells the length of each value that it got.
BACKEND = f"""
import os, subprocess, zipfile
def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    given = [os.getenv("GH_PAT"), os.getenv("ARTIFACTORY"), os.getenv("BUILD_MODE"), os.getenv("WEIGHTS_URL")]
    print(dict(os.environ), config_settings)
    if os.environ.get("FA" + "IL"):
        raise RuntimeError("cannot log in with %s and %s" % (given, config_settings))
    subprocess.run(["gcc", "-shared", "-fPIC", "module.c", "-o", "built", "-L{TORCH_LIB}", "-lc10"], check=True)
    lengths = [len(each or "") for each in (*given[:2], (config_settings or {{}}).get("login"))]
    name, info = "sample-1.0-{TAG}.whl", "sample-1.0.dist-info"
    with zipfile.ZipFile(os.path.join(wheel_directory, name), "w") as archive:
        archive.write("built", "sample/_C{SUFFIX}")
        archive.writestr("sample/__init__.py", "LENGTHS = %r" % lengths)
        archive.writestr(info + "/METADATA", "Metadata-Version: 2.1\\nName: sample\\nVersion: 1.0\\n")
        archive.writestr(info + "/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: false\\nTag: {TAG}\\n")
        archive.writestr(info + "/RECORD", "")
    return name
"""


def contents(file):
    yield os.fsencode(file)
    if file.is_file() and not file.is_symlink():
        yield file.read_bytes()
        if file.suffix == ".whl":
            with zipfile.ZipFile(file) as archive:
                yield from map(archive.read, archive.namelist())


class Scene:
    """The inputs are in `given`, and all else below `top` is searched."""

    def __init__(self, top, target):
        self.top, self.target, self.given = top, target, top / "given"
        self.project = write_files(
            self.given / "project",
            {
                "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]',
                "backend.py": BACKEND,
                "setup.py": "import backend",
                "module.c": "#if 0\n#include <c10/util/Exception.h>\n#endif\n" + module("_C", IN_EVERY_TORCH),
            },
        )
        self.server = FaultyServer(self.given / "served")
        self.host = self.server.url.removeprefix("http://").rstrip("/")
        (self.server.folder / "t").mkdir()
        (self.server.folder / "t/LEAKconda9").symlink_to(self.server.folder)
        (self.server.folder / PATH_TOKEN).symlink_to(self.server.folder)
        self.lock, self.info = top / "build.lock", target.site / "sample-1.0.dist-info"

    def address(self, path, query="?private_token=LEAKquery9&x=LEAKother9"):
        return f"http://me:LEAKpassword9@{self.host}/t/LEAKconda9/{PATH_TOKEN}/{path}{query}"

    def run(self, *words, **options):
        result = self.target.extsmith(*words, **options)
        assert not MARK.search((result.stdout + result.stderr).encode()), result.stdout + result.stderr
        return result

    def leaks(self):
        files = (
            self.top / folder / name
            for folder, children, names in os.walk(self.top)
            for name in (*children, *names)
            if not (self.top / folder).is_relative_to(self.given)
        )
        return {(str(file), mark) for file in files for data in contents(file) for mark in MARK.findall(data)}

    def break_the_install(self):
        """As a new torch does."""
        library(self.target.site / f"sample/_C{SUFFIX}", module("_C", IN_NO_TORCH), *C10)

    @property
    def lengths(self):
        return self.target.evaluate("import sample; print(sample.LENGTHS)")


@pytest.fixture
def scene(tmp_path, target, monkeypatch):
    made = Scene(tmp_path, target)
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    own = {"EXTSMITH_CACHE_DIR": tmp_path / "cache", "XDG_STATE_HOME": tmp_path / "state", "CXX": "g++"}
    for name, value in (made.server.variables | own | {"GIT_ALLOW_PROTOCOL": "file:http"}).items():
        monkeypatch.setenv(name, str(value)) if value else monkeypatch.delenv(name, raising=False)
    made.server.add_toolchain()
    with closing(made.server):
        yield made
    assert made.leaks() == set()


@pytest.fixture
def closed():
    """A host and port that refuse every connection."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def test_an_archive_is_installed_locked_and_repaired(scene):
    scene.server.add_source(scene.project, "sample")
    spec, index = scene.address("sample/sample-1.0.tar.gz"), scene.address("", query="")
    words = ("install", "--lock", scene.lock, "--extra-index-url", index, "-f", scene.address("sample/"))

    shown = scene.run(*words, "-v", f"{spec}#note=LEAKfragment9", *SETTING, **VARIABLES, **UNREAD).stderr

    assert "'NEVER_NAMED': '${NEVER_NAMED}'" in shown and scene.lengths == "[8, 10, 12]"
    assert scene.leaks() == set()

    def refusal(*more, **variables):
        return json.dumps(scene.run("install", "--json", *more, status=1, **variables).json["causes"])

    assert "Give the whole address" in refusal("--lock", scene.lock)
    assert "export ARTIFACTORY=VALUE" in refusal("--lock", scene.lock, spec)
    assert "-C login=VALUE" in refusal("--lock", scene.lock, spec, **VARIABLES)
    other = VARIABLES | {"ARTIFACTORY": "LEAKanother9"}
    assert "ARTIFACTORY has another value" in refusal("--lock", scene.lock, spec, *SETTING, **other)
    elsewhere = {"XDG_STATE_HOME": scene.top / "other user"}
    repeated = scene.run("install", "--lock", scene.lock, spec, *SETTING, **VARIABLES, **elsewhere)
    assert "cannot tell whether ARTIFACTORY" in repeated.stderr

    scene.run("install", "--extra-index-url", index, spec, *SETTING, **VARIABLES)
    scene.break_the_install()
    again = ["--repair", *SETTING]
    assert "-Clogin=VALUE" in refusal("--repair")
    assert "a masked part in its address" in refusal(*again)
    again += [f"sample @ {spec}"]
    assert "a masked part in --extra-index-url" in refusal(*again)
    again += ["--extra-index-url", index]
    assert "ARTIFACTORY=VALUE" in refusal(*again)
    scene.run("install", *again, **VARIABLES | {"GH_PAT": "LEAKrenewed9"})
    assert scene.lengths == "[12, 10, 12]"


def test_a_wheelhouse_tells_values_apart_that_it_does_not_hold(scene):
    house = scene.top / "house"
    scene.server.add_source(scene.project, "sample")
    scene.run("build", scene.project, "-o", house, "--write-index", "--json", *SETTING, **VARIABLES)
    first, second, plain = (
        scene.run("build", scene.project, "-o", house, "--json", **variables).package["wheel"]
        for variables in ({"ARTIFACTORY": "LEAKfirst9"}, {"ARTIFACTORY": "LEAKsecond9"}, {})
    )

    def taken(**variables):
        url = scene.run("install", "--json", "--dry-run", "sample", "-f", house, **variables).package[
            "prebuilt"
        ]
        return url and url.removeprefix("file://")

    assert len({first, second, plain}) == 3
    assert [taken(ARTIFACTORY=f"LEAK{each}9") for each in ("first", "second", "third")] == [
        first,
        second,
        None,
    ]
    assert taken() == plain


def test_a_repository_with_a_submodule_and_tools_from_a_mirror(scene):
    served = scene.server.folder
    commit_all(write_files(served / "inner", {"note.txt": ""}))
    git(scene.project, "init", "--quiet")
    git(scene.project, "submodule", "add", served / "inner", "inner")
    git(scene.project, "config", "--file", ".gitmodules", "submodule.inner.url", "../../inner/.git")
    commit_all(scene.project)
    shutil.copytree(scene.project, served / "outer")
    for name in ("inner", "outer"):
        git(served / name, "update-server-info")
    logins = []
    handler = scene.server.server.RequestHandlerClass.func
    handler.log_request = lambda self, *_: logins.append((self.path, self.headers["Authorization"]))
    mirror = {"CONDA_CHANNEL_ALIAS": scene.address("", query=""), "EXTSMITH_MANAGED_TOOLS": 1, "CXX": ""}

    scene.run("install", "-v", "--lock", scene.lock, f"git+{scene.address('outer/.git', query='')}", **mirror)

    assert scene.lengths == "[0, 0, 0]" and any("inner" in each for each in scene.server.requests)
    assert json.loads(scene.lock.read_text())["packages"][0]["tools"]["downloads"]
    assert {(path.split("/")[2], login) for path, login in logins if "conda-forge" in path} == {
        ("LEAKconda9", "Basic " + base64.b64encode(b"me:LEAKpassword9").decode())
    }


@pytest.mark.parametrize("form", ["-v", "--json"])
def test_a_failed_build_and_its_log(scene, closed, form):
    more = {"FAIL": 1, "HTTPS_PROXY": f"http://me:LEAKproxy9@{closed}"}
    result = scene.run("install", form, scene.project, *SETTING, status=1, **VARIABLES, **UNREAD, **more)
    assert "cannot log in with" in result.stdout + result.stderr
    assert any("${ARTIFACTORY}" in log.read_text() for log in scene.top.glob("cache/*/logs/*.log"))


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("http://me:LEAKpassword9@HOST/absent.tar.gz?private_token=LEAKquery9", 2),
        ("http://me:LEAKpassword9@CLOSED/a.tar.gz?sig=LEAKquery9", 1),
        ("git+http://LEAKuser9@CLOSED/a.git", 1),
        ("a @ http://me:LEAKpassword9@HOST/a.zip?sig=LEAKquery9 ; nonsense", 2),
        ("a http://me:LEAKpassword9@HOST/a.zip", 2),
        ("http//me:LEAKpassword9@HOST/a.zip", 2),
        ("me:LEAKpassword9@HOST/a.zip", 2),
        ("--index-urll=http://me:LEAKpassword9@HOST/simple", 2),
        ("-i http://me:LEAKfirst9 LEAKsecond9@HOST/simple", 2),
        ("http://me:[LEAKbracket9]@HOST/a.zip", 2),
        ("http://me:LEAKfirst9/LEAKsecond9@HOST/a.zip", 2),
        ("http://me:LEAKfirst9#LEAKsecond9@HOST/a.zip", 2),
    ],
)
def test_a_requirement_that_is_malformed_or_cannot_be_fetched(scene, closed, line, status):
    write_files(scene.given, {"list.txt": line.replace("HOST", scene.host).replace("CLOSED", closed)})
    assert "error[" in scene.run("install", "-r", scene.given / "list.txt", status=status).stderr


def test_pips_own_failure_and_a_malformed_shared_cache(scene, closed):
    scene.server.add_pure_wheel("app", requires=["absent"])
    links = ("-f", f"http://{closed}/links?sig=LEAKquery9", "-i", scene.address("", query=""))
    variables = {
        "PIP_RETRIES": 1,
        "EXTSMITH_SHARED_CACHE": f"redis://:LEAKredis9@{closed}/nonsense",
        **UNREAD,
    }
    scene.run("install", "app", status=2, **variables)
    del variables["EXTSMITH_SHARED_CACHE"]
    assert "absent" in scene.run("install", "-v", "app", *links, status=1, **variables).stderr


def test_what_the_first_release_wrote_still_works(scene):
    """Its records held all values but those with a few telling names."""
    old = {"ARTIFACTORY": "LEAKplain9", "GH_PAT": "LEAKpat9"}
    options = {"config_settings": [["login", "LEAKsetting9"]], "variables": old, "no_mend": False}
    lock = scene.given / "old.lock"
    scene.run("install", "--lock", lock, scene.project)
    document = json.loads(lock.read_text())
    del document["packages"][0]["digests"]
    document["packages"][0] |= {"config_settings": options["config_settings"], "variables": old}
    lock.write_text(json.dumps(document))

    assert "holds the value of GH_PAT" in scene.run("install", "-v", "--lock", lock).stderr
    assert scene.lengths == "[8, 10, 12]"

    archive = scene.server.add_source(scene.project, "sample")
    url = f"{scene.server.url}sample/{archive.name}?private_token=LEAKquery9"
    record = {
        "format": 1,
        "spec": url,
        "source": {"url": url, "archive_info": {}},
        "options": options
        | {"reads": list(old), "pip": [["find-links", f"{scene.server.url}?k=LEAKlinks9"]]},
    }
    write_files(scene.info, {"extsmith-install.json": json.dumps(record), "sample/__init__.py": ""})
    scene.break_the_install()
    scene.run("install", "-v", "--repair", "--rebuild", ARTIFACTORY="LEAKnow9")
    assert scene.lengths == "[8, 10, 12]" and scene.leaks() == set()

    built = {"torch": metadata.version("torch"), "reads": list(old), "options": options}
    files = {f"sample/_C{SUFFIX}": scene.target.site / f"sample/_C{SUFFIX}"}
    path = wheel(scene.given / "house", files, record=built)
    words = ("install", "--json", "sample", "-f", path.parent, *SETTING)
    assert scene.run(*words, "--dry-run", **old | {"GH_PAT": "LEAKelse9"}).package["prebuilt"] is None
    assert scene.run(*words, **old).package["prebuilt"] == path.as_uri()
    shutil.rmtree(scene.info)  # the wheel's own record, which is installed as it is
