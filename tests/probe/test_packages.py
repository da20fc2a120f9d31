import zipfile

from packaging.requirements import Requirement

from extsmith.model.environment import Python
from extsmith.probe.packages import Installed, expand_extras


def test_a_zipped_egg_is_installed(tmp_path):
    egg = tmp_path / "my_ops-1.0-py3.11.egg"
    with zipfile.ZipFile(egg, "w") as archive:
        archive.writestr("EGG-INFO/PKG-INFO", "Name: my-ops\nVersion: 1.0\n")
        archive.writestr("EGG-INFO/requires.txt", "numpy\n")
    installed = Installed(Python(import_path=(egg,)))
    assert installed.satisfies(Requirement("my-ops==1.0"))
    assert installed.get("my-ops").requires == ["numpy"]


def test_only_the_extras_of_built_wheels_are_expanded():
    built = {"top": ['Top[b]; extra == "a"', 'top[a]; extra == "b"', 'other[x]; extra == "b"']}
    expanded = expand_extras([Requirement("top[a]>=1")], built, Python())
    assert [str(wanted).lower() for wanted in expanded] == ["top>=1", "top", "other[x]"]
