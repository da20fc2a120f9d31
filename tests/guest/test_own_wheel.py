"""A setup.py whose bdist_wheel downloads the project's own wheel."""

import pytest
from binary_support import C10, IN_EVERY_TORCH, IN_NO_TORCH, TAG, library, module
from c_projects import MACRO, SOURCE
from publishing import Web
from support import write_files

SETUP = """
import os, subprocess, sys, urllib.error, urllib.request
from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
URL, value = {url!r}, 7
class Cached(bdist_wheel):
    def run(self):
        os.makedirs(self.dist_dir, exist_ok=True)
        file = os.path.join(self.dist_dir, "sample-1.0-{tag}.whl")
{body}
setup(name="sample", version="1.0", cmdclass={{"bdist_wheel": Cached}}, ext_modules=[{extension}])
"""
SCRIPTS = {
    "catches HTTPError": """
        try:
            urllib.request.urlretrieve(URL, file)
        except urllib.error.HTTPError:
            super().run()""",
    "catches nothing": "        open(file, 'wb').write(urllib.request.urlopen(urllib.request.Request(URL)).read())",
    "runs a program and exits": """
        try:
            subprocess.check_call([sys.executable, "-m", "pip", "download", "--no-deps", "-d", self.dist_dir, URL])
        except Exception:
            sys.exit("no wheel")""",
}


@pytest.fixture
def web(tmp_path):
    served = Web(tmp_path / "web")
    yield served
    served.close()


def published(web, tmp_path, symbol=IN_EVERY_TORCH, name="sample"):
    built = library(tmp_path / "published.so", module("_C", symbol), *C10)
    return web.add_wheel(f"{name}-1.0+local-{TAG}.whl", built, start="def answer(): return 'downloaded'")


def project(tmp_path, url, body, extension=f'Extension("sample", ["module.c"], {MACRO})'):
    setup = SETUP.format(url=url, tag=TAG, body=body, extension=extension)
    return write_files(tmp_path / "project", {"setup.py": setup, "module.c": SOURCE.format(before="")})


def answer(target):
    return target.evaluate("import sample; print(sample.answer())")


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_build_builds(script, target, web, tmp_path):
    folder = project(tmp_path, published(web, tmp_path), SCRIPTS[script])
    target.install(folder, "--offline", EXTSMITH_PUBLISHERS="makers")
    assert answer(target) == "7" and not web.requests


def test_another_download_is_left_alone(target, web, tmp_path):
    body = "        urllib.request.urlopen(URL).read()\n        super().run()"
    target.install(project(tmp_path, published(web, tmp_path, name="other"), body))
    assert answer(target) == "7" and len(web.requests) == 1


def test_a_project_with_nothing_to_compile_gets_its_download(target, web, tmp_path):
    body = (
        SCRIPTS["catches nothing"]
        + "\nimport setuptools; setuptools.Distribution.has_ext_modules = lambda _: True"
    )
    target.install(project(tmp_path, published(web, tmp_path), body, extension=""))
    assert answer(target) == "downloaded"


@pytest.mark.parametrize(("symbol", "expected"), [(IN_EVERY_TORCH, "downloaded"), (IN_NO_TORCH, "7")])
def test_a_release_offers_its_address_to_the_wheel_choice(symbol, expected, target, index, web, tmp_path):
    index.add_source(
        project(tmp_path, published(web, tmp_path, symbol), SCRIPTS["catches HTTPError"]), "sample"
    )

    result = target.install("sample", EXTSMITH_PUBLISHERS="")

    assert answer(target) == expected
    assert result.package["publisher"] == ("setup.py" if expected == "downloaded" else None)
    assert "the setup.py of sample asks 127.0.0.1 for a ready-made wheel" in " ".join(result.json["notes"])
    assert ("lacks 1 symbol" in " ".join(result.json["notes"])) == (expected == "7")
    if expected == "7":  # asking for the address must not keep the built wheel out of the cache
        assert target.install("sample", EXTSMITH_PUBLISHERS="").package["files_compiled"] is None
