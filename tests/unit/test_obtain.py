import os

import pytest
from support import write_files

from extsmith.model.errors import UsageError
from extsmith.obtain.pip_settings import PipSettings
from extsmith.obtain.requirements import read_requirements
from extsmith.obtain.specs import parse_spec


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("torch-scatter[test]>=2", {"kind": "index", "location": "torch-scatter>=2", "extras": ("test",)}),
        ("a; python_version<'3'", {"name": "a", "marker": 'python_version < "3"'}),
        (
            "git+ssh://git@example.org/a/b.git@release/1#egg=b[x]&subdirectory=bindings/torch",
            {
                "location": "ssh://git@example.org/a/b.git",
                "revision": "release/1",
                "subdirectory": "bindings/torch",
            },
        ),
        (
            "b[x] @ git+https://example.org/b",
            {"kind": "git", "name": "b", "extras": ("x",), "revision": None},
        ),
        ("https://example.org/a.zip#sha256=ab", {"kind": "archive", "hashes": ("sha256:ab",)}),
        (".[dev]", {"kind": "folder", "extras": ("dev",)}),
    ],
)
def test_specs(text, expected):
    assert expected.items() <= vars(parse_spec(text)).items()


@pytest.mark.parametrize(
    "text",
    [
        "",
        "a=1",
        "hg+https://example.org/a",
        "git+https://example.org/a@--x",
        "git+file:///a#subdirectory=../b",
    ],
)
def test_bad_specs(text):
    with pytest.raises(UsageError):
        parse_spec(text)


def test_credentials_are_not_shown():
    assert str(parse_spec("git+https://me:hush@example.org/a@v1")) == "git+https://example.org/a@v1"


LIST = "# größe\n--extra-index-url ${MIRROR}\n-r more.txt\none==1 \\\n    --hash=sha256:ab  # pinned\n\n  two -C k=v\n"


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\r")]
)
def test_a_requirements_file_however_it_was_saved(tmp_path, monkeypatch, encoding, newline):
    monkeypatch.setenv("MIRROR", "https://example.org/simple")
    (tmp_path / "list.txt").write_bytes(LIST.replace("\n", newline).encode(encoding))
    (tmp_path / "more.txt").write_text("zero")
    pip = PipSettings({})

    zero, one, two = read_requirements(tmp_path / "list.txt", pip)

    assert (zero.name, one.location, one.hashes) == ("zero", "one==1", ("sha256:ab",))
    assert two.config_settings == (("k", "v"),)
    assert pip.values("extra-index-url") == ["https://example.org/simple"]


@pytest.mark.parametrize("line", ["-r list.txt", "--frobnicate x", "numpy=1.2", "-i"])
def test_a_bad_line_is_named(tmp_path, line):
    (tmp_path / "list.txt").write_text(f"fine\n{line}\n")
    with pytest.raises(UsageError, match="line 2"):
        read_requirements(tmp_path / "list.txt", PipSettings({}))


def test_pip_settings_in_pips_order(tmp_path, monkeypatch):
    files = {
        "user/pip/pip.conf": "[global]\nindex-url = user\ntimeout = 5\nproxy = user\n[install]\ntimeout = 9\n",
        "venv/pip.conf": "[global]\nindex_url = venv\n",
    }
    write_files(tmp_path, files)
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "user"))
    monkeypatch.setenv("PIP_PROXY", "variable")

    pip = PipSettings.load(tmp_path / "venv")

    assert [pip.value(name) for name in ("index-url", "timeout", "proxy")] == ["venv", "9", "variable"]
