"""Gets exactly the tools that a lock describes."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from extsmith.model.cause import Fix
from extsmith.model.environment import Compiler, Environment, Program, Toolkit
from extsmith.model.errors import BlockedError, UsageError
from extsmith.model.needs import Needs
from extsmith.model.toolchain import Download, Toolchain
from extsmith.model.version import dotted, find_version
from extsmith.pipeline.lockfile.file import LockedDownload, Tool, Tools, cannot_repeat, not_valid
from extsmith.pipeline.lockfile.recorder import archives_in, program_digest
from extsmith.probe.discover import READY_FILE
from extsmith.report.progress import Progress
from extsmith.system.cache import Cache
from extsmith.system.files import digest_of
from extsmith.system.settings import Settings, load_settings
from extsmith.toolchain.provision import NotOfferedError, Provisioner
from extsmith.toolchain.select import Selector
from extsmith.toolchain.wrappers import Wrappers

if TYPE_CHECKING:
    from rattler import RepoDataRecord

_P = TypeVar("_P", bound=Program)
_PART_OF = {"nvcc": "cuda"}


class _ExactProvisioner(Provisioner):
    """Downloads each package by its locked name and hash, without running the solver."""

    parts: tuple[LockedDownload, ...] = ()

    def locked(self, download: Download) -> LockedDownload | None:
        wanted = (download.part, download.specs[:1])
        return next((part for part in self.parts if (part.part, part.specs[:1]) == wanted), None)

    def _name(self, download: Download) -> str:
        if not (part := self.locked(download)):
            return super()._name(download)
        stem = "-".join(filter(None, (part.part, part.version)))
        same = (
            entry.name
            for entry in self.cache.entries("tools")
            if entry.name.startswith(f"{stem}-")
            and (entry / READY_FILE).exists()
            and archives_in(entry) == part.archives
        )
        return next(same, f"{stem}-{digest_of(part.archives)[:8]}")

    def fetch(self, downloads: tuple[Download, ...]) -> dict[str, Path]:
        for download in downloads:
            # Other parts, such as Python's headers, may be needed here though the recording machine had them.
            if download.part in ("gcc", "cuda") and not self.locked(download):
                raise NotOfferedError(f"the lock has no {download.label}")
        prefixes = super().fetch(downloads)
        for download in downloads:
            part = self.locked(download) if download.part in prefixes else None
            for archive in set(part.archives) - set(archives_in(prefixes[download.part])) if part else ():
                summary = (
                    f"the download of {download.label} does not contain {archive.file} with the locked hash"
                )
                raise BlockedError("lock-mismatch", summary, Fix("Check the mirror that it came from"))
        return prefixes

    def _solve(self, download: Download) -> list[RepoDataRecord]:
        if not (part := self.locked(download)):
            return super()._solve(download)
        from rattler import BuildString, PackageRecord, RepoDataRecord

        channel, records = self._conda._channel.base_url.rstrip("/"), []
        for archive in part.archives:
            named = re.fullmatch(r"(.+)-(\w+(?:[.+!]\w+)*)-([^-]+?)(\.conda|\.tar\.bz2)", archive.file)
            if not named or not archive.subdir:
                raise NotOfferedError(f"{archive.file} is not a package of conda-forge")
            record = PackageRecord(
                named[1],
                named[2],
                BuildString.new_unchecked(named[3]),
                0,
                archive.subdir,
                sha256=bytes.fromhex(archive.sha256),
            )
            records.append(
                RepoDataRecord(record, archive.file, f"{channel}/{archive.subdir}/{archive.file}", channel)
            )
        return records

    def _announcement(self, download: Download, records: list[RepoDataRecord]) -> str:
        if not self.locked(download):
            return super()._announcement(download, records)
        return f"download {download.label}: the {len(records)} packages that the lock names, from conda-forge"


def settings_for(tools: Tools, settings: Settings, lock: Path) -> Settings:
    """The settings with the locked GPU architectures instead of this machine's."""
    try:
        locked = load_settings({"arch": ",".join(tools.archs) or "native"})
    except UsageError as error:
        raise not_valid(lock, str(error).removeprefix("--arch: ")) from None
    wanted = "code for " + ", ".join(tools.archs) if tools.archs else "no GPU code"
    # --arch does not conflict with a package that has no GPU code, since it may be meant for another.
    if tools.archs and settings.arch_demanded and (settings.arch, settings.gfx) != (locked.arch, locked.gfx):
        raise cannot_repeat(
            lock, f"it builds {wanted}, which is not what --arch asks for", Fix("Leave --arch out")
        )
    if settings.cpu_only and tools.gpu_compiler:
        raise cannot_repeat(
            lock, f"it builds {wanted}, and --cpu-only was given", Fix("Leave --cpu-only out")
        )
    return replace(
        settings,
        arch=locked.arch,
        gfx=locked.gfx,
        arch_demanded=bool(tools.archs),
        cpu_only=not tools.gpu_compiler,
        managed_tools=False,
    )


class Repeater(Selector):
    """Selects a toolchain as if the locked tools were the only ones installed."""

    def __init__(
        self,
        machine: Environment,
        settings: Settings,
        cache: Cache,
        progress: Progress,
        tools: Tools,
        lock: Path,
    ) -> None:
        super().__init__(machine, settings, cache, progress)
        self.provisioner = self._exact = _ExactProvisioner(machine, settings, cache, progress)
        self._exact.parts, self._modules = tools.downloads, []
        self._real_machine, self._tools, self._lock = machine, tools, lock

    def _installed(self, tool: Tool, programs: tuple[_P, ...], *, is_compiler: bool = True) -> _P | None:
        """This machine's copy of a tool that was installed, not downloaded, on the recording machine."""
        working = [
            program
            for program in programs
            if program.name == tool.name and program.path and not program.problem
        ]
        same_version = [program for program in working if dotted(program.version or ()) == tool.version]
        if same := next(
            (program for program in same_version if program_digest(program) == tool.sha256), None
        ):
            return same
        if self.settings.strict or (is_compiler and not same_version):
            seen = tuple(f"{program} at {program.path}" for program in working[:6])
            here = "another build of it, which --strict refuses" if same_version else "none"
            variable = {"nvcc": "CUDA_HOME", "hipcc": "ROCM_HOME"}.get(
                tool.name, "CXX" if is_compiler else "PATH"
            )
            why = f"it was made with the first machine's own {tool}, and this one has {here}"
            raise cannot_repeat(
                self._lock, why, Fix(f"Install that {tool}, and name it in {variable}"), evidence=seen
            )
        if is_compiler:
            self.progress.warn(
                f"{same_version[0].path} is {tool}, but not the same build that {self._lock.name} recorded"
            )
        elif not same_version:
            self.progress.note(f"there is no {tool} here, so another version runs the build's steps")
        return next(iter(same_version or working), None)

    def _planned(self) -> Toolchain:
        tools, machine, gpu = self._tools, self._real_machine, self._tools.gpu_compiler
        installed = self._installed(tools.compiler, machine.compilers) if tools.compiler.sha256 else None
        compiler = installed or Compiler(
            name=tools.compiler.name, version=find_version(tools.compiler.version)
        )
        toolkit = hip = None
        if gpu and gpu.name == "nvcc":
            toolkit = (
                self._installed(gpu, machine.toolkits)
                if gpu.sha256
                else Toolkit(version=find_version(gpu.version))
            )
        elif gpu:
            hip = self._installed(gpu, machine.hips)
        build_tools = [
            self._installed(tool, machine.tools, is_compiler=False)
            if tool.sha256
            else Program(name=tool.name)
            for tool in tools.build_tools
        ]
        planned = Toolchain(
            compiler=compiler, toolkit=toolkit, hip=hip, tools=tuple(filter(None, build_tools))
        )
        downloads = []
        for program in (tool for tool in planned.programs if not tool.path):
            name = "gcc" if program is compiler else _PART_OF.get(program.name, program.name)
            if not (part := self._exact.locked(Download(part=name, label=name))):
                raise cannot_repeat(self._lock, f"it does not say which packages {program} is made of")
            downloads.append(Download(part=name, version=part.version, label=str(program)))
        return replace(planned, downloads=tuple(downloads))

    def preview(self, needs: Needs) -> Toolchain:
        planned = self._planned()
        absent = self.provisioner.absent(planned.downloads)
        self.provisioner.check_possible(absent)
        archs, gfx = self.settings.arch, self.settings.gfx
        planned = planned if absent else self.provisioner.provide(planned)
        return replace(planned, archs=archs, gfx=gfx, downloads=tuple(absent))

    def select(self, needs: Needs, source_standard: int | None = None) -> Wrappers:
        planned, standard = self._planned(), self._tools.standard or source_standard
        try:
            locked = self.provisioner.provide(planned)
            names = frozenset(tool.name for tool in self._tools.build_tools)
            others = tuple(tool for tool in self._real_machine.tools if tool.name not in names)
            self.machine = replace(
                self._real_machine,
                compilers=(locked.compiler,),
                toolkits=tuple(filter(None, [locked.toolkit])),
                hips=tuple(filter(None, [locked.hip])),
                tools=(*locked.tools, *others),
            )
            return super().select(replace(needs, build_tools=needs.build_tools | names), standard)
        except NotOfferedError as error:
            raise cannot_repeat(self._lock, str(error)) from None
        except BlockedError as error:
            cause = error.causes[0]
            evidence = tuple(line.text for line in cause.evidence)
            if cause.code != "network-failure":
                raise cannot_repeat(self._lock, cause.summary, *cause.fixes[:1], evidence=evidence) from None
            if not re.search(r"404|(?i:hash|sha256)", " ".join(evidence)):
                raise
            why = "a package is gone from conda-forge, or has another hash"
            raise cannot_repeat(self._lock, why, evidence=evidence) from None
