"""Packages whose published wheel is pure and compiles at first use, while their source builds the module."""

import hashlib
import zipfile

import pytest
from support import extension_project, module_source, write_files

CODE = (
    "import torch\ntry:\n    from ._C import answer\nexcept ImportError:\n    answer = lambda: 'first use'\n"
)
ANSWER = "import sample; print(sample.answer())"
KERNELS = 'CUDAExtension("sample._C", ["module.cpp", "k.cu"])'


@pytest.fixture
def publish(index, tmp_path):
    def add(code=CODE, files=(), in_wheel=("sample/module.cpp",), **setup):
        files = {"sample/__init__.py": code, **dict(files)}
        index.add_source(extension_project(tmp_path / "sample", files=files, **setup), "sample")
        wheel = index.add_pure_wheel("sample")
        with zipfile.ZipFile(wheel) as archive:
            kept = {name: archive.read(name) for name in archive.namelist() if name != "sample.py"}
        with zipfile.ZipFile(wheel, "w") as archive:
            for name, text in {**kept, "sample/__init__.py": code, **dict.fromkeys(in_wheel, "")}.items():
                archive.writestr(name, text)
        page = wheel.with_name("index.html")
        page.write_text(page.read_text().splitlines()[0])
        return index._list(wheel)

    return add


def test_a_named_package_is_built(target, publish):
    publish()
    assert "built at install" in target.extsmith("check", "sample").stdout
    assert target.install("--dry-run", "sample").package["name"] == "sample"
    assert target.install("sample").json["left_to_pip"] == []
    assert target.evaluate(ANSWER) == "42"


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"files": {"module.cpp": module_source("_C", "typo")}}, "typo"),
        (
            {"in_wheel": ["sample/module.cpp", "sample/a.json", "sample/b.cu"]},
            "lacks sample/a.json, sample/b.cu",
        ),
    ],
    ids=["fails", "incomplete"],
)
def test_a_failed_build_leaves_pips_result(target, publish, options, reason):
    publish(**options)
    result = target.install("sample").json
    assert result["left_to_pip"] == ["sample"]
    assert any("sample cannot be built" in warning and reason in warning for warning in result["warnings"])
    assert target.evaluate(ANSWER) == "first use"


@pytest.mark.parametrize(
    "options",
    [
        {"code": "import torch\n"},
        {"in_wheel": []},
        {
            "extensions": '*([CppExtension("sample._C", ["module.cpp"])] if os.environ.get("OPS") == "1" else [])'
        },
    ],
    ids=["module-unused", "no-source-shipped", "on-request"],
)
def test_other_pure_wheels_stay_with_pip(target, publish, options):
    publish(**options)
    assert target.install("--dry-run", "sample").json["left_to_pip"] == ["sample"]


def test_kernels_stay_with_pip_without_gpu_code_and_check_says_so(target, publish):
    publish(extensions=KERNELS, files={"k.cu": ""})
    result = target.install("--dry-run", "sample").json
    assert result["left_to_pip"] == ["sample"]
    (note,) = (note for note in result["notes"] if "--cpu-only rules out its GPU code" in note)
    assert note in target.extsmith("check", "--json", "sample").json["notes"]


def test_pips_options_and_unnamed_packages_are_respected(target, publish, index, tmp_path):
    digest = hashlib.sha256(publish().read_bytes()).hexdigest()
    index.add_pure_wheel("app", requires=["sample"])
    (tmp_path / "hashes.txt").write_text(f"sample==1.0 --hash=sha256:{digest}\n")
    for variables in ({"PIP_ONLY_BINARY": ":all:"}, {"PIP_CONSTRAINT": tmp_path / "hashes.txt"}):
        assert target.install("--dry-run", "sample==1.0", **variables).json["packages"] == []
    target.install("app")
    assert target.evaluate(ANSWER) == "first use"


def test_an_entry_with_a_note_stays_with_pip_and_says_how_to_build_it(target, publish, tmp_path):
    publish()
    write_files(tmp_path, {"r.txt": "sample", "notes.toml": '[[project]]\nname = "sample"'})
    result = target.install("--dry-run", "-r", tmp_path / "r.txt", "--notes", tmp_path / "notes.toml").json
    assert result["left_to_pip"] == ["sample"] and "name it on the command line" in " ".join(result["notes"])
