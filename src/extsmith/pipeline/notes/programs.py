"""Puts on PATH the programs that a project's notes ask for and that are no part of a toolchain.

Projects often only test that a program is there. So one that must be downloaded gets a launcher, which
downloads it when it is first run.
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

from extsmith.guest.jit.manifest import write_manifest
from extsmith.model.cause import Fix
from extsmith.model.errors import BlockedError, ExtsmithError
from extsmith.model.notes import ProgramNote
from extsmith.model.version import find_version
from extsmith.pipeline.job import Job
from extsmith.probe.discover import READY_FILE
from extsmith.report.progress import Progress
from extsmith.system.cache import Cache
from extsmith.system.files import digest_of, replacing
from extsmith.system.notes import load_notes
from extsmith.system.settings import Settings

_USUAL_PLACES = ("/usr/local/bin", "/usr/bin")
_START = "import sys; sys.path += sys.argv.pop(1).split(':'); from extsmith.pipeline.notes.programs import launch; launch()"


def lacking_programs(names: Iterable[str], settings: Settings) -> list[ProgramNote]:
    known = {program.name: program for program in load_notes(settings).programs}
    return [known.get(name, ProgramNote(name=name)) for name in names if not shutil.which(name)]


def off_path(program: ProgramNote, settings: Settings) -> str | None:
    patterns = () if settings.managed_tools else (*_USUAL_PLACES, *program.places)
    folders = [
        folder
        for pattern in patterns
        for folder in sorted(
            glob.glob(os.path.expanduser(pattern)), key=lambda path: find_version(path) or (), reverse=True
        )
    ]
    return shutil.which(program.name, path=os.pathsep.join(folders))


def download(name: str, package: str, cache: Cache, progress: Progress, *, offline: bool, yes: bool) -> Path:
    prefix = cache.use("tools", f"program-{digest_of(package)[:8]}")
    with cache.writing(prefix, lambda: progress.stage(f"waiting for another download of {name}")):
        if not cache.is_whole(prefix, READY_FILE):
            if offline:
                fix = Fix("Where there is a network, with the same cache folder", ("extsmith fetch",))
                raise BlockedError("build-tool-missing", f"{name} cannot be downloaded offline", fix)
            _install(name, package, prefix, cache, progress, yes=yes)
    if not os.access(prefix / "bin" / name, os.X_OK):
        raise BlockedError("build-tool-missing", f"conda-forge's {package} has no program {name}")
    return prefix / "bin" / name


def _install(name: str, package: str, prefix: Path, cache: Cache, progress: Progress, *, yes: bool) -> None:
    from extsmith.toolchain.conda import CondaForge  # slow to import

    conda = CondaForge(cache.use("packages", "conda-forge"))
    progress.stage(f"looking up {name} on conda-forge")
    records = conda.solve([package])
    if records is None:
        raise BlockedError(
            "build-tool-missing", f"conda-forge has no {package}, for {name}, for this machine"
        )
    size = sum(record.size or 0 for record in records if not conda.is_cached(record))
    progress.note(f"download {name}: {size / 1e6:.0f} MB from conda-forge, as {package}")
    if not yes and not progress.confirm(f"Download into {cache.folder}?"):
        raise BlockedError("build-tool-missing", f"{name} is needed, and the download was declined")
    progress.stage(f"downloading {name}")
    conda.install(records, prefix)
    packages = [{"file": record.file_name, "licence": record.license} for record in records]
    write_manifest(prefix, READY_FILE, packages=packages)


def programs_folder(job: Job, names: Iterable[str], who: str) -> Path | None:
    """A folder for PATH with those that PATH lacks. None if there is nothing to add."""
    settings, commands = job.settings, {}
    for program in lacking_programs(names, settings):
        lacks = f"{who} looks for {program.name}, which is not on PATH"
        if found := off_path(program, settings):
            job.progress.note(f"{lacks}: using {found}")
            commands[program.name] = [found]
        elif program.package:
            job.progress.note(f"{lacks}: conda-forge's is downloaded if it is ever run")
            import_path = os.pathsep.join(filter(os.path.isabs, sys.path))
            choices = [job.cache.folder, program.name, program.package, settings.offline, settings.yes]
            commands[program.name] = [sys.executable, "-I", "-c", _START, import_path, *map(str, choices)]
        else:
            job.progress.warn(f"{lacks}, and the notes name no package that has it")
    if not commands:
        return None
    folder = job.cache.use("kits", digest_of(commands))
    with job.cache.writing(folder):
        if not job.cache.is_whole(folder):
            with replacing(folder) as partial:
                partial.mkdir()
                for name, command in commands.items():
                    (partial / name).write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n'))
                    (partial / name).chmod(0o755)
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
