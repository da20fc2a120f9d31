"""The lock's format and its patches, with no build."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import commit_all, snapshot, write_files

from extsmith.fetch.specs import parse_spec
from extsmith.model.errors import BlockedError, UsageError
from extsmith.pipeline.lockfile.file import Patch, read_lock
from extsmith.pipeline.lockfile.sources import locked_specs, pinned
from extsmith.pipeline.lockfile.trees import Pristine

DIGEST, COMMIT = "ab" * 32, "c0" * 20
FORMAT_1 = {
    "format": 1,
    "extsmith": "0.1.0",
    "added later": True,
    "target": {"processor": "x86_64", "python": "3.11", "torch": "2.4.1+cu121"},
    "packages": [
        {
            "name": "some-ops",
            "source": {"kind": "index", "location": "some_ops", "version": "1.2", "tree": DIGEST},
            "patches": [{"file": "café.cpp", "sha256": DIGEST, "diff": ["@@ -1 +1 @@\n", "-a\n", "+b\n"]}],
        },
        {
            "name": "other",
            "source": {
                "kind": "git",
                "location": "https://host.example/other",
                "requested_revision": "main",
                "commit": COMMIT,
                "tree": DIGEST,
            },
        },
    ],
}
TEXT = json.dumps(FORMAT_1, indent=2, ensure_ascii=False)


def saved(folder, text=TEXT, encoding="utf-8"):
    (folder / "build.lock").write_bytes(text.encode(encoding))
    return folder / "build.lock"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_format_1_is_read_however_it_was_saved(tmp_path, encoding):
    lock = saved(tmp_path, TEXT.replace("\n", "\r\n"), encoding)
    assert read_lock(lock).packages[0].patches[0].file == "café.cpp"
    assert list(map(str, locked_specs(lock))) == ["some_ops==1.2", f"git+https://host.example/other@{COMMIT}"]


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("", "it is empty"),
        (TEXT[:200], "line 12"),
        ("[" * 100_000, "is not valid"),
        ("torch==2.4.1\n", "is not valid"),
        ('{"name": "a package-lock"}', "not one of extsmith's locks"),
        (TEXT.replace('  "target"', '<<<<<<< HEAD\n  "target"'), "merge conflict"),
        (TEXT.replace('"format": 1', '"format": 2'), "in format 2, and this release reads 1"),
        (TEXT.replace('"3.11"', "3.11"), "target.python is not a string"),
        (TEXT.replace('"tree"', '"three"'), r"packages\[0\].source.tree is missing"),
        (TEXT.replace("café", "../up"), r"patches\[0\].file cannot be '../up.cpp'"),
        (TEXT.replace(COMMIT, "--option"), "commit cannot be"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_lock_is_refused_with_the_place(tmp_path, text, why):
    with pytest.raises(UsageError, match=why):
        read_lock(saved(tmp_path, text))


def test_specs_are_pinned_and_contradictions_refused(tmp_path):
    lock = saved(tmp_path)

    def pin(text):
        return pinned(parse_spec(text), read_lock(lock).packages, lock)

    assert (pin("Some.Ops[gpu]>=1").location, pin("some-ops[gpu]").extras) == ("some_ops==1.2", ("gpu",))
    with_token = pin("git+https://token@host.example/other@main")
    assert (with_token.location, with_token.revision) == ("https://token@host.example/other", COMMIT)
    assert pin("unlisted>1").location == "unlisted>1"
    for text in ("some-ops==2", "git+https://host.example/other@v2"):
        with pytest.raises(BlockedError, match="cannot be repeated"):
            pin(text)


CONTENTS = st.lists(
    st.sampled_from([b"a\n", b"b\r\n", b"\xe9\n", b"@@ -1 +1 @@\n", b"-", b"\x0c", b"\n"]), max_size=12
).map(b"".join)
TREES = st.dictionaries(st.sampled_from(["one", "two", "below/three"]), CONTENTS)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(original=TREES, mended=TREES, mended_otherwise=TREES)
def test_patches_give_the_recorded_bytes_whatever_was_mended_meanwhile(
    tmp_path_factory, original, mended, mended_otherwise
):
    def tree(files):
        top = tmp_path_factory.mktemp("tree")
        (top / "below").mkdir()
        for name, content in files.items():
            (top / name).write_bytes(content)
        return top

    pristine, second = Pristine(tree(original), tree({})), tree(mended_otherwise)
    pristine.repatch(second, pristine.patches(tree(mended)))
    assert snapshot(second) == mended


def test_an_edited_patch_is_refused(tmp_path):
    top = write_files(tmp_path / "top", {"a.cpp": "a\n"})
    with pytest.raises(ValueError, match=r"a\.cpp does not give"):
        Pristine(top, tmp_path / "copy").repatch(top, (Patch(file="a.cpp", sha256=DIGEST, diff=("+b\n",)),))


@pytest.mark.parametrize("in_git", [False, True])
def test_clutter_in_a_working_folder_is_not_source(tmp_path, in_git):
    def digest():
        return Pristine(tmp_path, None).digest(is_working_folder=True, lock=None)

    write_files(tmp_path, {"setup.py": "", "a.cpp": "a"})
    if in_git:
        commit_all(tmp_path)
    clean = digest()
    write_files(
        tmp_path, {".DS_Store": "", "a.egg-info/PKG-INFO": "", "dist/a.whl": "", "dist/index.html": ""}
    )
    assert digest() == clean
    write_files(tmp_path, {"new.cpp": ""})
    assert digest() != clean
