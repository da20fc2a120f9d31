"""Reads each library of a package, and follows it through the loader."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from extsmith.binary.dynamic import DynamicElf
from extsmith.binary.facts import BadFile, Binary, Loading, Subject
from extsmith.binary.habits import Habits
from extsmith.binary.image import ForeignError, UnreadableFileError
from extsmith.binary.loader import Loader
from extsmith.binary.search import Overlay
from extsmith.binary.traits import read_binary

_LINKER_SCRIPT = re.compile(rb"\s*(/\*|(INPUT|GROUP|OUTPUT_FORMAT) ?\()")
_MAX_ROUNDS = 8


@dataclass(frozen=True)
class PackageLibraries:
    libraries: dict[str, Path]  # by their paths in the package
    habits: Habits
    overlay: Overlay | None = None
    of_dependencies: Callable[[], list[Path]] = list  # the libraries of the packages that it requires


def _is_other_data(name: str, file: Path) -> bool:
    if not re.search(r"\.so(\.\d+)*$", name):  # such as libfoo.so.debug or libfoo.so.1-gdb.py
        return True
    with file.open("rb") as stream:
        return bool(_LINKER_SCRIPT.match(stream.read(64)))


def _read_all(contents: PackageLibraries) -> tuple[list[Binary], list[BadFile]]:
    binaries, bad_files = [], []
    for name, file in sorted(contents.libraries.items()):
        try:
            with DynamicElf(file) as elf:
                if elf.processor.endswith(" GPU") and len(contents.libraries) > 1:
                    continue  # kernels, which the package hands to the driver
                binaries += [] if elf.is_program else [read_binary(elf, name)]
        except UnreadableFileError as error:
            if not (file.is_file() and _is_other_data(name, file)) or len(contents.libraries) == 1:
                bad_files.append(BadFile(name, str(error), isinstance(error, ForeignError)))
        except OSError as error:
            bad_files.append(BadFile(name, f"cannot be read: {error.strerror}"))
    return binaries, bad_files


def _is_passed_over(binary: Binary, binaries: list[Binary], abi: str | None) -> bool:
    """A folder that was built in for several Pythons has one module for each."""

    def module(each: Binary) -> Path:
        return each.library.path.with_name(each.library.path.name.partition(".")[0])

    twins = (other for other in binaries if other is not binary and module(other) == module(binary))
    return binary.python not in (None, abi) and any(other.python == abi for other in twins)


def _defines_any(path: Path, names: list[str]) -> bool:
    try:
        with DynamicElf(path) as elf:
            return any(elf.defines(name) for name in names)
    except (UnreadableFileError, OSError):
        return False


def _is_imported(file: Path, habits: Habits) -> bool:
    """Importing a package that ships a library is the usual way to load it. NVIDIA's have no code that does."""
    packages = [folder.name for folder in file.parents if (folder / "__init__.py").is_file()]
    return bool(packages) and packages[-1] != "nvidia" and habits.imports(packages[-1])


def _loaded_first(loading: Loading, binaries: list[Binary], contents: PackageLibraries) -> list[Path]:
    """The libraries that would put this right, if the package's own code may well have loaded them."""
    habits, wanted = contents.habits, {missing.name for missing in loading.libraries}
    siblings = [each.library for each in binaries]
    if wanted:
        found = [
            each.path
            for each in siblings
            if each.soname in wanted
            and (
                habits.loads_by_path
                or (each.is_python_module and habits.imports(each.path.name.split(".")[0]))
            )
        ]
        theirs = [file for file in contents.of_dependencies() if file.name in wanted and file.is_file()]
        return found + [file for file in theirs if habits.loads_by_path or _is_imported(file, habits)]
    if loading.symbols and habits.loads_globally:
        names = [symbol.name for symbol in loading.symbols]
        paths = (*(each.path for each in siblings), *contents.of_dependencies())
        return [path for path in paths if _defines_any(path, names)]
    return []


def _followed(binary: Binary, binaries: list[Binary], contents: PackageLibraries, loader: Loader) -> Binary:
    first: list[Path] = []
    path, globally = binary.library.path, False
    for _ in range(_MAX_ROUNDS):
        loading = loader.load(path, contents.overlay, first, globally)
        more = [each for each in _loaded_first(loading, binaries, contents) if each not in (*first, path)]
        if not more and (globally or not (first and loading.symbols and contents.habits.loads_globally)):
            break
        first, globally = more + first, contents.habits.loads_globally
    may_be_optional = bool(
        loading.libraries or (not loading.ok and re.search(r"\d", path.name.split(".")[0]))
    )
    guarded = may_be_optional and len(binaries) > 1 and contents.habits.guards(path.name)
    return replace(binary, loading=loading, guarded=guarded)


def read_contents(subject: Subject, contents: PackageLibraries, loader: Loader) -> Subject:
    binaries, bad_files = _read_all(contents)
    binaries = [each for each in binaries if not _is_passed_over(each, binaries, loader.machine.python.abi)]
    native = [each for each in binaries if each.processor == loader.machine.processor]
    needed = {name for each in native for name in each.library.needed}
    tops = [
        each
        for each in native
        if each.library.is_python_module or not needed & {each.library.soname, each.library.path.name}
    ]
    followed = {each.name: _followed(each, native, contents, loader) for each in tops or native}
    return replace(
        subject,
        binaries=tuple(followed.get(each.name, each) for each in binaries),
        bad_files=tuple(bad_files),
    )
