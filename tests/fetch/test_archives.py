import io
import os
import stat
import tarfile
import zipfile

import pytest

from extsmith.fetch.archives import unpack
from extsmith.model.errors import UsageError


def archive_of(file, members):
    """Each member is a name, or (name, target) for a link, or (name, target, "hard")."""
    members = [(each,) if isinstance(each, str) else each for each in members]
    if file.suffix == ".zip":
        with zipfile.ZipFile(file, "w") as archive:
            for name, *link in members:
                info = zipfile.ZipInfo(name)
                info.external_attr = (stat.S_IFLNK if link else stat.S_IFREG) << 16
                archive.writestr(info, link[0] if link else "text")
        return file
    with tarfile.open(file, "w") as archive:
        for name, *link in members:
            info = tarfile.TarInfo(name)
            if link:
                info.linkname, info.type = link[0], tarfile.LNKTYPE if link[1:] else tarfile.SYMTYPE
            info.size = 0 if link else 4
            archive.addfile(info, io.BytesIO(b"text"))
    return file


ESCAPES = [
    ["p/../../outside/new"],
    ["{outside}/new"],
    [("p/link", "../../outside")],
    [("p/link", "{outside}/kept")],
    [("p/link", "../../outside"), "p/link/new"],
    [("p/link", "../../outside/kept"), "p/link"],
    [("p/link", "up/up/../outside"), ("p/up", ".."), ("up", ".")],
    [("p/a/b/up", "../.."), ("p/link", "a/b/up/../../outside")],
]
HARD_ESCAPES = [
    [("p/link", "../outside/kept", "hard")],
    [("p/link", "{outside}/kept", "hard"), "p/link"],
    [("p/a/b/up", "../../../outside"), ("link", "p/a/b/up", "hard")],
]


@pytest.mark.parametrize(
    ("suffix", "members"),
    [(suffix, each) for suffix in (".tar", ".zip") for each in ESCAPES]
    + [(".tar", each) for each in HARD_ESCAPES],
)
@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_an_archive_that_escapes_is_refused(tmp_path, suffix, members):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "kept").write_text("mine")
    members = [(each,) if isinstance(each, str) else each for each in members]
    members = [tuple(word.format(outside=outside) for word in each) for each in members]

    with pytest.raises(UsageError, match="is refused"):
        unpack(archive_of(tmp_path / f"a{suffix}", ["p/setup.py", *members]), tmp_path / "folder")

    assert [(file.name, file.read_text(), file.stat().st_nlink) for file in outside.iterdir()] == [
        ("kept", "mine", 1)
    ]


@pytest.mark.parametrize("suffix", [".tar", ".zip"])
def test_links_that_stay_inside_are_links(tmp_path, suffix):
    members = [("p/py/include", "../src"), ("p/loop", "loop"), ("p/gone", "nothing"), "p/src/a.h"]

    top = unpack(archive_of(tmp_path / f"a{suffix}", members), tmp_path / "folder")

    assert (top / "py/include/a.h").read_text() == "text" and os.readlink(top / "gone") == "nothing"


def test_members_that_clash_are_an_error_of_the_archive(tmp_path):
    with pytest.raises(UsageError, match="damaged"):
        unpack(archive_of(tmp_path / "a.zip", ["p/a", "p/a/b"]), tmp_path / "folder")
