"""Puts on PATH the programs that a project's notes list and that are not part of a toolchain.

Projects often only check that a program exists. So a missing one gets a launcher script, which downloads the
program when it is first run.
"""

from __future__ import annotations

import glob
import os
import shlex
import shutil
import sys
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from extsmith.guest.manifest import write_manifest
from extsmith.model.environment import Environment
from extsmith.model.errors import BlockedError, ExtsmithError
from extsmith.model.notes import ProgramNote
from extsmith.model.toolchain import Download
from extsmith.model.version import find_version
from extsmith.pipeline.job import Job
from extsmith.report.progress import Progress
from extsmith.system.cache import Cache
from extsmith.system.files import digest_of, replacing, write_script
from extsmith.system.notes import load_notes
from extsmith.system.settings import Settings
from extsmith.toolchain.provision import NotOfferedError, Provisioner

_SYSTEM_FOLDERS = ("/usr/local/bin", "/usr/bin")
_START = "import sys; sys.path += sys.argv.pop(1).split(':'); from extsmith.pipeline.notes.programs import launch; launch()"


def lacking_programs(names: Iterable[str], settings: Settings) -> list[ProgramNote]:
    known = {program.name: program for program in load_notes(settings).programs}
    return [known.get(name, ProgramNote(name=name)) for name in names if not shutil.which(name)]


def off_path(program: ProgramNote, settings: Settings) -> str | None:
    patterns = () if settings.managed_tools else (*_SYSTEM_FOLDERS, *program.places)
    folders = [
        folder
        for pattern in patterns
        for folder in sorted(
            glob.glob(os.path.expanduser(pattern)), key=lambda path: find_version(path) or (), reverse=True
        )
    ]
    return shutil.which(program.name, path=os.pathsep.join(folders))


class _ProgramProvisioner(Provisioner):
    def _name(self, download: Download) -> str:
        return f"program-{digest_of(download.specs[0])[:8]}"  # part of the cache's format


def download(name: str, package: str, cache: Cache, progress: Progress, *, offline: bool, yes: bool) -> Path:
    settings = Settings(cache_dir=cache.folder, offline=offline, yes=yes)
    provisioner = _ProgramProvisioner(Environment(), settings, cache, progress)
    try:
        prefix = provisioner.fetch((Download(part="program", label=name, specs=(package,)),))["program"]
    except NotOfferedError:
        summary = f"conda-forge has no {package}, for {name}, for this machine"
        raise BlockedError("build-tool-missing", summary) from None
    if not os.access(prefix / "bin" / name, os.X_OK):
        raise BlockedError("build-tool-missing", f"conda-forge's {package} has no program {name}")
    return prefix / "bin" / name


def programs_folder(job: Job, names: Iterable[str], who: str) -> Path | None:
    """A folder to add to PATH, with scripts for the missing programs. None if nothing is missing."""
    settings, commands = job.settings, {}
    for program in lacking_programs(names, settings):
        missing = f"{who} looks for {program.name}, which is not on PATH"
        if found := off_path(program, settings):
            job.progress.note(f"{missing}: using {found}")
            commands[program.name] = [found]
        elif program.package:
            job.progress.note(f"{missing}: it will be downloaded from conda-forge when it is first run")
            import_path = os.pathsep.join(filter(os.path.isabs, sys.path))
            choices = [job.cache.folder, program.name, program.package, settings.offline, settings.yes]
            commands[program.name] = [sys.executable, "-I", "-c", _START, import_path, *map(str, choices)]
        else:
            job.progress.warn(f"{missing}, and the notes name no package that has it")
    if not commands:
        return None
    folder = job.cache.use("kits", digest_of(commands))
    with job.cache.writing(folder):
        if not job.cache.is_whole(folder):
            with replacing(folder) as partial:
                for name, command in commands.items():
                    write_script(partial / name, f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
                write_manifest(partial)
    return folder


def launch() -> None:
    folder, name, package, offline, yes, *arguments = sys.argv[1:]
    try:
        with Progress() as progress, closing(Cache(Path(folder))) as cache:
            path = download(name, package, cache, progress, offline=offline == "True", yes=yes == "True")
        os.execv(path, [str(path), *arguments])
    except (ExtsmithError, OSError) as error:
        from extsmith.report.failure import show_failure

        show_failure(error, as_json=False)
        sys.exit(127)
