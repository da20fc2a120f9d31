"""The notes that ship with extsmith."""

import re
from pathlib import Path

import pytest
from support import write_files

from extsmith.knowledge.catalogue import by_import, by_library, by_message
from extsmith.knowledge.notes import included_notes
from extsmith.project.notes import note_on
from extsmith.project.release import stated_version

NOTES = included_notes()
PAGE = Path(__file__).parents[2] / "docs/reference/catalogue.md"
WORDS = {"read": "Source read", "planned": "Dry run", "cpu": "Run on a CPU", "gpu": "Run on a GPU"}


def names(notes):
    return {note.name for note in notes}


@pytest.mark.parametrize("note", NOTES.projects, ids=lambda note: note.name + note.versions)
def test_an_entry_names_its_source_and_its_code_compiles(note):
    assert note.source
    for code in (note.kernel_test or "", *(hidden.reveal for hidden in note.hidden_errors)):
        compile(code, note.name, "exec")
    assert not note.kernel_test or "compare(" in note.kernel_test


def test_the_page_says_how_far_each_project_was_verified():
    rows = re.findall(r"(?m)^\| (\S+) \| `.*` \| ([^|:]+?)(?::.*)? \|$", PAGE.read_text())
    stated = {note.name: WORDS[note.verified] for note in NOTES.projects if note.verified}
    assert dict(rows) == stated and stated.keys() == names(NOTES.projects)


def test_look_up_by_import_name():
    assert names(by_import(NOTES, "flash_attn.ops")) == {"flash-attn"}
    assert names(by_import(NOTES, "awq_ext")) == {"autoawq-kernels"}
    assert by_import(NOTES, "flash") == []


@pytest.mark.parametrize(
    ("path", "projects"),
    [
        ("/v/site-packages/flash_attn_2_cuda.cpython-311-x86_64-linux-gnu.so", {"flash-attn"}),
        (r"C:\v\Lib\site-packages\pytorch3d\_C.cp310-win_amd64.pyd", {"pytorch3d"}),
        ("mmcv/_ext.so", {"mmcv", "mmcv-full"}),
        ("_C.so", set()),
    ],
)
def test_look_up_by_library(path, projects):
    assert names(by_library(NOTES, path)) == projects


def test_look_up_by_message():
    [(note, hidden)] = by_message(NOTES, "AssertionError: SM89 kernel is not available. Make sure")
    assert (note.name, hidden.reveal) == ("sageattention", "import torch, sageattention._qattn_sm89")
    assert by_message(NOTES, "Successfully installed sageattention") == []


def test_a_note_is_not_used_for_another_project_or_an_older_release(tmp_path):
    assert note_on(NOTES, "apex", "0.1").switches and note_on(NOTES, "apex", None).switches
    assert note_on(NOTES, "apex", "0.9.10dev") is None
    write_files(tmp_path, {"flash_attn/__init__.py": '__version__ = "1.0.9"'})
    assert note_on(NOTES, "flash-attn", stated_version(tmp_path, "flash_attn")) is None


def test_the_version_of_a_bundled_package_is_not_the_projects(tmp_path):
    write_files(tmp_path, {"cutlass/version.py": '__version__ = "1.0"'})
    assert stated_version(tmp_path, "flash-attn") is None
    write_files(tmp_path, {"src/flash_attn/version.py": '__version__ = "2.8"'})
    assert stated_version(tmp_path, "flash-attn") == "2.8"
