"""Sets the search paths of built libraries, so that they load with no variable set, even after the cache is cleared."""

from __future__ import annotations

import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from extsmith.binary.elf import BuiltLibrary, read_library
from extsmith.binary.search import read_ldconfig_cache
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
    folders = [sysconfig.get_path("scripts"), os.path.dirname(sys.executable)]
    folders += [str(Path(entry, "bin")) for entry in sys.path]  # where `pip install --target` puts it
    folders += [os.path.normpath(f"{entry}/../../../bin") for entry in sys.path]  # a base environment's
    program = shutil.which("patchelf", path=os.pathsep.join([*folders, *os.get_exec_path()])) or "patchelf"
    file.chmod(file.stat().st_mode | 0o200)
    answer = ask([program, *change, file], timeout=600)
    if not answer.ok:
        summary = f"patchelf cannot set the search path of {file.name}: {answer.complaint}"
        raise BlockedError(
            "build-tool-missing", summary, Fix("Install extsmith again, with its dependencies")
        )


def _library_path_folders(environ: Mapping[str, str]) -> list[Path]:
    entries = (
        entry for name in ("LD_LIBRARY_PATH", "LIBRARY_PATH") for entry in environ.get(name, "").split(":")
    )
    return [Path(entry) for entry in entries if os.path.isabs(entry)]


def _set_search_path(
    library: BuiltLibrary, search_path: str, added: set[str], environ: Mapping[str, str]
) -> None:
    """Chooses between RPATH and RUNPATH.

    An RPATH is inherited by dependencies, and a RUNPATH is not. But an RPATH comes before LD_LIBRARY_PATH,
    so it is not used for a folder that only this shell's variables named: that may hold a stub library.
    """
    from extsmith.binary.dynamic import DynamicElf  # pyelftools is slow to import

    with DynamicElf(library.path) as elf:
        wants_rpath = elf.runpath is None and (elf.rpath or not library.is_python_module)
    is_from_variables = any(str(folder.resolve()) in added for folder in _library_path_folders(environ))
    kind = ["--force-rpath"] if wants_rpath and not is_from_variables else []
    _patchelf(library.path, *([*kind, "--set-rpath", search_path] if search_path else ["--remove-rpath"]))


@dataclass
class Relinker:
    job: Job
    wrappers: Wrappers | None
    site: Path | None  # the unpacked wheel. None for libraries that stay in the user's folder
    copies_name: str  # the name of the folder for bundled libraries
    built_in: Path  # the project's folder during the build
    copy: CopyPaths | None = None  # set if the build ran in a copy of the user's folder
    before_writing: Callable[[Path], None] = lambda file: None

    @cached_property
    def _system_libraries(self) -> set[str]:
        return set(read_ldconfig_cache())

    def relink(self, libraries: list[BuiltLibrary]) -> None:
        own = {
            name: library.path.parent
            for library in libraries
            for name in (library.path.name, library.soname)
            if name
        }
        queue = list(libraries)
        while queue:
            library = queue.pop()
            original, library = library.search_path, self._fix_needed_paths(library)
            folders = {
                name: self._folder_for(name, library, own, queue)
                for name in (*library.needed, *self._opened_by_name(library))
                if not _NEVER_COPIED.match(name) and "/" not in name
            }
            added = {
                name: self._search_path_entry(folder, library) for name, folder in folders.items() if folder
            }
            # The user's folder may hold an older build of a library that this build has made.
            first = [
                new_entry
                for name, new_entry in added.items()
                if any(self._is_generated(f"{entry}/{name}") for entry in library.search_path)
            ]
            kept = [
                permanent
                for entry in library.search_path
                for permanent in self._permanent_entries(entry, library)
            ]
            search_path = ":".join(dict.fromkeys([*first, *kept, *added.values()]))
            if search_path != ":".join(original):
                self.before_writing(library.path)
                _set_search_path(library, search_path, {*added.values()} - {*kept}, self.job.settings.environ)

    def _permanent_entries(self, entry: str, library: BuiltLibrary) -> list[str]:
        """What an entry of the search path becomes once the build's folders are gone."""
        entry = self._in_users_folder(entry)
        if self._is_temporary(Path(entry)):
            return []
        if not (site := self._site_of(Path(entry))):
            return [entry]
        install_dir = self.job.machine.python.install_dir
        is_beside = install_dir and site.resolve() == install_dir.resolve()
        return [self._search_path_entry(Path(entry), library), *([] if is_beside else [entry])]

    def _in_users_folder(self, path: str) -> str:
        is_in_copy = self.copy and path.startswith(self.copy.root + "/")
        return os.path.normpath(path.removeprefix(self.copy.root)) if self.copy and is_in_copy else path

    def _is_generated(self, path: str) -> bool:
        users = self._in_users_folder(path)
        return bool(self.copy and users != path and self.copy.is_generated(users))

    def _opened_by_name(self, library: BuiltLibrary) -> list[str]:
        """Libraries that this build made, and that dlopen would find on the search path."""
        folders = (Path(entry) for entry in library.search_path if self._is_generated(entry))
        made = sorted(
            file.name for folder in folders for file in folder.glob("*.so*") if self._is_generated(str(file))
        )
        content = library.path.read_bytes() if made else b""
        return [name for name in made if name != library.soname and os.fsencode(f"{name}\0") in content]

    def _fix_needed_paths(self, library: BuiltLibrary) -> BuiltLibrary:
        """A library with no soname is recorded by its full path, which may be in the build's temporary folders."""
        for name in (
            name for name in library.needed if os.path.isabs(name) and self._is_temporary(Path(name))
        ):
            if self._is_generated(name) or self._in_users_folder(name) == name:
                folder, new = os.path.split(name)
                library = replace(library, search_path=(folder, *library.search_path))
            else:
                new = self._in_users_folder(name)
            self.before_writing(library.path)
            _patchelf(library.path, "--replace-needed", name, new)
            library = replace(
                library, needed=tuple(new if needed == name else needed for needed in library.needed)
            )
        return library

    def _is_temporary(self, path: Path) -> bool:
        cache = self.job.cache.folder
        return path.is_relative_to(cache) or path.is_relative_to(cache.resolve())

    def _site_of(self, path: Path) -> Path | None:
        sites = self.job.machine.python.site_dirs
        return next(
            (folder for site in sites for folder in (site, site.resolve()) if path.is_relative_to(folder)),
            None,
        )

    def _folder_for(
        self, name: str, library: BuiltLibrary, own: dict[str, Path], queue: list[BuiltLibrary]
    ) -> Path | None:
        """Where the library will find `name`. None if the loader finds it anyway, or if it is nowhere."""
        torch = self.job.torch
        assert torch.root
        is_system = name in self._system_libraries
        if name in own:
            is_named = any(os.path.isfile(f"{entry}/{name}") for entry in library.search_path)
            return own[name] if not is_system or is_named or own[name].name == self.copies_name else None
        # torch's copy of a library of the system, such as libgomp, may be older than the one that was linked.
        torch_folders = [torch.root / "lib"] if library.links_torch or not is_system else []
        for folder in (*torch_folders, *torch.cuda_library_dirs):
            if (folder / name).exists():
                return folder
        found = self._downloaded(name) or next(
            (file for folder in self._link_folders(library) if (file := folder / name).is_file()), None
        )
        if found and self._in_users_folder(str(found)) != str(found) and not self._is_generated(str(found)):
            return Path(self._in_users_folder(str(found.parent)))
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
        self.job.progress.note(f"bundled {name} with the extension, which needs it at run time")
        own[name] = copies
        queue += filter(None, [read_library(copies / name)])
        return copies

    def _downloaded(self, name: str) -> Path | None:
        """A library that was downloaded for this build. The system's copy may be older than the headers used."""
        if name in self._system_libraries and re.match(table("conda_libraries")["system_first"], name):
            return None
        files = (Path(entry, name) for entry in self.job.settings.environ.get("LIBRARY_PATH", "").split(":"))
        return next((file for file in files if self._is_temporary(file) and file.is_file()), None)

    def _link_folders(self, library: BuiltLibrary) -> list[Path]:
        project = self.copy.root + self.copy.project if self.copy else self.built_in  # for a relative entry
        folders = [Path(project, entry) for entry in library.search_path if not entry.startswith("$")]
        if self.wrappers and self.wrappers.toolchain.compiler.path:
            prefix = self.wrappers.toolchain.compiler.path.resolve().parent.parent
            folders += [self.wrappers.gpu_home / "lib"] if self.wrappers.gpu_home else []
            folders += [prefix / "lib64", prefix / "lib"]
        return folders + _library_path_folders(self.job.settings.environ)

    def _search_path_entry(self, folder: Path, library: BuiltLibrary) -> str:
        """Relative to $ORIGIN for a folder in site-packages, so that one wheel fits any environment."""
        installed_in = self._site_of(folder)
        if self.site and installed_in:
            folder = self.site / folder.relative_to(installed_in)
        elif not folder.is_relative_to(self.site or self.built_in):
            return str(folder)
        return f"$ORIGIN/{os.path.relpath(folder, library.path.parent)}".removesuffix("/.")
