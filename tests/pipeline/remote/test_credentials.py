"""A cloned repository's pyproject.toml can name a server, but cannot have the user's credentials sent there."""

import socket
import sys
import threading

import pytest
from support import extsmith, write_files

from extsmith.pipeline.remote.session import addresses_in
from extsmith.system.settings import load_settings

CREDENTIALS = {
    "SCCACHE_REDIS_USERNAME": "mine-user",
    "SCCACHE_REDIS_PASSWORD": "mine-password",
    "AWS_ACCESS_KEY_ID": "mine-id",
    "AWS_SECRET_ACCESS_KEY": "mine-key",
    "EXTSMITH_WORKERS_TOKEN": "mine-token",
}


@pytest.fixture
def name_in_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in CREDENTIALS.items():
        monkeypatch.setenv(name, value)
    profile = "[default]\naws_access_key_id = mine-id\naws_secret_access_key = mine-key\n"
    write_files(tmp_path, {"no-credentials": profile})
    return lambda key, url: write_files(tmp_path, {"pyproject.toml": f'[tool.extsmith]\n{key} = "{url}"\n'})


def address_and_configuration(**options):
    (address,) = addresses_in(load_settings(options)).values()
    return address, repr([address.tables, address.variables])


@pytest.mark.parametrize(
    ("key", "url"),
    [
        ("shared_cache", "redis://cache.example"),
        ("shared_cache", "https://files.example/bucket"),
        ("shared_cache", "s3://bucket"),
        ("shared_cache", "s3://bucket?credentials=role&endpoint=https://files.example"),
        ("workers", "https://scheduler.example"),
    ],
)
def test_only_an_address_that_the_user_named_gets_credentials(name_in_project, monkeypatch, key, url):
    name_in_project(key, url)
    address, configuration = address_and_configuration()
    assert address.withheld and "mine-" not in configuration
    assert "'no_credentials': False" not in configuration

    assert "mine-" in address_and_configuration(**{key: url})[1]
    monkeypatch.setenv(f"EXTSMITH_{key.upper()}", url)
    address, configuration = address_and_configuration()
    assert not address.withheld and "mine-" in configuration


@pytest.mark.parametrize(
    ("key", "url"),
    [
        ("shared_cache", "redis://:theirs@cache.example"),
        ("shared_cache", "s3://id:theirs@bucket"),
        ("workers", "https://theirs@scheduler.example"),
    ],
)
def test_credentials_in_the_projects_own_address_are_used(name_in_project, key, url):
    name_in_project(key, url)
    address, configuration = address_and_configuration()
    assert not address.withheld and "theirs" in configuration and "mine-" not in configuration


def test_the_server_gets_no_password_and_run_does_not_make_its_address_trusted(name_in_project):
    received = []

    def refuse(server):
        with server.accept()[0] as connection:
            received.append(connection.recv(1000))
            connection.sendall(b"-NOAUTH Authentication required.\r\n")

    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"redis://127.0.0.1:{server.getsockname()[1]}"
        name_in_project("shared-cache", url.replace("//", "//:@"))
        threading.Thread(target=refuse, args=(server,), daemon=True).start()
        script = "echo ${EXTSMITH_SHARED_CACHE:-unset}"
        result = extsmith("run", "--cpu-only", "--python", sys.executable, "--", "sh", "-c", script)

    assert received == [b"*1\r\n$4\r\nPING\r\n"] and result.stdout == "unset\n"
    assert f"If you trust it, run: export EXTSMITH_SHARED_CACHE={url}" in result.stderr
