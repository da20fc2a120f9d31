"""The tests in project notes that compare a kernel with plain torch."""

import pytest
from c_projects import named_project
from support import write_files

RIGHT = "compare(torch.tensor([library('sample.ops').answer()]), torch.tensor([1]))"
WRONG = RIGHT.replace("[1]", "[2]")


@pytest.fixture
def install(target, tmp_path):
    project = named_project(tmp_path / "p", "ops")
    setup = (project / "setup.py").read_text().replace('name="ops"', 'name="sample", packages=["sample"]')
    files = {"setup.py": setup.replace('Extension("ops"', 'Extension("sample.ops"'), "sample/__init__.py": ""}
    write_files(project, files)

    def run(code, verified="cpu", **options):
        notes = f'[[project]]\nname = "sample"\nverified = "{verified}"\nkernel_test = "{code}"'
        write_files(tmp_path, {"notes.toml": notes})
        return target.install(project, EXTSMITH_NOTES=tmp_path / "notes.toml", **options).json

    return run


def test_wrong_values_stop_the_install_only_if_the_test_is_proven(install, target):
    before = target.contents
    assert "differs from torch's by 50.0%" in install(WRONG, status=1)["causes"][0]["summary"]
    assert target.contents == before
    assert "may itself be wrong" in install(WRONG, "read")["warnings"][0]


@pytest.mark.parametrize(
    ("code", "kind", "message"),
    [
        (RIGHT, "notes", "sample passed its self-test on the CPU"),
        (f"require_gpu(); {WRONG}", "notes", "skipped: this machine has no GPU"),
        ("import absent_part", "warnings", "did not finish: ModuleNotFoundError"),
        ("import os; os._exit(9)", "warnings", "did not finish: it crashed"),
    ],
    ids=["right", "no-gpu", "import", "crash"],
)
def test_other_results_are_only_reported(install, target, code, kind, message):
    assert message in " ".join(install(code)[kind])
    assert target.evaluate("import sample.ops; print(sample.ops.answer())") == "1"
