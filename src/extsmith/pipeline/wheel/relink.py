"""Makes built libraries load with no variable set, in any environment, and after the cache is cleared."""

from __future__ import annotations

import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from extsmith.binary.elf import BuiltLibrary, read_library
from extsmith.compile.paths import CopyPaths
from extsmith.knowledge.files import table
from extsmith.model.cause import Fix
from extsmith.model.errors import BlockedError
from extsmith.pipeline.job import Job
from extsmith.system.processes import ask
from extsmith.toolchain.wrappers import Wrappers

# The process has these before any extension is loaded, or must get them from the driver.
_NEVER_COPIED = re.compile(
    r"(ld-linux|lib(c|m|dl|rt|pthread|util|gcc_s|stdc\+\+|python[\d.]+\w?|cuda|nvidia-ml)\.so)"
)


def _patchelf(file: Path, *change: str) -> None:
    ours = [sysconfig.get_path("scripts"), os.path.dirname(sys.executable)]
    ours += [str(Path(entry, "bin")) for entry in sys.path]  # where `pip install --target` puts it
    ours += [
        os.path.normpath(f"{entry}/../../../bin") for entry in sys.path
    ]  # of an environment below this one
    program = shutil.which("patchelf", path=os.pathsep.join([*ours, *os.get_exec_path()])) or "patchelf"
    file.chmod(file.stat().st_mode | 0o200)
    answer = ask([program, *change, file], timeout=600)
    if not answer.ok:
        summary = f"patchelf cannot set the search path of {file.name}: {answer.complaint}"
        raise BlockedError(
            "build-tool-missing", summary, Fix("Install extsmith again, with its dependencies")
        )


def _folders_of_variables() -> list[Path]:
    entries = (
        entry for name in ("LD_LIBRARY_PATH", "LIBRARY_PATH") for entry in os.environ.get(name, "").split(":")
    )
    return [Path(entry) for entry in entries if os.path.isabs(entry)]


def _set_search_path(library: BuiltLibrary, search_path: str, added: set[str]) -> None:
    """Unlike a RUNPATH, an RPATH also serves dependencies, and lets those of the loading library serve this one.

    But it comes before LD_LIBRARY_PATH, and a folder that only this shell's variables named may hold a stub.
    """
    from extsmith.binary.dynamic import DynamicElf  # pyelftools is slow to import

    with DynamicElf(library.path) as elf:
        wants_rpath = elf.runpath is None and (elf.rpath or not library.is_python_module)
    is_from_variables = any(str(folder.resolve()) in added for folder in _folders_of_variables())
    kind = ["--force-rpath"] if wants_rpath and not is_from_variables else []
    _patchelf(library.path, *([*kind, "--set-rpath", search_path] if search_path else ["--remove-rpath"]))


@dataclass
class Relinker:
    job: Job
    wrappers: Wrappers | None
    site: Path | None  # the unpacked wheel. None for libraries that stay in the user's folder
    copies_name: str  # of the folder for libraries that have to travel along
    built_in: Path  # the project's folder during the build
    copy: CopyPaths | None = None  # where that is a copy of the user's
    before_writing: Callable[[Path], None] = lambda file: None

    @cached_property
    def _system_libraries(self) -> set[str]:
        ldconfig = shutil.which("ldconfig", path="/sbin:/usr/sbin:/usr/bin") or "ldconfig"
        return set(re.findall(r"^\s+(\S+) \(", ask([ldconfig, "-p"]).output, re.MULTILINE))

    def relink(self, libraries: list[BuiltLibrary]) -> None:
        own = {name: each.path.parent for each in libraries for name in (each.path.name, each.soname) if name}
        waiting = list(libraries)
        while waiting:
            library = waiting.pop()
            stated, library = library.search_path, self._without_paths_as_names(library)
            folders = {
                name: self._folder_for(name, library, own, waiting)
                for name in (*library.needed, *self._opened_by_name(library))
                if not _NEVER_COPIED.match(name) and "/" not in name
            }
            added = {name: self._spelling(folder, library) for name, folder in folders.items() if folder}
            # The user's folder may hold an older build of a library that this build has made.
            first = [
                spelling
                for name, spelling in added.items()
                if any(self._is_generated(f"{entry}/{name}") for entry in library.search_path)
            ]
            kept = [each for entry in library.search_path for each in self._lasting(entry, library)]
            search_path = ":".join(dict.fromkeys([*first, *kept, *added.values()]))
            if search_path != ":".join(stated):
                self.before_writing(library.path)
                _set_search_path(library, search_path, {*added.values()} - {*kept})

    def _lasting(self, entry: str, library: BuiltLibrary) -> list[str]:
        """What an entry of the search path becomes once the build's folders are gone."""
        entry = self._as_users(entry)
        if self._is_temporary(Path(entry)):
            return []
        if not (site := self._site_of(Path(entry))):
            return [entry]
        install_dir = self.job.machine.python.install_dir
        is_beside = install_dir and site.resolve() == install_dir.resolve()
        return [self._spelling(Path(entry), library), *([] if is_beside else [entry])]

    def _as_users(self, path: str) -> str:
        is_in_copy = self.copy and path.startswith(self.copy.root + "/")
        return os.path.normpath(path.removeprefix(self.copy.root)) if self.copy and is_in_copy else path

    def _is_generated(self, path: str) -> bool:
        users = self._as_users(path)
        return bool(self.copy and users != path and self.copy.is_generated(users))

    def _opened_by_name(self, library: BuiltLibrary) -> list[str]:
        """Libraries that this build made, and that dlopen would find on the search path."""
        folders = (Path(entry) for entry in library.search_path if self._is_generated(entry))
        made = sorted(
            file.name for folder in folders for file in folder.glob("*.so*") if self._is_generated(str(file))
        )
        content = library.path.read_bytes() if made else b""
        return [name for name in made if name != library.soname and os.fsencode(f"{name}\0") in content]

    def _without_paths_as_names(self, library: BuiltLibrary) -> BuiltLibrary:
        """A library with no soname is needed by the path that it was linked by."""
        for name in (
            name for name in library.needed if os.path.isabs(name) and self._is_temporary(Path(name))
        ):
            if self._is_generated(name) or self._as_users(name) == name:
                folder, new = os.path.split(name)
                library = replace(library, search_path=(folder, *library.search_path))
            else:
                new = self._as_users(name)
            self.before_writing(library.path)
            _patchelf(library.path, "--replace-needed", name, new)
            library = replace(library, needed=tuple(new if each == name else each for each in library.needed))
        return library

    def _is_temporary(self, path: Path) -> bool:
        cache = self.job.cache.folder
        return path.is_relative_to(cache) or path.is_relative_to(cache.resolve())

    def _site_of(self, path: Path) -> Path | None:
        sites = self.job.machine.python.site_dirs
        return next(
            (each for site in sites for each in (site, site.resolve()) if path.is_relative_to(each)), None
        )

    def _folder_for(
        self, name: str, library: BuiltLibrary, own: dict[str, Path], waiting: list[BuiltLibrary]
    ) -> Path | None:
        """Where the library will find `name`. None if the loader finds it unaided, or nothing here has it."""
        torch = self.job.torch
        assert torch.root
        is_the_systems = name in self._system_libraries
        if name in own:
            is_named = any(os.path.isfile(f"{entry}/{name}") for entry in library.search_path)
            return own[name] if not is_the_systems or is_named or own[name].name == self.copies_name else None
        # torch's copy of a library of the system, such as libgomp, may be older than the one that was linked.
        of_torch = [torch.root / "lib"] if library.links_torch or not is_the_systems else []
        for folder in (*of_torch, *torch.cuda_library_dirs):
            if (folder / name).exists():
                return folder
        found = self._downloaded(name) or next(
            (file for folder in self._link_folders(library) if (file := folder / name).is_file()), None
        )
        if found and self._as_users(str(found)) != str(found) and not self._is_generated(str(found)):
            return Path(self._as_users(str(found.parent)))
        if found and not self._is_temporary(found.resolve()):
            return None if name in self._system_libraries else found.resolve().parent
        built_in = self.copy.root if self.copy else self.built_in
        is_own = found and (found.is_relative_to(built_in) or self._downloaded(name))
        if not found or (name in self._system_libraries and not is_own):
            return None
        copies = (self.site or library.path.parent) / self.copies_name
        copies.mkdir(exist_ok=True)
        self.before_writing(copies / name)
        shutil.copyfile(found, copies / name)
        self.job.progress.note(f"put {name} beside the extension, which needs it wherever it runs")
        own[name] = copies
        waiting += filter(None, [read_library(copies / name)])
        return copies

    def _downloaded(self, name: str) -> Path | None:
        """A library that was downloaded for this build. The system's of that name may be older than its headers."""
        if name in self._system_libraries and re.match(table("conda_libraries")["system_first"], name):
            return None
        files = (Path(entry, name) for entry in os.environ.get("LIBRARY_PATH", "").split(":"))
        return next((file for file in files if self._is_temporary(file) and file.is_file()), None)

    def _link_folders(self, library: BuiltLibrary) -> list[Path]:
        project = self.copy.root + self.copy.project if self.copy else self.built_in  # for a relative entry
        folders = [Path(project, entry) for entry in library.search_path if not entry.startswith("$")]
        if self.wrappers and self.wrappers.toolchain.compiler.path:
            prefix = self.wrappers.toolchain.compiler.path.resolve().parent.parent
            folders += [self.wrappers.gpu_home / "lib"] if self.wrappers.gpu_home else []
            folders += [prefix / "lib64", prefix / "lib"]
        return folders + _folders_of_variables()

    def _spelling(self, folder: Path, library: BuiltLibrary) -> str:
        """Relative to the library for what is installed along with it, so that one wheel fits any environment."""
        installed_in = self._site_of(folder)
        if self.site and installed_in:
            folder = self.site / folder.relative_to(installed_in)
        elif not folder.is_relative_to(self.site or self.built_in):
            return str(folder)
        return f"$ORIGIN/{os.path.relpath(folder, library.path.parent)}".removesuffix("/.")
