"""Chooses tools that another machine can get, and describes them for a lock."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from extsmith.model.environment import Environment, Program, Toolkit
from extsmith.model.errors import BlockedError
from extsmith.model.needs import Needs
from extsmith.model.toolchain import Download, Toolchain
from extsmith.model.version import dotted
from extsmith.pipeline.lockfile.file import LockedArchive, LockedDownload, Tool, Tools
from extsmith.probe.discover import MANAGED, READY_FILE
from extsmith.report.progress import Progress
from extsmith.system.cache import Cache
from extsmith.system.files import file_digest, read_json
from extsmith.system.settings import Settings
from extsmith.toolchain.choose import NAMING_VARIABLES
from extsmith.toolchain.provision import Provisioner
from extsmith.toolchain.select import Selector, only_programs
from extsmith.toolchain.wrappers import Wrappers

_T = TypeVar("_T")


def archives_in(prefix: Path) -> tuple[LockedArchive, ...]:
    """The packages that a downloaded tool was made from."""
    records = [read_json(file) or {} for file in prefix.glob("conda-meta/*.json")]
    records = records or (read_json(prefix / READY_FILE) or {}).get("packages", [])
    found = (
        LockedArchive(file=row.get("fn") or row["file"], subdir=row.get("subdir"), sha256=row["sha256"])
        for row in records
        if row.get("sha256")
    )
    return tuple(sorted(found, key=lambda archive: archive.file))


def program_digest(program: Program) -> str | None:
    """Distinguishes two builds of one version. For a toolkit it hashes the real nvcc, not a wrapper script."""
    file = program.bin_dir / "nvcc" if isinstance(program, Toolkit) and program.bin_dir else program.path
    return file_digest(file) if file else None


class _RecordingProvisioner(Provisioner):
    """Records the system libraries that it downloads for a project, which are not part of the toolchain."""

    fetched: dict[Path, Download]

    def fetch(self, downloads: tuple[Download, ...]) -> dict[str, Path]:
        prefixes = super().fetch(downloads)
        self.fetched |= {
            prefixes[download.part]: download
            for download in downloads
            if download.specs and download.part in prefixes
        }
        return prefixes


class LockRecorder(Selector):
    """Prefers downloads to installed tools, unless a variable names a tool or no download is available."""

    def __init__(
        self,
        machine: Environment,
        settings: Settings,
        cache: Cache,
        progress: Progress,
        on_select: Callable[[Tools], None] | None,
    ) -> None:
        super().__init__(machine, settings, cache, progress)
        self.provisioner = self._recording = _RecordingProvisioner(machine, settings, cache, progress)
        self._recording.fetched = {}
        self._real_machine, self._on_select = machine, on_select
        self._standard: int | None = None
        self._modules = []  # an environment module would tie the lock to this cluster

    def _preferring_downloads(self, act: Callable[[], _T]) -> _T:
        origins = (MANAGED, *NAMING_VARIABLES)
        self.machine = only_programs(self._real_machine, lambda program: program.origin in origins)
        try:
            return act()
        except BlockedError as error:
            self.progress.note(f"using this machine's own tools instead: {error}")
            self.machine = self._real_machine
            return act()

    def preview(self, needs: Needs) -> Toolchain:
        return self._preferring_downloads(lambda: Selector.preview(self, needs))

    def select(self, needs: Needs, source_standard: int | None = None) -> Wrappers:
        if not any(compiler.origin in NAMING_VARIABLES for compiler in self._real_machine.compilers):
            self.progress.note(
                "a lock uses tools that any machine can download; set CXX to lock an installed compiler instead"
            )
        wrappers = self._preferring_downloads(lambda: Selector.select(self, needs, source_standard))
        self._standard = source_standard
        if self._on_select:
            self._on_select(self.describe(wrappers.toolchain))
        return wrappers

    def _prefix_of(self, path: Path | None) -> Path | None:
        tools = self.cache.root / "tools"
        return tools / path.relative_to(tools).parts[0] if path and path.is_relative_to(tools) else None

    def _tool(self, program: Program) -> Tool:
        digest = None if self._prefix_of(program.path) else program_digest(program)
        return Tool(name=program.name, version=dotted(program.version or ()), sha256=digest)

    def describe(self, toolchain: Toolchain) -> Tools:
        paths = (
            *(tool.path for tool in toolchain.programs),
            toolchain.python_headers,
            *toolchain.cuda_libraries,
        )
        parts = []
        for prefix in sorted({*filter(None, map(self._prefix_of, paths)), *self._recording.fetched}):
            part, *release, _ = prefix.name.split("-")
            download = self._recording.fetched.get(prefix) or Download(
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
            build_tools=tuple(map(self._tool, toolchain.tools)),
            downloads=tuple(parts),
            archs=tuple(map(str, toolchain.targets)),
            standard=self._standard,
        )
