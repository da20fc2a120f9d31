"""Chooses tools that another machine can get, and describes them for a lock."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from extsmith.model.environment import Environment, Program
from extsmith.model.errors import BlockedError
from extsmith.model.needs import Needs
from extsmith.model.toolchain import Download, Toolchain
from extsmith.model.version import dotted
from extsmith.pipeline.lockfile.file import LockedDownload, Tool, Tools
from extsmith.pipeline.lockfile.identity import archives_in, file_of
from extsmith.probe.discover import MANAGED
from extsmith.report.progress import Progress
from extsmith.system.cache import Cache
from extsmith.system.files import file_digest
from extsmith.system.settings import Settings
from extsmith.toolchain.choose import NAMING_VARIABLES
from extsmith.toolchain.provision import Provisioner
from extsmith.toolchain.select import Selector
from extsmith.toolchain.wrappers import Wrappers

_P = TypeVar("_P", bound=Program)
_T = TypeVar("_T")
_CHANGE_NO_RESULT = ("ccache", "sccache")


class _NotingProvisioner(Provisioner):
    """Remembers the libraries that it fetches for a project, which no toolchain names."""

    fetched: dict[Path, Download]

    def fetch(self, downloads: tuple[Download, ...]) -> dict[str, Path]:
        prefixes = super().fetch(downloads)
        self.fetched |= {
            prefixes[each.part]: each for each in downloads if each.specs and each.part in prefixes
        }
        return prefixes


class LockRecorder(Selector):
    """Takes downloads in the place of the machine's own tools, unless a variable names those or none can be had."""

    def __init__(
        self,
        machine: Environment,
        settings: Settings,
        cache: Cache,
        progress: Progress,
        chosen: Callable[[Tools], None] | None,
    ) -> None:
        super().__init__(machine, settings, cache, progress)
        self.provisioner = self._noting = _NotingProvisioner(machine, settings, cache, progress)
        self._noting.fetched, self._whole, self._chosen = {}, machine, chosen
        self._standard: int | None = None
        self._modules = []  # one that is loaded would tie the lock to this cluster

    def _portable(self, act: Callable[[], _T]) -> _T:
        def kept(programs: tuple[_P, ...]) -> tuple[_P, ...]:
            origins = (MANAGED, *NAMING_VARIABLES)
            return tuple(
                each for each in programs if each.origin in origins or each.name in _CHANGE_NO_RESULT
            )

        whole = self._whole
        self.machine = replace(
            whole, compilers=kept(whole.compilers), toolkits=kept(whole.toolkits), tools=kept(whole.tools)
        )
        try:
            return act()
        except BlockedError as error:
            self.progress.note(f"turning to this machine's own tools: {error}")
            self.machine = whole
            return act()

    def preview(self, needs: Needs) -> Toolchain:
        return self._portable(lambda: Selector.preview(self, needs))

    def select(self, needs: Needs, source_standard: int | None = None) -> Wrappers:
        if not any(each.origin in NAMING_VARIABLES for each in self._whole.compilers):
            self.progress.note(
                "a lock takes tools that any machine can download; set CXX to lock this one's compiler"
            )
        wrappers = self._portable(lambda: Selector.select(self, needs, source_standard))
        self._standard = source_standard
        if self._chosen:
            self._chosen(self.describe(wrappers.toolchain))
        return wrappers

    def _prefix_of(self, path: Path | None) -> Path | None:
        store = self.cache.root / "tools"
        return store / path.relative_to(store).parts[0] if path and path.is_relative_to(store) else None

    def _tool(self, program: Program) -> Tool:
        digest = None if self._prefix_of(program.path) else file_digest(file_of(program))
        return Tool(name=program.name, version=dotted(program.version or ()), sha256=digest)

    def describe(self, toolchain: Toolchain) -> Tools:
        programs = [each for each in toolchain.programs if each.name not in _CHANGE_NO_RESULT]
        paths = (*(each.path for each in programs), toolchain.python_headers, *toolchain.cuda_libraries)
        parts = []
        for prefix in sorted({*filter(None, map(self._prefix_of, paths)), *self._noting.fetched}):
            part, *release, _ = prefix.name.split("-")
            download = self._noting.fetched.get(prefix) or Download(
                part=part, version="".join(release), label=""
            )
            parts.append(
                LockedDownload(
                    part=download.part,
                    version=download.version,
                    specs=download.specs,
                    archives=archives_in(prefix),
                )
            )
        gpu_compiler = toolchain.gpu_compiler
        return Tools(
            compiler=self._tool(toolchain.compiler),
            gpu_compiler=self._tool(gpu_compiler) if gpu_compiler else None,
            build_tools=tuple(self._tool(each) for each in toolchain.tools if each in programs),
            downloads=tuple(parts),
            archs=tuple(map(str, toolchain.targets)),
            standard=self._standard,
        )
