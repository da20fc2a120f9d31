"""Solves and installs conda-forge packages with py-rattler, under the user's conda settings."""

from __future__ import annotations

import asyncio
import itertools
import json
import os
import re
import tempfile
from collections.abc import Callable, Coroutine
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

import rattler
from rattler.exceptions import SolverError

from extsmith.model.addresses import MASK, public_address
from extsmith.model.cause import Fix
from extsmith.model.errors import BlockedError
from extsmith.model.spec import without_credentials
from extsmith.probe.condarc import conda_settings
from extsmith.system.disk_space import check_disk_space, says_disk_is_full
from extsmith.system.files import file_digest, read_json, remove, remove_at_once
from extsmith.system.locks import locked

CHANNEL = "conda-forge"
# rattler's timeout covers a whole request, even while data is arriving.
_REPODATA_SECONDS = 180
_PACKAGE_SECONDS = 3600
_STALLED_SECONDS = 120
_STALLED_BYTES = 200_000  # more than the progress display writes in that time
_REPODATA = "repodata"
_T = TypeVar("_T")


def _address(settings: dict[str, Any]) -> str:
    mirrors = (settings.get("mirrored_channels") or {}).get(CHANNEL)
    base = (settings.get("custom_channels") or {}).get(CHANNEL) or settings["channel_alias"]
    return str(mirrors[0]) if mirrors else f"{str(base).rstrip('/')}/{CHANNEL}" if base else CHANNEL


def _channel(address: str) -> rattler.Channel:
    """Without credentials, because rattler writes the address into its cache and every prefix."""
    return rattler.Channel(public_address(address).replace(MASK, "token") if "://" in address else address)


def _credential_settings(address: str, files: ExitStack) -> list[str]:
    lines, parts = [], urlsplit(address)
    if parts.scheme in ("http", "https") and MASK in public_address(address):
        real = without_credentials(address).rstrip("/") + "/"
        lines.append(f"mirrors.{json.dumps(_channel(address).base_url)} = [{json.dumps(real)}]")
    if parts.username is not None:
        logins = files.enter_context(tempfile.NamedTemporaryFile("w"))  # noqa: SIM115
        login = {"username": unquote(parts.username), "password": unquote(parts.password or "")}
        print(json.dumps({parts.hostname: {"BasicHTTP": login}}), file=logins, flush=True)
        lines.append(f"authentication-override-file = {json.dumps(logins.name, ensure_ascii=False)}")
    return lines


def _client(settings: dict[str, Any], seconds: int) -> rattler.Client:
    verify = str(settings["ssl_verify"])
    lines = ["tls-no-verify = true"] if verify.lower() in ("false", "no", "0") else []
    bundle = os.path.expanduser(verify) if os.path.isfile(os.path.expanduser(verify)) else None
    bundle = bundle or os.environ.get("SSL_CERT_FILE") or os.environ.get("REQUESTS_CA_BUNDLE")
    proxies = settings.get("proxy_servers") or {}
    lines += [
        f"proxy-config.{key} = {json.dumps(proxies[key])}" for key in ("http", "https") if proxies.get(key)
    ]
    before = dict(os.environ)
    try:
        os.environ.update({"SSL_CERT_FILE": bundle} if bundle else {})  # rattler's only way to take a bundle
        with ExitStack() as files:  # they are read when the client is made
            lines += _credential_settings(_address(settings), files)
            return rattler.Client.from_config(rattler.Config.from_toml("\n".join(lines)), timeout=seconds)
    finally:
        os.environ.clear()
        os.environ.update(before)


def _brief(error: str) -> str:
    """Shortens rattler's chain of causes to the address and the last cause."""
    causes = without_credentials(" ".join(error.split())).split(" Caused by: ")
    url = re.search(r"https?://[^\s)]+", " ".join(causes[:-1]))
    return (f"{url[0]}: {causes[-1]}" if url else ": ".join(causes))[:400]


class CondaForge:
    def __init__(self, packages: Path) -> None:
        settings = conda_settings()
        self._packages = packages
        self._channel = _channel(_address(settings))
        self._client = _client(settings, _PACKAGE_SECONDS)
        self._repodata_client = _client(settings, _REPODATA_SECONDS)
        self._gateway = self._new_gateway()

    def _new_gateway(self) -> rattler.Gateway:
        return rattler.Gateway(cache_dir=self._packages / _REPODATA, client=self._repodata_client)

    def solve(self, specs: list[str]) -> list[rattler.RepoDataRecord] | None:
        """None if the channel has no packages that meet the specs."""
        machine = [
            package
            for package in rattler.VirtualPackage.detect()
            if "__cuda" not in str(package.into_generic())
        ]
        had_repodata = (self._packages / _REPODATA).exists()
        try:
            return self._run(
                rattler.solve([self._channel], specs, gateway=self._gateway, virtual_packages=machine)
            )
        except SolverError:
            return None
        except BlockedError as error:
            if not had_repodata or _is_not_from_damaged_cache(error):
                raise
        remove_at_once(self._packages / _REPODATA)  # it may be damaged, which rattler does not detect
        self._gateway = self._new_gateway()
        return self.solve(specs)

    def _folder_of(self, record: rattler.RepoDataRecord) -> Path:
        return self._packages / record.file_name.removesuffix(".conda").removesuffix(".tar.bz2")

    def is_cached(self, record: rattler.RepoDataRecord) -> bool:
        return self._folder_of(record).is_dir()

    def install(self, records: list[rattler.RepoDataRecord], prefix: Path) -> None:
        """Replaces `prefix`. conda's files contain their own path, so they cannot be made elsewhere and moved."""
        self._packages.mkdir(parents=True, exist_ok=True)
        with locked(self._packages / "extsmith.lock"):
            for partial in filter(Path.is_dir, self._packages.glob(".*")):  # left by a killed download
                remove(partial)
            try:
                self._install(records, prefix)
            except BlockedError as error:
                if error.causes[0].code != "network-failure":
                    raise
                self._install(records, prefix)  # complete packages are not downloaded again

    def _install(self, records: list[rattler.RepoDataRecord], prefix: Path) -> None:
        remove_at_once(prefix)
        for folder in itertools.filterfalse(_is_intact, map(self._folder_of, records)):
            remove_at_once(folder)
            remove(Path(f"{folder}.lock"))
        installing = rattler.install(
            records,
            prefix,
            cache_dir=self._packages,
            client=self._client,
            execute_link_scripts=False,
            show_progress=False,
        )
        self._run(_unless_stalled(installing, lambda: not all(map(self.is_cached, records))))

    def _run(self, work: Coroutine[Any, Any, _T]) -> _T:
        try:
            return asyncio.run(work)
        except SolverError:
            raise
        except Exception as error:  # rattler's errors have no common base
            why = _brief(str(error))
            if says_disk_is_full(str(error)):
                raise BlockedError("disk-full", "the cache's disk is full", evidence=(why,)) from None
            check_disk_space(self._packages)
            fix = Fix(
                "Check the connection, and conda's channel_alias, proxy_servers and ssl_verify settings"
            )
            raise BlockedError(
                "network-failure", f"cannot download from {CHANNEL}", fix, evidence=(why,)
            ) from None


def _is_not_from_damaged_cache(error: BlockedError) -> bool:
    cause = error.causes[0]
    return cause.code != "network-failure" or any("://" in evidence.text for evidence in cause.evidence)


def _is_intact(package: Path) -> bool:
    """rattler does not check unpacked packages, though editing a prefix changes them through hard links."""
    listing = read_json(package / "info" / "paths.json")
    with suppress(OSError, LookupError, TypeError):
        return bool(listing and read_json(package / "info" / "index.json")) and all(
            file_digest(package / row["_path"]) == row["sha256"]
            if row["path_type"] == "hardlink" and "sha256" in row
            else os.path.lexists(package / row["_path"]) or row["path_type"] == "directory"
            for row in (listing or {})["paths"]
        )
    return False


def _bytes_written() -> int | None:
    with suppress(OSError, IndexError):
        return int(re.findall(r"wchar: (\d+)", Path("/proc/self/io").read_text())[0])
    return None


async def _unless_stalled(work: Coroutine[Any, Any, None], is_downloading: Callable[[], bool]) -> None:
    """Packages are unpacked as they arrive, so if this process writes nothing, the download has stalled."""
    task = asyncio.ensure_future(work)
    while True:
        before = _bytes_written()
        if (await asyncio.wait([task], timeout=_STALLED_SECONDS))[0]:
            return task.result()
        if before and (_bytes_written() or 0) - before < _STALLED_BYTES and is_downloading():
            raise TimeoutError(f"almost no data arrived in {_STALLED_SECONDS:g} s")
