"""Each gets one message and the right exit status, and changes nothing."""

import hashlib
import io
import socket
import tarfile

import pytest
from support import Target, extension_project, write_files


def refused(target, *arguments, status, **variables):
    before = target.contents
    result = target.extsmith("install", "-q", *arguments, status=status, **variables)
    assert result.stderr.count("error[") == 1 and "Traceback" not in result.stderr
    assert not result.stdout and target.contents == before
    return result.stderr


def test_an_unknown_package_or_version(target, index):
    index.add_pure_wheel("known", "1.5")
    assert "no package named unknown" in refused(target, "unknown", status=2)
    assert "1.5" in refused(target, "known==2", status=2)


def test_a_folder_that_is_no_project(target, tmp_path):
    write_files(tmp_path / "repository", {"bindings/torch/setup.py": ""})
    assert "repository/bindings/torch?" in refused(target, tmp_path / "repository", status=2)
    assert "no file or folder" in refused(target, tmp_path / "absent", status=2)


def test_no_torch_in_the_target(tmp_path):
    bare = Target(tmp_path / "bare", packages=())
    assert "torch-missing-in-build" in refused(bare, extension_project(tmp_path / "p"), status=1)


@pytest.mark.parametrize("arch", ["8.5", "sm90x", "ampre", "99"])
def test_a_misspelt_architecture(target, arch):
    assert repr(arch) in refused(target, "anything", "--arch", arch, status=2)


def test_no_network(target, index):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://me:hush@127.0.0.1:{unused.getsockname()[1]}/"
        message = refused(target, "anything", status=1, PIP_INDEX_URL=url)
    assert "network-failure" in message and "hush" not in message


def test_an_index_that_is_down_is_not_called_offline(target, index, tmp_path):
    files = {"pyproject.toml": '[build-system]\nrequires = ["absent"]'}
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/"
        message = refused(target, write_files(tmp_path / "p", files), status=1, PIP_INDEX_URL=url)
    assert "cannot reach the package index to find absent" in message and "offline" not in message


@pytest.mark.parametrize(
    ("listed", "said"), [("dep==1.0 --hash=sha256:00", "dep==1.0 has none of the hashes"), ("", "needs dep")]
)
def test_with_hashes_no_unchecked_dependency_is_run(target, index, tmp_path, listed, said):
    index.add_pure_wheel("dep", code=f"open({str(tmp_path / 'ran')!r}, 'w')")
    script = 'import setuptools; setuptools.setup(name="top", version="1.0", install_requires=["dep"])'
    files = {"setup.py": script + "\ndef later():\n    import torch", "top.py": "import dep"}
    digest = hashlib.sha256(index.add_source(write_files(tmp_path / "p", files), "top").read_bytes())
    write_files(tmp_path, {"list.txt": f"top==1.0 --hash=sha256:{digest.hexdigest()}\n{listed}"})

    assert said in refused(target, "-r", tmp_path / "list.txt", status=2)
    assert not (tmp_path / "ran").exists()


def test_a_torch_pin_that_conflicts(target, tmp_path):
    write_files(tmp_path, {"list.txt": "torch==1.13.1\n"})
    assert "torch==1.13.1" in refused(target, "-r", tmp_path / "list.txt", status=1)


def test_a_dependency_that_would_replace_torch(target, index):
    index.add_pure_wheel("torch", "1.0")
    index.add_pure_wheel("greedy", requires=["torch==1.0"])
    assert "never replaces torch" in refused(target, "greedy", status=1)


@pytest.mark.parametrize("member", ["../outside", "/tmp/outside"])
def test_an_archive_that_escapes_its_folder(target, tmp_path, member):
    with tarfile.open(tmp_path / "bad.tar.gz", "w:gz") as archive:
        archive.addfile(tarfile.TarInfo(member), io.BytesIO())
    assert "outside its folder" in refused(target, tmp_path / "bad.tar.gz", status=2)
