"""Works out what the dynamic loader would do with a library, in a Python that has imported torch.

It follows glibc: a name that is loaded already is not searched for again, and a symbol is looked up in what was
loaded globally and then in the library's own dependencies. Nothing is loaded.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from extsmith.binary.dynamic import DynamicElf
from extsmith.binary.facts import (
    DRIVER_LIBRARIES,
    BadFile,
    Loading,
    MissingLibrary,
    MissingSymbol,
    MissingVersion,
)
from extsmith.binary.image import ForeignError, UnreadableFileError
from extsmith.binary.search import Overlay, Places, expanded
from extsmith.knowledge.libraries import belongs
from extsmith.model.environment import Environment, Torch
from extsmith.model.version import find_version

_NVIDIA_PATTERN = r'"(lib[\w-]+\.so)\.\*\[0-9\]"'  # as torch/__init__.py writes it


@dataclass(eq=False)
class _Loaded:
    elf: DynamicElf
    origin: Path
    parent: _Loaded | None
    of_system: bool = False
    dependencies: dict[str, _Loaded] = field(default_factory=dict)

    def scope(self) -> list[_Loaded]:
        found = [self]
        for each in found:
            found += [other for other in dict.fromkeys(each.dependencies.values()) if other not in found]
        return found


@dataclass
class _Process:
    places: Places
    files: ExitStack
    overlay: Overlay | None = None
    known: dict[object, _Loaded] = field(default_factory=dict)  # by name, and by the file's identity
    everywhere: list[_Loaded] = field(default_factory=list)  # the global scope
    python: _Loaded | None = None
    last_resort: Sequence[Path] = ()
    new: list[_Loaded] = field(default_factory=list)
    missing: list[tuple[str, _Loaded]] = field(default_factory=list)
    bad_files: list[BadFile] = field(default_factory=list)

    def load(self, path: Path, *, globally: bool = False) -> _Loaded:
        first = len(self.new)
        top = self._add(self.files.enter_context(DynamicElf(path)), self.python)
        while first < len(self.new):  # breadth first, which decides who gets to find a name
            needer, first = self.new[first], first + 1
            for name in needer.elf.needed:
                if found := self.known.get(name) or self._find(name, needer):
                    needer.dependencies[name] = self.known[name] = found
        if globally:
            self.everywhere += [each for each in top.scope() if each not in self.everywhere]
        return top

    def _add(self, elf: DynamicElf, parent: _Loaded | None, of_system: bool = False) -> _Loaded:
        if elf.identity not in self.known:
            path = self.overlay.pretended(elf.path) if self.overlay else elf.path
            loaded = _Loaded(elf, path.absolute().parent, parent, of_system)
            self.known.setdefault(elf.soname, loaded)
            self.known[elf.identity] = loaded
            self.new.append(loaded)
        return self.known[elf.identity]

    def _candidates(self, name: str, needer: _Loaded) -> Iterator[tuple[Path, bool]]:
        if "/" in name:
            yield expanded([name], needer.origin)[0], False
            return
        folders: list[Path] = []
        ancestor = needer if needer.elf.runpath is None else None
        while ancestor:
            folders += expanded(ancestor.elf.rpath, ancestor.origin)
            ancestor = ancestor.parent
        folders += [*self.places.from_variable, *expanded(needer.elf.runpath or (), needer.origin)]
        yield from ((folder / name, False) for folder in folders)
        yield from ((path, True) for path in self.places.in_system(name))
        yield from ((folder / name, False) for folder in self.last_resort)

    def _find(self, name: str, needer: _Loaded) -> _Loaded | None:
        for candidate, of_system in self._candidates(name, needer):
            path = self.overlay.actual(candidate) if self.overlay else candidate
            if not path or not os.path.isfile(path):
                continue
            try:
                elf = self.files.enter_context(DynamicElf(path))
                if elf.processor == needer.elf.processor:
                    return self._add(elf, needer, of_system)
            except (ForeignError, PermissionError):
                continue
            except UnreadableFileError as error:
                self.bad_files.append(BadFile(str(candidate), str(error)))
                return None
        self.missing.append((name, needer))
        return None


def _nvidia_preloads(torch: Torch) -> list[Path]:
    """Recent torches load some or all of NVIDIA's packages themselves, whether they link them or not."""
    assert torch.root
    source = (torch.root / "__init__.py").read_text(encoding="utf-8", errors="replace")
    everything = re.search(r"^ +_preload_cuda_deps\((required=False)?\)", source, re.MULTILINE)
    names = re.findall(("" if everything else r'_preload_cuda_\w+\("\w+", ') + _NVIDIA_PATTERN, source)
    folders = torch.cuda_library_dirs
    found = ([file for folder in folders for file in folder.glob(f"{name}.*[0-9]")] for name in names)
    return [files[0] for files in found if files]


class Loader:
    """Use it as a context manager, since it keeps torch's libraries open."""

    def __init__(self, machine: Environment) -> None:
        self.machine = machine
        self._tops: list[_Loaded] = []
        self._start = start = _Process(Places(machine), ExitStack())
        assert machine.python.executable
        with suppress(UnreadableFileError, OSError):
            start.python = start.load(machine.python.executable.resolve(), globally=True)
        for name in filter(None, re.split(r"[: ]", os.environ.get("LD_PRELOAD", ""))):
            searched = (folder / name for folder in start.places.from_variable)
            paths = [Path(name)] if "/" in name else [*searched, *start.places.in_system(name)]
            self._load_first([path for path in paths if os.path.isfile(path)][:1], globally=True)
        if machine.torch and machine.torch.root:
            self._import_torch(machine.torch, machine.torch.root)
        self.torch_lacks = tuple(dict.fromkeys(name for name, _ in start.missing))

    def __enter__(self) -> Loader:
        return self

    def __exit__(self, *_: object) -> None:
        self._start.files.close()

    def _load_first(self, paths: Iterable[Path], *, globally: bool = False) -> None:
        for path in paths:
            with suppress(UnreadableFileError, OSError):
                self._tops.append(self._start.load(path, globally=globally))

    @property
    def loaded_by_torch(self) -> list[Path]:
        return [each.elf.path for each in self._start.new]

    def import_of_torch(self) -> Loading:
        """Which takes a second or two, and so is not checked for every extension."""
        return self._outcome(self._start, self._tops, ())

    def _import_torch(self, torch: Torch, root: Path) -> None:
        self._start.last_resort = torch.cuda_library_dirs  # where torch looks when the loader finds nothing
        shared = list(root.glob("lib/libtorch_global_deps.so"))
        self._load_first(shared, globally=True)
        self._load_first(_nvidia_preloads(torch) if torch.cuda_library_dirs else ())
        self._load_first(root.glob("_C.*so"), globally=not shared)  # as torch did before 1.5

    def load(
        self, path: Path, overlay: Overlay | None = None, first: Sequence[Path] = (), globally: bool = False
    ) -> Loading:
        """`first` are libraries to load before it, and `globally` says how."""
        start = self._start
        with ExitStack() as files:
            process = _Process(
                start.places, files, overlay, dict(start.known), [*start.everywhere], start.python
            )
            try:
                tops = [process.load(each, globally=globally) for each in first] + [process.load(path)]
                return self._outcome(process, tops, tuple(each.name for each in first))
            except UnreadableFileError as error:
                return Loading(bad_files=(BadFile(f"{path.name}, or a library that it needs,", str(error)),))

    def _outcome(self, process: _Process, tops: list[_Loaded], first: tuple[str, ...]) -> Loading:
        libraries = [
            MissingLibrary(
                name=name,
                needer=needer.elf.path.name,
                elsewhere=next(iter(process.places.elsewhere(Path(name).name, needer.origin)), None),
            )
            for name, needer in process.missing
        ]
        versions = [lack for each in process.new for lack in _missing_versions(each, process.places)]
        symbols: dict[tuple[str, str], MissingSymbol] = {}
        # With a library missing, there is no telling which symbols it would have had.
        unchecked = {each for each in process.new if not each.of_system}
        only_driver = all(each.name in DRIVER_LIBRARIES for each in libraries)
        for top in tops if only_driver and not process.bad_files else ():
            scope = list(dict.fromkeys([*top.scope(), *process.everywhere]))
            for each in [each for each in top.scope() if each in unchecked]:
                unchecked.remove(each)
                lacking = self._missing_symbols(each, scope, {lack.name for lack in versions})
                symbols |= {(symbol.needer, symbol.name): symbol for symbol in lacking}
        return Loading(
            libraries=tuple(libraries),
            versions=tuple(versions),
            symbols=tuple(
                each for each in symbols.values() if not (libraries and belongs(each.name, "driver-symbol"))
            ),
            bad_files=tuple(process.bad_files),
            taken_as_loaded=first,
        )

    def _missing_symbols(self, needer: _Loaded, scope: list[_Loaded], told: set[str]) -> list[MissingSymbol]:
        found: list[MissingSymbol] = []
        files = {version: file for file, version in needer.elf.needed_versions}
        for symbol in needer.elf.imports:
            if symbol.version in told or any(each.elf.defines(symbol.name, symbol.version) for each in scope):
                continue
            if not self._start.python and symbol.name.startswith(("Py", "_Py")):
                continue  # the interpreter is behind a wrapper script
            others = (each.elf for each in self._start.new if each not in scope)
            found.append(
                MissingSymbol(
                    name=symbol.name,
                    needer=needer.elf.path.name,
                    expected_in=files.get(symbol.version or ""),
                    unlinked=next(
                        (each.path.name for each in others if each.defines(symbol.name, symbol.version)), None
                    ),
                )
            )
        return found


def _missing_versions(needer: _Loaded, places: Places) -> Iterator[MissingVersion]:
    for file, name in needer.elf.needed_versions:
        provider = needer.dependencies.get(file)
        offered = set(provider.elf.defined_versions.values()) if provider else None
        if not provider or not offered or name in offered:  # one with no versions at all only draws a warning
            continue
        alike = [each for each in offered if re.sub(r"[\d.]+$", "", each) == re.sub(r"[\d.]+$", "", name)]
        copies = [*places.elsewhere(file), *filter(os.path.isfile, places.in_system(file))]
        yield MissingVersion(
            name=name,
            needer=needer.elf.path.name,
            library=Path(os.path.normpath(provider.elf.path)),
            newest=max(alike, key=lambda each: find_version(each.rpartition("_")[2]) or (), default=None),
            elsewhere=next((copy for copy in copies if _offers(copy, name)), None),
        )


def _offers(path: Path, version: str) -> bool:
    with suppress(UnreadableFileError, OSError), DynamicElf(path) as elf:
        return version in elf.defined_versions.values()
    return False
