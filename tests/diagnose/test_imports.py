"""The advice for a module that an installed package cannot import."""

import pytest
from support import extension_project

from extsmith.diagnose.imports import providers


@pytest.mark.parametrize(
    ("module", "declared", "left_out", "advised"),
    [
        ("gorgon", ["tqdm", "gorgon-core>=1.3"], ["tqdm", "gorgon-core>=1.3"], ["gorgon-core>=1.3"]),
        ("gorgon", ["gorgon-plugin", "Gorgon"], ["gorgon-plugin", "Gorgon"], ["Gorgon"]),
        ("cv2", ["opencv-python-headless; extra == 'video'"], [], ["opencv-python-headless"]),
        ("bs4", ["beautifulsoup4", "tqdm"], ["beautifulsoup4", "tqdm"], ["beautifulsoup4", "tqdm"]),
        ("yaml", ["tqdm"], ["tqdm"], ["PyYAML"]),
        ("distutils", [], [], ["setuptools"]),
    ],
)
def test_what_the_project_declares_comes_first(module, declared, left_out, advised):
    assert providers([module], declared, left_out) == (advised, [])


def test_a_guess_is_marked():
    assert providers(["gorgon_x"], ["tqdm; extra == 'a'"], []) == (["gorgon-x"], ["gorgon-x"])


def test_install_without_dependencies_advises_the_declared_distribution(target, tmp_path):
    files, options = (
        {"sample/__init__.py": "import gorgon\n"},
        "install_requires=['gorgon-core>=1.3', 'tqdm']",
    )

    result = target.install(
        extension_project(tmp_path / "p", files=files, options=options), "--no-deps", "--plain"
    )

    (warning,) = result.json["warnings"]
    assert "Run: extsmith install 'gorgon-core>=1.3' --python" in warning
