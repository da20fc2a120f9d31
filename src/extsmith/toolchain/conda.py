"""Solves and installs conda-forge packages with py-rattler, under the user's conda settings."""

from __future__ import annotations

import asyncio
import json
import os
import re
from collections.abc import Coroutine
from pathlib import Path
from typing import Any, TypeVar

import rattler
import yaml
from rattler.exceptions import SolverError

from extsmith.model.cause import Fix
from extsmith.model.errors import BlockedError, UsageError
from extsmith.model.spec import without_credentials
from extsmith.store.files import remove

CHANNEL = "conda-forge"
# rattler's timeout is for a whole request, however steadily its bytes arrive.
_LIST_SECONDS = 180
_PACKAGE_SECONDS = 3600
_T = TypeVar("_T")


def _conda_settings() -> dict[str, Any]:
    """From the files that conda and mamba read, later ones first; a variable beats them all."""
    home, prefix = os.path.expanduser("~"), os.environ.get("CONDA_PREFIX")
    files = ["/etc/conda/.condarc", "/etc/conda/condarc", f"{home}/.config/conda/.condarc"]
    files += [f"{home}/.conda/.condarc", f"{home}/.condarc", f"{home}/.mambarc"]
    files += [f"{prefix}/.condarc" if prefix else "", os.environ.get("CONDARC", "")]
    settings: dict[str, Any] = {}
    for file in filter(os.path.isfile, files):
        try:
            settings |= yaml.safe_load(Path(file).read_bytes()) or {}
        except (yaml.YAMLError, TypeError, ValueError) as error:
            why = str(error).partition("\n")[0]
            raise UsageError(f"conda's {file} is not valid: {why}", code="setting-malformed") from None
    for key in ("channel_alias", "ssl_verify"):
        settings[key] = os.environ.get(f"CONDA_{key.upper()}") or settings.get(key)
    return settings


def _channel(settings: dict[str, Any]) -> rattler.Channel:
    mirrors = (settings.get("mirrored_channels") or {}).get(CHANNEL)
    base = (settings.get("custom_channels") or {}).get(CHANNEL) or settings["channel_alias"]
    if mirrors:
        return rattler.Channel(mirrors[0])
    return rattler.Channel(f"{str(base).rstrip('/')}/{CHANNEL}" if base else CHANNEL)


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
        return rattler.Client.from_config(rattler.Config.from_toml("\n".join(lines)), timeout=seconds)
    finally:
        os.environ.clear()
        os.environ.update(before)


def _brief(error: str) -> str:
    """Of rattler's chain of causes, the address and the last."""
    causes = without_credentials(" ".join(error.split())).split(" Caused by: ")
    url = re.search(r"https?://[^\s)]+", " ".join(causes[:-1]))
    return (f"{url[0]}: {causes[-1]}" if url else ": ".join(causes))[:400]


class CondaForge:
    def __init__(self, packages: Path) -> None:
        settings = _conda_settings()
        self._packages = packages
        self._channel = _channel(settings)
        self._client = _client(settings, _PACKAGE_SECONDS)
        self._gateway = rattler.Gateway(
            cache_dir=packages / "repodata", client=_client(settings, _LIST_SECONDS)
        )

    def solve(self, specs: list[str]) -> list[rattler.RepoDataRecord] | None:
        """None if the channel has no packages that meet the specs."""
        machine = [
            each for each in rattler.VirtualPackage.detect() if "__cuda" not in str(each.into_generic())
        ]
        try:
            return self._run(
                rattler.solve([self._channel], specs, gateway=self._gateway, virtual_packages=machine)
            )
        except SolverError:
            return None

    def is_cached(self, record: rattler.RepoDataRecord) -> bool:
        return (self._packages / record.file_name.removesuffix(".conda").removesuffix(".tar.bz2")).is_dir()

    def install(self, records: list[rattler.RepoDataRecord], prefix: Path) -> None:
        try:
            self._install(records, prefix)
        except BlockedError as error:
            if error.causes[0].code != "network-failure":
                raise
            remove(prefix)
            self._install(records, prefix)  # the packages that came whole are not fetched again

    def _install(self, records: list[rattler.RepoDataRecord], prefix: Path) -> None:
        self._run(
            rattler.install(
                records,
                prefix,
                cache_dir=self._packages,
                client=self._client,
                execute_link_scripts=False,
                show_progress=False,
            )
        )

    def _run(self, work: Coroutine[Any, Any, _T]) -> _T:
        try:
            return asyncio.run(work)
        except SolverError:
            raise
        except Exception as error:  # rattler's errors have no common base
            why = _brief(str(error))
            if "No space left" in why or "quota exceeded" in why:
                fix = Fix(
                    "Move the cache to a larger disk", ("export EXTSMITH_CACHE_DIR=/some/other/folder",)
                )
                raise BlockedError("disk-full", "the cache's disk is full", fix, evidence=(why,)) from None
            fix = Fix(
                "Check the connection, and conda's channel_alias, proxy_servers and ssl_verify settings"
            )
            raise BlockedError(
                "network-failure", f"cannot download from {CHANNEL}", fix, evidence=(why,)
            ) from None
