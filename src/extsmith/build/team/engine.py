"""Finds or downloads sccache, and writes the two scripts that go with it."""

from __future__ import annotations

import os
import platform
import re
import shlex
import shutil
import sys
import sysconfig
import zipfile
from contextlib import suppress
from pathlib import Path

import extsmith
from extsmith.build.team.server import UnreachableError
from extsmith.compile.team.link import REMOTE_PROGRAM
from extsmith.compile.team.store import WRAPPER, WRAPPER_NAME
from extsmith.knowledge.files import table
from extsmith.model.environment import Environment, Python
from extsmith.model.errors import BlockedError, ExtsmithError
from extsmith.model.toolchain import Download
from extsmith.model.version import version
from extsmith.obtain.pip_settings import PipSettings
from extsmith.obtain.specs import parse_spec
from extsmith.report.progress import Progress
from extsmith.store.cache import Cache
from extsmith.store.files import digest_of, file_digest, replacing
from extsmith.store.processes import ask
from extsmith.store.settings import Settings
from extsmith.toolchain.provision import NotOfferedError, Provisioner

_START = "import sys; sys.path.append(sys.argv.pop(1)); from extsmith.compile.team.remote import main; main()"


def _fits(program: str) -> bool:
    found = re.match(r"sccache ([\d.]+)", ask([program, "--version"]).output)
    return bool(found and version(found[1]) >= version(table("sccache")["oldest"]))


def _from_wheel(settings: Settings, cache: Cache, progress: Progress) -> Path | None:
    """Seconds sooner than from conda-forge, whose list of packages has to be fetched first."""
    facts = table("sccache")
    digest, pin = facts["sha256"].get(platform.machine()), f"sccache=={facts['release']}"
    folder = cache.use("tools", f"sccache-{facts['release']}")
    with cache.writing(folder), suppress(ExtsmithError):
        if digest and not folder.exists():
            from extsmith.obtain.index import Index  # slow to import

            index = Index(PipSettings.load(None, offline=False), Python(version=sys.version_info[:3]), cache)
            if not (url := index.find(parse_spec(pin)).wheel):
                return None
            progress.note(
                f"download sccache: {facts['megabytes']} MB from the package index, licence {facts['licence']}"
            )
            if not settings.yes and not progress.confirm(f"Download into {cache.folder}?"):
                raise UnreachableError("the download of sccache was declined")
            if file_digest(wheel := index.download(url)) != digest:
                return None
            with zipfile.ZipFile(wheel) as archive, replacing(folder) as partial:
                partial.mkdir()
                (partial / "sccache").write_bytes(archive.read(f"{folder.name}.data/scripts/sccache"))
                (partial / "sccache").chmod(0o755)
    return folder / "sccache" if folder.exists() else None


def find_sccache(settings: Settings, cache: Cache, progress: Progress) -> str:
    for folder in () if settings.managed_tools else (*os.get_exec_path(), sysconfig.get_path("scripts")):
        if (program := shutil.which("sccache", path=folder)) and _fits(program):
            return os.path.abspath(program)
    if downloaded := _from_wheel(settings, cache, progress):
        return str(downloaded)
    try:
        provisioner = Provisioner(Environment(), settings, cache, progress)
        return str(
            provisioner.fetch((Download(part="sccache", label="sccache"),))["sccache"] / "bin" / "sccache"
        )
    except (BlockedError, NotOfferedError) as error:
        raise UnreachableError(
            f"there is no sccache {table('sccache')['oldest']} or later here: {error}"
        ) from None


def write_programs(cache: Cache) -> Path:
    """In the cache, since programs may not run from the temporary folder's disk."""
    start = [sys.executable, "-I", "-S", "-c", _START, str(Path(extsmith.__file__).parent.parent)]
    scripts = {WRAPPER_NAME: WRAPPER, REMOTE_PROGRAM: f'#!/bin/sh\nexec {shlex.join(start)} "$@"\n'}
    folder = cache.use("kits", f"team-{digest_of(scripts)}")
    with cache.writing(folder):
        if not folder.exists():
            with replacing(folder) as partial:
                for name, script in scripts.items():
                    (partial / name).parent.mkdir(parents=True, exist_ok=True)
                    (partial / name).write_bytes(os.fsencode(script))
                    (partial / name).chmod(0o755)
    return folder
