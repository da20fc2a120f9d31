import pytest
from support import write_files

from extsmith.model.errors import UsageError
from extsmith.probe.condarc import conda_settings


@pytest.fixture(autouse=True)
def places(tmp_path, monkeypatch):
    for name in (
        "CONDARC",
        "MAMBARC",
        "CONDA_ROOT",
        "CONDA_PREFIX",
        "MAMBA_ROOT_PREFIX",
        "CONDA_CHANNEL_ALIAS",
    ):
        monkeypatch.delenv(name, raising=False)
    for name, path in {"HOME": "home", "XDG_CONFIG_HOME": "xdg", "CONDA_EXE": "root/bin/conda"}.items():
        monkeypatch.setenv(name, str(tmp_path / path))


def test_a_sites_mirror_is_merged_with_the_users_settings(tmp_path, monkeypatch):
    monkeypatch.setenv("MIRROR_TOKEN", "t0")
    files = {
        "root/.condarc": "custom_channels: {conda-forge: 'https://site.example/${MIRROR_TOKEN}'}\nchannel_alias: a",
        "xdg/conda/condarc.d/10.yml": "proxy_servers: {https: 'http://u:$1@proxy.example'}",
        "home/.condarc": "custom_channels: {mine: 'https://me.example'}\nchannel_alias: b",
    }
    write_files(tmp_path, files)

    settings = conda_settings()

    assert settings["custom_channels"]["conda-forge"] == "https://site.example/t0"
    assert (settings["channel_alias"], settings["proxy_servers"]["https"]) == (
        "b",
        "http://u:$1@proxy.example",
    )


@pytest.mark.parametrize("text", ["a: [", "- a list"])
def test_a_broken_file_is_named(tmp_path, text):
    write_files(tmp_path, {"home/.conda/condarc": text})
    with pytest.raises(UsageError, match="condarc is not valid"):
        conda_settings()
