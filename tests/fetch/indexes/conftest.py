import os
import subprocess
import sys
from contextlib import closing

import pytest
from listings import Indexes


@pytest.fixture(autouse=True)
def no_settings(tmp_path, monkeypatch):
    """None of this machine's settings for pip or uv hold, and the default index is an empty folder."""
    for name in [
        name for name in os.environ if name.startswith(("PIP_", "UV_")) or name.lower().endswith("_proxy")
    ]:
        monkeypatch.delenv(name)
    for name in ("HOME", "XDG_CONFIG_HOME", "XDG_CONFIG_DIRS"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    (tmp_path / "home/pip").mkdir(parents=True)
    (tmp_path / "home/pip/pip.conf").write_text(f"[global]\nindex-url = {(tmp_path / 'home').as_uri()}\n")
    monkeypatch.setenv("EXTSMITH_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PIP_DISABLE_PIP_VERSION_CHECK", "1")
    monkeypatch.setenv("PIP_RETRIES", "1")
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    monkeypatch.setenv("UV_NO_SYSTEM_CONFIG", "1")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def served():
    with closing(Indexes()) as indexes:
        yield indexes


@pytest.fixture
def environment(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    return tmp_path / "env"


@pytest.fixture
def lay_out(served, tmp_path, monkeypatch):
    """Writes files and sets variables, which are the names in capitals. A name that starts with / is served."""

    def lay_out(given):
        for name, text in given.items():
            text = served.filled(text)
            if name.isupper():
                monkeypatch.setenv(name, text)
            elif name.startswith("/"):
                served.files[name] = text.encode()
            else:
                (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / name).write_text(text)

    return lay_out
