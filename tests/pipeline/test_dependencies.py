"""Dependencies that are extensions resolve as they do with pip."""

import json

import pytest
from c_projects import named_project
from support import commit_all, write_files

from extsmith.binary.built_for import BUILD_RECORD

DEP = "import dep; print(dep.answer())"


@pytest.fixture
def releases(index, tmp_path):
    for version in (1, 2):
        project = named_project(tmp_path / f"dep{version}", "dep", version=f"{version}.0", value=version)
        index.add_source(project, "dep", f"{version}.0")


def test_a_dependency_given_by_url(target, index, tmp_path):
    commit = commit_all(named_project(tmp_path / "dep", "dep", value=7))
    index.add_pure_wheel("plain", requires=["dep"])
    url = f"git+file://localhost{tmp_path}/dep"

    target.install(named_project(tmp_path / "top", "top", f"dep @ {url}", "plain"))

    assert target.evaluate(f"import top, plain; {DEP}") == "7"
    assert url in (target.site / "top-1.0.dist-info/METADATA").read_text()
    origin = json.loads((target.site / "dep-1.0.dist-info/direct_url.json").read_text())
    assert origin["vcs_info"]["commit_id"] == commit


@pytest.mark.parametrize("is_named", [True, False])
def test_a_published_wheel_requires_an_extension_by_url(target, index, tmp_path, is_named):
    dep = named_project(tmp_path / "dep", "dep", value=7)
    commit_all(write_files(dep, {"setup.py": "import torch\n" + (dep / "setup.py").read_text()}))
    index.add_pure_wheel("plain", requires=[f"dep @ git+file://localhost{dep}"])

    target.install("plain" if is_named else named_project(tmp_path / "top", "top", "plain"))

    assert target.evaluate(f"import plain; {DEP}") == "7"
    assert (target.site / "dep-1.0.dist-info" / BUILD_RECORD).exists()


def test_uvs_overrides_replace_the_requirements_of_dependencies(target, index, releases, tmp_path):
    with (target.folder / "pyvenv.cfg").open("a") as configuration:
        configuration.write("uv = 0.9\n")
    for version in "12":
        index.add_pure_wheel("leaf", version, code=f"version = {version}")
    index.add_pure_wheel("plain", requires=["leaf<2", "dep<2", "absent"])
    top = named_project(tmp_path / "top", "top", "plain", "dep<2", "torch==1.0")
    write_files(
        tmp_path,
        {
            "uv.toml": 'override-dependencies = ["leaf==2", "dep==2", "torch"]\nexclude-dependencies = ["absent"]'
        },
    )

    target.install(top, cwd=tmp_path, UV_DEFAULT_INDEX=index.url)

    assert target.evaluate(f"import top, leaf; print(leaf.version); {DEP}").split() == ["2", "2"]


@pytest.mark.parametrize("requirement", ["dep<2", "middle"])
def test_a_later_project_needs_an_older_release(target, index, releases, tmp_path, requirement):
    index.add_pure_wheel("middle", requires=["dep<2"])
    first = named_project(tmp_path / "first", "first", "dep")
    target.install(first, named_project(tmp_path / "second", "second", requirement))
    assert target.evaluate(DEP) == "1"


def test_a_real_conflict_is_still_reported(target, releases, tmp_path):
    result = target.install("dep>=2", named_project(tmp_path / "top", "top", "dep<2"), status=1)
    assert result.code == "requirement-conflict"


def with_extras(folder, name, extras):
    setup = named_project(folder, name) / "setup.py"
    setup.write_text(setup.read_text().replace("install_requires=[]", f"extras_require={extras!r}"))
    return folder


def test_an_extra_that_names_another_extra_of_the_project(target, index, releases, tmp_path):
    index.add_pure_wheel("plain")
    target.install(f"{with_extras(tmp_path / 'old', 'top', {'ops': [], 'all': ['top[ops]']})}[all]")
    extras = {"ops": ["dep", "plain", "top[all]"], "all": ["top[ops]"]}

    target.install(f"{with_extras(tmp_path / 'new', 'top', extras)}[all]")

    assert target.evaluate(f"import plain; {DEP}") == "2"
    assert (target.site / "dep-2.0.dist-info" / BUILD_RECORD).exists()


def test_a_dependency_installed_as_an_egg_is_kept(target, releases, tmp_path):
    files = {"EGG-INFO/PKG-INFO": "Name: dep\nVersion: 0.5\n", "dep.py": "def answer(): return 'fork'"}
    write_files(target.site / "dep-0.5-py3.11.egg", files)
    (target.site / "easy-install.pth").write_text("./dep-0.5-py3.11.egg\n")
    target.install(named_project(tmp_path / "top", "top", "dep"))
    assert target.evaluate(DEP) == "fork"


BACKEND = """
import zipfile
def build_wheel(folder, config_settings=None, metadata_directory=None):
    with zipfile.ZipFile(f"{folder}/tool-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tool-1.0.dist-info/METADATA", "Metadata-Version: 2.1\\nName: tool\\nVersion: 1.0")
        wheel.writestr("tool-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
        wheel.writestr("tool-1.0.dist-info/RECORD", "")
    return "tool-1.0-py3-none-any.whl"
"""


@pytest.mark.parametrize("needs_isolation", [False, True])
def test_a_source_dependency_is_isolated_only_if_it_must_be(target, index, tmp_path, needs_isolation):
    if needs_isolation:
        index.add_pure_wheel("backend", code=BACKEND)
    else:
        (target.site / "backend.py").write_text(BACKEND)
    requires = ["backend"] if needs_isolation else []
    files = {"pyproject.toml": f'[build-system]\nrequires = {requires}\nbuild-backend = "backend"'}
    index.add_source(write_files(tmp_path / "tool", files), "tool")
    index.add_pure_wheel("middle", requires=["tool"])

    target.install(named_project(tmp_path / "top", "top", "middle"))

    assert "tool-1.0.dist-info" in target.contents
